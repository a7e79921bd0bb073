// The forward pass. In pointwise correlation a warp owns 4 x 4 pixels of one lattice, and
// multiplies them on tensor cores with a 12 x 12 chunk of the window that their displacements
// cover.
#include "correlation/tiles.h"

namespace flowops {
namespace {

constexpr int kWarpRows = 2, kWarpColumns = 4;
constexpr int kRows = kWarpRows * kTile, kColumns = kWarpColumns * kTile;
constexpr int kHaloRows = kRows - kTile + kChunk, kHaloColumns = kColumns - kTile + kChunk;
constexpr int kFirstPixels = kRows * kColumns, kPixels = kFirstPixels + kHaloRows * kHaloColumns;
constexpr int kParts = 4;  // a stage holds this many 16-byte parts of every pixel
constexpr int kStages = 3;
constexpr int kCostPitch = kChunk * kChunk + 4;

struct Shared {
  union {
    uint4 stages[kStages][kPixels][kParts];
    float costs[kWarpRows * kWarpColumns][kTile * kTile][kCostPitch];
  };
  int offsets[kPixels];  // of each staged pixel in its map, or -1
};

// Adds one stage's products. Bit r of `live_pairs` asks for the window's rows 2r and 2r + 1.
// Any order of the channels will do, so a lane's 16 bytes serve as its words of two products.
template <class T>
__device__ __forceinline__ void MultiplyStage(const uint4 (*stage)[kParts], int top, int left,
                                              int live_pairs, float (&sums)[kChunk / 2][3][4]) {
  const Lane lane;
  const uint4* first = &stage[(top + lane.row) * kColumns + left + lane.column][lane.t];
  const uint4 upper = first[0], lower = first[2 * kColumns * kParts];
  const uint32_t a[2][4] = {{upper.x, lower.x, upper.y, lower.y},
                            {upper.z, lower.z, upper.w, lower.w}};
  const uint4* second =
      &stage[kFirstPixels + (top + lane.row) * kHaloColumns + left + lane.column][lane.t];
#pragma unroll
  for (int pair = 0; pair < kChunk / 2; ++pair) {
    if (!(live_pairs >> pair & 1)) continue;
#pragma unroll
    for (int quad = 0; quad < 3; ++quad) {
      const uint4 b = second[(2 * pair * kHaloColumns + 4 * quad) * kParts];
      float product[4] = {};
      AccurateMma<T>(product, a[0], {b.x, b.y});
      AccurateMma<T>(product, a[1], {b.z, b.w});
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[pair][quad][i] += product[i];
    }
  }
}

// Picks each pixel's displacements out of the chunk, with neighbouring lanes on neighbouring ones.
template <class T>
__device__ __forceinline__ void WriteCosts(const CorrelationGeometry& g, const float* chunk, int n,
                                           int y, int x, int chunk_top, int chunk_left, T* costs) {
  const int rows = min(kChunk, g.y.patch), columns = min(kChunk, g.x.patch);
  for (int index = threadIdx.x % kWarp; index < rows * columns; index += kWarp) {
    int from_x[kTile], to_x[kTile];
#pragma unroll
    for (int px = 0; px < kTile; ++px) {
      const int j = max(0, chunk_left - px) + index % columns, column = j + px - chunk_left;
      const bool exists = column < kChunk && j < g.x.patch && x + px * g.x.step < g.x.size;
      from_x[px] = px * kCostPitch + column;
      to_x[px] = exists ? (x + px * g.x.step) * g.OutputChannels() + j : -1;
    }
#pragma unroll
    for (int py = 0; py < kTile; ++py) {
      const int i = max(0, chunk_top - py) + index / columns, row = i + py - chunk_top;
      if (row >= kChunk || i >= g.y.patch || y + py * g.y.step >= g.y.size) continue;
      const float* from = chunk + py * kTile * kCostPitch + row * kChunk;
      T* to = costs + (n * g.y.size + y + py * g.y.step) * g.x.size * g.OutputChannels() +
              i * g.x.patch;
#pragma unroll
      for (int px = 0; px < kTile; ++px) {
        if (to_x[px] >= 0) to[to_x[px]] = T(g.scale * from[from_x[px]]);
      }
    }
  }
}

template <class T, bool kAligned>
__global__ void __launch_bounds__(kBlockThreads, 2)
    BandedKernel(CorrelationGeometry g, TileGrid grid, const T* __restrict__ first,
                 const T* __restrict__ second, T* __restrict__ costs) {
  Shared& shared = *DynamicShared<Shared>();
  unsigned block = blockIdx.x;
  const int chunk_left = kChunk * TakeCoordinate(block, Chunks(g.x));
  const int chunk_top = kChunk * TakeCoordinate(block, Chunks(g.y));
  const auto [n, y, x] = grid.Corner(g, block, kRows, kColumns);
  const int window_y = y + g.y.Shift(chunk_top), window_x = x + g.x.Shift(chunk_left);
  const int rows_needed = WindowSize(g.y) - chunk_top,
            columns_needed = WindowSize(g.x) - chunk_left;

  bool reaches_image = false;
  for (int pixel = threadIdx.x; pixel < kPixels; pixel += kBlockThreads) {
    const bool in_halo = pixel >= kFirstPixels;
    const int row = in_halo ? (pixel - kFirstPixels) / kHaloColumns : pixel / kColumns;
    const int column = in_halo ? (pixel - kFirstPixels) % kHaloColumns : pixel % kColumns;
    const int pixel_y = (in_halo ? window_y : y) + row * g.y.step;
    const int pixel_x = (in_halo ? window_x : x) + column * g.x.step;
    const bool used = Inside(pixel_y, g.y.size) && Inside(pixel_x, g.x.size) &&
                      (!in_halo || (row < kRows - kTile + rows_needed &&
                                    column < kColumns - kTile + columns_needed));
    shared.offsets[pixel] = used ? g.Offset(n, pixel_y, pixel_x) : -1;
    reaches_image |= used && in_halo;
  }
  constexpr int kStageChannels = kParts * kWidest<T>;
  const int stages = __syncthreads_or(reaches_image) ? CeilDiv(g.channels, kStageChannels) : 0;

  const int warp = threadIdx.x / kWarp;
  const int top = warp / kWarpColumns * kTile, left = warp % kWarpColumns * kTile;
  const int warp_y = y + top * g.y.step, warp_x = x + left * g.x.step;
  int live_pairs = 0;
  if (warp_y < g.y.size && warp_x < g.x.size && Overlaps(g.x, window_x + left * g.x.step, kChunk)) {
    for (int pair = 0; pair < kChunk / 2 && 2 * pair < rows_needed; ++pair) {
      live_pairs |= Overlaps(g.y, window_y + (top + 2 * pair) * g.y.step, 2) << pair;
    }
  }

  float sums[kChunk / 2][3][4] = {};
  const auto load = [&](int stage) {
    const int part = threadIdx.x % kParts, channel = stage * kStageChannels + part * kWidest<T>;
#pragma unroll
    for (int base = 0; base < kPixels; base += kBlockThreads / kParts) {
      const int pixel = base + threadIdx.x / kParts, offset = shared.offsets[pixel];
      const int count = offset < 0 ? 0 : g.channels - channel;
      const T* map = base < kFirstPixels ? first : second;
      Stage(&shared.stages[stage % kStages][pixel][part], map + (count > 0 ? offset + channel : 0),
            count, kAligned);
    }
  };
  Pipeline<kStages>(stages, load, [&](int stage) {
    MultiplyStage<T>(shared.stages[stage % kStages], top, left, live_pairs, sums);
  });

  __syncthreads();  // the costs take the place of the stages
  const Lane lane;
#pragma unroll
  for (int pair = 0; pair < kChunk / 2; ++pair) {
#pragma unroll
    for (int quad = 0; quad < 3; ++quad) {
      const int at = (2 * pair + lane.t / 2) * kChunk + 4 * quad + lane.t % 2 * 2;
      const float* sum = sums[pair][quad];
      Store<2>(&shared.costs[warp][lane.g][at], {sum[0], sum[1]});
      Store<2>(&shared.costs[warp][lane.g + 8][at], {sum[2], sum[3]});
    }
  }
  __syncwarp();
  WriteCosts(g, shared.costs[warp][0], n, warp_y, warp_x, chunk_top, chunk_left, costs);
}

// Any kernel, stride, padding and groups: a thread owns one output.
template <class T, int N>
__global__ void DirectKernel(CorrelationGeometry g, int outputs, const T* __restrict__ first,
                             const T* __restrict__ second, T* __restrict__ costs) {
  if (GlobalThread() >= outputs) return;
  unsigned rest = GlobalThread();
  const int channels = g.GroupChannels(), begin = TakeCoordinate(rest, g.groups) * channels;
  const int j = TakeCoordinate(rest, g.x.patch), i = TakeCoordinate(rest, g.y.patch);
  const int x = TakeCoordinate(rest, g.x.outputs), y = TakeCoordinate(rest, g.y.outputs);
  float total = 0;
  g.ForEachPair(rest, y, x, i, j, [&](int in_first, int in_second) {
    float product = 0;
    for (int c = begin; c < begin + channels; c += N) {
      const Pack<float, N> a = Load<N>(first + in_first + c), b = Load<N>(second + in_second + c);
#pragma unroll
      for (int k = 0; k < N; ++k) product += a[k] * b[k];
    }
    total += product;
  });
  costs[GlobalThread()] = T(g.scale * total);
}

}  // namespace

template <>
void RunGpu(const Correlation& op, const GpuCall& call) {
  const CorrelationGeometry& g = op.geometry;
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    const T *first = call.inputs[0].as<T>(), *second = call.inputs[1].as<T>();
    T* costs = call.outputs[0].as<T>();
    WithAccessWidth<T>(g.GroupChannels(), [&](auto width) {
      constexpr int N = decltype(width)::value;
      if (UsesTensorCores(g)) {
        const TileGrid grid(g, kRows, kColumns);
        Launch(call, BandedKernel<T, (N > 1)>, grid.Count(g) * Chunks(g.y) * Chunks(g.x),
               kBlockThreads, sizeof(Shared), g, grid, first, second, costs);
      } else {
        const int outputs = call.outputs[0].elements;
        LaunchThreads(call, DirectKernel<T, N>, outputs, g, outputs, first, second, costs);
      }
    });
  });
}

}  // namespace flowops

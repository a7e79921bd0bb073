// Both gradients are gathers, so they need no atomics. In pointwise correlation a warp owns 4 x 4
// pixels and a slice of the channels. It multiplies the incoming gradient, spread into a band
// matrix, with the other map's window, which streams through shared memory two rows at a time.
#include "correlation/tiles.h"

namespace flowops {
namespace {

constexpr int kColumns = kBlockThreads / kWarp * kTile;
constexpr int kHaloColumns = kColumns - kTile + kChunk;
constexpr int kQuads = kChunk / 4;  // one product takes 2 x 4 pixels of the window
constexpr int kSpan = 32;           // channels that one load per lane brings to four products
constexpr int kStages = 3;

template <class T>
struct Tensors {
  const T* partners[2];  // second, first
  T* outputs[2];         // first's gradient, second's gradient
  const T* gradient;
  int first_side, sides;  // the outputs that are wanted
};

// The padding spreads four neighbouring pixels over the banks.
template <class T, int kSlice>
using Strip = T[2 * kHaloColumns][kSlice + kWidest<T>];

// Halves fit TF32 exactly, so one product is enough for them.
template <class T>
__device__ __forceinline__ void MultiplyAsFloats(float (&c)[4], const float (&a)[4], float b0,
                                                 float b1) {
  const uint32_t a_words[4] = {__float_as_uint(a[0]), __float_as_uint(a[1]), __float_as_uint(a[2]),
                               __float_as_uint(a[3])};
  const uint32_t b_words[2] = {__float_as_uint(b0), __float_as_uint(b1)};
  std::is_same_v<T, float> ? AccurateMma<float>(c, a_words, b_words)
                           : Mma<float>(c, a_words, b_words);
}

// One lane's entries of the band matrix, whose address is linear in the window's row and column.
// Offsets wrap around on the way to the ones that exist.
template <class T>
struct Band {
  __device__ __forceinline__ Band(const CorrelationGeometry& g, bool of_second, int n, int y, int x,
                                  int window_y, int window_x) {
    const Lane lane;
    const unsigned depth = g.OutputChannels(), width = g.x.size, image_top = n * g.y.size;
    per_row = of_second ? g.y.step * width * depth - g.x.patch : g.x.patch;
    per_column = of_second ? g.x.step * depth - 1 : 1;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lane.row + 2 * half;
      const int own_y = y + row * g.y.step, own_x = x + lane.column * g.x.step;
      const unsigned skew = row * g.x.patch + lane.column;
      // The second gradient's weights belong to its partners, and their order is reversed.
      origin[half] = of_second ? ((image_top + window_y) * width + window_x + 1) * depth - 1 + skew
                               : ((image_top + own_y) * width + own_x) * depth - skew;
      patch_rows[half] = own_y < g.y.size && own_x < g.x.size ? g.y.patch : 0;
    }
    column_begin = max(lane.column, CeilDiv(-window_x, g.x.step));
    column_end = min(lane.column + g.x.patch, CeilDiv(g.x.size - window_x, g.x.step));
  }

  __device__ __forceinline__ void Read(const T* gradient, int top, int row_end, int left,
                                       T (&weights)[kQuads][4]) const {
    const Lane lane;
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const int column = left + 4 * quad + lane.t;
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const int half = k % 2, row = top + k / 2;
        const bool exists = column >= column_begin && column < column_end && row < row_end &&
                            Inside(row - lane.row - 2 * half, patch_rows[half]);
        weights[quad][k] =
            exists ? gradient[origin[half] + row * per_row + column * per_column] : T(0.0f);
      }
    }
  }

  unsigned origin[2], per_row, per_column;
  int patch_rows[2], column_begin, column_end;
};

template <class T, int kSlice, bool kAligned>
__global__ void __launch_bounds__(kBlockThreads, 2)
    BandedKernel(CorrelationGeometry g, TileGrid grid, Tensors<T> tensors) {
  Strip<T, kSlice>* strips = DynamicShared<Strip<T, kSlice>>();
  unsigned block = blockIdx.x;
  const int first_channel = kSlice * TakeCoordinate(block, CeilDiv(g.channels, kSlice));
  const bool of_second = tensors.first_side + TakeCoordinate(block, tensors.sides);
  const TileGrid::Pixel corner = grid.Corner(g, block, kTile, kColumns);
  const int window_y = corner.y + (of_second ? g.y.MirroredShift() : g.y.shift);
  const int window_x = corner.x + (of_second ? g.x.MirroredShift() : g.x.shift);
  const int row_begin = max(0, CeilDiv(-window_y, g.y.step));
  const int row_end = min(WindowSize(g.y), CeilDiv(g.y.size - window_y, g.y.step));
  const int chunks = Chunks(g.x), stages = max(0, CeilDiv(row_end - row_begin, 2)) * chunks;

  const T* partners = of_second ? tensors.partners[1] : tensors.partners[0];
  int load_top = row_begin, load_left = 0;
  const auto advance = [&](int& top, int& left) {
    left += kChunk;
    if (left >= WindowSize(g.x)) left = 0, top += 2;
  };
  const auto load = [&](int stage) {
    constexpr int kParts = kSlice / kWidest<T>, kPixelsPerPass = kBlockThreads / kParts;
    const int part = threadIdx.x % kParts * kWidest<T>, channel = first_channel + part;
#pragma unroll
    for (int base = 0; base < 2 * kHaloColumns; base += kPixelsPerPass) {
      const int pixel = base + threadIdx.x / kParts, below = pixel >= kHaloColumns;
      if (pixel >= 2 * kHaloColumns) break;
      const int row = load_top + below;
      const int x = window_x + (load_left + pixel - below * kHaloColumns) * g.x.step;
      const int count = row < row_end && Inside(x, g.x.size) ? g.channels - channel : 0;
      const int offset = count > 0 ? g.Offset(corner.n, window_y + row * g.y.step, x) + channel : 0;
      Stage(&strips[stage % kStages][pixel][part], partners + offset, count, kAligned);
    }
    advance(load_top, load_left);
  };

  const Lane lane;
  const int warp_left = threadIdx.x / kWarp * kTile, warp_x = corner.x + warp_left * g.x.step;
  const int warp_window_x = window_x + warp_left * g.x.step;
  const Band<T> band(g, of_second, corner.n, corner.y, warp_x, window_y, warp_window_x);
  // This order of the channels leaves each lane with runs of four to write.
  const int lane_channel = 4 * (lane.g / 2 + lane.g % 2 * 4);
  float sums[kSlice / kSpan][4][4] = {};
  T next_weights[kQuads][4];
  int top = row_begin, left = 0;
  band.Read(tensors.gradient, top, row_end, left, next_weights);

  Pipeline<kStages>(stages, load, [&](int stage) {
    float weights[kQuads][4];
#pragma unroll
    for (int i = 0; i < 4 * kQuads; ++i) weights[i / 4][i % 4] = next_weights[i / 4][i % 4];
    const int chunk_left = left;
    advance(top, left);
    band.Read(tensors.gradient, top, row_end, left, next_weights);
    if (warp_x >= g.x.size || !Overlaps(g.x, warp_window_x + chunk_left * g.x.step, kChunk)) return;
#pragma unroll
    for (int span = 0; span < kSlice / kSpan; ++span) {
      if (first_channel + span * kSpan >= g.channels) break;
      float products[4][4] = {};
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        const auto* pixel = &strips[stage % kStages][warp_left + 4 * quad + lane.t];
        const Pack<float, 4> upper = Load<4>(&pixel[0][span * kSpan + lane_channel]);
        const Pack<float, 4> lower = Load<4>(&pixel[kHaloColumns][span * kSpan + lane_channel]);
#pragma unroll
        for (int c = 0; c < 4; ++c)
          MultiplyAsFloats<T>(products[c], weights[quad], upper[c], lower[c]);
      }
#pragma unroll
      for (int i = 0; i < 16; ++i) sums[span][i / 4][i % 4] += products[i / 4][i % 4];
    }
  });

  T* output = of_second ? tensors.outputs[1] : tensors.outputs[0];
#pragma unroll
  for (int i = 0; i < 4 * kSlice / kSpan; ++i) {
    const int span = i / 4, k = i % 4;
    const int y = corner.y + (lane.row + k / 2 * 2) * g.y.step, x = warp_x + lane.column * g.x.step;
    const int channel = first_channel + span * kSpan + 4 * (lane.t + k % 2 * 4);
    if (y >= g.y.size || x >= g.x.size || channel >= g.channels) continue;
    T* out = output + g.Offset(corner.n, y, x) + channel;
    Pack<float, 4> run;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      run[c] = g.scale * sums[span][c][k];
      if (!kAligned && channel + c < g.channels) out[c] = T(run[c]);
    }
    if (kAligned) Store(out, run);
  }
}

// Any kernel, stride, padding and groups: a thread owns N channels of one pixel.
template <class T, int N>
__global__ void DirectKernel(CorrelationGeometry g, int packs, bool of_second,
                             const T* __restrict__ partners, const T* __restrict__ gradient,
                             T* __restrict__ output) {
  if (GlobalThread() >= packs) return;
  unsigned rest = GlobalThread();
  const int channel = N * TakeCoordinate(rest, g.channels / N);
  const int x = TakeCoordinate(rest, g.x.size), y = TakeCoordinate(rest, g.y.size);
  Pack<float, N> total{};
  const auto add = [&](int offset, float weight) {
    const Pack<float, N> partner = Load<N>(partners + offset + channel);
#pragma unroll
    for (int k = 0; k < N; ++k) total[k] += weight * partner[k];
  };
  g.ForEachPartner(of_second, gradient, rest, y, x, channel / g.GroupChannels(), add);
  Store(output + GlobalThread() * N, total);
}

template <class T, int kSlice, bool kAligned>
void LaunchBanded(const CorrelationGeometry& g, const GpuCall& call, const Tensors<T>& tensors) {
  const TileGrid grid(g, kTile, kColumns);
  Launch(call, BandedKernel<T, kSlice, kAligned>,
         grid.Count(g) * tensors.sides * CeilDiv(g.channels, kSlice), kBlockThreads,
         kStages * sizeof(Strip<T, kSlice>), g, grid, tensors);
}

}  // namespace

template <>
void RunGpu(const CorrelationGrad& op, const GpuCall& call) {
  const CorrelationGeometry& g = op.geometry;
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    const Tensors<T> tensors{{call.inputs[1].as<T>(), call.inputs[0].as<T>()},
                             {call.outputs[0].as<T>(), call.outputs[1].as<T>()},
                             call.inputs[2].as<T>(),
                             !op.want_first,
                             op.want_first + op.want_second};
    if (UsesTensorCores(g)) {
      if (g.channels % kWidest<T>) return LaunchBanded<T, kSpan, false>(g, call, tensors);
      if (g.channels <= kSpan) return LaunchBanded<T, kSpan, true>(g, call, tensors);
      return LaunchBanded<T, 2 * kSpan, true>(g, call, tensors);
    }
    WithAccessWidth<T>(g.GroupChannels(), [&](auto width) {
      constexpr int N = decltype(width)::value;
      for (int side = 0; side < 2; ++side) {
        const int packs = call.outputs[side].elements / N;
        LaunchThreads(call, DirectKernel<T, N>, packs, g, packs, side == 1, tensors.partners[side],
                      tensors.gradient, tensors.outputs[side]);
      }
    });
  });
}

}  // namespace flowops

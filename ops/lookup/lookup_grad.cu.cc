// The maps' gradients. One kernel spreads the incoming gradient over each window's cells. Then a
// warp owns a tile of either map and a slice of the channels, and multiplies those weights with the
// other map on tensor cores. Both are gathers: they need no atomics, and repeat bit for bit.
#include "lookup/warp_tile.h"

namespace flowops {
namespace {

constexpr int kFirstWarps = 4, kSecondWarps = 8;
constexpr int kSpans = 2;  // a span is the channels that one load per lane brings

template <class T>
constexpr int kSpan = 8 * kWidest<T>;

template <class T>
int Slices(const LookupGeometry& g) {
  return CeilDiv(g.first.padded_channels, kSpans * kSpan<T>);
}

// The scratch memory. Each array is by image, then level, then tile or run.
template <class T>
struct Windows {
  Windows(const CorrelationLookupGrad& op, void* scratch)
      : run_boxes(static_cast<PixelBox*>(scratch)),
        tile_boxes(run_boxes + op.Runs()),
        corners(reinterpret_cast<Corner*>(tile_boxes + op.Runs() * kTilesPerRun)),
        cells(reinterpret_cast<T*>(corners + op.Windows())) {}

  PixelBox *run_boxes, *tile_boxes;
  Corner* corners;
  T* cells;  // each window's, column by column
};

template <class T>
__device__ __forceinline__ void FindBoxes(const LookupGeometry& g, const float* coords,
                                          const Windows<T>& windows) {
  unsigned rest = GlobalThread();
  const int index = TakeCoordinate(rest, g.Runs() * kTilesPerRun);
  const Level level = g.second.LevelAt(TakeCoordinate(rest, g.second.levels));
  const WarpTile tile(g.first.LevelAt(0), index);
  PixelBox box = NoBox();
#pragma unroll 8
  for (int i = 0; i < kLookupTilePixels; ++i) {
    const LookupWindow window = WindowOf(g, coords, level, rest, tile.Pixel(i));
    const PixelBox inside = g.Clip(level, window.top, window.left);
    if (!inside.IsEmpty()) box = box.Around(inside);
  }
  windows.tile_boxes[GlobalThread()] = box;
  box = BoxAroundLanes<kTilesPerRun>(box);
  if (index % kTilesPerRun == 0) windows.run_boxes[GlobalThread() / kTilesPerRun] = box;
}

// The transpose of the blend. A thread owns one row of a window's cells.
template <class T>
__global__ void SpreadKernel(LookupGeometry g, int runs, const float* __restrict__ coords,
                             const T* __restrict__ gradient, Windows<T> windows) {
  if (GlobalThread() / kTilesPerRun < runs) FindBoxes(g, coords, windows);
  unsigned rest = GlobalThread();
  const int y = TakeCoordinate(rest, g.rows + 1);
  const int64_t index = rest;
  const int in_tile = TakeCoordinate(rest, kLookupTilePixels);
  const int pixel = WarpTile(g.first.LevelAt(0), TakeCoordinate(rest, g.Tiles())).Pixel(in_tile);
  const int level = TakeCoordinate(rest, g.second.levels), n = rest;
  if (n >= g.first.batch) return;
  const LookupWindow window = WindowOf(g, coords, g.second.LevelAt(level), n, pixel);
  if (y == 0) windows.corners[index] = {window.top, window.left};
  if (pixel < 0) return;

  const T* from = gradient + (n * g.first.pixels + pixel) * g.PixelCosts() + level * g.LevelCosts();
  T* to = windows.cells + index * g.Cells() + y;
  constexpr int kBatch = 10;  // columns whose loads are in flight together
  float previous = 0;
  for (int begin = 0; begin <= g.columns; begin += kBatch) {
    T own[kBatch], above[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int x = begin + i;
      own[i] = x < g.columns && y < g.rows ? from[x * g.rows + y] : T(0.0f);
      above[i] = x < g.columns && y > 0 ? from[x * g.rows + y - 1] : T(0.0f);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float column = (1 - window.fraction_y) * static_cast<float>(own[i]) +
                           window.fraction_y * static_cast<float>(above[i]);
      const float cell = (1 - window.fraction_x) * column + window.fraction_x * previous;
      if (begin + i <= g.columns) to[(begin + i) * (g.rows + 1)] = T(cell);
      previous = column;
    }
  }
}

// The bits of the weight that a window gives to pixel `at` of its level.
template <class T>
__device__ __forceinline__ uint32_t WeightAt(const LookupGeometry& g, const T* tile_cells,
                                             int window, Corner corner, Corner at, bool exists) {
  using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
  const int y = at.top - corner.top, x = at.left - corner.left;
  const unsigned cell = window * g.Cells() + x * (g.rows + 1) + y;
  exists &= Inside(y, g.rows + 1) & Inside(x, g.columns + 1);
  return exists ? reinterpret_cast<const Bits*>(tile_cells)[cell] : 0;
}

// The sums for 16 pixels and one slice of the channels.
template <class T>
struct Sums {
  static constexpr int N = kWidest<T>;

  __device__ __forceinline__ explicit Sums(int slice) : first_channel(slice * kSpans * kSpan<T>) {}

  // Adds 16 pixels of `map`. A lane names 4 of them, and their weights for own pixels g and g + 8.
  __device__ __forceinline__ void Add(const PyramidGeometry& g, const T* map, int n,
                                      const int (&pixels)[4], const uint32_t (&weights)[2][4]) {
    uint32_t words[kSpans][4][4];
#pragma unroll
    for (int span = 0; span < kSpans; ++span) {
      const int channel = first_channel + span * kSpan<T> + MmaLane().g * N;
      const unsigned plane = g.Offset(n, 0, min(channel, g.padded_channels - N));
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const uint4 loaded = LoadWords(map + (plane + pixels[k] * kChunkChannels));
        uint32_t* to = words[span][k];
        to[0] = loaded.x, to[1] = loaded.y, to[2] = loaded.z, to[3] = loaded.w;
      }
    }
    IssueLoads();
    const auto &upper = weights[0], &lower = weights[1];
    const DeepOperand<T> a({upper[0], upper[1], upper[2], upper[3]},
                           {lower[0], lower[1], lower[2], lower[3]});
#pragma unroll
    for (int span = 0; span < kSpans; ++span) {
      const auto& b = words[span];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if constexpr (std::is_same_v<T, float>) {
          a.AddProduct(values[span][i], {b[0][i], b[1][i], b[2][i], b[3][i]});
        } else {
          constexpr int kLowHalves = 0x5410, kHighHalves = 0x7632;
          const int halves = i % 2 ? kHighHalves : kLowHalves;
          PortableMma<T>(values[span][i],
                         {__byte_perm(upper[0], upper[1], kLowHalves),
                          __byte_perm(lower[0], lower[1], kLowHalves),
                          __byte_perm(upper[2], upper[3], kLowHalves),
                          __byte_perm(lower[2], lower[3], kLowHalves)},
                         {__byte_perm(b[0][i / 2], b[1][i / 2], halves),
                          __byte_perm(b[2][i / 2], b[3][i / 2], halves)});
        }
      }
    }
  }

  __device__ __forceinline__ void Write(const PyramidGeometry& g, T* map, int n,
                                        const WarpTile& tile, float scale) const {
    const MmaLane lane;
#pragma unroll
    for (int i = 0; i < 4 * kSpans; ++i) {
      const int span = i / 4, k = i % 4, pixel = tile.Pixel(lane.g + k / 2 * 8);
      const int channel = first_channel + span * kSpan<T> + (2 * lane.t + k % 2) * N;
      Pack<float, N> run;
#pragma unroll
      for (int c = 0; c < N; ++c) run[c] = scale * values[span][c][k];
      if (pixel >= 0 && channel < g.padded_channels) Store(map + g.Offset(n, pixel, channel), run);
    }
  }

  const int first_channel;
  float values[kSpans][N][4] = {};
};

template <class T>
__global__ void __launch_bounds__(kFirstWarps* kWarp, 4)
    FirstGradientKernel(LookupGeometry g, int slices, Windows<T> windows, const T* second, T* out) {
  const MmaLane lane;
  unsigned rest = blockIdx.x;
  Sums<T> sums(TakeCoordinate(rest, slices));
  rest = rest * kFirstWarps + WarpInBlock();
  const int tile = TakeCoordinate(rest, g.Tiles()), n = rest;
  if (n >= g.first.batch) return;
  for (int index = 0; index < g.second.levels; ++index) {
    const Level level = g.second.LevelAt(index);
    const int64_t window = ((n * g.second.levels + index) * g.Tiles() + tile) * kLookupTilePixels;
    const T* cells = windows.cells + window * g.Cells();
    const Corner own = windows.corners[window + lane.index % kLookupTilePixels];
    ForEachGroup(g, level, own, [&](const WindowGroup& group) {
      for (int begin = 0; begin < group.area; begin += 16) {
        int pixels[4];
        uint32_t weights[2][4];
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          const int in_box = begin + 4 * k + lane.t;
          const Corner at = group.PixelAt(in_box);
          pixels[k] = level.Pixel(at.top, at.left);
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            weights[half][k] =
                WeightAt(g, cells, lane.g + 8 * half, group.corners[half], at, in_box < group.area);
          }
        }
        sums.Add(g.second, second, n, pixels, weights);
      }
    });
  }
  sums.Write(g.first, out, n, WarpTile(g.first.LevelAt(0), tile), g.scale);
}

// Many windows reach a tile of a coarse level, so this many warps share it.
FLOWOPS_INLINE int Sharers(const Level& level) {
  const int pooled_pixels = 1 << (level.shift_y + level.shift_x);
  return pooled_pixels < kSecondWarps ? pooled_pixels : kSecondWarps;
}

FLOWOPS_INLINE int SecondBlocks(const LookupGeometry& g, const Level& level) {
  return CeilDiv(g.second.batch * LookupTiles(level.height, level.width),
                 kSecondWarps / Sharers(level));
}

// Calls `body(its index, tile)` for each tile of the first map that has a window on `target`, in
// one sharer's part of the runs. `map` numbers the image and the level.
template <class T, class Body>
__device__ __forceinline__ void ForEachSource(const LookupGeometry& g, const Windows<T>& windows,
                                              int map, const WarpTile& target, int sharer,
                                              Body body) {
  const int lane = threadIdx.x % kWarp, sharers = Sharers(target.level);
  const PixelBox own{target.top, target.left, target.top + kLookupTile, target.left + kLookupTile};
  int turn = sharer;
  for (int begin = 0; begin < g.Runs(); begin += kWarp) {
    const bool run_meets = begin + lane < g.Runs() &&
                           !windows.run_boxes[map * g.Runs() + begin + lane].Within(own).IsEmpty();
    for (unsigned runs = __ballot_sync(kWholeWarp, run_meets); runs; runs &= runs - 1) {
      if (turn++ & (sharers - 1)) continue;
      const int first_tile = (begin + __ffs(runs) - 1) * kTilesPerRun, tile = first_tile + lane;
      WarpTile source(g.first.LevelAt(0), tile);
      const Corner place{source.top, source.left};
      bool meets = false;
      if (!windows.tile_boxes[map * g.Runs() * kTilesPerRun + tile].Within(own).IsEmpty()) {
        const auto* corners = reinterpret_cast<const Pack<Corner, 2>*>(
            windows.corners + int64_t{map * g.Tiles() + tile} * kLookupTilePixels);
#pragma unroll 4
        for (int i = 0; i < kLookupTilePixels / 2; ++i) {
          for (const Corner& corner : Pack<Corner, 2>(corners[i]).values) {
            meets |= Inside(own.bottom - 1 - corner.top, g.rows + kLookupTile) &
                     Inside(own.right - 1 - corner.left, g.columns + kLookupTile);
          }
        }
      }
      for (unsigned tiles = __ballot_sync(kWholeWarp, meets); tiles; tiles &= tiles - 1) {
        const int finder = __ffs(tiles) - 1;
        source.top = __shfl_sync(kWholeWarp, place.top, finder);
        source.left = __shfl_sync(kWholeWarp, place.left, finder);
        body(first_tile + finder, source);
      }
    }
  }
}

template <class T>
using SharedSums = Pack<float, 4>[kSpans * kWidest<T>][kWarp];

// Leaves the total with the first of the sharers. The whole block must call it.
template <class T>
__device__ __forceinline__ void AddUpSharers(Sums<T>& sums, int sharers) {
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp, sharer = warp % sharers;
  for (int distance = sharers / 2; distance > 0; distance /= 2) {
    SharedSums<T>& slot = DynamicShared<SharedSums<T>>()[(warp - sharer) / 2 + sharer % distance];
    if (sharer / distance == 1) {
#pragma unroll
      for (int i = 0; i < kSpans * kWidest<T>; ++i) {
        const float* own = sums.values[i / kWidest<T>][i % kWidest<T>];
        slot[i][lane] = {own[0], own[1], own[2], own[3]};
      }
    }
    __syncthreads();
    if (sharer < distance) {
#pragma unroll
      for (int i = 0; i < kSpans * kWidest<T>; ++i) {
        const Pack<float, 4> other = slot[i][lane];
#pragma unroll
        for (int k = 0; k < 4; ++k) sums.values[i / kWidest<T>][i % kWidest<T>][k] += other[k];
      }
    }
    __syncthreads();
  }
}

template <class T>
__global__ void __launch_bounds__(kSecondWarps* kWarp, 2)
    SecondGradientKernel(LookupGeometry g, int slices, Windows<T> windows, const T* first, T* out) {
  const MmaLane lane;
  unsigned rest = blockIdx.x;
  Sums<T> sums(TakeCoordinate(rest, slices));
  int index = g.second.levels - 1;  // the slowest blocks start first
  for (int blocks; rest >= (blocks = SecondBlocks(g, g.second.LevelAt(index))); --index) {
    rest -= blocks;
  }
  const Level level = g.second.LevelAt(index);
  rest = rest * kSecondWarps + WarpInBlock();
  const int sharer = TakeCoordinate(rest, Sharers(level));
  const WarpTile target(level, TakeCoordinate(rest, LookupTiles(level.height, level.width)));
  const int n = rest, map = n * g.second.levels + index;

  if (n < g.second.batch) {
    ForEachSource(g, windows, map, target, sharer, [&](int tile, const WarpTile& source) {
      const int64_t window = int64_t{map * g.Tiles() + tile} * kLookupTilePixels;
      int pixels[4];
      uint32_t weights[2][4];
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const int in_tile = 4 * k + lane.t;
        const Corner corner = windows.corners[window + in_tile];
        pixels[k] = source.NearestPixel(in_tile);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const Corner at{target.top + lane.g / 4 + 2 * half, target.left + lane.g % 4};
          weights[half][k] =
              WeightAt(g, windows.cells + window * g.Cells(), in_tile, corner, at, true);
        }
      }
      sums.Add(g.first, first, n, pixels, weights);
    });
  }
  AddUpSharers(sums, Sharers(level));
  if (n < g.second.batch && sharer == 0) sums.Write(g.second, out, n, target, g.scale);
}

template <class T>
void LaunchMapGradients(const CorrelationLookupGrad& op, const GpuCall& call) {
  const LookupGeometry& g = op.geometry;
  const Windows<T> windows(op, call.scratch);
  const int64_t threads = op.Windows() * (g.rows + 1);
  if (threads > kMaxElements) Refuse("the lookup's gradient is too large: use a smaller batch");
  LaunchThreads(call, SpreadKernel<T>, threads, g, static_cast<int>(op.Runs()), call.inputs[3].as(),
                call.inputs[4].as<T>(), windows);
  const int slices = Slices<T>(g);
  if (op.want_first) {
    Launch(call, FirstGradientKernel<T>, CeilDiv(g.first.batch * g.Tiles(), kFirstWarps) * slices,
           kFirstWarps * kWarp, 0, g, slices, windows, call.inputs[1].as<T>(),
           call.outputs[0].as<T>());
  }
  if (op.want_second) {
    int64_t blocks = 0;
    for (int i = 0; i < g.second.levels; ++i) blocks += SecondBlocks(g, g.second.LevelAt(i));
    Launch(call, SecondGradientKernel<T>, blocks * slices, kSecondWarps * kWarp,
           kSecondWarps / 2 * sizeof(SharedSums<T>), g, slices, windows, call.inputs[0].as<T>(),
           call.outputs[1].as<T>());
  }
}

}  // namespace

template <>
void RunGpu(const CorrelationLookupGrad& op, const GpuCall& call) {
  if (op.want_first || op.want_second) {
    WithFloatType(call.inputs[0].type,
                  [&](auto zero) { LaunchMapGradients<decltype(zero)>(op, call); });
  }
  if (op.want_coords) LaunchCoordsGradient(op.geometry, call);
}

}  // namespace flowops

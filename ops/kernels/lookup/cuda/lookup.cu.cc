// The forward pass. A block owns the costs of a tile of the first map, or of as many sorted
// windows. It puts their products into cells in shared memory, and then each warp blends those of
// its own queries.
#include "core/kernel_choice.h"
#include "kernels/lookup/cuda/groups.h"
#include "kernels/lookup/cuda/launches.h"
#include "kernels/lookup/cuda/patches.h"
#include "kernels/lookup/cuda/sort.h"
#include "kernels/lookup/cuda/volume_reads.h"

namespace flowops {
namespace {

template <class T>
struct Tensors {
  const T *first, *second;
  const float* coords;
  T* costs;  // either these are written, or the next two are used
  const T* gradient;
  float* coords_gradient;
};

struct Division {
  TileGrid tiles;
  Divisor batch;
  LaneRuns runs;
  int block_levels, steps, slice_steps;  // a slice of the queries' channels is staged at a time
};

struct Shared {
  __device__ __forceinline__ QueryStep* Staged() { return reinterpret_cast<QueryStep*>(this + 1); }

  Cells cells[kQueries];
  PixelBox boxes[kQueries];
  Pack<float, 4> weights[kQueries];       // of the blend's taps
  alignas(16) int first_costs[kQueries];  // negative outside the map
};

// A warp's view of its queries' cells. Whole columns at a time keep the lanes on different banks.
template <int kWarpQueries>
struct WarpCosts {
  // Calls `body(offset among a query's costs, offset among its cells)` for the lane's share.
  template <class Body>
  __device__ __forceinline__ void ForEach(Body body) const {
    const int y = runs.Row();
    if (y >= piece.rows || runs.Run() >= runs.count) return;
#pragma unroll 1
    for (int x = runs.Run(); x < piece.columns; x += runs.count) {
      body(x * cost_rows + y, x * runs.length + y);
    }
  }

  template <class T>
  __device__ __forceinline__ void Write(T* costs) const {
    constexpr int kAtOnce = 8;
#pragma unroll 1
    for (int first = first_query; first < first_query + kWarpQueries; first += kAtOnce) {
      const auto weights =
          reinterpret_cast<const Pack<Pack<float, 4>, kAtOnce>&>(shared.weights[first]);
      const auto starts = reinterpret_cast<const Pack<int, kAtOnce>&>(shared.first_costs[first]);
      ForEach([&](int cost, int cell) {
        const float *left = shared.cells[first] + cell, *right = left + runs.length;
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i, left += kCells, right += kCells) {
          const T value = T(weights[i][0] * left[0] + weights[i][1] * right[0] +
                            weights[i][2] * left[1] + weights[i][3] * right[1]);
          if (starts[i] >= 0) __stcs(costs + (1u * starts[i] + cost), value);
        }
      });
    }
  }

  // Lane i brings the window of the warp's query i, and gets its slopes.
  template <class T>
  __device__ __forceinline__ Pack<float, 2> Slopes(const LookupWindow& window,
                                                   const T* gradient) const {
    Pack<float, 2> slopes{};
#pragma unroll 1
    for (int i = 0; i < kWarpQueries; ++i) {
      const float fx = __shfl_sync(kWholeWarp, window.fraction_x, i);
      const float fy = __shfl_sync(kWholeWarp, window.fraction_y, i);
      const int start = shared.first_costs[first_query + i];
      if (start < 0) continue;
      float along_x = 0, along_y = 0;
      ForEach([&](int cost, int cell) {
        const float *left = shared.cells[first_query + i] + cell, *right = left + runs.length;
        const float taps[4] = {left[0], right[0], left[1], right[1]};
        const float incoming = static_cast<float>(gradient[start + cost]);
        along_x += incoming * SlopeX(taps, fy);
        along_y += incoming * SlopeY(taps, fx);
      });
      along_x = SumOverLanes(along_x, kWarp), along_y = SumOverLanes(along_y, kWarp);
      if (threadIdx.x % kWarp == i) slopes = {along_x, along_y};
    }
    return slopes;
  }

  const LaneRuns& runs;
  const Piece& piece;
  const Shared& shared;
  int cost_rows, first_query;
};

// Where blocks take one level each, the finest takes longest and comes first.
template <class T, bool kExact, class Team>
__global__ void __launch_bounds__(Team::kWarps* kWarp, Team::kBlocks)
    ProductsKernel(LookupGeometry g, WindowOrder order, Division division, Tensors<T> tensors) {
  constexpr int kWarpQueries = kQueries / Team::kWarps;
  const auto meet = [] { Team::kShares ? __syncthreads() : __syncwarp(); };
  Shared& shared = *DynamicShared<Shared>();
  const int warp = WarpInBlock(), lane = threadIdx.x % kWarp;
  unsigned rest = blockIdx.x;
  const int index = division.tiles.count.Take(rest);
  const int n = division.batch.Take(rest), first_level = rest;
  const bool sorted = order.IsSorted(n);
  const QueryTile tile(division.tiles, index);
  const auto pixel_of = [&](int query) {
    if (!sorted) return tile.Pixel(g.first, query);
    const int place = index * kQueries + query;
    return place < g.first.pixels ? order.Pixels(n)[place] : -1;
  };
  const int first_query = warp * kWarpQueries, query = first_query + lane % kWarpQueries;
  const int pixel = pixel_of(query);
  const Pack<float, 2> xy = CoordsOf(g, tensors.coords, n, pixel);
  const auto queries = [&] {
    const auto at = [&](int row) {
      const int own = kWarpQueries == kWarpRows ? __shfl_sync(kWholeWarp, pixel, row)
                                                : pixel_of(warp % kStrips * kWarpRows + row);
      return 1u * g.first.Offset(n, max(own, 0), 4 * MmaLane().t);
    };
    return Queries<T>{
        g.first, tensors.first, {at(MmaLane().g), at(MmaLane().g + 8)}, shared.Staged()};
  };
  const Queries<T> own_queries = queries();

  bool staged = !Team::kShares;
  Pack<float, 2> slopes{};
  const auto look_up = [&](const Level& level, const Piece& piece) {
    const auto locate = [&] {
      const LookupWindow window = g.WindowAt(level, xy[0], xy[1]);
      const PixelBox box = piece.Box(level, window);
      const auto weight = [&](int tap) {
        return g.scale * TapWeight(tap, window.fraction_x, window.fraction_y);
      };
      __syncwarp();
      if (lane < kWarpQueries) {
        shared.boxes[query] = box;
        shared.weights[query] = {weight(0), weight(1), weight(2), weight(3)};
        shared.first_costs[query] =
            pixel < 0 ? -1 : (n * g.first.pixels + pixel) * g.PixelCosts() + piece.first_cost;
      }
      // Products fill every cell that lies in the level.
      const bool whole =
          (box.top | box.left) >= 0 && box.Area() == (piece.rows + 1) * (piece.columns + 1);
      if (__all_sync(kWholeWarp, whole)) return;
#pragma unroll
      for (int i = 4 * lane; i < 4 * lane + kWarpQueries * kCells; i += 4 * kWarp) {
        if (i < kWarpQueries * kCells) Store<4>(shared.cells[first_query] + i, {});
      }
    };
    const int slice_steps = Team::kShares ? division.slice_steps : division.steps;
    int step = 0;
#pragma unroll 1
    do {
      const Steps steps{step, min(step + slice_steps, division.steps)};
      if (Team::kShares && !staged) StageQueries<T, kExact, Team::kWarps>(queries(), warp, steps);
      staged = slice_steps == division.steps;
      if (step == 0) locate();
      meet();
      const int first_strip = Team::kShares ? 0 : warp;
      const auto multiply = [&](const PixelBox& patch, unsigned strips) {
        PatchProducts<T, kExact, Team> products{patch, first_strip, strips};
        const auto for_each_cell = [&](auto body) {
          products.ForEachCell(shared.boxes, division.runs.length, shared.cells, body);
        };
        if (step > 0) for_each_cell([](float& sum, float& cell) { sum = cell; });
        products.Add(g.second, tensors.second, n, level, steps, own_queries);
        for_each_cell([](float& sum, float& cell) { cell = sum; });
      };
      ForEachPatch<Team>(shared.boxes + first_strip * kWarpRows, warp, multiply);
      meet();
    } while (Team::kShares && (step += slice_steps) < division.steps);
    const WarpCosts<kWarpQueries> costs{division.runs, piece, shared, g.rows, first_query};
    if (tensors.costs) return costs.Write(tensors.costs);
    const Pack<float, 2> own = costs.Slopes(g.WindowAt(level, xy[0], xy[1]), tensors.gradient);
    slopes[0] += g.scale * LevelScale(level.shift_x) * own[0];
    slopes[1] += g.scale * LevelScale(level.shift_y) * own[1];
  };
  ForEachPiece(g, first_level, first_level + division.block_levels, look_up);
  if (!tensors.costs && lane < kWarpQueries && pixel >= 0) {
    Store(tensors.coords_gradient + 2 * (n * g.first.pixels + pixel), slopes);
  }
}

template <class T, bool kExact, class Team>
void LaunchTeams(const LookupGeometry& g, const GpuCall& call, bool for_coords) {
  constexpr int kMostSliceSteps = 16, kTilesToFill = 3 * kProcessors;
  const WindowOrder order = SortScatteredWindows(g, call);
  const Tensors<T> tensors{call.inputs[0].as<T>(),
                           call.inputs[1].as<T>(),
                           call.inputs[3].as(),
                           for_coords ? nullptr : call.outputs[0].as<T>(),
                           for_coords ? call.inputs[4].as<T>() : nullptr,
                           for_coords ? call.outputs[2].as() : nullptr};
  Division division{TileGrid(g.first), Divisor(g.first.batch), LaneRuns(g)};
  if (order.data && !g.IsDense()) division.tiles.count = Divisor(CeilDiv(g.first.pixels, kQueries));
  const int64_t tiles = int64_t{g.first.batch} * division.tiles.count.value;
  division.block_levels =
      for_coords || (Team::kShares && tiles >= kTilesToFill) ? g.second.levels : 1;
  division.steps = CeilDiv(g.first.channels, kStepChannels<T>);
  const int room = DeviceLimit(cudaDevAttrMaxSharedMemoryPerBlockOptin) - sizeof(Shared);
  division.slice_steps =
      std::min<int>({division.steps, kMostSliceSteps, room / int{sizeof(QueryStep)}});
  Launch(call, ProductsKernel<T, kExact, Team>, tiles * (g.second.levels / division.block_levels),
         Team::kWarps * kWarp,
         sizeof(Shared) + Team::kShares * division.slice_steps * sizeof(QueryStep), g, order,
         division, tensors);
}

// As measured on an H100. On a small map, sharing puts more warps to work.
bool OwnPatchesPay(const LookupGeometry& g, int element_bytes) {
  constexpr int kFewBytes = 128, kFewestBlocks = 600;
  const int64_t blocks = int64_t{g.first.batch} * TileGrid(g.first).count.value * g.second.levels;
  return g.IsDense() &&
         g.first.channels * element_bytes <= (blocks < kFewestBlocks ? 1 : 2) * kFewBytes;
}

void LaunchProducts(const CorrelationLookup& op, const GpuCall& call, bool for_coords) {
  WithPrecision(call.inputs[0].type, op.tf32, [&](auto zero, auto exact) {
    using T = decltype(zero);
    constexpr bool kExact = decltype(exact)::value;
    const LookupGeometry& g = op.geometry;
    ChooseKernel({
        {"lookup/own_patches", true, OwnPatchesPay(g, sizeof(T)),
         [&] { LaunchTeams<T, kExact, OwnPatches>(g, call, for_coords); }},
        {"lookup/shared_patches", true, true,
         [&] { LaunchTeams<T, kExact, SharedPatches>(g, call, for_coords); }},
    });
  });
}

}  // namespace

void LaunchCoordsGradient(const CorrelationLookup& op, const GpuCall& call) {
  LaunchProducts(op, call, true);
}

template <>
void RunGpu(const CorrelationLookup& op, const GpuCall& call) {
  LaunchProducts(op, call, false);
}

WindowOrder SortWindows(const LookupGeometry& g, const GpuCall& call) {
  return LaunchSort(g, true, call);
}

template <>
void RunGpu(const VolumeKeys& op, const GpuCall& call) {
  const PyramidGeometry& g = op.second.geometry;
  const Buffer& keys = call.outputs[0];
  const int chunk_pieces = kChunkChannels * SizeOf(keys.type) / sizeof(uint4);
  LaunchThreads(call, KeysKernel, keys.bytes() / sizeof(uint4) / 2, g, op.order,
                Divisor(g.Chunks() * chunk_pieces / 2), Divisor(op.order.columns),
                Divisor(op.order.bands), chunk_pieces, call.inputs[0].as<uint4>(),
                keys.as<uint4>());
}

template <>
void RunGpu(const VolumeFactor& op, const GpuCall& call) {
  const Shape& packed = op.packed;
  LaunchThreads(call, FactorKernel, call.outputs[0].elements / op.kTerms / 4, packed[0], packed[1],
                packed[2], VolumeSide(packed[2]), op.low_term, call.inputs[0].as(),
                call.outputs[0].as());
}

template <>
void RunGpu(const VolumeLookup& op, const GpuCall& call) {
  const DType type = call.inputs[0].type;
  const auto read = type == DType::kFloat32 ? ReadVolume<float> : ReadVolume<__nv_bfloat16>;
  ChooseKernel({
      {"lookup/volume", op.geometry.rows <= kMostRows && type != DType::kFloat16, true,
       [&] { read(op, call); }},
      {"lookup/windows", true, true, [&] { LaunchProducts(op, call, false); }},
  });
}

}  // namespace flowops

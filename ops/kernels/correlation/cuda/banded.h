// Pointwise costs on tensor cores. A tile of `first` is multiplied with a chunk of the window that
// its displacements cover in `second`, and the band of wanted products is picked from the result.
// A warp owns the tile's costs. Along one axis, for 4 points and 5 displacements:
//
//   points of the window   0 1 2 3 4 5 6 7
//   point 0 of the tile    x x x x x . . .
//   point 3                . . . x x x x x
#pragma once

#include "cuda/split_products.h"
#include "kernels/correlation/cuda/registers.h"
#include "kernels/correlation/cuda/staging.h"
#include "kernels/correlation/cuda/tiles.h"

namespace flowops {

// A block has kTilesDown x kTilesAcross tiles, and kWarpsPerTile warps share the chunk of each. A
// multiprocessor should have the registers for kBlocksPerProcessor blocks.
struct RowCosts {
  using Tile = RowTile;
  static constexpr int kTilesDown = 1, kTilesAcross = 4, kWarpsPerTile = 1;
  static constexpr int kStages = 3, kBlocksPerProcessor = 4;
};

struct SquareCosts {
  using Tile = SquareTile;
  static constexpr int kTilesDown = 2, kTilesAcross = 2, kWarpsPerTile = 1;
  static constexpr int kStages = 2, kBlocksPerProcessor = 4;
};

// Small maps would leave most of a GPU idle, so their blocks are smaller and share each tile.
struct SharedSquareCosts {
  using Tile = SquareTile;
  static constexpr int kTilesDown = 1, kTilesAcross = 2, kWarpsPerTile = 3;
  static constexpr int kStages = 4, kBlocksPerProcessor = 3;
};

// What follows from one of those. A chunk is made of runs: six of 2 x 12 points below one another,
// or for row tiles seven of 1 x 16 side by side.
template <class Tuning>
struct CostTiling : Tuning {
  using Tile = typename Tuning::Tile;
  static constexpr int kTiles = Tuning::kTilesDown * Tuning::kTilesAcross;
  static constexpr int kThreads = kTiles * Tuning::kWarpsPerTile * kWarp;
  static constexpr int kRows = Tuning::kTilesDown * Tile::kRows;
  static constexpr int kColumns = Tuning::kTilesAcross * Tile::kColumns;

  static constexpr int kChunkRuns = Tile::kIsRow ? 7 : 6,
                       kWarpRuns = kChunkRuns / Tuning::kWarpsPerTile;
  static constexpr int kRunRows = Tile::kIsRow ? 1 : 2, kRunColumns = Tile::kIsRow ? 16 : 12;
  static constexpr int kRunDown = Tile::kIsRow ? 0 : kRunRows;
  static constexpr int kRunAcross = Tile::kIsRow ? kRunColumns : 0;
  static constexpr int kProductColumns = 8 / kRunRows, kProducts = kRunColumns / kProductColumns;
  static constexpr int kChunkRows = kRunRows + (kChunkRuns - 1) * kRunDown;
  static constexpr int kChunkColumns = kRunColumns + (kChunkRuns - 1) * kRunAcross;

  static constexpr int kHaloRows = kRows - Tile::kRows + kChunkRows;
  static constexpr int kHaloColumns = kColumns - Tile::kColumns + kChunkColumns;
  static constexpr int kOwnPixels = kRows * kColumns, kHaloPixels = kHaloRows * kHaloColumns;
  // The padding spreads Mma's rows over the banks.
  static constexpr int kCostPitch = kChunkRows * kChunkColumns + 8;

  using Sums = float[kWarpRuns][kProducts][4];
};

// A stage holds 64 bytes of every pixel.
template <class T>
constexpr int kStageChannels = 4 * kWidest<T>;

template <class T, class L>
struct CostShared {
  struct Stage {
    T first[L::kOwnPixels][kStageChannels<T>], second[L::kHaloPixels][kStageChannels<T>];
  };
  union {
    alignas(16) Stage stages[L::kStages];
    float costs[L::kTiles][16][L::kCostPitch];
  };
  int offsets[L::kOwnPixels + L::kHaloPixels];  // of each staged pixel in its map, or -1
};

// Adds one stage's products for the runs whose bit is set in `live_runs`.
// Any order of the channels will do, so a lane's 16 bytes serve as its words of two products.
template <class L, class T, int kChannels>
__device__ __forceinline__ void MultiplyStage(const T (*first)[kChannels],
                                              const T (*second)[kChannels], int live_runs,
                                              typename L::Sums& sums) {
  using Tile = typename L::Tile;
  const Lane<Tile> lane;
  const auto words = [&](const T* pixel) {
    return reinterpret_cast<const Pack<uint32_t, 4>*>(pixel)[lane.t];
  };
  first += lane.row * L::kColumns + lane.column;
  second += lane.row * L::kHaloColumns + lane.column;
  SplitWords<T, 4> a[1][2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto own = words(first[half * (Tile::kHalfRows * L::kColumns + Tile::kHalfColumns)]);
#pragma unroll
    for (int i = 0; i < 4; ++i) a[0][i / 2].SetApart(i % 2 * 2 + half, own[i]);
  }
#pragma unroll
  for (int run = 0; run < L::kWarpRuns; ++run) {
    if (!(live_runs >> run & 1)) continue;
    SplitWords<T, 2> b[L::kProducts][2];
#pragma unroll
    for (int k = 0; k < L::kProducts; ++k) {
      const auto partner = words(
          second[run * (L::kRunDown * L::kHaloColumns + L::kRunAcross) + k * L::kProductColumns]);
#pragma unroll
      for (int i = 0; i < 4; ++i) b[k][i / 2].Set(i % 2, partner[i]);
    }
    AddProducts(&sums[run], a, b);
  }
}

// Puts a warp's sums into its part of the tile's chunks.
template <class L>
__device__ __forceinline__ void SpreadSums(const typename L::Sums& sums, float scale,
                                           float* chunks) {
  const Lane<typename L::Tile> lane;
  chunks += lane.g * L::kCostPitch + 2 * lane.t / L::kProductColumns * L::kChunkColumns +
            2 * lane.t % L::kProductColumns;
#pragma unroll
  for (int run = 0; run < L::kWarpRuns; ++run) {
#pragma unroll
    for (int k = 0; k < L::kProducts; ++k) {
      float* to = chunks + run * L::kRunRows * L::kRunColumns + k * L::kProductColumns;
      const float* sum = sums[run][k];
      Store<2>(to, {scale * sum[0], scale * sum[1]});
      Store<2>(to + 8 * L::kCostPitch, {scale * sum[2], scale * sum[3]});
    }
  }
}

// Picks each pixel's displacements out of its chunk, with neighbouring lanes on neighbouring ones.
template <class L, class T>
__device__ __forceinline__ void WriteCosts(const CorrelationGeometry& g,
                                           const CostTensors<T>& tensors, const float* chunks,
                                           TileGrid::Corner tile, int chunk_top, int chunk_left) {
  using Tile = typename L::Tile;
  const int top = max(0, chunk_top - Tile::kRows + 1);
  const int left = max(0, chunk_left - Tile::kColumns + 1);
  const int rows = min(g.y.patch, chunk_top + L::kChunkRows) - top;
  const int columns = min(g.x.patch, chunk_left + L::kChunkColumns) - left;
  const unsigned per_x = g.OutputChannels(), per_y = g.x.size * per_x;
  const int batch_row = tile.n * g.y.size + tile.y;
  const unsigned origin = (batch_row - tensors.rows.begin) * per_y + tile.x * per_x + tile.group;
  const int reciprocal = (1 << 16) / columns + 1;  // exact for so few displacements

  int heights[Tile::kRows], widths[Tile::kColumns];  // of the chunk, or 0 for no pixel
#pragma unroll
  for (int y = 0; y < Tile::kRows; ++y) {
    const int below = y * g.y.step;
    heights[y] =
        (tile.y + below < g.y.size) & tensors.rows.Holds(batch_row + below) ? L::kChunkRows : 0;
  }
#pragma unroll
  for (int x = 0; x < Tile::kColumns; ++x) {
    widths[x] = tile.x + x * g.x.step < g.x.size ? L::kChunkColumns : 0;
  }

  constexpr int kLanes = L::kWarpsPerTile * kWarp;
#pragma unroll 1
  for (int index = threadIdx.x % kLanes; index < rows * columns; index += kLanes) {
    const int below = Tile::kIsRow ? 0 : index * reciprocal >> 16;
    const int i = top + below, j = left + index - below * columns;
    const float* from = chunks + (i - chunk_top) * L::kChunkColumns + j - chunk_left;
    const unsigned to = origin + (i * g.x.patch + j) * g.groups;
    float values[16];
    bool exist[16];
#pragma unroll
    for (int point = 0; point < 16; ++point) {
      const int y = point / Tile::kColumns, x = point % Tile::kColumns;
      exist[point] = Inside(i + y - chunk_top, heights[y]) & Inside(j + x - chunk_left, widths[x]);
      // Only the first and last points can look outside the tile's chunks.
      values[point] =
          exist[point] || point % 15 ? from[point * L::kCostPitch + y * L::kChunkColumns + x] : 0;
    }
#pragma unroll
    for (int point = 0; point < 16; ++point) {
      const int y = point / Tile::kColumns, x = point % Tile::kColumns;
      T* cost = tensors.costs + (to + y * g.y.step * per_y + x * g.x.step * per_x);
      if (exist[point]) *cost = T(values[point]);
    }
  }
}

// Whether `count` lattice points from pixel `begin` on span any of the image.
FLOWOPS_INLINE bool Overlaps(const CorrelationAxis& axis, int begin, int count) {
  return begin < axis.size && begin + (count - 1) * axis.step >= 0;
}

// A block for each chunk of each set of tiles.
struct CostGrid {
  template <class L>
  CostGrid(L, const CorrelationGeometry& g, RowRange rows)
      : tiles(g, rows, L::kRows, L::kColumns),
        chunks_down(CeilDiv(g.y.patch + L::Tile::kRows - 1, L::kChunkRows)),
        chunks_across(CeilDiv(g.x.patch + L::Tile::kColumns - 1, L::kChunkColumns)),
        group_channels(g.GroupChannels()) {}

  int64_t Count() const { return tiles.Count() * chunks_down.value * chunks_across.value; }

  TileGrid tiles;
  Divisor chunks_down, chunks_across;
  int group_channels;
};

template <class T, class L>
__global__ void __launch_bounds__(L::kThreads, L::kBlocksPerProcessor)
    BandedCostKernel(CorrelationGeometry g, CostGrid grid, CostTensors<T> tensors) {
  using Tile = typename L::Tile;
  auto& shared = *DynamicShared<CostShared<T, L>>();
  unsigned block = blockIdx.x;
  const int chunk_left = L::kChunkColumns * grid.chunks_across.Take(block);
  const int chunk_top = L::kChunkRows * grid.chunks_down.Take(block);
  const TileGrid::Corner corner = grid.tiles.Find(block);
  const int halo_y = corner.y + g.y.Shift(chunk_top), halo_x = corner.x + g.x.Shift(chunk_left);
  const int rows_left = g.y.patch - chunk_top, columns_left = g.x.patch - chunk_left;

  bool reaches_image = false;
#pragma unroll 1
  for (int pixel = threadIdx.x; pixel < L::kOwnPixels + L::kHaloPixels; pixel += L::kThreads) {
    const bool own = pixel < L::kOwnPixels;
    const int row = own ? pixel / L::kColumns : (pixel - L::kOwnPixels) / L::kHaloColumns;
    const int column = own ? pixel % L::kColumns : (pixel - L::kOwnPixels) % L::kHaloColumns;
    const int y = (own ? corner.y : halo_y) + row * g.y.step;
    const int x = (own ? corner.x : halo_x) + unsigned(column) * g.x.step;
    const bool used =
        Inside(y, g.y.size) & Inside(x, g.x.size) &
        (own | ((row < rows_left + L::kRows - 1) & (column < columns_left + L::kColumns - 1)));
    shared.offsets[pixel] =
        used ? g.Offset(corner.n, y, x) + corner.group * grid.group_channels : -1;
    reaches_image |= used && !own;
  }
  const int stages =
      __syncthreads_or(reaches_image) ? CeilDiv(grid.group_channels, kStageChannels<T>) : 0;

  const int warp = threadIdx.x / kWarp, index = warp / L::kWarpsPerTile;
  const int first_run = warp % L::kWarpsPerTile * L::kWarpRuns;
  const int top = index / L::kTilesAcross * Tile::kRows;
  const int left = index % L::kTilesAcross * Tile::kColumns;
  const TileGrid::Corner tile{corner.group, corner.n, corner.y + top * g.y.step,
                              corner.x + left * g.x.step};
  // Lane r looks at run r.
  const int run = first_run + threadIdx.x % kWarp % L::kWarpRuns;
  const int row = run * L::kRunDown, column = run * L::kRunAcross;
  const int live_runs = __ballot_sync(
      kWholeWarp, tile.y < g.y.size && tile.x < g.x.size && row < rows_left + Tile::kRows - 1 &&
                      column < columns_left + Tile::kColumns - 1 &&
                      Overlaps(g.y, halo_y + (top + row) * g.y.step, L::kRunRows) &&
                      Overlaps(g.x, halo_x + (left + column) * g.x.step, L::kRunColumns));

  typename L::Sums sums = {};
  const auto load = [&](int stage) {
    auto& to = shared.stages[stage % L::kStages];
    const int channel = stage * kStageChannels<T>;
    const Slice slice{channel, grid.group_channels - channel, grid.group_channels};
    const auto listed_from = [](const int* offsets) {
      return [=](int, int pixel) { return Source{unsigned(offsets[pixel]), offsets[pixel] >= 0}; };
    };
    StagePixels<L::kThreads, 1, L::kOwnPixels, kStageChannels<T>>(to.first, tensors.first, slice,
                                                                  listed_from(shared.offsets));
    StagePixels<L::kThreads, 1, L::kHaloPixels, kStageChannels<T>>(
        to.second, tensors.second, slice, listed_from(shared.offsets + L::kOwnPixels));
  };
  Pipeline<L::kStages>(stages, load, [&](int stage) {
    const auto& from = shared.stages[stage % L::kStages];
    MultiplyStage<L>(from.first + top * L::kColumns + left,
                     from.second + (top + first_run * L::kRunDown) * L::kHaloColumns + left +
                         first_run * L::kRunAcross,
                     live_runs, sums);
  });

  __syncthreads();  // the costs take the place of the stages
  float* chunks = shared.costs[index][0];
  SpreadSums<L>(sums, g.scale, chunks + first_run * L::kRunRows * L::kRunColumns);
  L::kWarpsPerTile == 1 ? __syncwarp() : __syncthreads();
  WriteCosts<L>(g, tensors, chunks, tile, chunk_top, chunk_left);
}

template <class L, class T>
void LaunchBandedCosts(const GpuCall& call, const CorrelationGeometry& g,
                       const CostTensors<T>& tensors) {
  const CostGrid grid(L{}, g, tensors.rows);
  Launch(call, BandedCostKernel<T, L>, grid.Count(), L::kThreads, sizeof(CostShared<T, L>), g, grid,
         tensors);
}

}  // namespace flowops

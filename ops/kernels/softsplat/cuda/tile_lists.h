// Lists the sources that touch each tile of the output: one pass counts them, and one places them.
// The lanes of a warp that go to the same tile share an atomic.
#pragma once

#include "core/bilinear.h"
#include "cuda/block_scan.h"
#include "kernels/softsplat/gpu_tiles.h"

namespace flowops {
namespace {

struct ListPart {
  int tile, index;
};

struct TileLists {
  TileLists(const SplatTiles& tiles, int* scratch)
      : listed(scratch),
        part_count(scratch + 1),
        sizes(scratch + tiles.sizes),
        ends(scratch + tiles.ends),
        sources(scratch + tiles.lists),
        parts(reinterpret_cast<ListPart*>(scratch + tiles.parts)) {}

  int *listed, *part_count;
  int *sizes, *ends;  // by tile; an end moves on from the list's start as that fills
  int* sources;       // y * width + x
  ListPart* parts;    // of the lists that have several, one list's after another
};

// A warp owns 32 columns of kListedRows rows, which mostly land on the same tiles.
constexpr int kListedRows = 4;

template <bool kPlaces>
__global__ void __launch_bounds__(kBlockThreads)
    ListKernel(SplatGrid grid, SplatTiles tiles, const float* __restrict__ flow, TileLists lists) {
  constexpr int kWidth = SplatTiles::kWidth, kHeight = SplatTiles::kHeight;
  const int lane = threadIdx.x % kWarp;
  unsigned image = GlobalThread() / kWarp;
  const int x = TakeCoordinate(image, CeilDiv(grid.width, kWarp)) * kWarp + lane;
  const int first_y = TakeCoordinate(image, CeilDiv(grid.height, kListedRows)) * kListedRows;
  if (image >= grid.batch) return;

  Pack<float, 2> offsets[kListedRows];
#pragma unroll
  for (int i = 0; i < kListedRows; ++i) {
    const int row = image * grid.height + min(first_y + i, grid.height - 1);
    offsets[i] = Load<2>(flow + 2 * (row * grid.width + min(x, grid.width - 1)));
  }
  // Bit `corner` of `pending` says that the source also touches the tile so far right and down.
  int first_tile[kListedRows], pending[kListedRows];
#pragma unroll
  for (int i = 0; i < kListedRows; ++i) {
    const int left = Locate(x, offsets[i][0]).index, top = Locate(first_y + i, offsets[i][1]).index;
    const bool lands = (x < grid.width) & (first_y + i < grid.height) &
                       Inside(left + 1, grid.width + 1) & Inside(top + 1, grid.height + 1);
    const unsigned column = lands ? max(left, 0) : 0, row = lands ? max(top, 0) : 0;
    const bool right = (column % kWidth == kWidth - 1) & (left + 1 < grid.width);
    const bool below = (row % kHeight == kHeight - 1) & (top + 1 < grid.height);
    first_tile[i] = (image * tiles.down + row / kHeight) * tiles.across + column / kWidth;
    pending[i] = lands * (1 | right << 1 | below << 2 | (right & below) << 3);
  }

  // The rows take a turn together, so that their atomics are in flight together.
  const auto any_pending = [&] {
    int all = 0;
#pragma unroll
    for (int i = 0; i < kListedRows; ++i) all |= pending[i];
    return __any_sync(kWholeWarp, all);
  };
  while (any_pending()) {
    unsigned alike[kListedRows];
    int start[kListedRows] = {};
#pragma unroll
    for (int i = 0; i < kListedRows; ++i) {
      const int corner = __ffs(pending[i]) - 1;
      const int tile = pending[i] ? first_tile[i] + corner / 2 * tiles.across + corner % 2 : -1;
      alike[i] = __match_any_sync(kWholeWarp, tile);
      if (pending[i] && lane == __ffs(alike[i]) - 1) {
        start[i] = atomicAdd((kPlaces ? lists.ends : lists.sizes) + tile, __popc(alike[i]));
      }
    }
#pragma unroll
    for (int i = 0; i < kListedRows; ++i) {
      if constexpr (kPlaces) {
        const int place = __shfl_sync(kWholeWarp, start[i], __ffs(alike[i]) - 1) +
                          __popc(alike[i] & ((1u << lane) - 1));
        if (pending[i]) lists.sources[place] = (first_y + i) * grid.width + x;
      }
      pending[i] &= pending[i] - 1;
    }
  }
}

// A thread owns a tile, and claims room for its list and that list's parts.
__global__ void __launch_bounds__(kBlockThreads) ClaimKernel(int tile_count, TileLists lists) {
  __shared__ int claimed;
  const int tile = GlobalThread(), size = tile < tile_count ? lists.sizes[tile] : 0;
  const BlockSums sums = ScanBlock(size);
  if (threadIdx.x == 0) claimed = atomicAdd(lists.listed, sums.total);
  __syncthreads();
  if (tile < tile_count) lists.ends[tile] = claimed + sums.before;
  if (size <= SplatTiles::kPartSources) return;
  const int count = CeilDiv(size, SplatTiles::kPartSources);
  ListPart* parts = lists.parts + atomicAdd(lists.part_count, count);
  for (int index = 0; index < count; ++index) parts[index] = {tile, index};
}

TileLists ListSources(const GpuCall& call, const SplatGrid& grid, const SplatTiles& tiles) {
  const TileLists lists(tiles, static_cast<int*>(call.scratch));
  const float* flow = call.inputs[1].as();
  const int64_t warps =
      int64_t{grid.batch} * CeilDiv(grid.height, kListedRows) * CeilDiv(grid.width, kWarp);
  Clear(call, call.scratch, tiles.ends * sizeof(int));
  LaunchThreads(call, ListKernel<false>, warps * kWarp, grid, tiles, flow, lists);
  LaunchThreads(call, ClaimKernel, tiles.count, tiles.count, lists);
  LaunchThreads(call, ListKernel<true>, warps * kWarp, grid, tiles, flow, lists);
  return lists;
}

}  // namespace
}  // namespace flowops

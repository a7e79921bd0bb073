// How the GPU kernels share pixels among blocks, and a pixel's channels among neighbouring lanes.
#pragma once

#include "core/splat_grid.h"
#include "cuda/cuda.h"

namespace flowops {

struct GridPixel {
  int index;  // in the whole batch
  int image, y, x;
  bool real;  // if not, it stands in for a place past the edge
};

// A run of lanes owns a pixel. In one pass each lane takes kPacks packs of N channels.
template <int N, int kPacks>
struct ChannelLanes {
  explicit ChannelLanes(int channels) {
    while (Count() < kWarp && PerPass() < channels) ++bits;
  }

  FLOWOPS_INLINE int Count() const { return 1 << bits; }
  FLOWOPS_INLINE int PerPass() const { return N * kPacks << bits; }
  __device__ int Lane() const { return threadIdx.x & (Count() - 1); }
  __device__ unsigned Channel(unsigned pass_start, int pack) const {
    return pass_start + ((pack << bits) + Lane()) * N;
  }

  // A block owns a tile, with a row for each warp, so that what two rows share is fetched once.
  static constexpr int kTileRows = kBlockThreads / kWarp;
  FLOWOPS_INLINE int TilesAcross(const SplatGrid& grid) const {
    return ((grid.width << bits) - 1) / kWarp + 1;
  }
  int Blocks(const SplatGrid& grid) const {
    return CeilDiv(grid.batch * grid.height, kTileRows) * TilesAcross(grid);
  }
  __device__ GridPixel Pixel(const SplatGrid& grid) const {
    unsigned tile = blockIdx.x;
    const int column =
        (TakeCoordinate(tile, TilesAcross(grid)) * kWarp + threadIdx.x % kWarp) >> bits;
    const int row = tile * kTileRows + threadIdx.x / kWarp, rows = grid.batch * grid.height;
    unsigned image = min(row, rows - 1);
    const int x = min(column, grid.width - 1), index = image * grid.width + x;
    const int y = TakeCoordinate(image, grid.height);
    return {index, static_cast<int>(image), y, x, row < rows && column < grid.width};
  }

  int bits = 0;
};

}  // namespace flowops

// The tiling that the forward and backward tensor-core kernels share.
#pragma once

#include "common/tensor_cores.h"
#include "correlation/correlation.h"

namespace flowops {

// Of all tiles of 16 pixels the square has the smallest window: for 9 x 9 displacements it is one
// chunk, in which 81 of every 144 products are wanted.
constexpr int kTile = 4, kChunk = 12;

FLOWOPS_INLINE int WindowSize(const CorrelationAxis& axis) { return axis.patch + kTile - 1; }
FLOWOPS_INLINE int Chunks(const CorrelationAxis& axis) { return CeilDiv(WindowSize(axis), kChunk); }

// Whether `count` lattice points from pixel `begin` on span any of the image.
FLOWOPS_INLINE bool Overlaps(const CorrelationAxis& axis, int begin, int count) {
  return begin < axis.size && begin + (count - 1) * axis.step >= 0;
}

inline bool UsesTensorCores(const CorrelationGeometry& g) {
  return g.IsPointwise() && g.groups == 1 && CompiledArchitecture() >= kTensorCoreArchitecture;
}

// A lane's place in Mma's operands. Row g of `a` is the tile's pixel (row, column).
struct Lane {
  const int g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
  const int row = g / kTile, column = g % kTile;
};

// Blocks of rows x columns lattice points, which cover every lattice of every image.
struct TileGrid {
  struct Pixel {
    int n, y, x;
  };

  TileGrid(const CorrelationGeometry& g, int rows, int columns)
      : down(CeilDiv(g.y.LatticeSize(), rows)), across(CeilDiv(g.x.LatticeSize(), columns)) {}

  int64_t Count(const CorrelationGeometry& g) const {
    return int64_t{down} * across * g.y.Lattices() * g.x.Lattices() * g.batch;
  }

  __device__ __forceinline__ Pixel Corner(const CorrelationGeometry& g, unsigned index, int rows,
                                          int columns) const {
    int x = TakeCoordinate(index, across) * columns * g.x.step;
    int y = TakeCoordinate(index, down) * rows * g.y.step;
    x += TakeCoordinate(index, g.x.Lattices());
    y += TakeCoordinate(index, g.y.Lattices());
    return {static_cast<int>(index), y, x};
  }

  int down, across;
};

}  // namespace flowops

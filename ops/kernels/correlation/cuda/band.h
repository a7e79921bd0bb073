// The weights of a tile's partners, which form a band matrix.
#pragma once

#include "kernels/correlation/cuda/registers.h"
#include "kernels/correlation/cuda/tiles.h"

namespace flowops {

// The part of a window that is in the image, in lattice points from the window's corner.
struct Visible {
  int top, bottom, left, right;
};

// One lane's entries, for a GradientTiling. Their address is linear in the window's row and column.
template <class L, class T>
class Band {
  using Tile = typename L::Tile;

 public:
  __device__ __forceinline__ Band(const CorrelationGeometry& g, const Side& side,
                                  const GradientTensors<T>& tensors, TileGrid::Corner tile,
                                  Visible window)
      : weights_(tensors.weights), per_row_(side.per_i), per_column_(side.per_j) {
    const Lane<Tile> lane;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lane.row + half * Tile::kHalfRows;
      const int column = lane.column + half * Tile::kHalfColumns;
      const int y = tile.y + row * g.y.step, x = tile.x + column * g.x.step;
      const int batch_row = tile.n * g.y.size + y, left = max(column, window.left);
      const bool wanted = y < g.y.size && x < g.x.size && tensors.rows.Holds(batch_row);
      entries_[half] = {side.Weight(batch_row, x, -row, lane.t - column) + tile.group, Pinned(row),
                        Pinned(left - lane.t),
                        wanted ? max(0, min(g.y.patch, window.bottom - row)) : 0,
                        max(0, min(column + g.x.patch, window.right) - left)};
    }
  }

  // The strip at (top, left) of the window.
  __device__ __forceinline__ void Read(int top, int left, typename L::Weights& strip) const {
    const unsigned corner = top * per_row_ + left * per_column_;
#pragma unroll
    for (int k = 0; k < L::kProducts; ++k) {
#pragma unroll
      for (int i = 0; i < 2 * L::kQuads; ++i) {
        const int half = i / L::kQuads, quad = i % L::kQuads;
        const int row = quad * L::kQuadDown;
        const int column = k * L::kProductColumns + quad * L::kQuadAcross;
        const Entries& own = entries_[half];
        const T* weight =
            weights_ + Pinned(own.origin + corner + row * per_row_ + column * per_column_);
        const bool exists =
            Inside(top - own.top + row, own.rows) & Inside(left - own.left + column, own.columns);
        strip[k][half][quad].Fetch(exists, weight);
      }
    }
  }

 private:
  struct Entries {
    unsigned origin;
    int top, left, rows, columns;
  };

  const T* weights_;
  unsigned per_row_, per_column_;
  Entries entries_[2];  // for each half of the tile
};

}  // namespace flowops

// The tiling that the forward and backward tensor-core kernels share.
#pragma once

#include "cuda/tensor_cores.h"
#include "kernels/correlation/cuda/pointwise.h"

namespace flowops {

// The 16 points of a lattice that a warp multiplies at once. Of all such tiles the square has the
// smallest window: for 9 x 9 displacements, 81 of every 144 products are wanted.
template <int kHeight>
struct TileShape {
  static constexpr int kRows = kHeight, kColumns = 16 / kHeight;
  static constexpr bool kIsRow = kHeight == 1;
  // A lane holds point g and point g + 8, which is this far from it.
  static constexpr int kHalfRows = kRows / 2, kHalfColumns = kIsRow ? 8 : 0;
};
using SquareTile = TileShape<4>;
using RowTile = TileShape<1>;

inline bool SuitsRowTiles(const CorrelationGeometry& g) { return g.x.patch > 16 * (g.y.patch - 1); }

// Narrow groups would leave most of a product empty, and scatter the costs.
inline bool SuitsTensorCores(const CorrelationGeometry& g) {
  constexpr int kFewestChannels = 16;
  return (g.groups == 1 || g.GroupChannels() >= kFewestChannels) &&
         CompiledArchitecture() >= kTensorCoreArchitecture;
}

// A lane's place in Mma's operands. Point g of the tile is at (row, column).
template <class Tile>
struct Lane {
  const int g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
  const int row = g / Tile::kColumns, column = g % Tile::kColumns;
};

// Blocks of lattice points, which cover every lattice and group in a range of rows.
class TileGrid {
 public:
  struct Corner {
    int group, n, y, x;
  };

  TileGrid(const CorrelationGeometry& g, RowRange rows, int block_rows, int block_columns)
      : height_(block_rows * g.y.step),
        width_(block_columns * g.x.step),
        groups_(g.groups),
        across_(CeilDiv(g.x.size, width_)),
        lattices_x_(g.x.Lattices()),
        lattices_y_(g.y.Lattices()),
        down_(CeilDiv(g.y.size, height_)) {
    const auto band = [&](int row) {
      return row / g.y.size * down_.value + row % g.y.size / height_;
    };
    first_band_ = band(rows.begin);
    count_ = int64_t{band(rows.end - 1) - first_band_ + 1} * lattices_y_.value * lattices_x_.value *
             across_.value * g.groups;
  }

  int64_t Count() const { return count_; }

  __device__ __forceinline__ Corner Find(unsigned index) const {
    const int group = groups_.Take(index);
    int x = across_.Take(index) * width_;
    x += lattices_x_.Take(index);
    int y = lattices_y_.Take(index);
    index += first_band_;
    y += down_.Take(index) * height_;
    return {group, static_cast<int>(index), y, x};
  }

 private:
  int height_, width_;
  Divisor groups_, across_, lattices_x_, lattices_y_, down_;
  unsigned first_band_;
  int64_t count_;
};

}  // namespace flowops

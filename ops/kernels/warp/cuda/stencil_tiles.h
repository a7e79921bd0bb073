// Who owns what in the stencil kernels. A run of lanes owns a position, and strides over its
// channels. A block is a tile of positions that takes several steps, down an image or through a
// volume, so that the taps which two steps share are still in its cache.
//
//              columns
//         +---------------+
//   rows  | step 0        |      thread = (slice, row, column, lane)
//         +---------------+
//         | step 1        |      in a volume, the same tile in the next slices
//         +---------------+
#pragma once

#include <utility>

#include "cuda/cuda.h"
#include "kernels/warp/warp.h"

namespace flowops {

// Sizes are powers of two, given by their exponents. In an image, slices are further rows.
struct StencilTiling {
  int Threads() const { return 1 << (lane_bits + column_bits + row_bits + slice_bits); }

  int lane_bits = 0, column_bits = 0, row_bits = 0, slice_bits = 0;
  int steps = 1;
};

// The taps of one position.
template <int K>
struct Stencil {
  __device__ __forceinline__ Stencil(const StencilGeometry& stencil, const int (&origin)[kMostAxes],
                                     const float (&position)[kMostAxes]) {
#pragma unroll
    for (int i = 0; i < kMostAxes; ++i) {
      const StencilAxis& axis = stencil.axes[i];
      const Cell cell = Locate(origin[i] * stencil.relative, position[i]);
      first[i] = FirstTap<K>(cell.index, cell.fraction);
      axes[i].Set(cell.fraction, stencil.cubic_slope);
      if (i == 2 && (K == 4 || stencil.dimensions == 2)) {
#pragma unroll
        for (int k = 0; k < K; ++k) offsets[i][k] = 0;
      } else if (axis.Holds<K>(first[i])) {
#pragma unroll
        for (int k = 0; k < K; ++k) offsets[i][k] = (first[i] + k) * axis.stride;
      } else {
        lands &= axis.Fold(first[i], position[i], offsets[i], axes[i].kept);
        axes[i].DropOthers();
      }
    }
    planes = stencil.dimensions - 1;
  }

  // Calls `body(z, y, x, pixel)` for each tap, where `pixel` counts from `image`, which is a
  // pointer or an offset.
  template <class T, class Body>
  __device__ __forceinline__ void ForEachTap(T image, Body body) const {
#pragma unroll
    for (int z = 0; z < kPlanesOf<K>; ++z) {
      if (z > 0 && z >= planes) break;
#pragma unroll
      for (int y = 0; y < K; ++y) {
        const T row = image + (offsets[2][z] + offsets[1][y]);
#pragma unroll
        for (int x = 0; x < K; ++x) body(z, y, x, row + offsets[0][x]);
      }
    }
  }

  __device__ __forceinline__ float RowWeight(int z, int y) const {
    return (kPlanesOf<K> > 1 ? axes[2].weights[z] : 1) * axes[1].weights[y];
  }
  __device__ __forceinline__ float Weight(int z, int y, int x) const {
    return RowWeight(z, y) * axes[0].weights[x];
  }

  AxisWeights<K, float> axes[kMostAxes];
  int first[kMostAxes];  // the first tap, before the border moves it
  int offsets[kMostAxes][K], planes;
  bool lands = true;  // false for a position that reads nothing
};

struct OwnedPosition {
  int image_start;  // in elements
  int index;        // in the whole batch
  bool real;        // if not, it stands in for a place past the edge
};

class StencilTiles {
 public:
  // Coordinates that form no grid, or a small one, are wrapped to the width of a tile.
  StencilTiles(const Warp& op, const float* positions, StencilTiling tiling)
      : stencil(op.stencil), tiling_(tiling), positions_(positions) {
    const int rank = op.positions.rank(), tile_columns = 1 << tiling.column_bits;
    columns_ = rank >= 4 ? op.positions[rank - 2] : 0;
    rows_ = rank >= 4 ? op.positions[rank - 3] : 0;
    if (!stencil.relative && (columns_ < tile_columns || rows_ < (1 << tiling.row_bits))) {
      columns_ = tile_columns;
      rows_ = std::max(CeilDiv(stencil.count, columns_), 1);
    }
    slices_ = CeilDiv(stencil.count, rows_ * columns_);
    if (slices_ <= 1) tiling_.row_bits += std::exchange(tiling_.slice_bits, 0);
    row_step_ = slices_ > 1 ? 0 : 1 << tiling_.row_bits;
    slice_step_ = slices_ > 1 ? 1 << tiling_.slice_bits : 0;
    block_rows_ = slices_ > 1 ? 1 << tiling_.row_bits : row_step_ * tiling.steps;
    tiles_[0] = CeilDiv(columns_, tile_columns);
    tiles_[1] = CeilDiv(rows_, block_rows_);
    tiles_[2] = CeilDiv(slices_, tiling.steps << tiling_.slice_bits);
  }

  int64_t Blocks() const { return int64_t{stencil.batch} * tiles_[0] * tiles_[1] * tiles_[2]; }
  int Threads() const { return tiling_.Threads(); }
  __device__ int Lanes() const { return 1 << tiling_.lane_bits; }
  __device__ int Lane() const { return threadIdx.x & (Lanes() - 1); }

  // Calls `body(position, taps)` for each step of this thread. Whole warps call it together.
  template <int K, class Body>
  __device__ __forceinline__ void ForEachPosition(Body body) const {
    unsigned tile = blockIdx.x;
    const int place = threadIdx.x >> tiling_.lane_bits;
    int at[kMostAxes];
    at[0] = (TakeCoordinate(tile, tiles_[0]) << tiling_.column_bits) +
            (place & ((1 << tiling_.column_bits) - 1));
    const int top = TakeCoordinate(tile, tiles_[1]) * block_rows_;
    const int front = TakeCoordinate(tile, tiles_[2]) * tiling_.steps * slice_step_;
    at[1] = top + (place >> tiling_.column_bits & ((1 << tiling_.row_bits) - 1));
    at[2] = front + (place >> (tiling_.column_bits + tiling_.row_bits));

    OwnedPosition next;
    float ahead[kMostAxes] = {};
    const auto fetch = [&] {
      const unsigned index = (at[2] * rows_ + at[1]) * columns_ + at[0];
      const bool real =
          at[0] < columns_ && at[1] < rows_ && at[2] < slices_ && index < stencil.count;
      next = {static_cast<int>(tile) * stencil.ImageSize(),
              static_cast<int>(tile * stencil.count + (real ? index : 0)), real};
      const float* from = positions_ + next.index * stencil.dimensions;
      ahead[0] = from[0], ahead[1] = from[1];
      if (K < 4 && stencil.dimensions == 3) ahead[2] = from[2];
    };
    fetch();
#pragma unroll 1
    for (int step = 1;; ++step) {
      const OwnedPosition position = next;
      const Stencil<K> taps(stencil, at, ahead);
      at[1] += row_step_, at[2] += slice_step_;
      // The next position loads while this one's taps do.
      const bool more = step < tiling_.steps && front + step * slice_step_ < slices_ &&
                        top + step * row_step_ < rows_;
      if (more) fetch();
      body(position, taps);
      if (!more) return;
    }
  }

  StencilGeometry stencil;

 private:
  StencilTiling tiling_;
  const float* positions_;
  unsigned columns_, rows_, slices_;  // of one image's positions
  int row_step_, slice_step_, block_rows_, tiles_[kMostAxes];
};

}  // namespace flowops

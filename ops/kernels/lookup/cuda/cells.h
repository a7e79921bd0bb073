// The gradients of the windows' cells, which weigh the pixels in both maps' gradients. They are
// stored by image, level, column of pairs, place and row, so that a warp writes them in one run.
#pragma once

#include "kernels/lookup/cuda/groups.h"
#include "kernels/lookup/gpu_scratch.h"

namespace flowops {

// The bits of two neighbouring cells.
template <class T>
using CellPair = Pack<uint32_t, sizeof(T) / 2>;

template <class T>
struct Windows {
  WindowOrder order;
  const float* coords;
  CellPair<T>* cells;  // only those in the level's columns are written
};

// A window, or a pair of a level's pixels. Their offsets add up to that of the window's cells
// there.
struct alignas(16) Item {
  int top, left;
  unsigned offset;
  int pixel;  // in the map of its own, or -1
};

// How far cell (y, x) is from cell (0, 0), modulo 2^32.
__device__ __forceinline__ unsigned CellOffset(const LookupGeometry& g, int y, int x) {
  return 1u * (x >> 1) * g.first.pixels * (g.rows + 1) + y;
}

__device__ __forceinline__ unsigned FirstCell(const LookupGeometry& g, int n, int level,
                                              int place) {
  return (1u * (n * g.second.levels + level) * RowPairs(g) * g.first.pixels + place) * (g.rows + 1);
}

__device__ __forceinline__ Item WindowItem(const LookupGeometry& g, unsigned first_cell,
                                           Corner corner, int pixel) {
  return {corner.top, corner.left & ~1, first_cell - CellOffset(g, corner.top, corner.left), pixel};
}

template <class T>
__device__ __forceinline__ CellPair<T> CellsAt(const LookupGeometry& g, const CellPair<T>* cells,
                                               const Item& window, const Item& pair) {
  const bool inside =
      Inside(pair.top - window.top, g.rows + 1) & Inside(pair.left - window.left, 2 * RowPairs(g));
  return inside ? cells[window.offset + pair.offset] : CellPair<T>{};
}

}  // namespace flowops

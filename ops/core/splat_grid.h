// The sizes of a splat: the pixels that receive, and the sources that land among them.
#pragma once

#include "core/op.h"

namespace flowops {

struct SplatGrid {
  FLOWOPS_INLINE int Pixels() const { return batch * height * width; }

  // The GPU sorts sources by their top left tap, from (-1, -1) on. One more entry ends each row.
  FLOWOPS_INLINE int CellPitch() const { return width + 2; }
  FLOWOPS_INLINE int64_t CellRow(int image, int top) const {
    return (int64_t{image} * (height + 1) + top + 1) * CellPitch();
  }
  FLOWOPS_INLINE int64_t Cells() const { return CellRow(batch, -1); }

  int batch, height, width, channels;
};

// What a GPU counts while it splats, at the start of its scratch.
struct SplatCounters {
  int placed_sources, fullest_cell, crowded_targets;
};

struct SplatSources {
  FLOWOPS_INLINE int Count() const { return batch * rows * columns; }

  int64_t GpuScratchBytes(const SplatGrid& grid) const {
    return sizeof(SplatCounters) + (grid.Cells() + (ordered ? 3 : 2) * int64_t{Count()}) * 4;
  }

  int batch, rows, columns;
  bool relative;  // whether a flow is measured from its source, or from (0, 0)
  bool ordered;   // whether a GPU must sum them in the same order every time
};

}  // namespace flowops

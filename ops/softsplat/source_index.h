// A counting sort of the sources by where they land, which lets a GPU splat by gathering.
#pragma once

#include "common/cuda.h"
#include "softsplat/softsplat.h"

namespace flowops {

struct SourceIndex {
  const int* starts;   // each cell's place in `sources`; the cells of a row follow one another
  const int* sources;  // pixels of the whole batch
  int* spare_counter;  // zero
  int* spare;          // one entry for each pixel
};

// Builds it in the call's scratch memory.
SourceIndex SortSources(const GpuCall& call, const SplatGrid& grid, const float* flow);

}  // namespace flowops

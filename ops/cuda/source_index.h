// A counting sort of the sources by where they land, which lets a GPU splat by gathering.
#pragma once

#include "core/splat_grid.h"
#include "cuda/cuda.h"

namespace flowops {

struct SourceIndex {
  const int* starts;   // each cell's place in `sources`; the cells of a row follow one another
  const int* sources;  // counted through the whole batch
  SplatCounters* counters;
  int* spare;  // one entry for each source
};

// Builds it in the call's scratch memory.
SourceIndex SortSources(const GpuCall& call, const SplatGrid& grid, const SplatSources& sources,
                        const float* flow);

}  // namespace flowops

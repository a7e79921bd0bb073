// The GPU's splat, which is also the image gradient of a warp.
#pragma once

#include "core/splat_grid.h"
#include "core/splat_rule.h"

namespace flowops {

// `call` has the inputs and outputs of Softsplat, and sources.GpuScratchBytes of scratch.
void SplatOnGpu(const GpuCall& call, const SplatGrid& grid, const SplatSources& sources,
                const SplatRule& rule);

}  // namespace flowops

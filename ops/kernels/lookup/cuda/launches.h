// What the backward pass calls of the forward pass's file.
#pragma once

#include "kernels/lookup/lookup.h"

namespace flowops {

// Fills the start of the scratch memory with an order for the maps' gradients.
WindowOrder SortWindows(const LookupGeometry& g, const GpuCall& call);

// Shares the forward kernel, since it needs the same products.
void LaunchCoordsGradient(const CorrelationLookup& op, const GpuCall& call);

}  // namespace flowops

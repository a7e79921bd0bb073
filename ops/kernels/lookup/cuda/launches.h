// What the lookup's CUDA files call of each other.
#pragma once

#include "kernels/lookup/lookup.h"

namespace flowops {

// Fills the start of the scratch memory with an order for the maps' gradients.
WindowOrder SortWindows(const LookupGeometry& g, const GpuCall& call);

// The same for the products, but only in the images whose flow is not smooth.
WindowOrder SortScatteredWindows(const LookupGeometry& g, const GpuCall& call);

void LaunchCosts(const CorrelationLookup& op, const GpuCall& call);
void LaunchMapGradients(const CorrelationLookupGrad& op, const GpuCall& call);

// Shares the forward kernel, since it needs the same products.
void LaunchCoordsGradient(const CorrelationLookup& op, const GpuCall& call);

}  // namespace flowops

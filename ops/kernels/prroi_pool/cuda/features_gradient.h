// The GPU kernel for the gradient of the features.
#pragma once

#include "kernels/prroi_pool/prroi_pool.h"

namespace flowops {

void LaunchFeaturesGradient(const PoolGeometry& pool, const GpuCall& call);

}  // namespace flowops

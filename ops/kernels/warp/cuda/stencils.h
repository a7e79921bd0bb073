// The GPU kernels that take every interpolation and border, of images and of volumes.
#pragma once

#include "kernels/warp/warp.h"

namespace flowops {

void SampleStencils(const Warp& op, const GpuCall& call);

// Three ways to add the image's gradient to zeroed `sums`. Each also finds the positions' gradient.
void AddStencilTaps(const WarpGrad& op, const GpuCall& call, float* sums);  // null if unwanted
void AddStencilChains(const WarpGrad& op, const GpuCall& call, float* sums);
void AddStencilIntegers(const WarpGrad& op, const GpuCall& call, float* sums);

}  // namespace flowops

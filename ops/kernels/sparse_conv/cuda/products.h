// The convolution and its gradients as dense products on Hopper's tensor cores.
#pragma once

#include "kernels/sparse_conv/cuda/arrange.h"

namespace flowops {

bool GpuRunsProducts();
void ConvolveByProducts(const SparsePass& pass, const GpuCall& call);
void SumValuesByProducts(const SparsePass& pass, const GpuCall& call);

}  // namespace flowops

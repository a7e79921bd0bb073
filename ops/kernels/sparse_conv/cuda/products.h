// The convolution and its gradients as dense products on Hopper's tensor cores.
#pragma once

#include "kernels/sparse_conv/sparse_conv.h"

namespace flowops {

bool GpuRunsProducts();
void RunAsProducts(const SparseConv2D& op, const GpuCall& call);
void RunAsProducts(const SparseConv2DGrad& op, const GpuCall& call);

}  // namespace flowops

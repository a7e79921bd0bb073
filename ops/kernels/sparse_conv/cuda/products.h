// The convolution and its gradients as dense products on Hopper's tensor cores.
#pragma once

#include "kernels/sparse_conv/sparse_conv.h"

namespace flowops {

// These do nothing and return false where streaming the stored weights is faster, or is all the GPU
// can do.
bool RunAsProducts(const SparseConv2D& op, const GpuCall& call);
bool RunAsProducts(const SparseConv2DGrad& op, const GpuCall& call);

}  // namespace flowops

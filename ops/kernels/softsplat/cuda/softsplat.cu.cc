#include "kernels/softsplat/softsplat.h"

#include "cuda/splat.h"

namespace flowops {

template <>
void RunGpu(const Softsplat& op, const GpuCall& call) {
  SplatOnGpu(call, op.grid, op.sources, op.rule);
}

}  // namespace flowops

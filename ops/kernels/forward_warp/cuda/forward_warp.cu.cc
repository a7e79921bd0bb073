// Launches the kernels.
#include "kernels/forward_warp/cuda/density.h"
#include "kernels/forward_warp/cuda/slopes.h"

namespace flowops {

template <>
void RunGpu(const ForwardWarp& op, const GpuCall& call) {
  const Buffer& density = call.outputs[0];
  const int pixels = density.elements, total_bits = TotalBits(op.flow);
  auto* totals = static_cast<FixedSum*>(call.scratch);
  Clear(call, totals, pixels * sizeof(FixedSum));
  LaunchTiles(call, DensityKernel, op.flow, total_bits, totals);
  LaunchThreads(call, ToFloatKernel, CeilDiv(pixels, 4), totals, density.as(), pixels,
                std::ldexp(1.0f, -total_bits));
}

template <>
void RunGpu(const ForwardWarpGrad& op, const GpuCall& call) {
  LaunchTiles(call, SlopeKernel, op.flow, call.inputs[1].as(), call.outputs[0].as());
}

}  // namespace flowops

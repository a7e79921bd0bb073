// Chooses among the kernels.
#include "core/kernel_choice.h"
#include "kernels/forward_warp/cuda/density.h"
#include "kernels/forward_warp/cuda/slopes.h"

namespace flowops {
namespace {

void Density(const ForwardWarp& op, const GpuCall& call, bool uses_boxes) {
  const Buffer& density = call.outputs[0];
  const int pixels = density.elements;
  auto* totals = static_cast<FixedSum*>(call.scratch);
  Clear(call, totals, pixels * sizeof(FixedSum));
  LaunchTiles(call, DensityKernel, op.flow, uses_boxes, totals);
  LaunchThreads(call, ToFloatKernel, CeilDiv(pixels, 4), totals, density.as(), pixels);
}

}  // namespace

template <>
void RunGpu(const ForwardWarp& op, const GpuCall& call) {
  ChooseKernel({
      {"forward_warp/boxes", CompiledArchitecture() >= kTensorCoreArchitecture, true,
       [&] { Density(op, call, true); }},
      {"forward_warp/windows", true, true, [&] { Density(op, call, false); }},
  });
}

template <>
void RunGpu(const ForwardWarpGrad& op, const GpuCall& call) {
  LaunchTiles(call, SlopeKernel, op.flow, call.inputs[1].as(), call.outputs[0].as());
}

}  // namespace flowops

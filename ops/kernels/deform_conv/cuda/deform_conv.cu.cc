// Launches the deformable convolution's copies and products. gpu_layout.h explains the terms.
#include "kernels/deform_conv/deform_conv.h"

#include "core/kernel_choice.h"
#include "kernels/deform_conv/cuda/forward.h"
#include "kernels/deform_conv/cuda/group_forward.h"
#include "kernels/deform_conv/cuda/kernel_gradient.h"
#include "kernels/deform_conv/cuda/sample_gradients.h"

namespace flowops {
namespace {

float* ScratchAt(const GpuCall& call, int64_t start) {
  return static_cast<float*>(call.scratch) + start;
}

template <class Kernel, class... Arguments>
void LaunchWarps(const GpuCall& call, Kernel kernel, int64_t warps, Arguments... arguments) {
  Launch(call, kernel, CeilDiv(warps, kWarps), kWarps * kWarp, 0, arguments...);
}

Sampler ArrangeImage(const GpuCall& call, const DeformLayout& layout, float* planes) {
  LaunchThreads(call, PlanesKernel, PlaneQuad::Count(layout), layout, call.inputs[0], planes);
  return {layout, planes, call.inputs[1].as(), call.inputs[3].as()};
}

void ConvolveByWarps(const GpuCall& call, const DeformForwardScratch& scratch,
                     const Sampler& sampler) {
  const DeformLayout& layout = scratch.layout;
  const Buffer& output = call.outputs[0];
  float* weights = ScratchAt(call, scratch.weights);
  Launch(call, WeightsKernel, int64_t{layout.filter_panels} * layout.ItemSteps(), kBlockThreads, 0,
         layout, call.inputs[2].as(), weights);
  float* sums = scratch.writes_output ? output.as() : ScratchAt(call, scratch.sums);
  LaunchWarps(call, ConvolveKernel,
              int64_t{scratch.slices.count} * layout.filter_panels * layout.pixel_batches, sampler,
              scratch.slices, weights, call.inputs[4].as(), sums);
  if (scratch.writes_output) return;
  LaunchThreads(call, AddSlicesKernel, output.elements, sums, scratch.slices.count, output);
}

int64_t GroupCount(const DeformLayout& layout, int width) {
  return int64_t{CeilDiv(layout.pixels, kGroupWarps * kWarpRows)} *
         CeilDiv(layout.conv.filters, width);
}

template <int kWidth>
void ConvolveByGroups(const GpuCall& call, const DeformForwardScratch& scratch,
                      const Sampler& sampler) {
  const DeformLayout& layout = scratch.layout;
  const int steps = layout.item_batches;
  auto* weights = reinterpret_cast<SplitColumns<kWidth>*>(ScratchAt(call, scratch.weights));
  Launch(call, GroupWeightsKernel<kWidth>, int64_t{steps} * CeilDiv(layout.conv.filters, kWidth),
         kBlockThreads, 0, layout, steps, call.inputs[2].as(), weights);
  Launch(call, GroupConvolveKernel<kWidth>, GroupCount(layout, kWidth), kGroupWarps * kWarp,
         sizeof(Stages<kWidth>), sampler, steps, weights, call.inputs[4].as(), call.outputs[0]);
}

void KernelGradient(const GpuCall& call, const DeformGradientScratch& scratch,
                    const Sampler& sampler) {
  const DeformLayout& layout = scratch.layout;
  float* sums = ScratchAt(call, scratch.kernel_sums);
  LaunchWarps(call, KernelSumsKernel,
              int64_t{scratch.slices.count} * layout.filter_panels * layout.item_batches, sampler,
              scratch.slices, ScratchAt(call, scratch.gradient), sums);
  LaunchThreads(call, KernelGradientKernel, call.outputs[2].elements, layout, scratch.slices.count,
                sums, call.outputs[2].as());
}

void OtherGradients(const GpuCall& call, const DeformGradientScratch& scratch,
                    const Sampler& sampler, bool deterministic) {
  const DeformLayout& layout = scratch.layout;
  const Buffer &image = call.outputs[0], &offsets = call.outputs[1], &mask = call.outputs[3];
  float* weights = ScratchAt(call, scratch.weights);
  Launch(call, TransposedWeightsKernel, int64_t{layout.item_panels} * layout.filter_octets,
         kBlockThreads, 0, layout, call.inputs[2].as(), weights);
  const auto launch = [&](const SampleTargets& targets) {
    const int64_t panels = targets.ordered ? 1 : layout.item_panels;
    LaunchWarps(call, SampleGradientsKernel,
                panels * CeilDiv(layout.pixel_batches, kWarps) * kWarps, sampler,
                ScratchAt(call, scratch.gradient), weights, targets);
  };

  ImageSums sums{};
  if (image.data) {
    float* largest = ScratchAt(call, scratch.largest);
    Clear(call, largest, scratch.bytes - scratch.largest * sizeof(float));
    if (deterministic) {
      const double most_shares = 1.0 * layout.pixels / layout.conv.batch * layout.conv.Taps();
      sums.share_bits = 62 - std::ilogb(most_shares);
      sums.largest = reinterpret_cast<unsigned*>(largest);
      launch({sums, nullptr, nullptr, false});
      sums.fixed = reinterpret_cast<FixedSum*>(ScratchAt(call, scratch.image_sums));
    } else {
      sums.floats = ScratchAt(call, scratch.image_sums);
    }
  }
  const bool adds_slopes = layout.shared_octets > 1;
  if (adds_slopes) Clear(call, offsets.data, offsets.bytes()), Clear(call, mask.data, mask.bytes());
  launch({sums, offsets.as(), mask.as(), deterministic && adds_slopes});
  if (!image.data) return;
  LaunchThreads(call, ImageGradientKernel, PlaneQuad::Count(layout), layout, sums, image);
}

}  // namespace

template <>
void RunGpu(const DeformConv2D& op, const GpuCall& call) {
  const DeformForwardScratch scratch({op.conv, op.offset_groups}, call.outputs[0].type);
  const DeformLayout& layout = scratch.layout;
  const Sampler sampler = ArrangeImage(call, layout, ScratchAt(call, scratch.planes));
  constexpr int kFewestGroups = 64;  // with fewer, single warps on slices fill a GPU better
  const bool fits_groups = op.conv.groups == 1 && op.conv.filters % 4 == 0 && HasGroupMma();
  ChooseKernel({
      {"deform_conv/warp_groups", fits_groups,
       layout.filter_panels > 1 && GroupCount(layout, kGroupPanel) >= kFewestGroups,
       [&] { ConvolveByGroups<kGroupPanel>(call, scratch, sampler); }},
      {"deform_conv/narrow_groups", fits_groups, GroupCount(layout, kPanel) >= 4 * kFewestGroups,
       [&] { ConvolveByGroups<kPanel>(call, scratch, sampler); }},
      {"deform_conv/warps", true, true, [&] { ConvolveByWarps(call, scratch, sampler); }},
  });
}

template <>
void RunGpu(const DeformConv2DGrad& op, const GpuCall& call) {
  const DeformGradientScratch scratch = op.GpuScratch();
  const DeformLayout& layout = scratch.layout;
  const Sampler sampler = ArrangeImage(call, layout, ScratchAt(call, scratch.planes));
  Launch(call, GradientStepsKernel,
         int64_t{layout.pixel_batches} * kLaneRows * layout.filter_panels, kBlockThreads, 0, layout,
         call.inputs[4], ScratchAt(call, scratch.gradient));
  if (op.want_kernel) KernelGradient(call, scratch, sampler);
  if (op.want_image || op.want_offsets || call.outputs[3].data) {
    OtherGradients(call, scratch, sampler, op.deterministic);
  }
}

}  // namespace flowops

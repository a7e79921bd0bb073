// Launches the deformable convolution's copies and products. gpu_layout.h explains the terms.
#include "kernels/deform_conv/deform_conv.h"

#include "core/kernel_choice.h"
#include "kernels/deform_conv/cuda/forward.h"
#include "kernels/deform_conv/cuda/groups.h"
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

Sampler SamplerOf(const GpuCall& call, const DeformLayout& layout, bool tf32, float* planes) {
  return {layout, tf32, planes, call.inputs[1].as(), call.inputs[3].as()};
}

void ArrangeImage(const GpuCall& call, const DeformLayout& layout, float* planes) {
  LaunchThreads(call, PlanesKernel, PlaneQuad::Count(layout), layout, call.inputs[0], planes);
}

void ConvolveByWarps(const GpuCall& call, const DeformForwardScratch& scratch,
                     const Sampler& sampler) {
  const DeformLayout& layout = scratch.layout;
  const Buffer& output = call.outputs[0];
  ArrangeImage(call, layout, ScratchAt(call, scratch.planes));
  float* weights = ScratchAt(call, scratch.weights);
  Launch(call, WeightsKernel, int64_t{layout.filter_panels} * layout.ItemSteps(), kBlockThreads, 0,
         layout, call.inputs[2].as(), sampler.tf32, weights);
  float* sums = scratch.writes_output ? output.as() : ScratchAt(call, scratch.sums);
  LaunchWarps(call, ConvolveKernel,
              int64_t{scratch.slices.count} * layout.filter_panels * layout.pixel_batches, sampler,
              scratch.slices, weights, call.inputs[4].as(), sums);
  if (scratch.writes_output) return;
  LaunchThreads(call, AddSlicesKernel<1>, output.elements, sums, scratch.slices.count, output);
}

template <class Factors, int kWidth>
void ConvolveByGroups(const GpuCall& call, const DeformForwardScratch& scratch,
                      const Sampler& sampler, bool in_place) {
  const DeformLayout& layout = scratch.layout;
  const DeformGroups& groups = scratch.groups;
  auto* weights = reinterpret_cast<uint32_t*>(ScratchAt(call, scratch.weights));
  LaunchThreads(call, GroupWeightsKernel<Factors>,
                int64_t{groups.panels} * layout.item_batches * 2 * kWidth, sampler, groups,
                in_place, call.inputs[2].as(), weights);
  const Buffer& output = call.outputs[0];
  const Buffer sums{ScratchAt(call, scratch.sums), DType::kFloat32, output.elements};
  const auto launch = [&](auto kernel, auto... image) {
    using OwnPace = ForwardPace<Factors, kWidth, sizeof...(image) == 1>;
    Launch(call, kernel, groups.tiles * groups.slices, groups.warps * kWarp,
           sizeof(Stages<Factors, kWidth, OwnPace>), sampler, groups, weights, call.inputs[4].as(),
           groups.writes_output ? output : sums, image...);
  };
  if (!in_place) {
    ArrangeImage(call, layout, ScratchAt(call, scratch.planes));
    launch(GroupConvolveKernel<Factors, kWidth>);
  } else if constexpr (!kIsSplit<Factors> && kWidth > kPanel) {
    launch(InPlaceConvolveKernel<Factors, kWidth>, call.inputs[0].as<typename Factors::Element>());
  }
  if (groups.writes_output) return;
  LaunchThreads(call, AddSlicesKernel<4>, output.elements / 4, sums.as(), groups.slices, output);
}

// Both leave each slice's sums in the scratch, and return how many slices there are.
int SumKernelByWarps(const GpuCall& call, const DeformGradientScratch& scratch,
                     const Sampler& sampler) {
  const DeformLayout& layout = scratch.layout;
  LaunchWarps(call, KernelSumsKernel,
              int64_t{scratch.slices.count} * layout.filter_panels * layout.item_batches, sampler,
              scratch.slices, ScratchAt(call, scratch.gradient),
              ScratchAt(call, scratch.kernel_sums));
  return scratch.slices.count;
}

int SumKernelByGroups(const GpuCall& call, const DeformGradientScratch& scratch,
                      const Sampler& sampler) {
  const DeformGroups& groups = scratch.groups;
  auto* columns = reinterpret_cast<uint32_t*>(ScratchAt(call, scratch.gradient));
  WithFactors<8, true>({call.inputs[4].type, true}, groups.width, [&](auto factors, auto width) {
    using Factors = decltype(factors);
    constexpr int kWidth = decltype(width)::value;
    if constexpr (!kIsSplit<Factors>) {
      ArrangeGradient<Factors>(call, call.inputs[4].as<const typename Factors::Element>(),
                               scratch.layout.pixels, scratch.layout.conv.filters, kWidth, columns);
      Launch(call, GroupKernelSumsKernel<Factors, kWidth>, groups.tiles * groups.slices,
             groups.warps * kWarp, sizeof(Stages<Factors, kWidth, SumsPace<kWidth>>), sampler,
             groups, columns, ScratchAt(call, scratch.kernel_sums));
    }
  });
  return groups.slices;
}

void OtherGradients(const GpuCall& call, const DeformGradientScratch& scratch,
                    const Sampler& sampler, bool deterministic) {
  const DeformLayout& layout = scratch.layout;
  const Buffer &image = call.outputs[0], &offsets = call.outputs[1], &mask = call.outputs[3];
  float* weights = ScratchAt(call, scratch.weights);
  Launch(call, TransposedWeightsKernel, int64_t{layout.item_panels} * layout.filter_octets,
         kBlockThreads, 0, layout, call.inputs[2].as(), sampler.tf32, weights);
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
  const Precision precision{call.outputs[0].type, op.tf32};
  const DeformForwardScratch scratch({op.conv, op.offset_groups}, precision);
  const DeformLayout& layout = scratch.layout;
  const Sampler sampler = SamplerOf(call, layout, op.tf32, ScratchAt(call, scratch.planes));
  const bool fits_groups = op.conv.groups == 1 && op.conv.filters % 4 == 0 && HasGroupMma();
  const bool fits_in_place =
      fits_groups && op.tf32 && op.offset_groups == 1 && op.conv.channels % kStepTerms == 0 &&
      op.conv.Taps() <= InPlaceSamples::kMostTaps && layout.filter_panels > 1;
  const auto by_groups = [&](bool in_place) {
    WithFactors<8, true>(precision, scratch.groups.width, [&](auto factors, auto width) {
      ConvolveByGroups<decltype(factors), decltype(width)::value>(call, scratch, sampler, in_place);
    });
  };
  ChooseKernel({
      {"deform_conv/in_place", fits_in_place, true, [&] { by_groups(true); }},
      {"deform_conv/warp_groups", fits_groups, true, [&] { by_groups(false); }},
      {"deform_conv/warps", true, true, [&] { ConvolveByWarps(call, scratch, sampler); }},
  });
}

template <>
void RunGpu(const DeformConv2DGrad& op, const GpuCall& call) {
  const DeformGradientScratch scratch = op.GpuScratch(call.inputs[0].type);
  const DeformLayout& layout = scratch.layout;
  const Sampler sampler = SamplerOf(call, layout, op.tf32, ScratchAt(call, scratch.planes));
  ArrangeImage(call, layout, ScratchAt(call, scratch.planes));
  const auto arrange_gradient = [&] {
    Launch(call, GradientStepsKernel,
           int64_t{layout.pixel_batches} * kLaneRows * layout.filter_panels, kBlockThreads, 0,
           layout, call.inputs[4], op.tf32, ScratchAt(call, scratch.gradient));
  };
  const bool wants_others = op.want_image || op.want_offsets || call.outputs[3].data;
  if (wants_others) {
    arrange_gradient();
    OtherGradients(call, scratch, sampler, op.deterministic);
  }
  if (!op.want_kernel) return;
  int slices;
  const auto by_warps = [&] {
    if (!wants_others) arrange_gradient();
    slices = SumKernelByWarps(call, scratch, sampler);
  };
  ChooseKernel({
      {"deform_conv/warp_groups", op.tf32 && op.conv.groups == 1 && HasGroupMma(), true,
       [&] { slices = SumKernelByGroups(call, scratch, sampler); }},
      {"deform_conv/warps", true, true, by_warps},
  });
  LaunchThreads(call, KernelGradientKernel, call.outputs[2].elements, layout, slices,
                ScratchAt(call, scratch.kernel_sums), call.outputs[2].as());
}

}  // namespace flowops

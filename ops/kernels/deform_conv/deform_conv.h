// A convolution whose taps are read bilinearly, at their usual places plus offsets.
#pragma once

#include "core/cost_limits.h"
#include "kernels/deform_conv/gpu_layout.h"

namespace flowops {

// Both ops take (image, offsets, kernel, mask or nothing) first.
struct DeformConvBase : Description {
  DeformConvBase(const Attributes& attributes, const Shapes& inputs)
      : image(MatchImage("image", inputs[0])),
        kernel(Match("kernel", inputs[2], "[height, width, C / groups, filters]",
                     {kUnknown, kUnknown, kUnknown, kUnknown})),
        tf32(attributes.Bool("tf32")) {
    conv.groups = attributes.Int("groups", 1, kMaxSide);
    CheckKernel();
    conv.batch = image[0];
    conv.channels = image[3];
    conv.filters = kernel[3];
    conv.y = ReadConvolutionAxis(attributes, image, kernel, 0);
    conv.x = ReadConvolutionAxis(attributes, image, kernel, 1);
    offsets = Match("offsets", inputs[1], "[N, Ho, Wo, G * taps * 2]",
                    {image[0], conv.y.outputs, conv.x.outputs, kUnknown});
    offset_groups = CountOffsetGroups();
    const bool use_mask = attributes.Bool("use_mask");
    output = mask = offsets;
    mask.dims[3] = offsets[3] == kUnknown ? kUnknown : offsets[3] / 2;
    mask = Match("mask", inputs[3], use_mask ? "[N, Ho, Wo, G * taps]" : "[0]",
                 ShapeIfWanted(use_mask, mask));
    output.dims[3] = kernel[3];
    CheckSize("the output", output);
    if (Taps() != kUnknown) {
      CheckSize("one window of the image", {kernel[0], kernel[1], image[3]});
      CheckTaps(kernel[0], kernel[1], {output[0], output[1], output[2], image[3]});
    }
  }

  Shape image, kernel, offsets, mask, output;
  Convolution conv;
  int offset_groups;
  bool tf32;

 private:
  int64_t Taps() const { return Shape{kernel[0], kernel[1]}.elements(); }

  void CheckKernel() const {
    if (std::count(kernel.dims.begin(), kernel.dims.end(), 0) ||
        std::max(kernel[0], kernel[1]) > kMaxKernelSide) {
      Refuse("kernel must have a channel, a filter and 1 to ", kMaxKernelSide, " taps a side, got ",
             kernel);
    }
    if (kernel[3] != kUnknown && kernel[3] % conv.groups) {
      Refuse("groups must divide the ", kernel[3], " filters, got ", conv.groups);
    }
    if (image[3] != kUnknown && kernel[2] != kUnknown && image[3] != kernel[2] * conv.groups) {
      Refuse("image must have ", kernel[2] * conv.groups, " channels for the kernel ", kernel,
             " with groups=", conv.groups, ", got ", image);
    }
  }

  int CountOffsetGroups() const {
    if (offsets[3] == kUnknown || Taps() == kUnknown) return kUnknown;
    const int64_t count = offsets[3] / (2 * Taps());
    if (count == 0 || offsets[3] % (2 * Taps())) {
      Refuse("offsets must have ", 2 * Taps(), " channels for each offset group, a (dx, dy) for ",
             "each tap of the kernel ", kernel, ", got ", offsets);
    }
    if (image[3] != kUnknown && image[3] % count) {
      Refuse("the ", count, " offset groups of offsets ", offsets, " must divide the image's ",
             image[3], " channels");
    }
    return count;
  }
};

// (the same, bias or nothing) -> [N, Ho, Wo, filters]
struct DeformConv2D : DeformConvBase {
  DeformConv2D(const Attributes& attributes, const Shapes& inputs)
      : DeformConvBase(attributes, inputs) {
    Match("bias", inputs[4], "[filters]", {attributes.Bool("use_bias") ? kernel[3] : 0});
  }

  Shapes OutputShapes() const { return {output}; }

  int64_t ScratchBytes(Device device, DType type) const {
    if (device == Device::kCpu || image.elements() == 0) return 0;
    return DeformForwardScratch({conv, offset_groups}, {type, tf32}).bytes;
  }
};

// (the same, gradient of the output) -> gradients of the image, the offsets, the kernel and the
// mask
struct DeformConv2DGrad : DeformConvBase {
  DeformConv2DGrad(const Attributes& attributes, const Shapes& inputs)
      : DeformConvBase(attributes, inputs),
        want_image(attributes.Bool("want_image")),
        want_offsets(attributes.Bool("want_offsets")),
        want_kernel(attributes.Bool("want_kernel")),
        want_mask(attributes.Bool("want_mask")),
        deterministic(attributes.Bool("deterministic")) {
    Match("gradient", inputs[4], "[N, Ho, Wo, filters]", output);
  }

  Shapes OutputShapes() const {
    return {ShapeIfWanted(want_image, image), ShapeIfWanted(want_offsets, offsets),
            ShapeIfWanted(want_kernel, kernel), ShapeIfWanted(want_mask, mask)};
  }

  DeformGradientScratch GpuScratch(DType type) const {
    return {{conv, offset_groups}, {type, tf32}, want_image, want_kernel, deterministic};
  }
  int64_t ScratchBytes(Device device, DType type) const {
    return device == Device::kCpu || image.elements() == 0 ? 0 : GpuScratch(type).bytes;
  }

  bool want_image, want_offsets, want_kernel, want_mask, deterministic;
};

}  // namespace flowops

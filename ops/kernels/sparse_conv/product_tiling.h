// When a convolution runs as dense matrix products on tensor cores, and the scratch that takes.
#pragma once

#include <algorithm>

#include "core/kernel_choice.h"
#include "core/product_sizes.h"
#include "kernels/sparse_conv/tiling.h"

namespace flowops {

constexpr char kDenseProducts[] = "sparse_conv/dense_products";
constexpr int kProductWarps = 12;   // the most in a block
constexpr int kProductKernel = 16;  // the largest side, for a bit per row and column

inline int64_t RoundUp(int64_t value, int64_t step) { return CeilDiv(value, step) * step; }

// The products read pixels of whole runs of 16 bytes, and get a copy of any others.
struct RunImage {
  RunImage(const Convolution& conv, Precision precision)
      : pixels(int64_t{conv.batch} * conv.y.size * conv.x.size),
        channels(conv.channels),
        element_bytes(precision.IsHalf() ? 2 : 4),
        pitch(RoundUp(channels, 16 / element_bytes)),
        copied(element_bytes != SizeOf(precision.type) || pitch != channels) {}

  int64_t CopyBytes() const { return copied * pixels * pitch * element_bytes; }

  int64_t pixels;
  int channels, element_bytes, pitch;
  bool copied;
};

// [outputs, channels * taps] x [channels * taps, filters]. The scratch holds a fault flag, the
// dense weights, the image's copy and, if halves were widened, the output's float32 sums.
struct ProductTiling {
  static constexpr int kFlagBytes = 256;  // after the flag, zeros that stand in for padding

  ProductTiling(const Convolution& conv, Precision precision)
      : conv(conv),
        image(conv, precision),
        chunks(CeilDiv(conv.channels, kStepBytes / image.element_bytes)),
        narrowed(image.element_bytes != SizeOf(precision.type)) {
    const int64_t row_groups = CeilDiv(conv.Outputs(), kGroupRows);
    const bool fills = row_groups * CeilDiv(conv.filters, kWidePanel) > 2 * kProcessors;
    width = fills || IsForced(kDenseProducts) ? precision.PanelFor(conv.filters) : kGroupPanel;
    panels = CeilDiv(conv.filters, width);
    // Single products are so quick that groups must share the weights, or wait for the L2 cache.
    const bool shares = precision.tf32 && row_groups * panels > 3 * kProcessors;
    warps = width == kWidePanel ? kProductWarps : shares ? 2 * kGroupWarps : kGroupWarps;
  }

  int64_t CopyStart() const {
    return kFlagBytes + int64_t{panels} * chunks * conv.Taps() * width * kStepBytes;
  }
  int64_t SumsStart() const { return CopyStart() + image.CopyBytes(); }
  int64_t ScratchBytes() const {
    return SumsStart() + narrowed * conv.Outputs() * conv.filters * sizeof(float);
  }

  Convolution conv;
  RunImage image;
  int chunks;
  bool narrowed;
  int width, panels, warps;
};

// The dense kernel's gradient is [channels * taps, outputs] x [outputs, filters], summed in slices
// of the outputs. A strip is a warp's channels at one tap. After the fault flag, the scratch holds
// the arranged gradient, the image's copy and the slices' sums.
struct ValuesTiling {
  ValuesTiling(const Convolution& conv, Precision precision)
      : conv(conv),
        image(conv, precision),
        strips(CeilDiv(conv.channels, kWarpRows) * conv.Taps()),
        width(precision.PanelFor(conv.filters)),
        panels(CeilDiv(conv.filters, width)),
        steps(CeilDiv(conv.Outputs(), kStepTerms)) {
    warps = std::min<int>(RoundUp(strips, kGroupWarps), kProductWarps);
    tiles = CeilDiv(strips, warps) * panels;
    slice_steps = std::max(4, CeilDiv(steps, std::max(1, kProcessors / tiles)));
    slices = CeilDiv(steps, slice_steps);
  }

  FLOWOPS_INLINE int64_t SliceSize() const { return int64_t{strips} * kWarpRows * panels * width; }
  int64_t CopyStart() const {
    return ProductTiling::kFlagBytes +
           int64_t{panels} * steps * width * kStepTerms * image.element_bytes;
  }
  int64_t SumsStart() const { return CopyStart() + image.CopyBytes(); }
  int64_t ScratchBytes() const { return SumsStart() + slices * SliceSize() * sizeof(float); }

  Convolution conv;
  RunImage image;
  int strips, width, panels, steps, warps, tiles, slice_steps, slices;
};

inline bool ProductsFit(const Convolution& conv) {
  const int64_t elements = std::max(int64_t{conv.batch} * conv.y.size * conv.x.size * conv.channels,
                                    conv.Outputs() * conv.filters);
  return conv.groups == 1 && std::min(conv.channels, conv.filters) >= kStepTerms &&
         std::max({conv.y.kernel, conv.x.kernel, conv.y.stride, conv.x.stride}) <= kProductKernel &&
         elements <= kMaxElements / 2;  // padded to runs, their offsets must still fit an int
}

// Compares the costs of one output, in units of one streamed weight, as fitted on an H100.
inline bool ProductsPay(const Convolution& conv, int64_t stored, Precision precision) {
  constexpr double kSplitStepCost = 250, kStepCost = 120, kStartingSteps = 2;
  // Nothing hides the latency of staging a pixel while there are too few tiles to go round.
  constexpr double kHiddenPixelCost = 1.4, kExposedPixelCost = 2.8;
  const ProductTiling products(conv, precision);
  const int panels = CeilDiv(conv.filters, kGroupPanel);
  const GpuTiling streamed(conv);
  const double pixel_cost =
      int64_t{streamed.tiles} * panels < kProcessors ? kExposedPixelCost : kHiddenPixelCost;
  const double staged_pixels =
      1.0 * conv.channels * streamed.planes_per_channel * streamed.plane_size / GpuTiling::kPatches;
  const double steps = 1.0 * products.chunks * conv.Taps();
  return (precision.tf32 ? kStepCost : kSplitStepCost) * (steps + kStartingSteps) <
         pixel_cost * staged_pixels + 1.0 * stored / panels;
}

}  // namespace flowops

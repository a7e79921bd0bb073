// When a convolution runs as dense matrix products on tensor cores, and the scratch that takes.
#pragma once

#include <algorithm>

#include "core/product_sizes.h"
#include "kernels/sparse_conv/tiling.h"

namespace flowops {

constexpr int kProductWarps = 12;        // the most in a block
constexpr int kProductKernel = 16;       // the largest side, for a bit per row and column
constexpr int kProductProcessors = 132;  // fixed, so that the GPU changes no bits

inline int64_t RoundUp(int64_t value, int64_t step) { return CeilDiv(value, step) * step; }

// The products read float32 pixels of whole quads of channels, and get a copy of any others.
struct QuadImage {
  QuadImage(const Convolution& conv, DType type)
      : pixels(int64_t{conv.batch} * conv.y.size * conv.x.size),
        channels(conv.channels),
        pitch(RoundUp(channels, 4)),
        copied(type != DType::kFloat32 || pitch != channels) {}

  int64_t CopyBytes() const { return copied * pixels * pitch * sizeof(float); }

  int64_t pixels;
  int channels, pitch;
  bool copied;
};

// [outputs, channels * taps] x [channels * taps, filters]. The scratch holds a fault flag, the
// split weights, the image's copy and the float32 sums of a half-precision output.
struct ProductTiling {
  static constexpr int kFlagBytes = 256;

  ProductTiling(const Convolution& conv, DType type)
      : conv(conv),
        image(conv, type),
        chunks(CeilDiv(conv.channels, kStepTerms)),
        panels(CeilDiv(conv.filters, kGroupPanel)),
        narrowed(type != DType::kFloat32) {}

  int64_t CopyStart() const {
    return kFlagBytes + int64_t{panels} * chunks * conv.Taps() * kStepBytes;
  }
  int64_t SumsStart() const { return CopyStart() + image.CopyBytes(); }
  int64_t ScratchBytes() const {
    return SumsStart() + narrowed * conv.Outputs() * conv.filters * sizeof(float);
  }

  Convolution conv;
  QuadImage image;
  int chunks, panels;
  bool narrowed;
};

// The dense kernel's gradient is [channels * taps, outputs] x [outputs, filters], summed in slices
// of the outputs. A strip is a warp's channels at one tap. After the fault flag, the scratch holds
// the split gradient, the image's copy and the slices' sums.
struct ValuesTiling {
  ValuesTiling(const Convolution& conv, DType type)
      : conv(conv),
        image(conv, type),
        strips(CeilDiv(conv.channels, kWarpRows) * conv.Taps()),
        panels(CeilDiv(conv.filters, kGroupPanel)),
        steps(CeilDiv(conv.Outputs(), kStepTerms)) {
    warps = std::min<int>(RoundUp(strips, kGroupWarps), kProductWarps);
    tiles = CeilDiv(strips, warps) * panels;
    slice_steps = std::max(4, CeilDiv(steps, std::max(1, kProductProcessors / tiles)));
    slices = CeilDiv(steps, slice_steps);
  }

  FLOWOPS_INLINE int64_t SliceSize() const {
    return int64_t{strips} * kWarpRows * panels * kGroupPanel;
  }
  int64_t CopyStart() const {
    return ProductTiling::kFlagBytes + int64_t{panels} * steps * kStepBytes;
  }
  int64_t SumsStart() const { return CopyStart() + image.CopyBytes(); }
  int64_t ScratchBytes() const { return SumsStart() + slices * SliceSize() * sizeof(float); }

  Convolution conv;
  QuadImage image;
  int strips, panels, steps, warps, tiles, slice_steps, slices;
};

inline bool ProductsFit(const Convolution& conv) {
  const int64_t elements = std::max(QuadImage(conv, DType::kFloat32).pixels * conv.channels,
                                    conv.Outputs() * conv.filters);
  return conv.groups == 1 && std::min(conv.channels, conv.filters) >= kStepTerms &&
         std::max({conv.y.kernel, conv.x.kernel, conv.y.stride, conv.x.stride}) <= kProductKernel &&
         elements <= kMaxElements / 2;  // padded to quads, their offsets must still fit an int
}

// Compares the costs of one output, in units of one streamed weight, as fitted on an H100.
inline bool ProductsPay(const Convolution& conv, int64_t stored) {
  constexpr double kStepCost = 250, kStartingSteps = 2;
  // Nothing hides the latency of staging a pixel while there are too few tiles to go round.
  constexpr double kHiddenPixelCost = 1.4, kExposedPixelCost = 2.8;
  const ProductTiling products(conv, DType::kFloat32);
  const GpuTiling streamed(conv);
  const double pixel_cost = int64_t{streamed.tiles} * products.panels < kProductProcessors
                                ? kExposedPixelCost
                                : kHiddenPixelCost;
  const double staged_pixels =
      1.0 * conv.channels * streamed.planes_per_channel * streamed.plane_size / GpuTiling::kPatches;
  const double steps = 1.0 * products.chunks * conv.Taps();
  return kStepCost * (steps + kStartingSteps) <
         pixel_cost * staged_pixels + 1.0 * stored / products.panels;
}

}  // namespace flowops

// Copies the tensors into the float32 forms that the products read. Only these copies, and those
// back, know the features' type, so every product is compiled once.
#pragma once

#include "cuda/cuda.h"
#include "kernels/deform_conv/gpu_layout.h"

namespace flowops {
namespace {

constexpr int kOctet = DeformLayout::kOctet, kPanel = DeformLayout::kPanel;
constexpr int kStepFloats = DeformLayout::kStepFloats, kPanelItems = DeformLayout::kPanelItems;
constexpr int kQuad = kOctet / 2;

__device__ __forceinline__ float ReadFloat(const Buffer& from, int index) {
  if (from.type == DType::kFloat32) return static_cast<const float*>(from.data)[index];
  if (from.type == DType::kFloat16) return float(static_cast<const __half*>(from.data)[index]);
  return float(static_cast<const __nv_bfloat16*>(from.data)[index]);
}

template <int N>
__device__ __forceinline__ void WriteFloats(const Buffer& to, int index, Pack<float, N> values) {
  if (to.type == DType::kFloat32) Store(static_cast<float*>(to.data) + index, values);
  if (to.type == DType::kFloat16) Store(static_cast<__half*>(to.data) + index, values);
  if (to.type == DType::kBFloat16) Store(static_cast<__nv_bfloat16*>(to.data) + index, values);
}

// The half of a cell that a thread copies, to or from the image. Borders count too.
struct PlaneQuad {
  static int64_t Count(const DeformLayout& layout) {
    return (layout.PlaneFloats() - layout.Pitch() * kOctet) / kQuad;
  }

  __device__ __forceinline__ explicit PlaneQuad(const DeformLayout& layout) {
    const Convolution& conv = layout.conv;
    unsigned rest = GlobalThread() / 2;
    const int within = threadIdx.x % 2 * kQuad, octet = TakeCoordinate(rest, layout.octets);
    const int x = TakeCoordinate(rest, layout.Pitch()) - 1;
    const int y = TakeCoordinate(rest, conv.y.size + 2) - 1, n = rest;
    exists = n < conv.batch;
    if (!exists) return;
    in_planes = int64_t{layout.Cell(n, octet, y, x)} * kOctet + within;
    if (!Inside(y, conv.y.size) || !Inside(x, conv.x.size)) return;
    in_image = conv.PixelOffset(n, y, x) + layout.Channel(octet, 0);
    channels = layout.shared_channels - octet % layout.shared_octets * kOctet - within;
    if (channels > 0) in_image += within;
  }

  bool exists;
  int64_t in_planes = 0;
  int in_image = 0, channels = 0;  // those of its offset group from there on
};

__global__ void PlanesKernel(DeformLayout layout, Buffer image, float* __restrict__ planes) {
  const PlaneQuad quad(layout);
  if (GlobalThread() < 2 * layout.Pitch()) Store<kQuad>(planes + GlobalThread() * kQuad, {});
  if (!quad.exists) return;
  Pack<float, kQuad> values{};
  if (layout.shared_channels % kQuad == 0 && image.type == DType::kFloat32) {
    if (quad.channels > 0)
      values = Load<kQuad>(static_cast<const float*>(image.data) + quad.in_image);
  } else {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      if (i < quad.channels) values[i] = ReadFloat(image, quad.in_image + i);
    }
  }
  Store(planes + quad.in_planes, values);
}

// A block writes one step of a right operand, in the order of Mma's lanes. `element(column, t, i)`
// is word i of the lanes 4g + t.
template <class Element>
__device__ __forceinline__ void WriteStep(float* steps, bool tf32, Element element) {
  static_assert(2 * kBlockThreads == kStepFloats);
  const int column = threadIdx.x / 4, t = threadIdx.x % 4;
  const auto word = [&](int i) {
    const float value = element(column, t, i);
    return tf32 ? __uint_as_float(RoundToTf32(__float_as_uint(value))) : value;
  };
  Store<2>(steps + 2 * GlobalThread(), {word(0), word(1)});
}

__device__ __forceinline__ float Weight(const DeformLayout& layout, const float* kernel, int item,
                                        int within, int filter) {
  const Convolution& conv = layout.conv;
  if (item >= layout.items || filter >= conv.filters) return 0;
  const int channel = layout.Channel(item / conv.Taps(), within) - conv.FirstChannel(filter);
  if (!Inside(channel, conv.GroupChannels())) return 0;
  return kernel[(item % conv.Taps() * conv.GroupChannels() + channel) * conv.filters + filter];
}

// [filter panel][item]: an octet's channels by filters.
__global__ void WeightsKernel(DeformLayout layout, const float* __restrict__ kernel, bool tf32,
                              float* steps) {
  unsigned panel = blockIdx.x;
  const int step = TakeCoordinate(panel, layout.ItemSteps());
  const int item = layout.ItemsFeeding(panel).begin + step;
  WriteStep(steps, tf32, [&](int column, int t, int i) {
    return Weight(layout, kernel, item, 2 * t + i, panel * kPanel + column);
  });
}

// [item panel][octet of filters]: filters by the items' channels.
__global__ void TransposedWeightsKernel(DeformLayout layout, const float* __restrict__ kernel,
                                        bool tf32, float* steps) {
  unsigned panel = blockIdx.x;
  const int step = TakeCoordinate(panel, layout.filter_octets);
  const int first_filter = (layout.FilterOctetsFedBy(panel).begin + step) * kOctet;
  WriteStep(steps, tf32, [&](int column, int t, int i) {
    return Weight(layout, kernel, panel * kPanelItems + column / kOctet, column % kOctet,
                  first_filter + t + kQuad * i);
  });
}

// [octet of pixels][filter panel]: the output's gradient, pixels by filters.
__global__ void GradientStepsKernel(DeformLayout layout, Buffer gradient, bool tf32, float* steps) {
  unsigned octet = blockIdx.x;
  const int first_filter = TakeCoordinate(octet, layout.filter_panels) * kPanel;
  WriteStep(steps, tf32, [&](int column, int t, int i) {
    const int pixel = octet * kOctet + t + kQuad * i, filter = first_filter + column;
    const bool exists = pixel < layout.pixels && filter < layout.conv.filters;
    return exists ? ReadFloat(gradient, pixel * layout.conv.filters + filter) : 0;
  });
}

}  // namespace
}  // namespace flowops

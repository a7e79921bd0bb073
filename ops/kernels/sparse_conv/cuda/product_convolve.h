// The convolution as a product of the outputs' windows with the dense kernel. A step is one tap of
// a chunk of channels, so neighbouring taps find their pixels in the L1 cache.
#pragma once

#include "cuda/group_product.h"
#include "kernels/sparse_conv/cuda/arrange.h"

namespace flowops {
namespace {

struct SplitWeights {
  __device__ __forceinline__ SplitColumns<>* Step(int panel, int chunk, int tap) const {
    return steps + (panel * chunks + chunk) * taps + tap;
  }

  // The bits of a weight's high part. They are 0 only if it is not stored.
  __device__ __forceinline__ uint16_t* High(int filter, int channel, int tap) const {
    SplitColumns<>* step = Step(filter / kGroupPanel, channel / kStepTerms, tap);
    return reinterpret_cast<uint16_t*>(step->High(filter % kGroupPanel, channel % kStepTerms)) +
           channel % 2;
  }
  static constexpr int kToLow = 2 * SplitColumns<>::kToLow;

  SplitColumns<>* steps;
  int chunks, taps;
};

// The weights and the flag arrive as zeros. Without weights, it only checks.
__global__ void SplitWeightsKernel(SparseRows csr, const float* __restrict__ values,
                                   bool transposed, SplitWeights weights, int* fault) {
  const int row = blockIdx.x, taps = weights.taps;
  const bool sound = IsSound(csr, row);
  if (!sound) atomicMax(fault, 1);
  if (!sound || !weights.steps) return;
  for (unsigned i = csr.starts[row] + threadIdx.x; i < csr.starts[row + 1]; i += kBlockThreads) {
    const int channel = csr.columns[i] / taps, tap = csr.columns[i] % taps;
    uint16_t* high =
        transposed ? weights.High(channel, row, taps - 1 - tap) : weights.High(row, channel, tap);
    const SplitPair parts = Split(values[i], 0);
    constexpr uint16_t kMinusZero = 0x8000;
    *high = parts.high ? parts.high : kMinusZero;
    high[SplitWeights::kToLow] = isfinite(values[i]) ? parts.low : 0;
  }
}

struct Product {
  Convolution conv;  // its channels are the image's pitch
  SplitWeights weights;
  const float *image, *bias;
  const int* fault;
  float* outputs;
  int panels;
  bool relu;
};

// A pixel that is not finite spoils the products of absent weights too, so a sum that is not finite
// is done again without them.
__device__ __forceinline__ float SumOfStored(const Product& product, int target, int filter) {
  const Convolution& conv = product.conv;
  unsigned n = target / conv.filters;
  const int x = TakeCoordinate(n, conv.x.outputs), y = TakeCoordinate(n, conv.y.outputs);
  float sum = product.bias ? product.bias[filter] : 0;
#pragma unroll 1
  for (int tap = 0; tap < conv.Taps(); ++tap) {
    const int pixel = conv.PixelOffset(n, conv.y.Source(y, tap / conv.x.kernel),
                                       conv.x.Source(x, tap % conv.x.kernel));
#pragma unroll 1
    for (int channel = 0; channel < conv.channels && !isnan(sum); ++channel) {
      const uint16_t* high = product.weights.High(filter, channel, tap);
      if (!*high) continue;
      const float weight = __uint_as_float(uint32_t{*high} << 16) +
                           __uint_as_float(uint32_t{high[SplitWeights::kToLow]} << 16);
      sum += weight * (pixel < 0 ? 0.0f : product.image[pixel + channel]);
    }
  }
  return sum;
}

// `targets` are the offsets of the lane's two outputs, or -1.
__device__ __forceinline__ void WriteOutputs(const Product& product, const LaneSums<>& sums,
                                             const int (&targets)[2], int panel) {
  const bool fault = *product.fault;
  const int filters = product.conv.filters,
            first_filter = panel * kGroupPanel + threadIdx.x % 4 * 4;
  const auto activate = [&](float sum) { return product.relu && sum < 0 ? 0.0f : sum; };
  float probes[2] = {};  // NaN if an output has a sum that is not finite
#pragma unroll
  for (int j = 0; j < kGroupPanel / 16; ++j) {
    const int filter = first_filter + 16 * j, count = filters - filter;
    Quad starts;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      starts[k] = fault ? NAN : product.bias && k < count ? product.bias[filter + k] : 0;
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      Quad quad = sums.At(row, j);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        probes[row] += 0 * quad[k];
        quad[k] = activate(starts[k] + quad[k]);
      }
      float* to = product.outputs + targets[row] + filter;
      const int wanted = targets[row] < 0 ? 0 : count;
      if (filters % 4 == 0) {
        if (wanted > 0) Store(to, quad);
      } else {
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          if (k < wanted) to[k] = quad[k];
        }
      }
    }
  }

#pragma unroll 1
  for (int row = 0; row < 2 && !fault; ++row) {
    const int target = row ? targets[1] : targets[0];
    if (target < 0 || !isnan(row ? probes[1] : probes[0])) continue;
#pragma unroll 1
    for (int k = 0; k < kGroupPanel / 4; ++k) {
      const int filter = first_filter + k / 4 * 16 + k % 4;
      if (filter >= filters) break;
      product.outputs[target + filter] = activate(SumOfStored(product, target, filter));
    }
  }
}

// A bit for each tap of an output that reads a pixel and not padding.
__device__ __forceinline__ unsigned TapsInside(const ConvolutionAxis& axis, int output) {
  unsigned bits = 0;
#pragma unroll 1
  for (int tap = 0; tap < axis.kernel; ++tap) bits |= (axis.Source(output, tap) >= 0) << tap;
  return bits;
}

struct ProductStep {
  __device__ __forceinline__ void Advance(const Convolution& conv) {
    if (++x == conv.x.kernel) x = 0, ++y;
    if (y == conv.y.kernel) y = 0, ++chunk;
  }

  int chunk = 0, y = 0, x = 0;
};

// A block's outputs are of one phase, so the image's gradient skips what a stride leaves out.
// The bounds leave registers for three blocks of kGroupWarps.
__global__ void __launch_bounds__(kProductWarps* kWarp, 1) ProductKernel(Product product) {
  Convolution conv = product.conv;
  unsigned tile = blockIdx.x;
  const int panel = TakeCoordinate(tile, product.panels);
  const PhaseAxis x(conv.x, TakeCoordinate(tile, conv.x.stuffing));
  const PhaseAxis y(conv.y, TakeCoordinate(tile, conv.y.stuffing));
  if (x.outputs <= 0 || y.outputs <= 0) return;
  conv.x = x;
  conv.y = y;

  const int lane = threadIdx.x % kWarp, first_channel = lane % 4 * 4;
  int targets[2];
  unsigned sources[2], inside[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    unsigned n = (tile * (blockDim.x / kWarp) + threadIdx.x / kWarp) * kWarpRows + i * 8 + lane / 4;
    const int column = TakeCoordinate(n, x.outputs), row = TakeCoordinate(n, y.outputs);
    targets[i] = conv.OutputOffset(n, row, column);
    const unsigned top = n * y.size + row * y.stride - y.padding;
    sources[i] = (top * x.size + column * x.stride - x.padding) * conv.channels + first_channel;
    inside[i] = targets[i] < 0 ? 0 : TapsInside(y, row) << kProductKernel | TapsInside(x, column);
  }

  ProductStep weights_at, pixels_at;
  const auto next_weights = [&] {
    const int tap = y.WholeTap(weights_at.y) * product.conv.x.kernel + x.WholeTap(weights_at.x);
    const SplitColumns<>* step = product.weights.Step(panel, weights_at.chunk, tap);
    weights_at.Advance(conv);
    return step;
  };
  const auto load_pixels = [&](int half, LaneTerms& terms) {
    const int channel = pixels_at.chunk * kStepTerms + half * kHalfTerms;
    const unsigned shift = unsigned(pixels_at.y * y.dilation) * x.size + pixels_at.x * x.dilation;
    const unsigned needed = 1u << kProductKernel << pixels_at.y | 1u << pixels_at.x;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float* from = product.image + (sources[i] + shift * conv.channels + channel);
      terms[i] = {};
      if (channel + first_channel < conv.channels && !(needed & ~inside[i]))
        terms[i] = Load<4>(from);
    }
    if (half) pixels_at.Advance(conv);
  };
  const int steps = product.weights.chunks * conv.Taps();
  WriteOutputs(product, GroupProduct(steps, next_weights, load_pixels), targets, panel);
}

}  // namespace
}  // namespace flowops

// The convolution as a product of the outputs' windows with the dense kernel. A step is one tap of
// a chunk of channels, so neighbouring taps find their pixels in the L1 cache.
#pragma once

#include "cuda/group_product.h"
#include "cuda/tensor_cores.h"
#include "kernels/sparse_conv/cuda/arrange.h"

namespace flowops {
namespace {

// The dense kernel, as [panel][chunk][tap] steps of columns.
template <class Factors>
struct DenseWeights {
  using Part = typename Factors::Part;
  using Bits = std::conditional_t<sizeof(Part) == 2, uint16_t, uint32_t>;
  static constexpr int kRunTerms = kWidest<typename Factors::Element>, kChunk = 8 * kRunTerms;

  __device__ __forceinline__ uint32_t* Step(int panel, int chunk, int tap) const {
    return words + int64_t{(panel * chunks + chunk) * taps + tap} * StepWords(width, 2);
  }

  // A weight's bits, which are 0 only if it is not stored. Those of a low part are a slice further.
  __device__ __forceinline__ Bits* At(int filter, int channel, int tap, bool low = false) const {
    constexpr int kInWord = sizeof(uint32_t) / sizeof(Bits);
    if (kRunTerms == 8)
      channel = (channel & ~3) + channel % 2 * 2 + channel / 2 % 2;  // see words_of
    const int run = channel % kChunk / kRunTerms, word = channel % kRunTerms / kInWord + 2 * low;
    uint32_t* step = Step(filter / width, channel / kChunk, tap);
    return reinterpret_cast<Bits*>(step +
                                   WordInStep(width, 2, filter % width, run / 4, word, run % 4)) +
           channel % kInWord;
  }

  __device__ __forceinline__ void Store(int filter, int channel, int tap, float value) const {
    constexpr Bits kMinusZero = 1u << (8 * sizeof(Bits) - 1);
    const Words parts = Factors::Of({value});
    *At(filter, channel, tap) = parts[0] ? parts[0] : kMinusZero;
    if (kIsSplit<Factors>) *At(filter, channel, tap, true) = isfinite(value) ? parts[2] : 0;
  }

  __device__ __forceinline__ float Value(int filter, int channel, int tap) const {
    const auto part = [&](bool low) {
      return float(*reinterpret_cast<const Part*>(At(filter, channel, tap, low)));
    };
    return kIsSplit<Factors> ? part(false) + part(true) : part(false);
  }

  uint32_t* words;
  int width, chunks, taps;
};

// The weights and the flag arrive as zeros. Without weights, it only checks.
template <class Factors>
__global__ void DenseWeightsKernel(SparseRows csr, const float* __restrict__ values,
                                   bool transposed, DenseWeights<Factors> weights, int* fault) {
  const int row = blockIdx.x, taps = weights.taps;
  const bool sound = IsSound(csr, row);
  if (!sound) atomicMax(fault, 1);
  if (!sound || !weights.words) return;
  for (unsigned i = csr.starts[row] + threadIdx.x; i < csr.starts[row + 1]; i += kBlockThreads) {
    const int channel = csr.columns[i] / taps, tap = csr.columns[i] % taps;
    weights.Store(transposed ? channel : row, transposed ? row : channel,
                  transposed ? taps - 1 - tap : tap, values[i]);
  }
}

template <class Factors>
struct Product {
  using T = typename Factors::Element;

  Convolution conv;  // its channels are the image's pitch
  DenseWeights<Factors> weights;
  const T* image;
  const float* bias;
  const int* fault;
  const void* zeros;
  T* outputs;
  int panels;
  bool relu;
};

// A pixel that is not finite spoils the products of absent weights too, so a sum that is not finite
// is done again without them.
template <class Factors>
__device__ __forceinline__ float SumOfStored(const Product<Factors>& product, int target,
                                             int filter) {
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
      if (!*product.weights.At(filter, channel, tap)) continue;
      sum += product.weights.Value(filter, channel, tap) *
             (pixel < 0 ? 0.0f : float(product.image[pixel + channel]));
    }
  }
  return sum;
}

// `targets` are the offsets of the lane's two outputs, or -1.
template <class Factors, int kWidth>
__device__ __forceinline__ void WriteOutputs(const Product<Factors>& product,
                                             LaneSums<kWidth>& sums, const int (&targets)[2],
                                             int panel, bool fault) {
  using T = typename Factors::Element;
  const int filters = product.conv.filters, first_filter = panel * kWidth + threadIdx.x % 4 * 4;
  const auto activate = [&](float sum) { return product.relu && sum < 0 ? 0.0f : sum; };
  float probes[2] = {};  // NaN if an output has a sum that is not finite
#pragma unroll
  for (int i = 0; i < kWidth / 2; ++i) probes[i / 2 % 2] += 0 * sums.sums[i / 4][i % 4];
  if (filters % 4 == 0) {
#pragma unroll
    for (int j = 0; j < kWidth / 16; ++j) {
      const int filter = first_filter + 16 * j;
      const Quad starts =
          product.bias && filter < filters ? Load<4>(product.bias + filter) : Quad{};
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        Quad quad = sums.At(row, j);
#pragma unroll
        for (int k = 0; k < 4; ++k) quad[k] = activate(starts[k] + quad[k]);
        if (targets[row] >= 0 && filter < filters)
          Store(product.outputs + targets[row] + first_filter + 16 * j, quad);
      }
    }
  } else {
#pragma unroll 1
    for (int filter = first_filter; filter < min(filters, (panel + 1) * kWidth); filter += 16) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int row = i % 2, own = filter + i / 2;
        if (targets[row] < 0 || own >= filters) continue;
        const float start = product.bias ? product.bias[own] : 0;
        product.outputs[targets[row] + own] = T(activate(start + sums.At(row, 0)[i / 2]));
      }
      // Moving the sums along keeps this loop short.
#pragma unroll
      for (int i = 0; i + 8 < kWidth / 2; ++i)
        sums.sums[i / 4][i % 4] = sums.sums[i / 4 + 2][i % 4];
    }
  }

#pragma unroll 1
  for (int row = 0; row < 2; ++row) {
    const int target = row ? targets[1] : targets[0];
    if (target < 0 || !(fault || isnan(row ? probes[1] : probes[0]))) continue;
#pragma unroll 1
    for (int k = 0; k < kWidth / 4; ++k) {
      const int filter = first_filter + k / 4 * 16 + k % 4;
      if (filter >= filters) break;
      product.outputs[target + filter] =
          T(fault ? NAN : activate(SumOfStored(product, target, filter)));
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

template <class Factors>
using ConvolvePace = Pace<4, 2, kIsSplit<Factors>>;

struct ProductStep {
  __device__ __forceinline__ void Advance(const Convolution& conv) {
    if (++x == conv.x.kernel) x = 0, ++y;
    if (y == conv.y.kernel) y = 0, ++chunk;
  }

  int chunk = 0, y = 0, x = 0;
};

// A block's outputs are of one phase, so the image's gradient skips what a stride leaves out.
// The bounds leave registers for three groups on a processor, or for four with few sums.
template <class Factors, int kWidth>
__global__ void __launch_bounds__((kIsSplit<Factors> || kWidth == kWidePanel ? 3 : 4) *
                                      kGroupWarps * kWarp,
                                  1) ProductKernel(Product<Factors> product) {
  constexpr int kRunTerms = DenseWeights<Factors>::kRunTerms;
  Convolution conv = product.conv;
  unsigned tile = blockIdx.x;
  const int panel = TakeCoordinate(tile, product.panels);
  const PhaseAxis x(conv.x, TakeCoordinate(tile, conv.x.stuffing));
  const PhaseAxis y(conv.y, TakeCoordinate(tile, conv.y.stuffing));
  if (x.outputs <= 0 || y.outputs <= 0) return;
  conv.x = x;
  conv.y = y;

  const int lane = threadIdx.x % kWarp, first_channel = lane % 4 * kRunTerms;
  __shared__ int targets[2][4 * kGroupWarps * kWarp];  // which spares registers
  unsigned sources[2], inside[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    unsigned n = (tile * (blockDim.x / kWarp) + threadIdx.x / kWarp) * kWarpRows + i * 8 + lane / 4;
    const int column = TakeCoordinate(n, x.outputs), row = TakeCoordinate(n, y.outputs);
    const int target = targets[i][threadIdx.x] = conv.OutputOffset(n, row, column);
    const unsigned top = n * y.size + row * y.stride - y.padding;
    sources[i] =
        Pinned((top * x.size + column * x.stride - x.padding) * conv.channels + first_channel);
    inside[i] =
        Pinned(target < 0 ? 0 : TapsInside(y, row) << kProductKernel | TapsInside(x, column));
  }

  ProductStep weights_at, pixels_at;
  const auto next_weights = [&] {
    const int tap = y.WholeTap(weights_at.y) * product.conv.x.kernel + x.WholeTap(weights_at.x);
    const uint32_t* step = product.weights.Step(panel, weights_at.chunk, tap);
    weights_at.Advance(conv);
    return step;
  };
  const auto load_pixels = [&](int half) {
    const int channel = (2 * pixels_at.chunk + half) * 4 * kRunTerms;
    const unsigned shift = unsigned(pixels_at.y * y.dilation) * x.size + pixels_at.x * x.dilation;
    const unsigned needed = 1u << kProductKernel << pixels_at.y | 1u << pixels_at.x;
    Pack<Words, 2> runs;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      // A load that is always made keeps the compiler from copying its result at once.
      const bool exists = channel + first_channel < conv.channels && !(needed & ~inside[i]);
      const void* from = product.image + (sources[i] + shift * conv.channels + channel);
      const uint4 words = LoadAndFetchNext(exists ? from : product.zeros);
      runs[i] = {words.x, words.y, words.z, words.w};
    }
    if (half) pixels_at.Advance(conv);
    return runs;
  };
  const auto words_of = [](int, const Pack<Words, 2>& runs, int row) {
    const Words& run = runs[row];
    if constexpr (kRunTerms == 8) {
      // Given mere copies of what is loaded, the compiler would have every product wait.
      return Words{Halves(run[0], run[1], 0), Halves(run[0], run[1], 1), Halves(run[2], run[3], 0),
                   Halves(run[2], run[3], 1)};
    }
    const auto term = [&](int i) { return __uint_as_float(run[i]); };
    return Factors::Of({term(0), term(1), term(2), term(3)});
  };
  const int steps = product.weights.chunks * conv.Taps();
  auto sums = GroupProduct<Factors, kWidth, ConvolvePace<Factors>>(steps, next_weights, load_pixels,
                                                                   words_of);
  WriteOutputs(product, sums, {targets[0][threadIdx.x], targets[1][threadIdx.x]}, panel,
               *product.fault);
}

}  // namespace
}  // namespace flowops

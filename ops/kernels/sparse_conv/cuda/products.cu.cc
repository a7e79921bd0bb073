// Launches the copies and kernels of the dense products.
#include "kernels/sparse_conv/cuda/products.h"

#include "kernels/sparse_conv/cuda/product_convolve.h"
#include "kernels/sparse_conv/cuda/product_values_gradient.h"

namespace flowops {
namespace {

template <class T>
T* ScratchAt(const GpuCall& call, int64_t start) {
  return reinterpret_cast<T*>(static_cast<char*>(call.scratch) + start);
}

template <class To, class From>
__global__ void CopyToRunsKernel(RunImage image, const From* __restrict__ from, To* to) {
  unsigned pixel = GlobalThread();
  const int channel = 4 * TakeCoordinate(pixel, image.pitch / 4);
  if (pixel >= image.pixels) return;
  Quad quad{};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (channel + i >= image.channels) continue;
    quad[i] = static_cast<float>(from[pixel * image.channels + channel + i]);
  }
  Store(to + 4 * GlobalThread(), quad);
}

// Calls `body` with a pointer to the elements of a tensor that these factors are made of.
template <class Factors, class Body>
void WithElements(const Buffer& tensor, Body body) {
  if constexpr (kIsSplit<Factors>) {
    WithFloatType(tensor.type, [&](auto zero) { body(tensor.as<const decltype(zero)>()); });
  } else {
    body(tensor.as<const typename Factors::Element>());
  }
}

template <class Factors, class T = typename Factors::Element>
const T* InRuns(const GpuCall& call, const RunImage& image, const Buffer& pixels,
                int64_t copy_start) {
  if (!image.copied) return pixels.as<T>();
  WithElements<Factors>(pixels, [&](const auto* from) {
    LaunchThreads(call, CopyToRunsKernel<T, std::decay_t<decltype(*from)>>,
                  image.pixels * image.pitch / 4, image, from, ScratchAt<T>(call, copy_start));
  });
  return ScratchAt<T>(call, copy_start);
}

// Also checks the CSR arrays, and sets the fault flag.
template <class Factors>
void PrepareWeights(const GpuCall& call, const SparseRows& csr, bool transposed,
                    const DenseWeights<Factors>& weights, int64_t end) {
  Clear(call, call.scratch, end);
  Launch(call, DenseWeightsKernel<Factors>, csr.rows, kBlockThreads, 0, csr, call.inputs[3].as(),
         transposed, weights, ScratchAt<int>(call, 0));
}

template <class Factors, int kWidth>
void Convolve(const GpuCall& call, const ProductTiling& tiling, const SparsePass& pass) {
  using T = typename Factors::Element;
  Convolution conv = tiling.conv;
  const DenseWeights<Factors> weights{ScratchAt<uint32_t>(call, ProductTiling::kFlagBytes), kWidth,
                                      tiling.chunks, conv.Taps()};
  PrepareWeights(call, pass.csr, pass.transposed, weights, tiling.CopyStart());
  const T* image = InRuns<Factors>(call, tiling.image, pass.pixels, tiling.CopyStart());
  conv.channels = tiling.image.pitch;
  const Buffer& output = call.outputs[0];
  T* sums = tiling.narrowed ? ScratchAt<T>(call, tiling.SumsStart()) : output.as<T>();

  const int64_t phase_outputs =
      int64_t{conv.batch} * PhaseAxis(conv.y, 0).outputs * PhaseAxis(conv.x, 0).outputs;
  const int64_t blocks = CeilDiv(phase_outputs, tiling.warps * kWarpRows) * tiling.panels *
                         conv.y.stuffing * conv.x.stuffing;
  Launch(call, ProductKernel<Factors, kWidth>, blocks, tiling.warps * kWarp,
         sizeof(Stages<Factors, kWidth, ConvolvePace<Factors>>),
         Product<Factors>{conv, weights, image, pass.bias, ScratchAt<int>(call, 0),
                          ScratchAt<Words>(call, sizeof(Words)), sums, tiling.panels, pass.relu});
  if (tiling.narrowed) FinishSums(call, output, ScratchAt<float>(call, tiling.SumsStart()));
}

template <class Factors, int kWidth>
void SumValues(const GpuCall& call, const ValuesTiling& tiling, const SparseRows& csr) {
  uint32_t* gradient = ScratchAt<uint32_t>(call, ProductTiling::kFlagBytes);
  WithElements<Factors>(call.inputs[4], [&](const auto* from) {
    ArrangeGradient<Factors>(call, from, tiling.conv.Outputs(), tiling.conv.filters, kWidth,
                             gradient);
  });
  const auto* image = InRuns<Factors>(call, tiling.image, call.inputs[0], tiling.CopyStart());
  float* sums = ScratchAt<float>(call, tiling.SumsStart());
  Launch(call, DenseGradientKernel<Factors, kWidth>, int64_t{tiling.tiles} * tiling.slices,
         tiling.warps * kWarp, sizeof(Stages<Factors, kWidth, ValuesPace<kWidth>>), tiling, image,
         gradient, sums);
  Launch(call, StoredSumsKernel, csr.rows, kBlockThreads, 0, tiling, csr, ScratchAt<int>(call, 0),
         sums, call.outputs[1].as());
}

}  // namespace

bool GpuRunsProducts() { return HasGroupMma(); }

void ConvolveByProducts(const SparsePass& pass, const GpuCall& call) {
  const ProductTiling tiling(pass.conv, pass.precision);
  WithFactors<16, false>(pass.precision, tiling.width, [&](auto factors, auto width) {
    Convolve<decltype(factors), decltype(width)::value>(call, tiling, pass);
  });
}

void SumValuesByProducts(const SparsePass& pass, const GpuCall& call) {
  PrepareWeights<SplitFactors>(call, pass.csr, false, {}, ProductTiling::kFlagBytes);
  const ValuesTiling tiling(pass.conv, pass.precision);
  WithFactors<8, false>(pass.precision, tiling.width, [&](auto factors, auto width) {
    SumValues<decltype(factors), decltype(width)::value>(call, tiling, pass.csr);
  });
}

}  // namespace flowops

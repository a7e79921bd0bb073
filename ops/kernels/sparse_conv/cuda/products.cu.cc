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

template <class T>
__global__ void CopyToQuadsKernel(QuadImage image, const T* __restrict__ from, Quad* to) {
  unsigned pixel = GlobalThread();
  const int channel = 4 * TakeCoordinate(pixel, image.pitch / 4);
  if (pixel >= image.pixels) return;
  Quad quad{};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (channel + i >= image.channels) continue;
    quad[i] = static_cast<float>(from[pixel * image.channels + channel + i]);
  }
  to[GlobalThread()] = quad;
}

const float* InQuads(const GpuCall& call, const QuadImage& image, const Buffer& pixels,
                     int64_t copy_start) {
  if (!image.copied) return pixels.as();
  WithFloatType(pixels.type, [&](auto zero) {
    using T = decltype(zero);
    LaunchThreads(call, CopyToQuadsKernel<T>, image.pixels * image.pitch / 4, image, pixels.as<T>(),
                  ScratchAt<Quad>(call, copy_start));
  });
  return ScratchAt<float>(call, copy_start);
}

// Also checks the CSR arrays, and sets the fault flag.
void PrepareWeights(const GpuCall& call, const SparseRows& csr, bool transposed,
                    const SplitWeights& weights, int64_t end) {
  Clear(call, call.scratch, end);
  Launch(call, SplitWeightsKernel, csr.rows, kBlockThreads, 0, csr, call.inputs[3].as(), transposed,
         weights, ScratchAt<int>(call, 0));
}

void Convolve(const GpuCall& call, Convolution conv, const SparseRows& csr, bool transposed,
              const Buffer& pixels, const float* bias, bool relu) {
  const ProductTiling tiling(conv, pixels.type);
  const SplitWeights weights{ScratchAt<SplitColumns<>>(call, ProductTiling::kFlagBytes),
                             tiling.chunks, conv.Taps()};
  PrepareWeights(call, csr, transposed, weights, tiling.CopyStart());
  const float* image = InQuads(call, tiling.image, pixels, tiling.CopyStart());
  conv.channels = tiling.image.pitch;
  const Buffer& output = call.outputs[0];
  float* sums = tiling.narrowed ? ScratchAt<float>(call, tiling.SumsStart()) : output.as();

  const int64_t phase_outputs =
      int64_t{conv.batch} * PhaseAxis(conv.y, 0).outputs * PhaseAxis(conv.x, 0).outputs;
  const int64_t blocks = CeilDiv(phase_outputs, kGroupWarps * kWarpRows) * tiling.panels *
                         conv.y.stuffing * conv.x.stuffing;
  Launch(call, ProductKernel, blocks, kGroupWarps * kWarp, sizeof(Stages<>),
         Product{conv, weights, image, bias, ScratchAt<int>(call, 0), sums, tiling.panels, relu});
  FinishSums(call, output, sums);
}

void ValuesGradient(const GpuCall& call, const Convolution& conv, const SparseRows& csr) {
  const ValuesTiling tiling(conv, call.inputs[0].type);
  SplitColumns<>* gradient = ScratchAt<SplitColumns<>>(call, ProductTiling::kFlagBytes);
  WithFloatType(call.inputs[4].type, [&](auto zero) {
    using T = decltype(zero);
    Launch(call, SplitGradientKernel<T>, int64_t{tiling.panels} * tiling.steps, kBlockThreads, 0,
           tiling, call.inputs[4].as<T>(), gradient);
  });
  const float* image = InQuads(call, tiling.image, call.inputs[0], tiling.CopyStart());
  float* sums = ScratchAt<float>(call, tiling.SumsStart());
  Launch(call, DenseGradientKernel, int64_t{tiling.tiles} * tiling.slices, tiling.warps * kWarp,
         sizeof(Stages<>), tiling, image, gradient, sums);
  Launch(call, StoredSumsKernel, csr.rows, kBlockThreads, 0, tiling, csr, ScratchAt<int>(call, 0),
         sums, call.outputs[1].as());
}

}  // namespace

bool GpuRunsProducts() { return HasGroupMma(); }

void RunAsProducts(const SparseConv2D& op, const GpuCall& call) {
  Convolve(call, op.conv, op.RowsOf(call), false, call.inputs[0], call.inputs[4].as(), op.relu);
}

void RunAsProducts(const SparseConv2DGrad& op, const GpuCall& call) {
  const SparseRows csr = op.RowsOf(call);
  if (op.want_image) {
    Convolve(call, op.conv.Transposed(), csr, true, call.inputs[4], nullptr, false);
  } else {
    PrepareWeights(call, csr, false, {}, ProductTiling::kFlagBytes);
  }
  if (call.outputs[1].data) ValuesGradient(call, op.conv, csr);
}

}  // namespace flowops

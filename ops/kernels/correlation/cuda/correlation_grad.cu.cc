// The backward pass: chooses among the kernels. All of them gather, in a fixed order.
#include "kernels/correlation/cuda/banded_grad.h"
#include "kernels/correlation/cuda/sliding.h"
#include "kernels/correlation/cuda/taps.h"

namespace flowops {
namespace {

// Any kernel, stride, padding and groups: a thread owns N channels of one pixel.
template <class T, int N>
__global__ void DirectKernel(CorrelationGeometry g, int packs, bool of_second,
                             const T* __restrict__ partners, const T* __restrict__ gradient,
                             T* __restrict__ output) {
  if (GlobalThread() >= packs) return;
  unsigned rest = GlobalThread();
  const int channel = N * TakeCoordinate(rest, g.channels / N);
  const int x = TakeCoordinate(rest, g.x.size), y = TakeCoordinate(rest, g.y.size);
  Pack<float, N> total{};
  const auto add = [&](int offset, float weight) {
    const Pack<float, N> partner = Load<N>(partners + offset + channel);
#pragma unroll
    for (int k = 0; k < N; ++k) total[k] += weight * partner[k];
  };
  g.ForEachPartner(of_second, gradient, rest, y, x, channel / g.GroupChannels(), add);
  Store(output + GlobalThread() * N, total);
}

template <class T>
void PointwiseGradients(const GpuCall& call, const CorrelationGeometry& g,
                        const GradientTensors<T>& tensors) {
  if (!SuitsTensorCores(g)) {
    LaunchSlidingGradients(call, g, tensors);
  } else if (SuitsRowTiles(g)) {
    LaunchBandedGradients<GradientTiling<T, RowTile, 32, 4>>(call, g, tensors);
  } else if (g.GroupChannels() <= 32) {
    LaunchBandedGradients<GradientTiling<T, SquareTile, 32, 5>>(call, g, tensors);
  } else {
    // The wider the slice, the fewer times the weights are read.
    LaunchBandedGradients<GradientTiling<T, SquareTile, 256 / sizeof(T), sizeof(T) == 4 ? 4 : 3>>(
        call, g, tensors);
  }
}

template <class T>
void GradientsInPasses(const GpuCall& call, const CorrelationGrad& op, GradientTensors<T> tensors) {
  const CorrelationGeometry& g = op.geometry;
  const T* gradient = tensors.weights;
  T* pointwise = static_cast<T*>(call.scratch);
  // The mean over the taps is stored, since their sum might not fit a half.
  const float taps = g.y.kernel * g.x.kernel;
  CorrelationGeometry of_means = PointwiseGeometry(g);
  of_means.scale *= taps;
  ForEachPass(g, op.Passes(), [&](RowRange own, RowRange stored) {
    SumTaps<true>(call, g, 1 / taps, gradient, 0, pointwise, stored);
    tensors.weights = pointwise;
    tensors.weights_top = stored.begin;
    tensors.rows = own;
    PointwiseGradients(call, of_means, tensors);
  });
}

}  // namespace

template <>
void RunGpu(const CorrelationGrad& op, const GpuCall& call) {
  const CorrelationGeometry& g = op.geometry;
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    const GradientTensors<T> tensors{call.inputs[0].as<T>(),  call.inputs[1].as<T>(),
                                     call.inputs[2].as<T>(),  call.outputs[0].as<T>(),
                                     call.outputs[1].as<T>(), 0,
                                     {0, g.batch * g.y.size}};
    if (g.IsPointwise()) return PointwiseGradients(call, g, tensors);
    if (op.Passes().own_rows > 0) return GradientsInPasses(call, op, tensors);
    WithAccessWidth<T>(g.GroupChannels(), [&](auto width) {
      constexpr int N = decltype(width)::value;
      for (const bool of_second : {false, true}) {
        const int packs = call.outputs[of_second].elements / N;
        LaunchThreads(call, DirectKernel<T, N>, packs, g, packs, of_second,
                      tensors.Partners(of_second), tensors.weights, tensors.Output(of_second));
      }
    });
  });
}

}  // namespace flowops

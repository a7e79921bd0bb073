// The backward pass: chooses among the kernels. All of them gather, in a fixed order.
#include "core/kernel_choice.h"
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
  const auto banded = [&](auto tuning) {
    LaunchBandedGradients<GradientTiling<T, decltype(tuning)>>(call, g, tensors);
  };
  const bool tiles = SuitsTensorCores(g);
  ChooseKernel({
      {"correlation/row_tiles", tiles, SuitsRowTiles(g), [&] { banded(RowGradients{}); }},
      {"correlation/narrow_square_tiles", tiles, g.GroupChannels() <= NarrowSquareGradients::kSlice,
       [&] { banded(NarrowSquareGradients{}); }},
      {"correlation/square_tiles", tiles, true, [&] { banded(WideSquareGradients<T>{}); }},
      {"correlation/sliding", true, true, [&] { LaunchSlidingGradients(call, g, tensors); }},
  });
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
    const auto directly = [&] {
      WithAccessWidth<T>(g.GroupChannels(), [&](auto width) {
        constexpr int N = decltype(width)::value;
        for (const bool of_second : {false, true}) {
          const int packs = call.outputs[of_second].elements / N;
          LaunchThreads(call, DirectKernel<T, N>, packs, g, packs, of_second,
                        tensors.Partners(of_second), tensors.weights, tensors.Output(of_second));
        }
      });
    };
    ChooseKernel({
        {"correlation/pointwise", g.IsPointwise(), true,
         [&] { PointwiseGradients(call, g, tensors); }},
        {"correlation/passes", op.Passes().own_rows > 0, true,
         [&] { GradientsInPasses(call, op, tensors); }},
        {"correlation/direct", true, true, directly},
    });
  });
}

}  // namespace flowops

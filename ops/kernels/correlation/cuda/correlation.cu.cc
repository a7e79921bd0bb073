// The forward pass: chooses among the kernels.
#include "core/kernel_choice.h"
#include "kernels/correlation/cuda/banded.h"
#include "kernels/correlation/cuda/sliding.h"
#include "kernels/correlation/cuda/taps.h"

namespace flowops {
namespace {

// Any kernel, stride, padding and groups: a thread owns one output.
template <class T, int N>
__global__ void DirectKernel(CorrelationGeometry g, int outputs, const T* __restrict__ first,
                             const T* __restrict__ second, T* __restrict__ costs) {
  if (GlobalThread() >= outputs) return;
  unsigned rest = GlobalThread();
  const int channels = g.GroupChannels(), begin = TakeCoordinate(rest, g.groups) * channels;
  const int j = TakeCoordinate(rest, g.x.patch), i = TakeCoordinate(rest, g.y.patch);
  const int x = TakeCoordinate(rest, g.x.outputs), y = TakeCoordinate(rest, g.y.outputs);
  float total = 0;
  g.ForEachPair(rest, y, x, i, j, [&](int in_first, int in_second) {
    float product = 0;
    for (int c = begin; c < begin + channels; c += N) {
      const Pack<float, N> a = Load<N>(first + in_first + c), b = Load<N>(second + in_second + c);
#pragma unroll
      for (int k = 0; k < N; ++k) product += a[k] * b[k];
    }
    total += product;
  });
  costs[GlobalThread()] = T(g.scale * total);
}

template <class T>
void PointwiseCosts(const GpuCall& call, const CorrelationGeometry& g,
                    const CostTensors<T>& tensors) {
  using Squares = CostTiling<SquareCosts>;
  constexpr int kFewBlocks = 256;
  const bool tiles = SuitsTensorCores(g);
  const bool small = CostGrid(Squares{}, g, tensors.rows).Count() < kFewBlocks;
  ChooseKernel({
      {"correlation/row_tiles", tiles, SuitsRowTiles(g),
       [&] { LaunchBandedCosts<CostTiling<RowCosts>>(call, g, tensors); }},
      {"correlation/shared_square_tiles", tiles, small,
       [&] { LaunchBandedCosts<CostTiling<SharedSquareCosts>>(call, g, tensors); }},
      {"correlation/square_tiles", tiles, true,
       [&] { LaunchBandedCosts<Squares>(call, g, tensors); }},
      {"correlation/sliding", true, true, [&] { LaunchSlidingCosts(call, g, tensors); }},
  });
}

// The first row of the costs whose kernel starts at or below `row` of the maps.
int FirstCostRow(const CorrelationAxis& y, int row) {
  const int within = row % y.size;
  const int above = within ? std::clamp(CeilDiv(within + y.padding, y.stride), 0, y.outputs) : 0;
  return row / y.size * y.outputs + above;
}

}  // namespace

template <>
void RunGpu(const Correlation& op, const GpuCall& call) {
  const CorrelationGeometry& g = op.geometry;
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    const T *first = call.inputs[0].as<T>(), *second = call.inputs[1].as<T>();
    T *costs = call.outputs[0].as<T>(), *pointwise = static_cast<T*>(call.scratch);
    const auto at_once = [&] {
      PointwiseCosts<T>(call, g, {first, second, costs, {0, g.batch * g.y.size}});
    };
    const auto in_passes = [&] {
      ForEachPass(g, op.Passes(), [&](RowRange own, RowRange stored) {
        PointwiseCosts<T>(call, PointwiseGeometry(g), {first, second, pointwise, stored});
        const RowRange rows{FirstCostRow(g.y, own.begin), FirstCostRow(g.y, own.end)};
        SumTaps<false>(call, g, 1, pointwise, stored.begin,
                       costs + rows.begin * g.x.outputs * g.OutputChannels(), rows);
      });
    };
    const auto directly = [&] {
      WithAccessWidth<T>(g.GroupChannels(), [&](auto width) {
        const int outputs = call.outputs[0].elements;
        LaunchThreads(call, DirectKernel<T, decltype(width)::value>, outputs, g, outputs, first,
                      second, costs);
      });
    };
    ChooseKernel({
        {"correlation/pointwise", g.IsPointwise(), true, at_once},
        {"correlation/passes", op.Passes().own_rows > 0, true, in_passes},
        {"correlation/direct", true, true, directly},
    });
  });
}

}  // namespace flowops

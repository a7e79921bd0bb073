// The forward pass: chooses among the kernels.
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
  using Rows = CostTiling<RowTile, 1, 4, 1, 3, 4>;
  using Squares = CostTiling<SquareTile, 2, 2, 1, 2, 4>;
  // Small maps would leave most of a GPU idle, so their blocks are smaller and share each tile.
  using SharedSquares = CostTiling<SquareTile, 1, 2, 3, 4, 3>;
  constexpr int kFewBlocks = 256;
  if (!SuitsTensorCores(g)) {
    LaunchSlidingCosts(call, g, tensors);
  } else if (SuitsRowTiles(g)) {
    LaunchBandedCosts<Rows>(call, g, tensors);
  } else if (CostGrid(Squares{}, g, tensors.rows).Count() < kFewBlocks) {
    LaunchBandedCosts<SharedSquares>(call, g, tensors);
  } else {
    LaunchBandedCosts<Squares>(call, g, tensors);
  }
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
    if (g.IsPointwise()) {
      PointwiseCosts<T>(call, g, {first, second, costs, {0, g.batch * g.y.size}});
    } else if (op.Passes().own_rows > 0) {
      ForEachPass(g, op.Passes(), [&](RowRange own, RowRange stored) {
        PointwiseCosts<T>(call, PointwiseGeometry(g), {first, second, pointwise, stored});
        const RowRange rows{FirstCostRow(g.y, own.begin), FirstCostRow(g.y, own.end)};
        SumTaps<false>(call, g, 1, pointwise, stored.begin,
                       costs + rows.begin * g.x.outputs * g.OutputChannels(), rows);
      });
    } else {
      WithAccessWidth<T>(g.GroupChannels(), [&](auto width) {
        const int outputs = call.outputs[0].elements;
        LaunchThreads(call, DirectKernel<T, decltype(width)::value>, outputs, g, outputs, first,
                      second, costs);
      });
    }
  });
}

}  // namespace flowops

// A thread owns N neighbouring outputs, so that stores are contiguous in both directions.
#include "downsample/downsample.h"

#include "common/cuda.h"

namespace flowops {
namespace {

// kScale is 0 where the scale is not a constant. Otherwise all loads are in flight together.
template <class T, int N, int kScale>
__global__ void AverageKernel(BlockGrid grid, const T* __restrict__ image, T* __restrict__ means) {
  if (GlobalThread() * N >= grid.rows * grid.columns * grid.channels) return;
  const int scale = kScale ? kScale : grid.scale;
  const unsigned first = GlobalThread() * N;
  unsigned row = first;
  const int c = TakeCoordinate(row, grid.channels), column = TakeCoordinate(row, grid.columns);
  const T* block = image + (row * grid.FineRowSize() + column * grid.channels) * scale + c;
  Pack<float, N> mean{};
  for (int y = 0; y < scale; ++y) {
    Pack<float, N> sum{};
    for (int x = 0; x < scale; ++x) {
      const Pack<float, N> pixel = Load<N>(block + y * grid.FineRowSize() + x * grid.channels);
#pragma unroll
      for (int i = 0; i < N; ++i) sum[i] += pixel[i];
    }
#pragma unroll
    for (int i = 0; i < N; ++i) mean[i] += sum[i] * grid.Share();
  }
  Store(means + first, mean);
}

// The N values may span pixels. They repeat in each row of their blocks.
template <class T, int N>
__global__ void SpreadKernel(BlockGrid grid, const T* __restrict__ gradient,
                             T* __restrict__ image) {
  const int row_size = grid.FineRowSize();
  if (GlobalThread() * N >= grid.rows * row_size) return;
  unsigned row = GlobalThread() * N;
  const int offset = TakeCoordinate(row, row_size);
  unsigned column = offset;
  int c = TakeCoordinate(column, grid.channels), x = TakeCoordinate(column, grid.scale);
  Pack<float, N> values;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    values[i] =
        grid.Share() * Load<1>(gradient + (row * grid.columns + column) * grid.channels + c)[0];
    if (++c == grid.channels) c = 0, ++x;
    if (x == grid.scale) x = 0, ++column;
  }
  for (int y = 0; y < grid.scale; ++y) {
    Store(image + (row * grid.scale + y) * row_size + offset, values);
  }
}

}  // namespace

template <>
void RunGpu(const Downsample& op, const GpuCall& call) {
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    WithAccessWidth<T>(op.grid.channels, [&](auto width) {
      constexpr int N = decltype(width)::value;
      const auto kernel = op.grid.scale == 2   ? AverageKernel<T, N, 2>
                          : op.grid.scale == 3 ? AverageKernel<T, N, 3>
                          : op.grid.scale == 4 ? AverageKernel<T, N, 4>
                                               : AverageKernel<T, N, 0>;
      LaunchThreads(call, kernel, call.outputs[0].elements / N, op.grid, call.inputs[0].as<T>(),
                    call.outputs[0].as<T>());
    });
  });
}

template <>
void RunGpu(const DownsampleGrad& op, const GpuCall& call) {
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    WithAccessWidth<T>(op.grid.FineRowSize(), [&](auto width) {
      constexpr int N = decltype(width)::value;
      LaunchThreads(call, SpreadKernel<T, N>, call.outputs[0].elements / op.grid.scale / N, op.grid,
                    call.inputs[0].as<T>(), call.outputs[0].as<T>());
    });
  });
}

}  // namespace flowops

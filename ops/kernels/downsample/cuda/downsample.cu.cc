// A thread owns N neighbouring outputs, so that stores are contiguous in both directions.
#include "kernels/downsample/downsample.h"

#include <algorithm>

#include "core/kernel_choice.h"
#include "cuda/cuda.h"

namespace flowops {
namespace {

// Up to this scale one thread sums a block, unrolled so that its loads are in flight together.
constexpr int kMaxUnrolledScale = 8;
// A square team of threads shares a larger block, and each loads kTile x kTile pixels at a time.
constexpr int kTile = 3;
constexpr int kMaxTeamSide = 8;

// The image's element at the top left of the block that output `index` averages.
__device__ __forceinline__ int BlockStart(const BlockGrid& grid, unsigned index) {
  const int c = TakeCoordinate(index, grid.channels), column = TakeCoordinate(index, grid.columns);
  return (index * grid.FineRowSize() + column * grid.channels) * grid.scale + c;
}

template <class T, int N, int kScale>
__global__ void AverageKernel(BlockGrid grid, const T* __restrict__ image, T* __restrict__ means) {
  const int64_t first = GlobalThread() * N;
  if (first >= grid.rows * grid.columns * grid.channels) return;
  const T* block = image + BlockStart(grid, first);
  Pack<float, N> mean{};
  for (int y = 0; y < kScale; ++y) {
    Pack<float, N> sum{};
    for (int x = 0; x < kScale; ++x) {
      const Pack<float, N> pixel = Load<N>(block + y * grid.FineRowSize() + x * grid.channels);
#pragma unroll
      for (int i = 0; i < N; ++i) sum[i] += pixel[i];
    }
#pragma unroll
    for (int i = 0; i < N; ++i) mean[i] += sum[i] * grid.Share();
  }
  Store(means + first, mean);
}

template <class T, int N, int kScale = kMaxUnrolledScale>
auto AverageKernelFor(int scale) {
  if constexpr (kScale > 1) {
    if (scale < kScale) return AverageKernelFor<T, N, kScale - 1>(scale);
  }
  return AverageKernel<T, N, kScale>;
}

// What the pixels (top + i * step, left + j * step) of a block add to its mean.
template <int N, class T>
__device__ __forceinline__ Pack<float, N> PartOfMean(const BlockGrid& grid, const T* block, int top,
                                                     int left, int step) {
  Pack<float, N> mean{};
  for (int tile_y = top; tile_y < grid.scale; tile_y += kTile * step) {
    Pack<float, N> sum{};
    for (int tile_x = left; tile_x < grid.scale; tile_x += kTile * step) {
      Pack<T, N> pixels[kTile * kTile];
#pragma unroll
      for (int k = 0; k < kTile * kTile; ++k) {
        const int y = tile_y + k / kTile * step, x = tile_x + k % kTile * step;
        pixels[k] = {};
        if (y >= grid.scale || x >= grid.scale) continue;
        pixels[k] = *reinterpret_cast<const Pack<T, N>*>(block + y * grid.FineRowSize() +
                                                         x * grid.channels);
      }
#pragma unroll
      for (int k = 0; k < kTile * kTile; ++k) {
#pragma unroll
        for (int i = 0; i < N; ++i) sum[i] += static_cast<float>(pixels[k][i]);
      }
    }
#pragma unroll
    for (int i = 0; i < N; ++i) mean[i] += sum[i] * grid.Share();
  }
  return mean;
}

// threadIdx.x picks the outputs, and (z, y) the thread's place in their square team.
template <class T, int N>
__global__ void TeamAverageKernel(BlockGrid grid, const T* __restrict__ image,
                                  T* __restrict__ means) {
  __shared__ Pack<float, N> parts[kBlockThreads];
  const int side = blockDim.y, member = threadIdx.z * side + threadIdx.y;
  const int64_t first = GlobalThread() * N;
  const bool active = first < grid.rows * grid.columns * grid.channels;
  Pack<float, N> mean{};
  if (active) {
    mean = PartOfMean<N>(grid, image + BlockStart(grid, first), threadIdx.z, threadIdx.y, side);
  }
  parts[member * blockDim.x + threadIdx.x] = mean;
  __syncthreads();
  if (!active || member != 0) return;
  for (int other = 1; other < side * side; ++other) {
    const Pack<float, N> part = parts[other * blockDim.x + threadIdx.x];
#pragma unroll
    for (int i = 0; i < N; ++i) mean[i] += part[i];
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
      const T* image = call.inputs[0].as<T>();
      T* means = call.outputs[0].as<T>();
      const int64_t packs = call.outputs[0].elements / N;
      const int scale = op.grid.scale;
      const auto unrolled = [&] {
        LaunchThreads(call, AverageKernelFor<T, N>(scale), packs, op.grid, image, means);
      };
      const auto in_teams = [&] {
        const int side = std::min<int>(CeilDiv(scale, kTile), kMaxTeamSide);
        const int teams = kBlockThreads / (side * side);
        Launch(call, TeamAverageKernel<T, N>, CeilDiv(packs, teams), dim3(teams, side, side), 0,
               op.grid, image, means);
      };
      ChooseKernel({
          {"downsample/unrolled", scale <= kMaxUnrolledScale, true, unrolled},
          {"downsample/teams", true, true, in_teams},
      });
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

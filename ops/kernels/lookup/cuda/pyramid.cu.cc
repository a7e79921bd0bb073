// A thread owns 16 bytes of one pixel.
#include "kernels/lookup/pyramid.h"

#include "cuda/cuda.h"

namespace flowops {
namespace {

template <class T>
struct Part {
  __device__ __forceinline__ Part(const PyramidGeometry& g, int height, int width) {
    unsigned rest = GlobalThread();
    channel = kWidest<T> * TakeCoordinate(rest, g.padded_channels / kWidest<T>);
    x = TakeCoordinate(rest, width);
    y = TakeCoordinate(rest, height);
    n = rest;
  }

  static int64_t Count(const PyramidGeometry& g, int height, int width) {
    return int64_t{g.batch} * height * width * g.padded_channels / kWidest<T>;
  }

  __device__ __forceinline__ int InMap(const PyramidGeometry& g) const {
    return ((n * g.height + y) * g.width + x) * g.channels + channel;
  }

  int n, y, x, channel;
};

template <class T>
__global__ void PackKernel(PyramidGeometry g, const T* __restrict__ map, T* __restrict__ packed) {
  constexpr int N = kWidest<T>;
  const Part<T> part(g, g.height, g.width);
  if (part.n >= g.batch) return;
  Pack<float, N> values{};
  if (g.channels % N == 0) {
    if (part.channel < g.channels) values = Load<N>(map + part.InMap(g));
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (part.channel + i < g.channels) values[i] = static_cast<float>(map[part.InMap(g) + i]);
    }
  }
  Store(packed + g.Offset(part.n, part.y * g.width + part.x, part.channel), values);
}

template <class T>
__global__ void PoolKernel(PyramidGeometry g, Level fine, Level coarse, T* packed) {
  constexpr int N = kWidest<T>;
  const Part<T> part(g, coarse.height, coarse.width);
  if (part.n >= g.batch) return;
  Pack<float, N> mean{};
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {  // along an axis that is not pooled, a pixel counts twice
    const int y = (part.y << g.halves_y) + tap / 2 * g.halves_y;
    const int x = (part.x << g.halves_x) + tap % 2 * g.halves_x;
    const auto values = Load<N>(packed + g.Offset(part.n, fine.Pixel(y, x), part.channel));
#pragma unroll
    for (int i = 0; i < N; ++i) mean[i] += 0.25f * values[i];
  }
  Store(packed + g.Offset(part.n, coarse.Pixel(part.y, part.x), part.channel), mean);
}

template <class T>
__global__ void UnpackKernel(PyramidGeometry g, const T* __restrict__ packed, T* __restrict__ map) {
  constexpr int N = kWidest<T>;
  const Part<T> part(g, g.height, g.width);
  if (part.n >= g.batch || part.channel >= g.channels) return;
  Pack<float, N> total{};
  for (int index = 0; index < g.levels; ++index) {
    const Level level = g.LevelAt(index);
    const int y = part.y >> level.shift_y, x = part.x >> level.shift_x;
    if (y >= level.height || x >= level.width) break;
    const auto values = Load<N>(packed + g.Offset(part.n, level.Pixel(y, x), part.channel));
    const float share = 1.0f / (1 << (level.shift_y + level.shift_x));
#pragma unroll
    for (int i = 0; i < N; ++i) total[i] += share * values[i];
  }
  if (g.channels % N == 0) return Store(map + part.InMap(g), total);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (part.channel + i < g.channels) map[part.InMap(g) + i] = T(total[i]);
  }
}

}  // namespace

template <>
void RunGpu(const Pyramid& op, const GpuCall& call) {
  const PyramidGeometry& g = op.pyramid.geometry;
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    T* packed = call.outputs[0].as<T>();
    LaunchThreads(call, PackKernel<T>, Part<T>::Count(g, g.height, g.width), g,
                  call.inputs[0].as<T>(), packed);
    for (int index = 1; index < g.levels; ++index) {
      const Level level = g.LevelAt(index);
      LaunchThreads(call, PoolKernel<T>, Part<T>::Count(g, level.height, level.width), g,
                    g.LevelAt(index - 1), level, packed);
    }
  });
}

template <>
void RunGpu(const PyramidGrad& op, const GpuCall& call) {
  const PyramidGeometry& g = op.pyramid.geometry;
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    LaunchThreads(call, UnpackKernel<T>, Part<T>::Count(g, g.height, g.width), g,
                  call.inputs[0].as<T>(), call.outputs[0].as<T>());
  });
}

}  // namespace flowops

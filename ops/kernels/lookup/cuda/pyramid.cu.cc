// A thread owns 16 bytes of one pixel.
#include "kernels/lookup/pyramid.h"

#include "cuda/divisor.h"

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

// Of the finer level's pixels under (y, x). Along an axis that is not pooled, a pixel counts twice.
template <class PixelAt>
__device__ __forceinline__ auto Mean(const PyramidGeometry& g, int y, int x, PixelAt pixel_at) {
  constexpr int N = 16 / sizeof *pixel_at(y, x);
  Pack<float, N> mean{};
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {
    const auto values = Load<N>(pixel_at((y << g.halves_y) + tap / 2 * g.halves_y,
                                         (x << g.halves_x) + tap % 2 * g.halves_x));
#pragma unroll
    for (int i = 0; i < N; ++i) mean[i] += 0.25f * values[i];
  }
  return mean;
}

// A block owns some channels of a square of pixels, and pools the levels that lie within it.
constexpr int kSquareSide = 8, kSquareLevels = 4,
              kPieces = kBlockThreads / (kSquareSide * kSquareSide);

template <class T>
__global__ void PackKernel(PyramidGeometry g, Divisor slices, Divisor across, Divisor down,
                           const T* __restrict__ map, T* __restrict__ packed) {
  constexpr int N = kWidest<T>;
  __shared__ Pack<T, N> squares[2][kSquareSide][kSquareSide][kPieces];
  unsigned n = blockIdx.x;
  const int piece = threadIdx.x % kPieces, column = threadIdx.x / kPieces % kSquareSide,
            row = threadIdx.x / kPieces / kSquareSide;
  const int channel = (slices.Take(n) * kPieces + piece) * N;
  const int left = across.Take(n) * kSquareSide, top = down.Take(n) * kSquareSide;
  Pack<float, N> values{};
  if (top + row < g.height && left + column < g.width && channel < g.channels) {
    const T* from =
        map + (((n * g.height + top + row) * g.width + left + column) * g.channels + channel);
    if (g.channels % N == 0) {
      values = Load<N>(from);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (channel + i < g.channels) values[i] = static_cast<float>(from[i]);
      }
    }
  }
  Level level = g.LevelAt(0);
  bool owns = true;
#pragma unroll 1
  for (int index = 1;; ++index) {
    const int y = (top >> level.shift_y) + row, x = (left >> level.shift_x) + column;
    if (owns && y < level.height && x < level.width)
      Store(packed + g.Offset(n, level.Pixel(y, x), channel), values);
    if (index == min(g.levels, kSquareLevels)) return;
    auto& square = squares[index % 2];
    if (owns) Store(square[row][column][piece].values, values);
    __syncthreads();
    level = g.Coarser(level);
    owns = row < kSquareSide >> level.shift_y && column < kSquareSide >> level.shift_x;
    if (owns)
      values = Mean(g, row, column, [&](int y, int x) { return square[y][x][piece].values; });
  }
}

template <class T>
__global__ void PoolKernel(PyramidGeometry g, Level fine, Level coarse, T* packed) {
  const Part<T> part(g, coarse.height, coarse.width);
  if (part.n >= g.batch) return;
  const auto mean = Mean(g, part.y, part.x, [&](int y, int x) {
    return packed + g.Offset(part.n, fine.Pixel(y, x), part.channel);
  });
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
    const Divisor slices(g.padded_channels / kWidest<T> / kPieces),
        across(CeilDiv(g.width, kSquareSide)), down(CeilDiv(g.height, kSquareSide));
    Launch(call, PackKernel<T>, int64_t{g.batch} * down.value * across.value * slices.value,
           kBlockThreads, 0, g, slices, across, down, call.inputs[0].as<T>(), packed);
    for (int index = kSquareLevels; index < g.levels; ++index) {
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

// Mma for every GPU: before sm_80 it is made of shuffles and ordinary arithmetic.
#pragma once

#include "cuda/tensor_cores.h"

namespace flowops {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800

// Whether PortableMma rounds Ts to TF32, so that they must be split.
template <class T>
constexpr bool kSplitsFloats = false;

// Not inlined, which would take minutes to compile.
template <class T>
__device__ __noinline__ Pack<float, 4> MmaByShuffles(Pack<float, 4> c, Pack<uint32_t, 4> a,
                                                     Pack<uint32_t, 2> b) {
  using Word = Pack<T, sizeof(uint32_t) / sizeof(T)>;
  const auto fetch = [](uint32_t word, int lane) {
    word = __shfl_sync(kWholeWarp, word, lane);
    return *reinterpret_cast<const Word*>(&word);
  };
  const int g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
#pragma unroll
  for (int k = 0; k < 8; ++k) {
    const Word rows[2] = {fetch(a[k / 4 * 2], 4 * g + k % 4),
                          fetch(a[k / 4 * 2 + 1], 4 * g + k % 4)};
    const Word columns[2] = {fetch(b[k / 4], 8 * t + k % 4), fetch(b[k / 4], 8 * t + 4 + k % 4)};
#pragma unroll
    for (int i = 0; i < 4 * sizeof(uint32_t) / sizeof(T); ++i) {
      c[i % 4] +=
          static_cast<float>(rows[i % 4 / 2][i / 4]) * static_cast<float>(columns[i % 2][i / 4]);
    }
  }
  return c;
}

template <class T>
__device__ __forceinline__ void PortableMma(float (&c)[4], const uint32_t (&a)[4],
                                            const uint32_t (&b)[2]) {
  const Pack<float, 4> sums =
      MmaByShuffles<T>({c[0], c[1], c[2], c[3]}, {a[0], a[1], a[2], a[3]}, {b[0], b[1]});
#pragma unroll
  for (int i = 0; i < 4; ++i) c[i] = sums[i];
}

#else

template <class T>
constexpr bool kSplitsFloats = std::is_same_v<T, float>;

template <class T>
__device__ __forceinline__ void PortableMma(float (&c)[4], const uint32_t (&a)[4],
                                            const uint32_t (&b)[2]) {
  Mma<T>(c, a, b);
}

#endif

}  // namespace flowops

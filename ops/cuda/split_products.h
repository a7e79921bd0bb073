// Products on tensor cores that keep the accuracy of float32. A float is split into the part that
// TF32 keeps and the remainder. Adding the products with each operand's remainder leaves an error
// near 2^-21. Where TensorFlow allows TF32, `kExact` is false, and one product of rounded floats
// takes the place of those three.
#pragma once

#include "core/tf32.h"
#include "cuda/portable_mma.h"

namespace flowops {

// Calls `body` with a value of the C++ type that `type` names, and `kExact` as a bool_constant.
template <class Body>
void WithPrecision(DType type, bool tf32, Body body) {
  if (type == DType::kFloat32 && tf32) return body(float{}, std::false_type{});
  WithFloatType(type, [&](auto zero) { body(zero, std::true_type{}); });
}

// Every word of an operand passes through this once, at any time before SplitWords gets it.
template <bool kExact>
__device__ __forceinline__ uint32_t Rounded(uint32_t word) {
  return kExact ? word : RoundToTf32(word);
}

// A lane's N words of an operand. Halves have no low part.
template <class T, int N, bool kExact = true>
struct SplitWords {
  static constexpr bool kIsSplit = kExact && kSplitsFloats<T>;

  __device__ __forceinline__ void Set(int i, uint32_t word, bool rounds = false) {
    high[i] = word;
    if constexpr (kIsSplit) {
      const Tf32Parts parts = SplitForTf32(word, rounds);
      high[i] = parts.high, low[i] = parts.low;
    }
  }

  // For a word that was loaded beside those of another operand. Computing the high part gives it a
  // register in its own operand, where a mere copy would be made again for every product.
  __device__ __forceinline__ void SetApart(int i, uint32_t word) {
    Set(i, word);
    if constexpr (kIsSplit) {
      low[i] = Pinned(low[i]);
      high[i] = Pinned(__float_as_uint(__uint_as_float(word) - __uint_as_float(low[i])));
    }
  }

  uint32_t high[N], low[N];
};

// sums[m][n] += the sum over k of a[m][k] * b[n][k]. Neighbouring instructions go to different
// sums, so that none waits. Tensor cores truncate as they add, which split floats cannot bear.
template <class T, bool kExact, int M, int N, int K>
__device__ __forceinline__ void AddProducts(float (*sums)[N][4],
                                            const SplitWords<T, 4, kExact> (&a)[M][K],
                                            const SplitWords<T, 2, kExact> (&b)[N][K]) {
  constexpr bool kIsSplit = SplitWords<T, 4, kExact>::kIsSplit;
  float products[M][N][4] = {};
#pragma unroll
  for (int step = 0; step < 3 * K; ++step) {
    const int k = step / 3, term = step % 3;
#pragma unroll
    for (int i = 0; i < M * N; ++i) {
      const int m = i / N, n = i % N;
      if (!kIsSplit && term < 2) continue;
      PortableMma<T>(kIsSplit ? products[m][n] : sums[m][n], term == 0 ? a[m][k].low : a[m][k].high,
                     term == 1 ? b[n][k].low : b[n][k].high);
    }
  }
#pragma unroll
  for (int i = 0; kIsSplit && i < M * N * 4; ++i) {
    sums[i / 4 / N][i / 4 % N][i % 4] += products[i / 4 / N][i / 4 % N][i % 4];
  }
}

}  // namespace flowops

// Vector types for a CPU kernel, which is compiled once for each FLOWOPS_TARGET.
// Its code belongs in an unnamed namespace inside flowops::FLOWOPS_TARGET.
#pragma once

#include <cstring>
#include <memory>
#include <new>

#include "core/op.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define FLOWOPS_UNROLL _Pragma("GCC unroll 32")

namespace flowops {

constexpr Target kTarget = Target::FLOWOPS_TARGET;

namespace FLOWOPS_TARGET {

#if defined(__AVX512VL__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(kLanes * sizeof(float))));
using IntVec = int __attribute__((vector_size(kLanes * sizeof(int))));
using Quad = float __attribute__((vector_size(4 * sizeof(float))));  // for pixels of few channels
using Octet = float __attribute__((vector_size((kLanes < 8 ? kLanes : 8) * sizeof(float))));

template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(float);

template <class V = Vec>
FLOWOPS_INLINE V Load(const float* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
FLOWOPS_INLINE void Store(float* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

#if defined(__AVX2__) && !defined(__AVX512VL__)
FLOWOPS_INLINE __m256i FirstLanes(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

// Touches only the first `count` floats, at most a vector of them. The other lanes are 0.
template <class V = Vec>
FLOWOPS_INLINE V LoadFirst(const float* from, int count) {
#if defined(__AVX512VL__)
  if constexpr (kLanesOf<V> == 4)
    return _mm_maskz_loadu_ps((1u << count) - 1, from);
  else if constexpr (kLanesOf<V> == 8)
    return _mm256_maskz_loadu_ps((1u << count) - 1, from);
  else
    return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif defined(__AVX2__)
  if constexpr (kLanesOf<V> == 4)
    return _mm_maskload_ps(from, _mm256_castsi256_si128(FirstLanes(count)));
  else
    return _mm256_maskload_ps(from, FirstLanes(count));
#else
  return V{count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
           count > 3 ? from[3] : 0};
#endif
}

template <class V>
FLOWOPS_INLINE void StoreFirst(float* to, V value, int count) {
#if defined(__AVX512VL__)
  if constexpr (kLanesOf<V> == 4)
    _mm_mask_storeu_ps(to, (1u << count) - 1, value);
  else if constexpr (kLanesOf<V> == 8)
    _mm256_mask_storeu_ps(to, (1u << count) - 1, value);
  else
    _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
#elif defined(__AVX2__)
  if constexpr (kLanesOf<V> == 4)
    _mm_maskstore_ps(to, _mm256_castsi256_si128(FirstLanes(count)), value);
  else
    _mm256_maskstore_ps(to, FirstLanes(count), value);
#else
  FLOWOPS_UNROLL for (int lane = 0; lane < 4; ++lane) {
    if (lane < count) to[lane] = value[lane];
  }
#endif
}

// Calls `body(offset, load, store)` for each vector of `count` floats; the last may be partial.
template <class V = Vec, class Body>
FLOWOPS_INLINE void ForEachVector(int count, Body body) {
  int offset = 0;
  for (; offset + kLanesOf<V> <= count; offset += kLanesOf<V>) {
    body(
        offset, [](const float* from) { return Load<V>(from); },
        [](float* to, V value) { Store(to, value); });
  }
  if (const int rest = count - offset) {
    body(
        offset, [rest](const float* from) { return LoadFirst<V>(from, rest); },
        [rest](float* to, V value) { StoreFirst(to, value, rest); });
  }
}

// to[i] += weight * from[i]
FLOWOPS_INLINE void AddScaled(float* to, const float* from, float weight, int count) {
  if (count < 4) {  // overlapping partial stores and loads would stall
    FLOWOPS_UNROLL for (int i = 0; i < 3; ++i) {
      if (i < count) to[i] += weight * from[i];
    }
    return;
  }
  ForEachVector(count, [&](int i, auto load, auto store) {
    store(to + i, load(to + i) + weight * load(from + i));
  });
}

template <class V>
FLOWOPS_INLINE Quad SumToQuad(V value) {
  Quad quads[kLanesOf<V> / 4];
  std::memcpy(quads, &value, sizeof value);
  Quad total = quads[0];
  FLOWOPS_UNROLL for (int i = 1; i < kLanesOf<V> / 4; ++i) total += quads[i];
  return total;
}

template <class V>
FLOWOPS_INLINE float Sum(V value) {
  const Quad total = SumToQuad(value);
  return (total[0] + total[2]) + (total[1] + total[3]);
}

// Transposes a square block in registers: log2(kLanes) rounds of interleaving do it.
FLOWOPS_INLINE void Transpose(Vec (&rows)[kLanes]) {
  constexpr int kHalf = kLanes / 2;
  FLOWOPS_UNROLL for (int round = 1; round < kLanes; round *= 2) {
    Vec mixed[kLanes];
    FLOWOPS_UNROLL for (int i = 0; i < kLanes; ++i) {
      const Vec a = rows[i / 2], b = rows[i / 2 + kHalf];
#ifdef __clang__
      FLOWOPS_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
        mixed[i][lane] = (lane % 2 ? b : a)[i % 2 * kHalf + lane / 2];
      }
#else
      IntVec pick{};
      FLOWOPS_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
        pick[lane] = lane % 2 * kLanes + i % 2 * kHalf + lane / 2;
      }
      mixed[i] = __builtin_shuffle(a, b, pick);
#endif
    }
    FLOWOPS_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}

// Uninitialised floats that start on a cache line.
class Floats {
 public:
  explicit Floats(int64_t count)
      : data_(static_cast<float*>(::operator new(count * sizeof(float), kAlignment))) {}
  Floats(const Floats&) = delete;
  ~Floats() { ::operator delete(data_, kAlignment); }
  float* data() const { return data_; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  float* data_;
};

}  // namespace FLOWOPS_TARGET
}  // namespace flowops

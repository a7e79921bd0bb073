// Loads that stay in flight until their values are used.
#pragma once

#include "cuda/tensor_cores.h"

namespace flowops {

// N values that were loaded if they exist, and are zeros otherwise. They stay whole words until
// they are used: to convert a half, or even to choose it over 0, would wait for its load.
template <class T, int N>
struct Fetched {
  static constexpr int kPerWord = sizeof(uint32_t) / sizeof(T), kWords = CeilDiv(N, kPerWord);

  __device__ __forceinline__ void Fetch(bool exists, const T* from) {
    if constexpr (N < kPerWord) {
      words[0] = Pinned(0u);
      if (exists) words[0] = *reinterpret_cast<const uint16_t*>(from);
    } else {
      words = {};
      if (exists) words = *reinterpret_cast<const Pack<uint32_t, kWords>*>(from);
    }
  }

  __device__ __forceinline__ float operator[](int i) const {
    const uint32_t bits = words[i / kPerWord] >> i % kPerWord * 16;
    T value;
    memcpy(&value, &bits, sizeof value);
    return static_cast<float>(value);
  }

  Pack<uint32_t, kWords> words;
};

}  // namespace flowops

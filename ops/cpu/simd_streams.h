// For a CPU kernel: stores that bypass the caches. An ordinary store first reads its cache line,
// and pushes out an input.
#pragma once

#include <algorithm>

#include "cpu/simd.h"

namespace flowops::FLOWOPS_TARGET {

constexpr int kLineFloats = 16;
constexpr int kStreamAhead = 4096;  // bytes by which to prefetch an input that is read in order

// A smaller output is better left in the cache, for the op that reads it.
inline bool IsWorthStreaming(const Buffer& output) { return output.bytes() > (8 << 20); }

// How many floats there are from `address` to the start of a cache line.
FLOWOPS_INLINE int FloatsToLine(const float* address) {
  return -reinterpret_cast<uintptr_t>(address) / sizeof(float) % kLineFloats;
}

// Whether pixels of `channels` floats are whole cache lines, and `output` is worth streaming.
inline bool StreamsPixels(const Buffer& output, int channels) {
  return IsWorthStreaming(output) && channels % kLineFloats == 0 && !FloatsToLine(output.as());
}

// `to` must be aligned to a vector.
FLOWOPS_INLINE void Stream(float* to, Vec value) {
#if defined(__AVX512VL__)
  _mm512_stream_ps(to, value);
#elif defined(__AVX2__)
  _mm256_stream_ps(to, value);
#else
  Store(to, value);
#endif
}

// A thread calls this before another may read what it has streamed.
FLOWOPS_INLINE void FinishStreams() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

// Copies to `output` from its element `first` on, streaming whole cache lines if that pays.
inline void WriteOut(const float* from, int count, const Buffer& output, int64_t first) {
  float* to = output.as() + first;
  int done = 0;
  if (IsWorthStreaming(output)) {
    done = std::min(count, FloatsToLine(to));
    std::copy_n(from, done, to);
    const int end = count - (count - done) % kLineFloats;
    for (; done < end; done += kLanes) Stream(to + done, Load(from + done));
  }
  std::copy(from + done, from + count, to + done);
}

// Asks for the line `bytes` past `base`, which need not exist, in the cache of that level.
template <int kLevel = 2>
FLOWOPS_INLINE void Prefetch(const void* base, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(base) + bytes), 0,
                     4 - kLevel);
}

}  // namespace flowops::FLOWOPS_TARGET

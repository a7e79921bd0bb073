// Stands in for the header of this name in ops/. Products finish at once.
#pragma once

#include "cuda/cuda.h"

namespace flowops {

inline bool HasGroupMma() { return EMULATED_ARCHITECTURE == 90; }

// The target is spoilt at once and filled by the first wait, so that a missing wait shows.
// It orders its own members, so the race detector must not see them.
struct Arrival {
  __attribute__((no_sanitize("thread"))) void Reset() { copies = 0; }
  __attribute__((no_sanitize("thread"))) void Copy(void* target, const void* source, int count) {
    emulator::Touch(source, count, emulator::Access::kRead);
    emulator::Touch(target, count, emulator::Access::kWrite);
    std::memset(target, 0xff, count);
    *this = {target, source, count, copies + 1};
  }
  __attribute__((no_sanitize("thread"))) void Wait(unsigned copy) {
    if (copy + 1 != copies) __builtin_trap();
    std::memcpy(to, from, bytes);
    bytes = 0;
  }

  void* to;
  const void* from;
  int bytes;
  unsigned copies;
};

inline void BeginGroupMmas() {}
inline void CommitGroupMmas() {}
template <int kPending>
void WaitForGroupMmas() {}
inline void Pin(float&) {}
inline void Pin(uint32_t&) {}

template <class T, int N>
void GroupMma(float (&c)[N][4], const uint32_t (&a)[4], const uint32_t* b) {
  constexpr auto dot = WordProduct<T>;
  const char* all = emulator::Exchange(a, sizeof a);
  const int g = emulator::LaneIndex() / 4, t = emulator::LaneIndex() % 4;
  for (int k = 0; k < 4; ++k) {
    const auto left = emulator::OfLane<Pack<uint32_t, 4>>(all, 4 * g + k);
    for (int i = 0; i < N * 4; ++i) {
      const uint32_t* right = b + i / 4 * 2 * kWarp + 4 * (2 * t + i % 2) + k;
      c[i / 4][i % 4] += dot(left[i / 2 % 2], right[0]) + dot(left[i / 2 % 2 + 2], right[kWarp]);
    }
  }
}

}  // namespace flowops

// What the emulator tells the race detector. Without `pytest --find-races`, it does nothing.
#pragma once

#include <cstddef>

namespace emulator {

enum class Access { kRead, kWrite, kAtomic };

// A place in the order that CUDA promises. Shuffles and votes promise none for memory.
struct Moment {
  unsigned block, block_barriers, warp_barriers;  // counted from the start of the process
  int thread;
};

Moment Now();
bool IsPrivate(const void* address);  // a thread's stack, or the emulator's own state

#ifdef EMULATOR_FINDS_RACES
void BeginCall();
void MarkUnwritten(const void* begin, size_t bytes, bool unwritten = true);
void BeginLaunch();
void EndLaunch();  // throws what was found
void Touch(const void* address, size_t bytes, Access access);
#else
inline void BeginCall() {}
inline void MarkUnwritten(const void*, size_t, bool = true) {}
inline void BeginLaunch() {}
inline void EndLaunch() {}
inline void Touch(const void*, size_t, Access) {}
#endif

}  // namespace emulator

// Copies of pixels from a map into shared memory.
#pragma once

#include "cuda/tensor_cores.h"

namespace flowops {

// Where a pixel is in its map. The offset of one that does not exist means nothing.
struct Source {
  unsigned offset;
  bool exists;
};

// The channels that a stage takes: `count` of them exist from `begin` on, in a group of `group`.
struct Slice {
  int begin, count, group;
};

// Each thread moves kWidth channels of kRounds columns from `left` on. It locates them all first,
// since nothing can be read from shared memory across a copy.
template <int kThreads, int kRows, int kColumns, int kSlice, int kWidth, int kRounds, class T,
          int kPitch, class Locate, class Move>
__device__ __forceinline__ void StageColumns(T (*to)[kPitch], const T* map, Slice slice, int left,
                                             Locate locate, Move move) {
  constexpr int kParts = kSlice / kWidth, kAtOnce = kThreads / kParts;
  const int channel = threadIdx.x % kParts * kWidth;
  if (kSlice > 32 && channel / 32 * 32 >= slice.count) return;
  const auto column = [&](int i) -> int {
    return left + i / kRows * kAtOnce + threadIdx.x / kParts;
  };
  const auto is_mine = [&](int i) {
    return kColumns % (kAtOnce * kRounds) == 0 || column(i) < kColumns;
  };
  Source sources[kRounds * kRows];
#pragma unroll
  for (int i = 0; i < kRounds * kRows; ++i) {
    sources[i] = is_mine(i) ? locate(i % kRows, column(i)) : Source{};
  }
#pragma unroll
  for (int i = 0; i < kRounds * kRows; ++i) {
    if (!is_mine(i)) continue;
    move(&to[i % kRows * kColumns + column(i)][channel],
         map + (sources[i].offset + (slice.begin + channel)),
         sources[i].exists & (channel < slice.count), slice.count - channel);
  }
}

// The block copies kSlice channels of kRows x kColumns pixels into `to`, as widely as alignment
// allows. `locate(row, column)` gives each Source. Pixels that do not exist become zeros, as do
// channels up to the next multiple of 32.
template <int kThreads, int kRows, int kColumns, int kSlice, class T, int kPitch, class Locate>
__device__ __forceinline__ void StagePixels(T (*to)[kPitch], const T* map, Slice slice,
                                            Locate locate) {
  constexpr int kPack = kWidest<T>, kWord = kPack / 4, kAtOnce = kThreads * kPack / kSlice;
  constexpr int kRounds = CeilDiv(kColumns, kAtOnce);
  constexpr int kFewRounds = kRows == 1 && kRounds > 1 ? 2 : 1;
  if (slice.group % kPack == 0) {
    StageColumns<kThreads, kRows, kColumns, kSlice, kPack, kRounds>(
        to, map, slice, 0, locate,
        [](T* to, const T* from, bool valid, int) { CopyAsync(to, from, valid); });
  } else if (slice.group % kWord == 0) {
#pragma unroll 1
    for (int left = 0; left < kColumns; left += kRounds * kAtOnce / 4) {
      StageColumns<kThreads, kRows, kColumns, kSlice, kWord, kRounds>(
          to, map, slice, left, locate,
          [](T* to, const T* from, bool valid, int) { CopyWordAsync(to, from, valid); });
    }
  } else {
#pragma unroll 1
    for (int left = 0; left < kColumns; left += kFewRounds * kAtOnce) {
      StageColumns<kThreads, kRows, kColumns, kSlice, kPack, kFewRounds>(
          to, map, slice, left, locate, [](T* to, const T* from, bool valid, int count) {
            Stage(to, from, valid ? count : 0, false);
          });
    }
  }
}

}  // namespace flowops

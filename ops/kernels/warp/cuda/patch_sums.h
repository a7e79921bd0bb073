// The image's gradient for two or three channels, on a GPU, where atomics cost by the 32-byte
// sector. A block chains its positions by the cell that they land in, and sums the patch that they
// cover, so that a pixel takes one atomic from the block in place of four.
#pragma once

#include "kernels/warp/cuda/position_lanes.h"

namespace flowops {

// Adds each lane's values to its pixel, if that is not -1. The whole warp must call it.
template <int C>
__device__ __forceinline__ void AddToPixels(float* sums, int pixel, const float (&values)[C]) {
  if constexpr (C == 2) {
    if (pixel >= 0) AtomicAddVector<2>(sums + 2 * pixel, values);
  } else {
    // Deals the floats out in the order of memory. As 3 and 32 are coprime, one shuffle takes a
    // channel from every lane to the lane that adds it.
    constexpr int kThird = 11;  // modulo 32
    const int lane = threadIdx.x % kWarp;
    float dealt[3];
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      dealt[c] = __shfl_sync(kWholeWarp, values[c], (lane - c) * kThird & (kWarp - 1));
    }
#pragma unroll
    for (int first = 0; first < 3 * kWarp; first += kWarp) {
      const int c = (first + lane) % 3, to = __shfl_sync(kWholeWarp, pixel, (first + lane) / 3);
      if (to >= 0) atomicAdd(sums + 3 * to + c, c == 0 ? dealt[0] : c == 1 ? dealt[1] : dealt[2]);
    }
  }
}

// The way for scattered positions: four atomics each. The whole warp must call it.
template <int C>
__device__ __forceinline__ void AddToTaps(float* sums, const WarpTaps& taps,
                                          const float (&incoming)[C]) {
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {
    float weighted[C];
#pragma unroll
    for (int c = 0; c < C; ++c) {
      weighted[c] = incoming[c] * TapWeight(tap, taps.fraction_x, taps.fraction_y);
    }
    AddToPixels(sums, taps.pixel[tap], weighted);
  }
}

// The bounding box of the pixels that a block's positions touch.
struct TapPatch {
  int left, top, image, width, height;
};

// Lives in shared memory, and serves one tile. The whole block must call both methods.
template <int C, int kThreads, int kSteps>
class PatchSums {
 public:
  __device__ __forceinline__ void Begin() {
    if (threadIdx.x < 6) lowest_[threadIdx.x] = kNone;
    for (int i = 4 * threadIdx.x; i < kMaxCells; i += 4 * kThreads) {
      *reinterpret_cast<Pack<int, 4>*>(heads_ + i) = {kEnd, kEnd, kEnd, kEnd};
    }
    __syncthreads();
  }

  // Adds the gradients of each thread's positions to their taps, unless they are too scattered.
  __device__ __forceinline__ bool TryToAdd(const WarpGeometry& warp, const Position (&at)[kSteps],
                                           const float (&incoming)[kSteps][C], float* sums) {
    int lefts[kSteps], tops[kSteps], bounds[6] = {kNone, kNone, kNone, kNone, kNone, kNone};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const WarpTaps& taps = at[step].taps;
      Pack<float, 4> record{0, 0, 0, taps.fraction_x};
#pragma unroll
      for (int c = 0; c < C; ++c) record[c] = incoming[step][c];
      records_[Slot(step)] = record;
      const int x = min(max(at[step].left, -1), warp.width - 1);
      const int y = min(max(at[step].top, -1), warp.height - 1);
      const bool lands = (taps.pixel[0] & taps.pixel[1] & taps.pixel[2] & taps.pixel[3]) >= 0;
      lefts[step] = x, tops[step] = lands ? y : kNone;
      const int own[6] = {x, y, at[step].image, -x, -y, -at[step].image};
#pragma unroll
      for (int i = 0; i < 6; ++i) bounds[i] = min(bounds[i], lands ? own[i] : kNone);
    }
#pragma unroll
    for (int i = 0; i < 6; ++i) atomicMin(lowest_ + i, bounds[i]);
    __syncthreads();

    if (lowest_[0] == kNone) return true;
    const TapPatch patch{lowest_[0], lowest_[1], lowest_[2], 2 - lowest_[3] - lowest_[0],
                         2 - lowest_[4] - lowest_[1]};
    if (patch.image != -lowest_[5] || int64_t{patch.width} * (patch.height + 1) > kMaxCells) {
      return false;
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (tops[step] == kNone) continue;
      int* head = heads_ + (tops[step] - patch.top + 1) * patch.width + lefts[step] - patch.left;
      links_[Slot(step)] = {at[step].taps.fraction_y, atomicExch(head, Slot(step))};
    }
    __syncthreads();
    AddPatch(warp, patch, sums);
    return true;
  }

 private:
  static constexpr int kMaxCells = 4352;  // enough for flow that is noisy by 20 pixels either way
  static constexpr int kEnd = -1, kNone = 1 << 30;

  __device__ static int Slot(int step) { return step * kThreads + threadIdx.x; }

  // A warp takes 31 pixels at a time. Its first lane only serves the second.
  __device__ __forceinline__ void AddPatch(const WarpGeometry& warp, const TapPatch& patch,
                                           float* sums) const {
    const int lane = threadIdx.x % kWarp, places = patch.width * patch.height;
    const int first_pixel = patch.image * warp.height * warp.width;
    const float inverse_width = 1.0f / patch.width;
    for (int first = threadIdx.x / kWarp * 31; first < places; first += kThreads / kWarp * 31) {
      const int place = first + lane - 1;
      float own[C] = {}, right[C] = {};
      if (Inside(place, places)) SumChains(heads_[place + patch.width], heads_[place], own, right);
      bool any = false;
#pragma unroll
      for (int c = 0; c < C; ++c) {
        own[c] += __shfl_up_sync(kWholeWarp, right[c], 1);
        any |= own[c] != 0;
      }
      const int row = (place + 0.5f) * inverse_width, column = place - row * patch.width;
      const int pixel = warp.PixelAt(patch.top + row, patch.left + column, warp.clamp);
      AddToPixels(sums, any && lane > 0 && pixel >= 0 ? first_pixel + pixel : -1, own);
    }
  }

  // Sums a pixel's own cell and the one above it, for that pixel and for the one to its right.
  // One loop walks both chains, so that a long one holds up a warp only once.
  __device__ __forceinline__ void SumChains(int slot, int above, float (&own)[C],
                                            float (&right)[C]) const {
    bool from_above = slot == kEnd;
    if (from_above) slot = above;
    while (slot != kEnd) {
      const Link link = links_[slot];
      const Pack<float, 4> record = records_[slot];
      const int tap = from_above ? 2 : 0;
#pragma unroll
      for (int c = 0; c < C; ++c) {
        own[c] += record[c] * TapWeight(tap, record[3], link.fraction_y);
        right[c] += record[c] * TapWeight(tap + 1, record[3], link.fraction_y);
      }
      const bool turns = link.next == kEnd && !from_above;
      slot = turns ? above : link.next;
      from_above |= turns;
    }
  }

  struct alignas(8) Link {
    float fraction_y;
    int next;
  };
  Pack<float, 4> records_[kSteps * kThreads];  // a position's gradient; its fraction_x comes last
  Link links_[kSteps * kThreads];
  alignas(16) int heads_[kMaxCells];  // an empty row, then a cell for each pixel of the patch
  int lowest_[6];                     // of x, y and the image, then of their negatives
};

}  // namespace flowops

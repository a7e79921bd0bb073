// The product core of both convolutions on Hopper: float32 matrices from three products of
// bfloat16. Each float is the sum of a high and a low part, which keeps 17 bits at any magnitude.
// Rows go from the L1 cache to registers and are split there; columns were split by an earlier
// kernel, and pass through shared memory.
#pragma once

#include "core/product_sizes.h"
#include "cuda/warp_groups.h"

namespace flowops {
namespace {

using Quad = Pack<float, 4>;

constexpr int kHalfTerms = kStepTerms / 2;  // those of one GroupMma
constexpr int kStages = 4;
constexpr int kRunSteps = 16;  // summed in the tensor cores, which truncate

struct SplitPair {
  uint32_t high, low;
};

__device__ __forceinline__ SplitPair Split(float first, float second) {
  const uint32_t high = PackBFloat16(first, second);
  return {high, PackBFloat16(first - __uint_as_float(high << 16),
                             second - __uint_as_float(high & 0xffff0000))};
}

// One step of a panel of 64 or 128 columns, as GroupMma reads it.
template <int kWidth = kGroupPanel>
struct alignas(16) SplitColumns {
  // The word of the high parts of a term and its neighbour. Columns and terms are shuffled so that
  // a lane has four neighbours of each.
  __device__ __forceinline__ uint32_t* High(int column, int term) {
    const int lane = (column % 16 / 4 * 2 + column % 2) * 4 + term % kHalfTerms / 4;
    const int operand = column / 16 * 2 + column / 2 % 2;
    return &words[term / kHalfTerms][(operand * 2 + term / 2 % 2) * kWarp + lane];
  }
  static constexpr int kToLow = kWidth * kHalfTerms / 2;

  uint32_t words[2][2 * kToLow];
};
static_assert(sizeof(SplitColumns<>) == kStepBytes);

template <int kWidth = kGroupPanel>
struct Stages {
  SplitColumns<kWidth> columns[kStages];
  Arrival arrivals[kStages];
};

// Lane 4g + t has terms 4t to 4t + 3 of half a step, for the warp's rows g and g + 8.
using LaneTerms = Quad[2];

// Lane 4g + t has columns 16j + 4t to 16j + 4t + 3 of the same rows.
template <int kWidth = kGroupPanel>
struct LaneSums {
  __device__ __forceinline__ Quad At(int row, int j) const {
    return {sums[2 * j][2 * row], sums[2 * j][2 * row + 1], sums[2 * j + 1][2 * row],
            sums[2 * j + 1][2 * row + 1]};
  }

  float sums[kWidth / 8][4];
};

// Both callbacks run ahead, and so past the last step: `next_columns()` gives each step's in turn,
// and `load_rows(half, terms)` each half step's. The whole block must call it.
template <int kWidth = kGroupPanel, class NextColumns, class LoadRows>
__device__ __forceinline__ LaneSums<kWidth> GroupProduct(int steps, NextColumns next_columns,
                                                         LoadRows load_rows) {
  auto& stages = *DynamicShared<Stages<kWidth>>();
  const auto request_columns = [&](unsigned step) {
    const SplitColumns<kWidth>* from = next_columns();
    if (threadIdx.x > 0 || step >= steps) return;
    stages.arrivals[step % kStages].Copy(&stages.columns[step % kStages], from, sizeof *from);
  };
  if (threadIdx.x == 0) {
    for (Arrival& arrival : stages.arrivals) arrival.Reset();
  }
  constexpr int kAhead = kStages - 2;  // a stage is still being read during the next step
#pragma unroll 1
  for (int step = 0; step < kAhead; ++step) request_columns(step);
  LaneTerms terms[2];
  load_rows(0, terms[0]);
  load_rows(1, terms[1]);

  LaneSums<kWidth> total{};
#pragma unroll 1
  for (unsigned step = 0; step < steps;) {
    float run[kWidth / 8][4] = {};
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) Pin(run[i / 4][i % 4]);
#pragma unroll 1
    for (const unsigned end = min(steps, int(step + kRunSteps)); step < end; ++step) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        WaitForGroupMmas<1>();
        uint32_t high[4], low[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const SplitPair pair =
              Split(terms[half][i % 2][i / 2 * 2], terms[half][i % 2][i / 2 * 2 + 1]);
          high[i] = pair.high;
          low[i] = pair.low;
        }
        if (half == 0) {
          __syncthreads();
          stages.arrivals[step % kStages].Wait(step / kStages);
        }
        const uint32_t* columns = stages.columns[step % kStages].words[half];
        BeginGroupMmas();
        GroupMma(run, low, columns);
        GroupMma(run, high, columns + SplitColumns<kWidth>::kToLow);
        GroupMma(run, high, columns);
        CommitGroupMmas();
        load_rows(half, terms[half]);
        if (half == 0) request_columns(step + kAhead);
      }
    }
    WaitForGroupMmas<0>();
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) {
      Pin(run[i / 4][i % 4]);
      total.sums[i / 4][i % 4] += run[i / 4][i % 4];
    }
  }
  return total;
}

}  // namespace
}  // namespace flowops

// The product core of both convolutions on Hopper. Rows go from the L1 cache to registers. Columns
// were arranged by an earlier kernel, and pass through shared memory.
//
// In half a step, lane 4g + t has a run of terms of the warp's rows g and g + 8. A kind of factors
// says how a run becomes words, two for each of its slices, and how the slices are multiplied.
#pragma once

#include "core/product_sizes.h"
#include "cuda/divisor.h"
#include "cuda/warp_groups.h"

namespace flowops {
namespace {

using Quad = Pack<float, 4>;
using Words = Pack<uint32_t, 4>;

constexpr int kHalfTerms = kStepTerms / 2;

// Each float is the sum of a high and a low bfloat16, which keeps 17 bits at any magnitude. Three
// products replace one.
struct SplitFactors {
  using Element = float;
  using Part = __nv_bfloat16;
  static constexpr int kSlices = 2;

  static __device__ __forceinline__ Words Of(const Quad& terms) {
    Words words;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t high = words[i] = PackHalves<Part>(terms[2 * i], terms[2 * i + 1]);
      words[2 + i] = PackHalves<Part>(terms[2 * i] - __uint_as_float(high << 16),
                                      terms[2 * i + 1] - __uint_as_float(high & 0xffff0000));
    }
    return words;
  }
};

// Terms that are rounded to TF32 or to a half-precision type. Four halves make one slice, and a
// caller that has them in that type can bring eight.
template <class T, int kTerms = 4>
struct RoundedFactors {
  using Element = T;
  using Part = T;
  static constexpr int kSlices = kTerms * sizeof(T) / 8;

  static __device__ __forceinline__ Words Of(const Quad& terms) {
    if constexpr (std::is_same_v<T, float>) {
      const auto word = [&](int i) { return RoundToTf32(__float_as_uint(terms[i])); };
      return {word(0), word(1), word(2), word(3)};
    } else {
      return {PackHalves<T>(terms[0], terms[1]), PackHalves<T>(terms[2], terms[3])};
    }
  }
};

template <class Factors>
constexpr bool kIsSplit = std::is_same_v<Factors, SplitFactors>;

// Calls `body` with a value of the kind of factors, and the panel's width as an integral_constant.
// `kRunBytes` are those of a run of halves. Panels of 64 are compiled only with `kNarrow`.
template <int kRunBytes, bool kNarrow, class Body>
void WithFactors(Precision precision, int width, Body body) {
  const auto with_width = [&](auto factors) {
    if constexpr (kNarrow) {
      if (width < kGroupPanel) return body(factors, std::integral_constant<int, kGroupPanel / 2>{});
    }
    if constexpr (!kIsSplit<decltype(factors)>) {
      if (width == kWidePanel) return body(factors, std::integral_constant<int, kWidePanel>{});
    }
    body(factors, std::integral_constant<int, kGroupPanel>{});
  };
  if (!precision.tf32) return with_width(SplitFactors{});
  WithFloatType(precision.type, [&](auto zero) {
    with_width(RoundedFactors<decltype(zero), sizeof zero == 2 ? kRunBytes / 2 : 4>{});
  });
}

// Where word `word` of lane t's run lies in a step of a panel, as GroupMma reads it. Columns are
// shuffled so that a lane's sums are of four neighbours.
__device__ __forceinline__ int WordInStep(int width, int slices, int column, int half, int word,
                                          int t) {
  const int operand = (half * slices + word / 2) * (width / 8) + column / 16 * 2 + column / 2 % 2;
  return (operand * 2 + word % 2) * kWarp + (column % 16 / 4 * 2 + column % 2) * 4 + t;
}

FLOWOPS_INLINE constexpr int StepWords(int width, int slices) { return 2 * slices * 8 * width; }

// Writes a column's half of a step. `term(t, i)` is term i of lane t's run.
template <class Factors, class Term>
__device__ __forceinline__ void WriteColumn(uint32_t* step, int width, int column, int half,
                                            Term term) {
  Words runs[4];
#pragma unroll
  for (int t = 0; t < 4; ++t)
    runs[t] = Factors::Of({term(t, 0), term(t, 1), term(t, 2), term(t, 3)});
#pragma unroll
  for (int word = 0; word < 2 * Factors::kSlices; ++word) {
    *reinterpret_cast<Words*>(step + WordInStep(width, Factors::kSlices, column, half, word, 0)) = {
        runs[0][word], runs[1][word], runs[2][word], runs[3][word]};
  }
}

// A thread owns half a step of one filter. Lane t's run is of outputs t, t + 4 and so on, so that
// neighbouring lanes read neighbouring pixels.
template <class Factors, class T>
__global__ void GradientColumnsKernel(const T* __restrict__ gradient, int outputs, int filters,
                                      int width, Divisor columns, uint32_t* __restrict__ words) {
  const int steps = CeilDiv(outputs, kStepTerms);
  unsigned half = GlobalThread();
  const int filter = columns.Take(half), step = half / 2;
  if (step >= steps) return;
  words += (int64_t{filter / width} * steps + step) * StepWords(width, Factors::kSlices);
  WriteColumn<Factors>(words, width, filter % width, half % 2, [&](int t, int i) {
    const unsigned output = half * kHalfTerms + 4 * i + t;
    return filter < filters && output < outputs ? float(gradient[output * filters + filter]) : 0.0f;
  });
}

// Makes [panel][step] columns of a convolution's gradient [outputs, filters].
template <class Factors, class T>
void ArrangeGradient(const GpuCall& call, const T* gradient, int outputs, int filters, int width,
                     uint32_t* words) {
  const Divisor columns(CeilDiv(filters, width) * width);
  LaunchThreads(call, GradientColumnsKernel<Factors, T>,
                int64_t{2} * CeilDiv(outputs, kStepTerms) * columns.value, gradient, outputs,
                filters, width, columns, words);
}

// How far ahead the operands are fetched. Columns have kStageCount stages, at the L1 cache's
// expense, and rows are loaded kHalvesAhead. Without kOverlapping, which takes registers too, a
// group waits for each of its products, and other groups must fill the gap.
template <int kStageCount, int kHalvesAhead, bool kOverlapping>
struct Pace {
  static constexpr int kStages = kStageCount, kAhead = kHalvesAhead;
  static constexpr bool kOverlaps = kOverlapping;
};

template <class Factors, int kWidth, class OwnPace>
struct Stages {
  alignas(16) uint32_t columns[OwnPace::kStages][StepWords(kWidth, Factors::kSlices)];
  Arrival arrivals[OwnPace::kStages];
};

// Lane 4g + t has columns 16j + 4t to 16j + 4t + 3 of its two rows.
template <int kWidth>
struct LaneSums {
  __device__ __forceinline__ Quad At(int row, int j) const {
    return {sums[2 * j][2 * row], sums[2 * j][2 * row + 1], sums[2 * j + 1][2 * row],
            sums[2 * j + 1][2 * row + 1]};
  }

  float sums[kWidth / 8][4];
};

// `next_columns()` gives each step's columns in turn. `load(half)` starts loading each half step's
// rows, and `words_of(half, what it returned, row)` is asked for them later. The first two run past
// the last step. The whole block must call it.
template <class Factors, int kWidth, class OwnPace, class NextColumns, class LoadRows,
          class WordsOf>
__device__ __forceinline__ LaneSums<kWidth> GroupProduct(int steps, NextColumns next_columns,
                                                         LoadRows load, WordsOf words_of) {
  constexpr int kStages = OwnPace::kStages, kAhead = OwnPace::kAhead;
  constexpr bool kOverlaps = OwnPace::kOverlaps;
  using Part = typename Factors::Part;
  constexpr int kSliceWords = 8 * kWidth;
  // Tensor cores truncate their sums, which split floats can bear only for a short run.
  constexpr unsigned kRunSteps = kIsSplit<Factors> ? 16 : 1 << 30;
  auto& stages = *DynamicShared<Stages<Factors, kWidth, OwnPace>>();
  const auto request_columns = [&](unsigned step) {
    const uint32_t* from = next_columns();
    if (threadIdx.x > 0 || step >= steps) return;
    auto& stage = stages.columns[step % kStages];
    stages.arrivals[step % kStages].Copy(stage, from, sizeof stage);
  };
  const auto await_columns = [&](unsigned step) {
    __syncthreads();
    stages.arrivals[step % kStages].Wait(step / kStages);
  };
  if (threadIdx.x == 0) {
    for (Arrival& arrival : stages.arrivals) arrival.Reset();
  }
  constexpr int kStepsAhead = kStages - 2;  // a stage is still being read during the next step
#pragma unroll 1
  for (int step = 0; step < kStepsAhead; ++step) request_columns(step);
  decltype(load(0)) loaded[kAhead];
#pragma unroll
  for (int half = 0; half < kAhead; ++half) loaded[half] = load(half);

  LaneSums<kWidth> total{};
  unsigned step = 0;
#pragma unroll 1
  do {
    float run[kWidth / 8][4] = {};
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) Pin(run[i / 4][i % 4]);
#pragma unroll 1
    for (const unsigned end = min(steps, int(step + kRunSteps)); step < end; ++step) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (!kOverlaps && half == 0) await_columns(step);
        WaitForGroupMmas<kOverlaps>();
        const Words rows[2] = {words_of(half, loaded[half % kAhead], 0),
                               words_of(half, loaded[half % kAhead], 1)};
        uint32_t a[2][4];
#pragma unroll
        for (int i = 0; i < 4 * Factors::kSlices; ++i) Pin(a[i / 4][i % 4] = rows[i % 2][i / 2]);
        if (kOverlaps && half == 0) await_columns(step);
        const uint32_t* b = stages.columns[step % kStages] + half * Factors::kSlices * kSliceWords;
        BeginGroupMmas();
        if constexpr (kIsSplit<Factors>) {
          GroupMma<Part>(run, a[1], b);
          GroupMma<Part>(run, a[0], b + kSliceWords);
        } else if constexpr (Factors::kSlices == 2) {
          GroupMma<Part>(run, a[1], b + kSliceWords);
        }
        GroupMma<Part>(run, a[0], b);
        CommitGroupMmas();
        loaded[half % kAhead] = load((half + kAhead) % 2);
        if (half == 0) request_columns(step + kStepsAhead);
      }
    }
    WaitForGroupMmas<0>();
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) {
      float &sum = total.sums[i / 4][i % 4], &own = run[i / 4][i % 4];
      Pin(own);
      sum = kIsSplit<Factors> ? sum + own : own;
    }
  } while (kIsSplit<Factors> && step < steps);
  return total;
}

}  // namespace
}  // namespace flowops

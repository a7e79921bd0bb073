// The convolution with very few weights. A block owns a tile of RowTiling and a panel of filters, a
// warp 16 of those filters, and a lane every 32nd output. All the sums stay in registers, so each
// pixel is staged once, and the next chunk of channels arrives during the work on this one.
#pragma once

#include "cuda/tensor_cores.h"
#include "kernels/sparse_conv/cuda/arrange.h"

namespace flowops {
namespace {
namespace rows {

constexpr int kWarps = 16, kWarpFilters = RowTiling::kFilters / kWarps;
constexpr int kLaneOutputs = RowTiling::kOutputs / kWarp;

struct alignas(8) Slot {
  int source, place;  // of a pixel's first channel, in the image or -1, and in a stage
};

constexpr int kDotsAtOnce = 8;

// Two stages follow it, which make way for an Exchange for each warp before or after their use.
struct alignas(16) Shared {
  __device__ __forceinline__ float* Stages() { return reinterpret_cast<float*>(this + 1); }

  Entry entries[kWarps][kWarp + 1];
  Slot slots[RowTiling::kMostSlots];
  int targets[RowTiling::kOutputs];
};
using Exchange = float[kWarp][kWarpFilters + 4];
using Dots = float[kDotsAtOnce][kWarp + 4];  // the lanes' parts of some weights' gradients

FLOWOPS_INLINE int StageFloats(const RowTiling& tiling) {
  constexpr int kExchanges = kWarps * sizeof(Exchange) / sizeof(float);
  const int floats = (tiling.rows * tiling.row_floats + 3) & ~3;
  return floats > kExchanges ? floats : kExchanges;
}

inline int SharedBytes(const RowTiling& tiling, bool with_dots) {
  return sizeof(Shared) + 2 * StageFloats(tiling) * sizeof(float) +
         with_dots * kWarps * sizeof(Dots);
}

// Bands count through the whole batch, and so do the rows that are staged.
struct Place {
  __device__ __forceinline__ Place(const RowTiling& tiling, unsigned output) {
    x = TakeCoordinate(output, tiling.band_width);
    y = TakeCoordinate(output, tiling.conv.y.outputs);
    band = output;
    row = output * tiling.band_rows + y;
  }

  int x, y, band;
  unsigned row;
};

// Fills in the slots and the targets, and returns how many slots there are.
__device__ __forceinline__ int LocateTile(const RowTiling& tiling, unsigned first, Shared& shared) {
  const Convolution& conv = tiling.conv;
  const Place start(tiling, first), last(tiling, first + RowTiling::kOutputs - 1);
  const int count = (last.row - start.row + conv.y.Span()) * tiling.row_slots;
  if (threadIdx.x < count) {
    const int row = threadIdx.x / tiling.row_slots, column = threadIdx.x % tiling.row_slots;
    const int band = start.band + (start.y + row) / tiling.band_rows;
    const int y = (start.y + row) % tiling.band_rows - conv.y.padding;
    const int x = band % tiling.bands * tiling.band_width + column - conv.x.padding;
    shared.slots[threadIdx.x] = {
        y < conv.y.size && x < conv.x.size ? conv.PixelOffset(band / tiling.bands, y, x) : -1,
        row * tiling.row_floats + column * RowTiling::kSlotFloats};
  }
  if (threadIdx.x < RowTiling::kOutputs) {
    const Place own(tiling, first + threadIdx.x);
    shared.targets[threadIdx.x] = conv.OutputOffset(
        own.band / tiling.bands, own.y, own.band % tiling.bands * tiling.band_width + own.x);
  }
  return count;
}
static_assert(RowTiling::kMostSlots <= kWarps * kWarp);

using LaneValues = float[kWarpFilters][kLaneOutputs];

// One warp's part in a block's work. The whole block must construct it, and call ForEachRun.
struct Work {
  __device__ __forceinline__ Work(const RowTiling& tiling, const float* image)
      : tiling(tiling), image(image), tile(blockIdx.x) {
    const int panel = TakeCoordinate(tile, tiling.panels) * RowTiling::kFilters;
    const int share =
        4 * CeilDiv(min(tiling.conv.filters - panel, int{RowTiling::kFilters}), 4 * kWarps);
    first_filter = panel + warp * share, filters = min(share, tiling.conv.filters - first_filter);
    slots = LocateTile(tiling, tile * RowTiling::kOutputs, shared);
    __syncthreads();
#pragma unroll 4
    for (int slot = warp; slot < slots; slot += kWarps) Request(slot, 0);
    CommitCopies();
  }

  // Starts copying a chunk of a pixel. Padding becomes zeros.
  __device__ __forceinline__ void Request(int index, int chunk) const {
    const Slot slot = shared.slots[index];
    const int channel = chunk * RowTiling::kChunk + lane.index;
    float* to = shared.Stages() + chunk % 2 * StageFloats(tiling) + slot.place + lane.index;
#pragma unroll
    for (int i = 0; i < RowTiling::kChunk; i += kWarp) {
      // The last channel stands in for any after it, which no weight reads.
      const unsigned source = max(slot.source, 0) + min(channel + i, tiling.conv.channels - 1);
      CopyWordAsync(to + i, image + source, slot.source >= 0);
    }
  }

  // Calls `body(j, entries, their count, the first one's index, read)` for runs of at most 32
  // entries of the warp's filter j. `read(entry, k)` is the pixel that it meets for the lane's
  // output k.
  template <class Body>
  __device__ __forceinline__ void ForEachRun(const Arranged& kernel, Body body) const {
    const unsigned first = tile * RowTiling::kOutputs, first_row = Place(tiling, first).row;
    const char* pixels[kLaneOutputs];
#pragma unroll
    for (int k = 0; k < kLaneOutputs; ++k) {
      const Place own(tiling, first + k * kWarp + lane.index);
      pixels[k] =
          reinterpret_cast<char*>(shared.Stages() + (own.row - first_row) * tiling.row_floats +
                                  own.x * RowTiling::kSlotFloats);
    }
    const auto read = [&](Entry entry, int k) {
      return *reinterpret_cast<const float*>(pixels[k] + entry.offset);
    };
#pragma unroll 1
    for (int chunk = 0; chunk < tiling.chunks; ++chunk) {
      // Lanes j and 16 + j hold the two bounds of filter j.
      const int own = lane.index % 16;
      const int bound =
          own < filters ? kernel.BoundsOf(first_filter + own)[chunk + lane.index / 16] : 0;
      int begin = __shfl_sync(kWholeWarp, bound, 0),
          count = __shfl_sync(kWholeWarp, bound, 16) - begin;
      Entry next{};  // the next run's, loaded while this one is used
      if (lane.index < count) next = kernel.entries[begin + lane.index];
      WaitForCopies<0>();
      __syncthreads();
      const int coming = chunk + 1 < tiling.chunks ? slots : 0;
#pragma unroll
      for (int j = 0; j < kWarpFilters; ++j) {
        // A few copies at a time never fill the queue that the loads below go through.
        constexpr int kTurn = 4;
        if (j * kTurn * kWarps < RowTiling::kMostSlots && j * kTurn * kWarps < coming) {
#pragma unroll
          for (int i = 0; i < kTurn; ++i) {
            if (const int slot = (j * kTurn + i) * kWarps + warp; slot < coming)
              Request(slot, chunk + 1);
          }
        }
        bool more;
#pragma unroll 1
        do {
          __syncwarp();
          shared.entries[warp][lane.index] = {
              next.offset + chunk % 2 * StageFloats(tiling) * int{sizeof(float)}, next.value};
          const int run_begin = begin, run_count = min(kWarp, count);
          more = count > kWarp;
          if (more) {
            begin += kWarp, count -= kWarp;
          } else if (j + 1 < kWarpFilters) {
            begin = __shfl_sync(kWholeWarp, bound, j + 1);
            count = __shfl_sync(kWholeWarp, bound, 16 + j + 1) - begin;
          } else {
            count = 0;
          }
          if (lane.index < count) next = kernel.entries[begin + lane.index];
          __syncwarp();
          body(j, shared.entries[warp], run_count, run_begin, read);
        } while (more);
      }
      CommitCopies();
    }
  }

  // Where lane 4g + t finds filters 4t to 4t + 3 of output 32k + 8i + g in a tensor, or -1.
  __device__ __forceinline__ int Target(int k, int i) const {
    const int target = shared.targets[k * kWarp + 8 * i + lane.g];
    return target >= 0 && 4 * lane.t < filters ? target + first_filter + 4 * lane.t : -1;
  }

  // In the second stage.
  __device__ __forceinline__ Exchange& OwnExchange() const {
    return reinterpret_cast<Exchange*>(shared.Stages() + StageFloats(tiling))[warp];
  }

  const RowTiling& tiling;
  const float* image;
  Shared& shared = *DynamicShared<Shared>();
  const MmaLane lane;
  const int warp = WarpInBlock();
  unsigned tile;
  int first_filter, filters, slots;
};

// The vote shows the compiler that the lanes agree.
__device__ __forceinline__ bool HasFault(const Arranged& kernel) {
  return __any_sync(kWholeWarp, kernel.HasFault());
}

__global__ void __launch_bounds__(kWarps* kWarp, 1)
    ConvolveKernel(RowTiling tiling, Arranged kernel, const float* __restrict__ image,
                   const float* __restrict__ bias, bool relu, float* __restrict__ outputs) {
  const Work work(tiling, image);
  const bool fault = HasFault(kernel);
  LaneValues sums = {};
  const auto add_run = [&](int j, const Entry* entry, int count, int, auto read) {
    const Entry* end = entry + count;
#pragma unroll 1
    for (Entry own = *entry; entry < end; own = *++entry) {
#pragma unroll
      for (int k = 0; k < kLaneOutputs; ++k) sums[j][k] += own.value * read(own, k);
    }
  };
  if (!fault) work.ForEachRun(kernel, add_run);
  WaitForCopies<0>();
  __syncthreads();

  const MmaLane lane;
  Exchange& exchange = work.OwnExchange();
  Pack<float, 4> starts{};
  if (bias && 4 * lane.t < work.filters) starts = Load<4>(bias + work.first_filter + 4 * lane.t);
  if (fault) starts = {NAN, NAN, NAN, NAN};
#pragma unroll
  for (int k = 0; k < kLaneOutputs; ++k) {
    __syncwarp();
#pragma unroll
    for (int j = 0; j < kWarpFilters; j += 4) {
      Store<4>(&exchange[lane.index][j],
               {sums[j][k], sums[j + 1][k], sums[j + 2][k], sums[j + 3][k]});
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Pack<float, 4> quad = Load<4>(&exchange[8 * i + lane.g][4 * lane.t]);
#pragma unroll
      for (int c = 0; c < 4; ++c)
        quad[c] = relu && quad[c] + starts[c] < 0 ? 0.0f : quad[c] + starts[c];
      if (const int target = work.Target(k, i); target >= 0) Store(outputs + target, quad);
    }
  }
}

// `sums` are [tile][stored weight].
__global__ void __launch_bounds__(kWarps* kWarp, 1)
    ValuesGradientKernel(RowTiling tiling, Arranged kernel, int stored,
                         const float* __restrict__ image, const float* __restrict__ gradient,
                         float* __restrict__ sums) {
  const Work work(tiling, image);
  const MmaLane lane;
  LaneValues incoming;
#pragma unroll
  for (int i = 0; i < 4 * kLaneOutputs; ++i) {
    const int target = work.Target(i / 4, i % 4);
    const Pack<float, 4> quad = target >= 0 ? Load<4>(gradient + target) : Pack<float, 4>{};
#pragma unroll
    for (int c = 0; c < 4; ++c) incoming[i % 4 * 4 + c][i / 4] = quad[c];
  }
  Exchange& exchange = work.OwnExchange();
#pragma unroll
  for (int k = 0; k < kLaneOutputs; ++k) {
    __syncwarp();
#pragma unroll
    for (int j = 0; j < kWarpFilters; j += 4) {
      Store<4>(&exchange[2 * j + lane.g][4 * lane.t],
               {incoming[j][k], incoming[j + 1][k], incoming[j + 2][k], incoming[j + 3][k]});
    }
    __syncwarp();
#pragma unroll
    for (int j = 0; j < kWarpFilters; ++j)
      incoming[j][k] = Load<4>(&exchange[lane.index][j / 4 * 4])[j % 4];
  }

  Dots& dots = reinterpret_cast<Dots*>(work.shared.Stages() + 2 * StageFloats(tiling))[work.warp];
  sums += int64_t{work.tile} * stored;
  const auto add_run = [&](int j, const Entry* entries, int count, int first, auto read) {
#pragma unroll 1
    for (unsigned i = 0; i < count; ++i) {
      const Entry own = entries[i];
      float dot = 0;
#pragma unroll
      for (int k = 0; k < kLaneOutputs; ++k) dot += incoming[j][k] * read(own, k);
      dots[i % kDotsAtOnce][lane.index] = dot;
      if (i + 1 < count && (i + 1) % kDotsAtOnce) continue;
      __syncwarp();
      float sum = 0;
#pragma unroll
      for (int part = 0; part < 8; ++part)
        sum += Load<4>(&dots[lane.g][8 * lane.t + part / 4 * 4])[part % 4];
      sum = SumOverLanes(sum, 4);
      if (lane.t == 0 && lane.g <= i % kDotsAtOnce)
        sums[first + i / kDotsAtOnce * kDotsAtOnce + lane.g] = sum;
      __syncwarp();
    }
  };
  if (!HasFault(kernel)) work.ForEachRun(kernel, add_run);
  WaitForCopies<0>();
}

}  // namespace rows
}  // namespace
}  // namespace flowops

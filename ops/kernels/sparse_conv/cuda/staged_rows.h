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

// Two stages follow it. At the end they make way for an Exchange for each warp.
struct alignas(16) Shared {
  __device__ __forceinline__ float* Stages() { return reinterpret_cast<float*>(this + 1); }

  Entry entries[kWarps][kWarp + 1];
  Slot slots[RowTiling::kMostSlots];
  int targets[RowTiling::kOutputs];
};
using Exchange = float[kWarp][kWarpFilters + 4];

inline int SharedBytes(const RowTiling& tiling) {
  return sizeof(Shared) +
         std::max(2 * tiling.rows * tiling.row_floats * sizeof(float), kWarps * sizeof(Exchange));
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

// Starts copying every kWarps-th slot from `begin` to `end`. Padding becomes zeros.
__device__ __forceinline__ void Request(const Shared& shared, int begin, int end,
                                        const float* image, int first_channel, int channels,
                                        float* stage) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll 1
  for (int i = begin; i < end; i += kWarps) {
    const Slot slot = shared.slots[i];
#pragma unroll
    for (int channel = lane; channel < lane + RowTiling::kChunk; channel += kWarp) {
      const bool exists = slot.source >= 0 && first_channel + channel < channels;
      CopyWordAsync(stage + slot.place + channel,
                    image + (exists ? slot.source + first_channel + channel : 0), exists);
    }
  }
}

__device__ __forceinline__ void WriteOutputs(Shared& shared,
                                             const float (&sums)[kWarpFilters][kLaneOutputs],
                                             int first_filter, int count, const float* bias,
                                             bool relu, bool fault, float* outputs) {
  const MmaLane lane;
  Exchange& exchange = reinterpret_cast<Exchange*>(shared.Stages())[threadIdx.x / kWarp];
  const bool exists = 4 * lane.t < count;
  Pack<float, 4> starts{};
  if (bias && exists) starts = Load<4>(bias + first_filter + 4 * lane.t);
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
    for (int output = lane.g; output < lane.g + kWarp; output += 8) {
      Pack<float, 4> quad = Load<4>(&exchange[output][4 * lane.t]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float sum = quad[i] + (fault ? NAN : starts[i]);
        quad[i] = relu && sum < 0 ? 0.0f : sum;
      }
      const int target = shared.targets[k * kWarp + output];
      if (exists && target >= 0) Store(outputs + (target + first_filter + 4 * lane.t), quad);
    }
  }
}

__global__ void __launch_bounds__(kWarps* kWarp, 1)
    ConvolveKernel(RowTiling tiling, Arranged kernel, const float* __restrict__ image,
                   const float* __restrict__ bias, bool relu, float* __restrict__ outputs) {
  Shared& shared = *DynamicShared<Shared>();
  const int lane = threadIdx.x % kWarp, warp = WarpInBlock(), channels = tiling.conv.channels;
  unsigned tile = blockIdx.x;
  const int panel = TakeCoordinate(tile, tiling.panels) * RowTiling::kFilters;
  const int share =
      4 * CeilDiv(min(tiling.conv.filters - panel, int{RowTiling::kFilters}), 4 * kWarps);
  const int first_filter = panel + warp * share,
            filters = min(share, tiling.conv.filters - first_filter);
  const int slots = LocateTile(tiling, tile * RowTiling::kOutputs, shared);
  const int stage_floats = tiling.rows * tiling.row_floats;
  __syncthreads();
  Request(shared, warp, slots, image, 0, channels, shared.Stages());
  CommitCopies();
  const bool fault = __any_sync(kWholeWarp, kernel.HasFault());  // which shows that lanes agree
  const char* pixels[kLaneOutputs];
  const unsigned first_row = Place(tiling, tile * RowTiling::kOutputs).row;
#pragma unroll
  for (int k = 0; k < kLaneOutputs; ++k) {
    const Place own(tiling, tile * RowTiling::kOutputs + k * kWarp + lane);
    pixels[k] =
        reinterpret_cast<char*>(shared.Stages() + (own.row - first_row) * tiling.row_floats +
                                own.x * RowTiling::kSlotFloats);
  }

  float sums[kWarpFilters][kLaneOutputs] = {};
#pragma unroll 1
  for (int chunk = 0; chunk < tiling.chunks && !fault; ++chunk) {
    // Lanes j and 16 + j hold the two bounds of filter j.
    const int bound =
        lane % 16 < filters ? kernel.BoundsOf(first_filter + lane % 16)[chunk + lane / 16] : 0;
    int begin = __shfl_sync(kWholeWarp, bound, 0),
        count = __shfl_sync(kWholeWarp, bound, 16) - begin;
    Entry next{};  // the next run's, loaded while this one is used
    if (lane < count) next = kernel.entries[begin + lane];
    WaitForCopies<0>();
    __syncthreads();
    const int coming = chunk + 1 < tiling.chunks ? slots : 0;
#pragma unroll
    for (int j = 0; j < kWarpFilters; ++j) {
      // A few copies at a time never fill the queue that the loads below go through.
      constexpr int kTurn = 3 * kWarps;
      if (j * kTurn < RowTiling::kMostSlots) {
        Request(shared, j * kTurn + warp, min((j + 1) * kTurn, coming), image,
                (chunk + 1) * RowTiling::kChunk, channels,
                shared.Stages() + (chunk + 1) % 2 * stage_floats);
      }
      bool more;
#pragma unroll 1
      do {
        const Entry* entry = shared.entries[warp];
        __syncwarp();
        shared.entries[warp][lane] = {next.offset + chunk % 2 * stage_floats * int{sizeof(float)},
                                      next.value};
        const Entry* end = entry + min(kWarp, count);
        more = count > kWarp;
        if (more) {
          begin += kWarp, count -= kWarp;
        } else if (j + 1 < kWarpFilters) {
          begin = __shfl_sync(kWholeWarp, bound, j + 1);
          count = __shfl_sync(kWholeWarp, bound, 16 + j + 1) - begin;
        } else {
          count = 0;
        }
        if (lane < count) next = kernel.entries[begin + lane];
        __syncwarp();
#pragma unroll 1
        for (Entry own = *entry; entry < end;) {
          float read[kLaneOutputs];
#pragma unroll
          for (int k = 0; k < kLaneOutputs; ++k)
            read[k] = *reinterpret_cast<const float*>(pixels[k] + own.offset);
          const float value = own.value;
          own = *++entry;
          __syncwarp();  // keeps the loads in flight together
#pragma unroll
          for (int k = 0; k < kLaneOutputs; ++k) sums[j][k] += value * read[k];
        }
      } while (more);
    }
    CommitCopies();
  }
  WaitForCopies<0>();
  __syncthreads();
  WriteOutputs(shared, sums, first_filter, filters, bias, relu, fault, outputs);
}

}  // namespace rows
}  // namespace
}  // namespace flowops

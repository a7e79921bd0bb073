// What the three products share. A warp works alone, on a tile of 32 x 64 sums. Samples go from the
// L1 cache straight into Mma's operands, so that nothing is ever unfolded:
//
//   lane 4g + t reads     t = 0   1   2   3
//   pixel g's sample     [c0 c1|c2 c3|c4 c5|c6 c7]   8 neighbouring pixels: 256 bytes of one plane
#pragma once

#include "core/bilinear.h"
#include "cuda/divisor.h"
#include "cuda/split_products.h"
#include "kernels/deform_conv/cuda/arrange.h"

namespace flowops {
namespace {

constexpr int kWarps = 4, kBlocksPerProcessor = 4;
constexpr int kBatchPixels = DeformLayout::kBatchPixels, kBatchItems = DeformLayout::kBatchItems;
constexpr int kLaneRows = kBatchPixels / 8;  // a lane has rows g, g + 8, g + 16 and g + 24

struct alignas(16) Sample {
  int cell;  // of its top left pixel, or 0 if it misses the image
  float fraction_x, fraction_y, mask;
};

using SampleBatch = Sample[kBatchItems][kBatchPixels + 2];  // padded against bank conflicts

// Two neighbouring channels of the four pixels around a sample.
struct SampleTaps {
  __device__ __forceinline__ Pack<float, 2> Masked(const Sample sample) const {
    return {sample.mask * Blend(channels[0], sample.fraction_x, sample.fraction_y),
            sample.mask * Blend(channels[1], sample.fraction_x, sample.fraction_y)};
  }

  float channels[2][4];
};

// Lane 4g + t has item t of a batch, at its pixels g, g + 8 and so on.
template <int kPixels>
struct LaneOffsets {
  Pack<float, 2> shifts[kPixels / 8];
  float masks[kPixels / 8];
};

struct Sampler {
  Sampler(const DeformLayout& layout, bool tf32, const float* planes, const float* offsets,
          const float* mask)
      : layout(layout),
        tf32(tf32),
        planes(planes),
        offsets(offsets),
        mask(mask),
        taps(layout.conv.Taps()),
        shared_octets(layout.shared_octets),
        kernel_width(layout.conv.x.kernel),
        across(layout.conv.x.outputs),
        down(layout.conv.y.outputs) {}

  // Where an item's mask is among those of a pixel, and half of where its offsets are.
  __device__ __forceinline__ int Slot(unsigned item) const {
    const int tap = taps.Take(item);
    return shared_octets.Divide(item) * taps.value + tap;
  }
  __device__ __forceinline__ int Slots() const { return layout.offset_groups * layout.conv.Taps(); }

  // Lanes run along the items, as the offsets do.
  template <int kPixels>
  __device__ __forceinline__ LaneOffsets<kPixels> ReadOffsets(int first_pixel,
                                                              int first_item) const {
    const MmaLane lane;
    const int slot = Slot(min(first_item + lane.t, layout.items - 1));
    LaneOffsets<kPixels> read;
#pragma unroll
    for (int i = 0; i < kPixels / 8; ++i) {
      const int index = min(first_pixel + 8 * i + lane.g, layout.pixels - 1) * Slots() + slot;
      read.shifts[i] = Load<2>(offsets + 2 * index);
      read.masks[i] = mask ? mask[index] : 1;
    }
    return read;
  }

  __device__ __forceinline__ void LocateBatch(int first_pixel, int first_item,
                                              SampleBatch& batch) const {
    LocateBatch(first_pixel, first_item, ReadOffsets<kBatchPixels>(first_pixel, first_item), batch,
                0);
  }

  // Fills the batch from `first_row` on. The whole warp must call it.
  template <int kPixels>
  __device__ __forceinline__ void LocateBatch(int first_pixel, int first_item,
                                              const LaneOffsets<kPixels>& read, SampleBatch& batch,
                                              int first_row) const {
    const Convolution& conv = layout.conv;
    const MmaLane lane;
    const int item = min(first_item + lane.t, layout.items - 1);
    unsigned n = min(first_pixel + lane.index, layout.pixels - 1), octet = item;
    const int own_x = across.Take(n) * conv.x.stride - conv.x.padding;
    const int own_y = down.Take(n) * conv.y.stride - conv.y.padding;
    unsigned tap = taps.Take(octet);
    const int tap_x = kernel_width.Take(tap) * conv.x.dilation;
    const int tap_y = tap * conv.y.dilation;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kPixels / 8; ++i) {
      const int row = 8 * i + lane.g, image = __shfl_sync(kWholeWarp, n, row);
      const Cell x = Locate(__shfl_sync(kWholeWarp, own_x, row) + tap_x, read.shifts[i][0]);
      const Cell y = Locate(__shfl_sync(kWholeWarp, own_y, row) + tap_y, read.shifts[i][1]);
      const bool exists =
          (first_pixel + row < layout.pixels) & (first_item + lane.t < layout.items);
      const bool meets =
          Inside(x.index + 1, conv.x.size + 1) & Inside(y.index + 1, conv.y.size + 1);
      batch[lane.t][first_row + row] = {
          exists & meets ? layout.Cell(image, octet, y.index, x.index) : 0, x.fraction, y.fraction,
          exists ? read.masks[i] : 0};
    }
    __syncwarp();
  }

  __device__ __forceinline__ SampleTaps Read(const Sample& sample, int channel) const {
    const float* top = planes + channel + int64_t{sample.cell} * kOctet;
    const float* bottom = top + layout.Pitch() * kOctet;
    SampleTaps read;
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      const Pack<float, 2> pair = Load<2>((tap < 2 ? top : bottom) + tap % 2 * kOctet);
      read.channels[0][tap] = pair[0], read.channels[1][tap] = pair[1];
    }
    return read;
  }

  __device__ __forceinline__ Pack<float, 2> Masked(const Sample sample, int channel) const {
    return Read(sample, channel).Masked(sample);
  }

  DeformLayout layout;
  bool tf32;
  const float *planes, *offsets, *mask;
  Divisor taps, shared_octets, kernel_width, across, down;
};

struct TileSums {
  // Adds a step: two of Mma's `a`, times what WriteStep wrote.
  __device__ __forceinline__ void Add(bool tf32, const float (&left)[2][4], const float* step) {
    tf32 ? Add<false>(left, step) : Add<true>(left, step);
  }

  template <bool kExact>
  __device__ __forceinline__ void Add(const float (&left)[2][4], const float* step) {
    SplitWords<float, 4, kExact> a[2][1];
#pragma unroll
    for (int i = 0; i < 8; ++i)
      a[i / 4][0].Set(i % 4, Rounded<kExact>(__float_as_uint(left[i / 4][i % 4])));
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      SplitWords<float, 2, kExact> b[2][1];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const Pack<float, 2> words = Load<2>(step + 2 * ((2 * pair + j) * kWarp + MmaLane().index));
        b[j][0].Set(0, __float_as_uint(words[0]));
        b[j][0].Set(1, __float_as_uint(words[1]));
      }
      AddProducts(sums[pair], a, b);
    }
  }

  // Row 8i + g, at columns 8j + 2t and the next.
  __device__ __forceinline__ Pack<float, 2> At(int i, int j) const {
    const float* pair = sums[j / 2][i / 2][j % 2] + i % 2 * 2;
    return {pair[0], pair[1]};
  }

  // Moves every sum 8 columns to the left, so that a loop over the columns need not be unrolled.
  __device__ __forceinline__ void Advance() {
#pragma unroll
    for (int j = 0; j + 1 < 2 * kPairs; ++j) {
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        sums[j / 2][k / 4][j % 2][k % 4] = sums[(j + 1) / 2][k / 4][(j + 1) % 2][k % 4];
      }
    }
  }

  static constexpr int kPairs = kPanel / 16;
  float sums[kPairs][2][2][4] = {};
};

template <int kBlockWarps = kWarps>
__device__ __forceinline__ SampleBatch& BatchOfWarp() {
  __shared__ SampleBatch batches[kBlockWarps];
  return batches[threadIdx.x / kWarp];
}

}  // namespace
}  // namespace flowops

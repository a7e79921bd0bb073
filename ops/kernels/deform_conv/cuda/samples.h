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

constexpr int kBatchPitch = kBatchPixels + 2;  // against bank conflicts
using SampleBatch = Sample[kBatchItems][kBatchPitch];

// Two neighbouring channels of the four pixels around a sample.
struct SampleTaps {
  __device__ __forceinline__ Pack<float, 2> Masked(const Sample sample) const {
    return {sample.mask * Blend(channels[0], sample.fraction_x, sample.fraction_y),
            sample.mask * Blend(channels[1], sample.fraction_x, sample.fraction_y)};
  }

  float channels[2][4];
};

// What a lane reads for its share of kItems x kPixels samples. Lanes run along the items, as the
// offsets do.
template <int kItems, int kPixels>
struct LaneOffsets {
  static constexpr int kCount = kItems * kPixels / kWarp;
  static __device__ __forceinline__ int Item() { return threadIdx.x % kItems; }
  static __device__ __forceinline__ int Pixel(int i) {
    return (i * kWarp + threadIdx.x % kWarp) / kItems;
  }

  int first_pixel, first_item;
  Pack<float, 2> shifts[kCount];
  float masks[kCount];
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

  template <int kItems, int kPixels>
  __device__ __forceinline__ LaneOffsets<kItems, kPixels> ReadOffsets(int first_pixel,
                                                                      int first_item) const {
    LaneOffsets<kItems, kPixels> read{first_pixel, first_item};
    const int slot = Slot(min(first_item + read.Item(), layout.items - 1));
#pragma unroll
    for (int i = 0; i < read.kCount; ++i) {
      const int index = min(first_pixel + read.Pixel(i), layout.pixels - 1) * Slots() + slot;
      read.shifts[i] = Load<2>(offsets + 2 * index);
      read.masks[i] = mask ? mask[index] : 1;
    }
    return read;
  }

  __device__ __forceinline__ void LocateBatch(int first_pixel, int first_item,
                                              SampleBatch& batch) const {
    LocateBatch(ReadOffsets<kBatchItems, kBatchPixels>(first_pixel, first_item), batch[0]);
  }

  // Fills a SampleBatch from `corner` on. The whole warp must call it.
  template <class Offsets>
  __device__ __forceinline__ void LocateBatch(const Offsets& read, Sample* corner) const {
    const Convolution& conv = layout.conv;
    const int item = read.first_item + read.Item();
    unsigned octet = item, tap = taps.Take(octet);
    const int tap_x = kernel_width.Take(tap) * conv.x.dilation - conv.x.padding;
    const int tap_y = tap * conv.y.dilation - conv.y.padding;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < read.kCount; ++i) {
      unsigned n = read.first_pixel + read.Pixel(i);
      const bool exists = (n < layout.pixels) & (item < layout.items);
      const Cell x = Locate(across.Take(n) * conv.x.stride + tap_x, read.shifts[i][0]);
      const Cell y = Locate(down.Take(n) * conv.y.stride + tap_y, read.shifts[i][1]);
      const bool meets =
          Inside(x.index + 1, conv.x.size + 1) & Inside(y.index + 1, conv.y.size + 1);
      corner[read.Item() * kBatchPitch + read.Pixel(i)] = {
          exists & meets ? layout.Cell(n, octet, y.index, x.index) : 0, x.fraction, y.fraction,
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

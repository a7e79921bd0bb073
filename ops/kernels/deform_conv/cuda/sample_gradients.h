// The samples' gradients = the output's gradient x transposed weights. A warp owns 32 pixels and a
// panel of 8 items. The product leaves each lane with the channels that it would read, so it passes
// them on from its registers: to the offsets and the mask, and by atomics to the image.
#pragma once

#include "kernels/deform_conv/cuda/samples.h"

namespace flowops {
namespace {

using FixedSum = unsigned long long;

// Where the order of the atomics must not matter, one pass finds the largest share of the image's
// gradient, and a second adds the shares in a fixed point that it sets.
struct ImageSums {
  // 0 if a share is not finite.
  __device__ __forceinline__ double FixedScale() const {
    constexpr int kExponentOfOne = 127, kNotFinite = 255;
    const int exponent = *largest >> 23;
    return exponent == kNotFinite ? 0 : ldexp(1.0, share_bits - (exponent + 1 - kExponentOfOne));
  }

  float* floats;  // at most one of these two
  FixedSum* fixed;
  unsigned* largest;  // a float's bits, or null; written if there is neither
  int share_bits;     // so few that no sum can overflow
};

struct SampleTargets {
  ImageSums image;
  float *offsets, *mask;  // zeroed if several octets share an offset
  bool ordered;           // a warp then takes every panel of its pixels in turn
};

// Of the four lanes with one g, lane t gets the sum of their values[t].
__device__ __forceinline__ float SumForOwnRow(const float (&values)[kLaneRows]) {
  const auto exchange = [](float even, float odd, int distance) {
    const bool is_odd = threadIdx.x & distance;
    return (is_odd ? odd : even) + __shfl_xor_sync(kWholeWarp, is_odd ? even : odd, distance);
  };
  const float near = exchange(values[0], values[1], 1);
  return exchange(near, exchange(values[2], values[3], 1), 2);
}

// Replaces an item's samples with the gradients of their offsets and masks.
__device__ __forceinline__ void FindSlopes(const Sampler& sampler, const TileSums& tile,
                                           Sample* samples) {
  const MmaLane lane;
  float along_x[kLaneRows], along_y[kLaneRows], along_mask[kLaneRows];
#pragma unroll
  for (int i = 0; i < kLaneRows; ++i) {
    const Sample sample = samples[8 * i + lane.g];
    const SampleTaps taps = sampler.Read(sample, 2 * lane.t);
    float pulls[4];
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      pulls[tap] =
          tile.At(i, 0)[0] * taps.channels[0][tap] + tile.At(i, 0)[1] * taps.channels[1][tap];
    }
    along_x[i] = sample.mask * SlopeX(pulls, sample.fraction_y);
    along_y[i] = sample.mask * SlopeY(pulls, sample.fraction_x);
    along_mask[i] = Blend(pulls, sample.fraction_x, sample.fraction_y);
  }
  const Sample slopes{0, SumForOwnRow(along_x), SumForOwnRow(along_y), SumForOwnRow(along_mask)};
  __syncwarp();
  samples[8 * lane.t + lane.g] = slopes;
}

__device__ __forceinline__ void WriteSlopes(const Sampler& sampler, const SampleTargets& targets,
                                            int first_pixel, int first_item,
                                            const SampleBatch& batch) {
  const DeformLayout& layout = sampler.layout;
  const MmaLane lane;
  const int item = first_item + lane.t, slot = sampler.Slot(item);
  const bool adds = layout.shared_octets > 1;
#pragma unroll 1
  for (int turn = 0; turn < (targets.ordered ? kBatchItems : 1); ++turn) {
    __syncwarp();
    if (item >= layout.items || (targets.ordered && turn != lane.t)) continue;
#pragma unroll
    for (int row = lane.g, i = 0; i < kLaneRows; row += 8, ++i) {
      if (first_pixel + row >= layout.pixels) break;
      const int index = (first_pixel + row) * sampler.Slots() + slot;
      const Sample slopes = batch[lane.t][row];
      const Pack<float, 2> pair{slopes.fraction_x, slopes.fraction_y};
      if (targets.offsets && adds) AtomicAddVector<2>(targets.offsets + 2 * index, pair.values);
      if (targets.offsets && !adds) Store(targets.offsets + 2 * index, pair);
      if (targets.mask && adds) atomicAdd(targets.mask + index, slopes.mask);
      if (targets.mask && !adds) targets.mask[index] = slopes.mask;
    }
  }
}

// With smooth offsets a sample's right pixels are the left ones of the next, which adds for both.
__device__ __forceinline__ void AddShares(const Sample sample, Pack<float, 2> pair, int pitch,
                                          float* sums) {
  const MmaLane lane;
  const int before = __shfl_up_sync(kWholeWarp, sample.cell, 4);
  const int after = __shfl_down_sync(kWholeWarp, sample.cell, 4);
  const bool takes = before + 1 == sample.cell, gives = sample.cell + 1 == after;
  sums += int64_t{sample.cell} * kOctet + 2 * lane.t;
#pragma unroll
  for (int tap = 0; tap < 4; tap += 2, sums += pitch * kOctet) {
    float left[2], right[2];
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      const float share = sample.mask * pair[c];
      left[c] = TapWeight(tap, sample.fraction_x, sample.fraction_y) * share;
      right[c] = TapWeight(tap + 1, sample.fraction_x, sample.fraction_y) * share;
      const float given = __shfl_up_sync(kWholeWarp, right[c], 4);
      if (takes) left[c] += given;
    }
    if (sample.cell) AtomicAddVector<2>(sums, left);
    if (sample.cell && !gives) AtomicAddVector<2>(sums + kOctet, right);
  }
}

__device__ __forceinline__ void AddFixedShares(const Sample sample, Pack<float, 2> pair, int pitch,
                                               const ImageSums& image) {
  if (!sample.cell) return;
  const double scale = image.FixedScale();
  FixedSum* sums = image.fixed + int64_t{sample.cell} * kOctet + 2 * MmaLane().t;
#pragma unroll 1
  for (int tap = 0; tap < 4 && scale; ++tap) {
    const float weight = TapWeight(tap, sample.fraction_x, sample.fraction_y);
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      atomicAdd(sums + (tap / 2 * pitch + tap % 2) * kOctet + c,
                static_cast<long long>(scale * (weight * (sample.mask * pair[c]))));
    }
  }
}

__device__ __forceinline__ TileSums SampleGradients(const DeformLayout& layout, bool tf32,
                                                    int first_pixel, int panel,
                                                    const float* gradient, const float* weights) {
  const MmaLane lane;
  const DeformLayout::Range octets = layout.FilterOctetsFedBy(panel);
  const int64_t row_floats = int64_t{layout.filter_panels} * kStepFloats;
  // The gradient was arranged as a right operand, whose transpose this reads.
  gradient += first_pixel / 8 * row_floats + lane.t * kOctet + lane.g % 4 * 2 + lane.g / 4;
  weights += int64_t{panel} * layout.filter_octets * kStepFloats;
  TileSums tile;
#pragma unroll 1
  for (int64_t octet = octets.begin; octet < octets.end; ++octet, weights += kStepFloats) {
    float left[2][4];
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const float* from = gradient + i * row_floats + octet * kOctet * kOctet;
      left[i / 2][i % 2] = from[0], left[i / 2][i % 2 + 2] = from[kQuad * kOctet];
    }
    tile.Add(tf32, left, weights);
  }
  return tile;
}

__global__ void __launch_bounds__(kWarps* kWarp, kBlocksPerProcessor)
    SampleGradientsKernel(Sampler sampler, const float* __restrict__ gradient,
                          const float* __restrict__ weights, SampleTargets targets) {
  const DeformLayout& layout = sampler.layout;
  const ImageSums& image = targets.image;
  unsigned rest = blockIdx.x;
  const int first_panel = targets.ordered ? 0 : TakeCoordinate(rest, layout.item_panels);
  const int end_panel = targets.ordered ? layout.item_panels : first_panel + 1;
  rest = rest * kWarps + WarpInBlock();
  if (rest >= layout.pixel_batches) return;
  const int first_pixel = rest * kBatchPixels;
  const bool want_slopes = targets.offsets || targets.mask;

  SampleBatch& batch = BatchOfWarp();
  unsigned largest = 0;
#pragma unroll 1
  for (int panel = first_panel; panel < end_panel; ++panel) {
    TileSums tile = SampleGradients(layout, sampler.tf32, first_pixel, panel, gradient, weights);
    const int end = min(layout.items, (panel + 1) * kPanelItems);
#pragma unroll 1
    for (int first = panel * kPanelItems; first < end; first += kBatchItems) {
      sampler.LocateBatch(first_pixel, first, batch);
#pragma unroll 1
      for (int item = 0; item < kBatchItems; ++item, tile.Advance()) {
        const auto for_each_sample = [&](auto body) {
#pragma unroll
          for (int i = 0; i < kLaneRows; ++i) body(batch[item][8 * i + MmaLane().g], tile.At(i, 0));
        };
        if (image.floats) {
          for_each_sample([&](Sample sample, Pack<float, 2> pair) {
            AddShares(sample, pair, layout.Pitch(), image.floats);
          });
        } else if (image.fixed) {
          for_each_sample([&](Sample sample, Pack<float, 2> pair) {
            AddFixedShares(sample, pair, layout.Pitch(), image);
          });
        } else if (image.largest) {
          for_each_sample([&](Sample sample, Pack<float, 2> pair) {
            const auto size = [&](int c) {
              return __float_as_uint(sample.mask * pair[c]) << 1 >> 1;
            };
            if (sample.cell) largest = max(largest, max(size(0), size(1)));
          });
        }
        if (want_slopes) FindSlopes(sampler, tile, batch[item]);
      }
      if (want_slopes) WriteSlopes(sampler, targets, first_pixel, first, batch);
    }
  }
  if (largest) atomicMax(image.largest, largest);
}

__global__ void ImageGradientKernel(DeformLayout layout, ImageSums sums, Buffer out) {
  const PlaneQuad quad(layout);
  if (quad.channels <= 0) return;
  Pack<float, kQuad> values;
  if (sums.floats) {
    values = Load<kQuad>(sums.floats + quad.in_planes);
  } else {
    const double scale = sums.FixedScale();
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      values[i] = scale ? static_cast<long long>(sums.fixed[quad.in_planes + i]) / scale : NAN;
    }
  }
  if (layout.shared_channels % kQuad == 0) return WriteFloats(out, quad.in_image, values);
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    if (i < quad.channels) WriteFloats<1>(out, quad.in_image + i, {values[i]});
  }
}

}  // namespace
}  // namespace flowops

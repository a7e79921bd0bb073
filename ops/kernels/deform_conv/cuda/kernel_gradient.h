// The kernel's gradient = transposed samples x the output's gradient. A warp owns four items and a
// panel of filters, for a slice of the pixels. The slices are then added in order.
#pragma once

#include "kernels/deform_conv/cuda/samples.h"

namespace flowops {
namespace {

// `sums` are [slice][filter panel][item][channel][filter].
__global__ void __launch_bounds__(kWarps* kWarp, kBlocksPerProcessor)
    KernelSumsKernel(Sampler sampler, DeformSlices slices, const float* __restrict__ gradient,
                     float* __restrict__ sums) {
  const DeformLayout& layout = sampler.layout;
  const unsigned warp = blockIdx.x * kWarps + WarpInBlock();
  unsigned slice = warp;
  const int skipped = TakeCoordinate(slice, layout.item_batches) * kBatchItems;
  const int panel = TakeCoordinate(slice, layout.filter_panels);
  const DeformLayout::Range items = layout.ItemsFeeding(panel);
  if (slice >= slices.count || items.begin + skipped >= items.end) return;
  const int begin = slice * slices.batches, end = min(layout.pixel_batches, begin + slices.batches);
  gradient += (int64_t{begin} * kLaneRows * layout.filter_panels + panel) * kStepFloats;

  // Rows g and g + 8 are neighbouring channels, and each half of the lanes has its own item.
  const MmaLane lane;
  const int item = lane.g / 4, channel = lane.g % 4 * 2;
  SampleBatch& batch = BatchOfWarp();
  TileSums tile;
#pragma unroll 1
  for (int pixels = begin; pixels < end; ++pixels) {
    sampler.LocateBatch(pixels * kBatchPixels, items.begin + skipped, batch);
#pragma unroll 1
    for (int pixel = 0; pixel < kBatchPixels; pixel += 8) {
      float left[2][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Pack<float, 2> pair =
            sampler.Masked(batch[i / 2 * 2 + item][pixel + i % 2 * 4 + lane.t], channel);
        left[i / 2][i % 2 * 2] = pair[0], left[i / 2][i % 2 * 2 + 1] = pair[1];
      }
      tile.Add(sampler.tf32, left, gradient);
      gradient += int64_t{layout.filter_panels} * kStepFloats;
    }
  }

  sums += (int64_t{warp} * kBatchItems + item) * kStepFloats + channel * kPanel + 2 * lane.t;
#pragma unroll
  for (int i = 0; i < kLaneRows; ++i) {
#pragma unroll
    for (int j = 0; j < kPanel / 8; ++j) {
      Store(sums + i / 2 * 2 * kStepFloats + i % 2 * kPanel + 8 * j, tile.At(i, j));
    }
  }
}

// A thread owns a weight.
__global__ void KernelGradientKernel(DeformLayout layout, int slices,
                                     const float* __restrict__ sums, float* __restrict__ out) {
  const Convolution& conv = layout.conv;
  unsigned tap = GlobalThread();
  const int filter = TakeCoordinate(tap, conv.filters), panel = filter / kPanel;
  const int channel = conv.FirstChannel(filter) + TakeCoordinate(tap, conv.GroupChannels());
  if (tap >= conv.Taps()) return;
  const int step = layout.OctetOf(channel) * conv.Taps() + tap - layout.ItemsFeeding(panel).begin;
  sums += (int64_t{panel} * layout.ItemSteps() + step) * kStepFloats +
          layout.WithinOctet(channel) * kPanel + filter % kPanel;
  const int64_t slice_floats = int64_t{layout.filter_panels} * layout.ItemSteps() * kStepFloats;
  float sum = 0;
#pragma unroll 8
  for (int slice = 0; slice < slices; ++slice) sum += sums[slice * slice_floats];
  out[GlobalThread()] = sum;
}

}  // namespace
}  // namespace flowops

// output = samples x weights on Hopper's own instructions. A group owns 64 pixels and a panel of
// `kWidth` filters, for a slice of the items. A lane's run is a pair of channels of two items.
#pragma once

#include "cuda/group_product.h"
#include "kernels/deform_conv/cuda/samples.h"

namespace flowops {
namespace {

static_assert(kStepTerms == kBatchItems * kOctet);

// How far ahead a lane has the registers to load its taps.
template <int kWidth>
constexpr int kHalvesAhead = kWidth == kGroupPanel ? 1 : 2;

template <class Factors, int kWidth>
constexpr int kProcessorThreads =
    DeformGroups::GroupsPerProcessor(kWidth, kIsSplit<Factors>) * kGroupWarps * kWarp;

// [panel][batch of items]. A thread owns half a step of a filter.
template <class Factors>
__global__ void GroupWeightsKernel(DeformLayout layout, DeformGroups groups,
                                   const float* __restrict__ kernel, uint32_t* steps) {
  unsigned panel = GlobalThread();
  const int column = TakeCoordinate(panel, groups.width), half = TakeCoordinate(panel, 2);
  const int step = TakeCoordinate(panel, layout.item_batches);
  if (panel >= groups.panels) return;
  steps +=
      (int64_t{panel} * layout.item_batches + step) * StepWords(groups.width, Factors::kSlices);
  WriteColumn<Factors>(steps, groups.width, column, half, [&](int t, int i) {
    return Weight(layout, kernel, step * kBatchItems + 2 * half + i / 2, 2 * t + i % 2,
                  panel * groups.width + column);
  });
}

// Unless `groups.writes_output`, `output` is the slices' float32 sums.
template <class Factors, int kWidth>
__global__ void __launch_bounds__((kProcessorThreads<Factors, kWidth>), 1)
    GroupConvolveKernel(Sampler sampler, DeformGroups groups, const uint32_t* weights,
                        const float* __restrict__ bias, Buffer output) {
  constexpr int kWarps = DeformGroups::BlockGroups(kWidth) * kGroupWarps;
  constexpr int kStepWords = StepWords(kWidth, Factors::kSlices), kAhead = kHalvesAhead<kWidth>;
  const DeformLayout& layout = sampler.layout;
  unsigned tile = blockIdx.x;
  const int panel = TakeCoordinate(tile, groups.panels),
            slice = TakeCoordinate(tile, groups.slices);
  const int first_pixel = (tile * kWarps + WarpInBlock()) * kWarpRows;
  const int first_step = slice * groups.slice_steps;
  const MmaLane lane;
  // Steps take the two halves of the batch's rows in turn, since they are located ahead.
  SampleBatch& batch = BatchOfWarp<kWarps>();
  int first_item = first_step * kBatchItems, located = kWarpRows, used = kWarpRows;
  auto offsets = sampler.ReadOffsets<kBatchItems, kWarpRows>(first_pixel, first_item);
  using Taps = Pack<Pack<SampleTaps, 2>, 2>;  // [row][item]
  const auto load_taps = [&](int half) {
    if (half == 0) {
      sampler.LocateBatch(offsets, &batch[0][located ^= kWarpRows]);
      first_item += kBatchItems;
      offsets = sampler.ReadOffsets<kBatchItems, kWarpRows>(first_pixel, first_item);
    }
    Taps taps;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      taps[i % 2][i / 2] =
          sampler.Read(batch[2 * half + i / 2][located + 8 * (i % 2) + lane.g], 2 * lane.t);
    }
    return taps;
  };
  const auto words_of = [&](int half, const Taps& taps, int row) {
    if (half == 0 && row == 0) used ^= kWarpRows;
    const auto pair = [&](int item) {
      return taps[row][item].Masked(batch[2 * half + item][used + 8 * row + lane.g]);
    };
    const Pack<float, 2> near = pair(0), far = pair(1);
    return Factors::Of({near[0], near[1], far[0], far[1]});
  };
  weights += (int64_t{panel} * layout.item_batches + first_step - 1) * kStepWords;
  const auto sums = GroupProduct<Factors, kWidth, kAhead, true>(
      min(groups.slice_steps, layout.item_batches - first_step),
      [&] { return weights += kStepWords; }, load_taps, words_of);

  const int filters = layout.conv.filters;
  const auto write = [&](auto* to) {
#pragma unroll
    for (int j = 0; j < kWidth / 16; ++j) {
      const int filter = panel * kWidth + 16 * j + 4 * lane.t;
      const Quad starts = bias && slice == 0 && filter < filters ? Load<4>(bias + filter) : Quad{};
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        Quad quad = sums.At(row, j);
#pragma unroll
        for (int k = 0; k < 4; ++k) quad[k] += starts[k];
        const int pixel = first_pixel + 8 * row + lane.g;
        if (pixel < layout.pixels && filter < filters) Store(to + (pixel * filters + filter), quad);
      }
    }
  };
  if (output.type == DType::kFloat32)
    return write(static_cast<float*>(output.data) + slice * output.elements);
  if constexpr (sizeof(typename Factors::Element) == 2)
    write(static_cast<typename Factors::Element*>(output.data));
}

// The kernel's gradient = transposed samples x the output's gradient. A warp owns two items, and
// its rows g and g + 8 are neighbouring channels. `sums` are those of KernelSumsKernel.
template <class Factors, int kWidth>
__global__ void __launch_bounds__((kProcessorThreads<Factors, kWidth>), 1)
    GroupKernelSumsKernel(Sampler sampler, DeformGroups groups, const uint32_t* gradient,
                          float* __restrict__ sums) {
  constexpr int kWarps = DeformGroups::BlockGroups(kWidth) * kGroupWarps;
  constexpr int kStepWords = StepWords(kWidth, Factors::kSlices);
  const DeformLayout& layout = sampler.layout;
  unsigned slice = blockIdx.x, tile = TakeCoordinate(slice, groups.tiles);
  const int panel = TakeCoordinate(tile, groups.panels),
            first_item = (tile * kWarps + WarpInBlock()) * 2;
  const int first_step = slice * groups.slice_steps;
  const MmaLane lane;
  const int item = lane.g / 4, channel = lane.g % 4 * 2;
  // Steps take the two halves of the batch's items in turn, since they are located ahead.
  SampleBatch& batch = BatchOfWarp<kWarps>();
  int located = 2, used = 2;
  auto offsets = sampler.ReadOffsets<2, kBatchPixels>(first_step * kBatchPixels, first_item);
  using Taps = Pack<SampleTaps, 4>;
  const auto load_taps = [&](int half) {
    if (half == 0) {
      sampler.LocateBatch(offsets, batch[located ^= 2]);
      offsets =
          sampler.ReadOffsets<2, kBatchPixels>(offsets.first_pixel + kBatchPixels, first_item);
    }
    Taps taps;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      taps[i] = sampler.Read(batch[located + item][half * kHalfTerms + 4 * i + lane.t], channel);
    return taps;
  };
  const auto words_of = [&](int half, const Taps& taps, int row) {
    if (half == 0 && row == 0) used ^= 2;
    const auto term = [&](int i) {
      return taps[i].Masked(batch[used + item][half * kHalfTerms + 4 * i + lane.t])[row];
    };
    return Factors::Of({term(0), term(1), term(2), term(3)});
  };
  gradient += (int64_t{panel} * layout.pixel_batches + first_step - 1) * kStepWords;
  const auto own = GroupProduct<Factors, kWidth, kHalvesAhead<kWidth>, true>(
      min(groups.slice_steps, layout.pixel_batches - first_step),
      [&] { return gradient += kStepWords; }, load_taps, words_of);

  if (first_item + item >= layout.items) return;
#pragma unroll
  for (int j = 0; j < kWidth / 16; ++j) {
    const int narrow = (panel * kWidth + 16 * j) / kPanel;
    if (narrow >= layout.filter_panels) break;
    const int64_t step =
        (int64_t{slice} * layout.filter_panels + narrow) * layout.ItemSteps() + first_item + item;
    float* to = sums + step * kStepFloats + channel * kPanel + 16 * j % kPanel + 4 * lane.t;
    Store(to, own.At(0, j)), Store(to + kPanel, own.At(1, j));
  }
}

}  // namespace
}  // namespace flowops

// The products on Hopper's own instructions. In the forward pass a group owns 64 pixels and a panel
// of `kWidth` filters, for a slice of the steps.
#pragma once

#include "cuda/group_product.h"
#include "kernels/deform_conv/cuda/samples.h"

namespace flowops {
namespace {

static_assert(kStepTerms == kBatchItems * kOctet);

// Each is the fastest that was measured on an H100.
template <class Factors, int kWidth, bool kInPlace>
using ForwardPace = std::conditional_t<kInPlace && kWidth == kGroupPanel, Pace<4, 2, true>,
                                       Pace<3, 1, kIsSplit<Factors>>>;
template <int kWidth>
using SumsPace = Pace<4, kWidth == kGroupPanel ? 1 : 2, true>;

template <class Factors, int kWidth>
constexpr int kProcessorThreads =
    DeformGroups::GroupsPerProcessor(kWidth, kIsSplit<Factors>) * kGroupWarps * kWarp;

// [panel][step], after a run of zeros. A thread owns half a step of a filter. A step is a batch of
// items, of which a lane's run has a pair of channels from two, or `in_place` a tap of 32 channels.
template <class Factors>
__global__ void GroupWeightsKernel(Sampler sampler, DeformGroups groups, bool in_place,
                                   const float* __restrict__ kernel, uint32_t* words) {
  const DeformLayout& layout = sampler.layout;
  const int channels = layout.conv.channels, filters = layout.conv.filters;
  if (GlobalThread() < DeformForwardScratch::kZeroWords) words[GlobalThread()] = 0;
  unsigned panel = GlobalThread();
  const int column = TakeCoordinate(panel, groups.width), half = TakeCoordinate(panel, 2);
  const int step = TakeCoordinate(panel, layout.item_batches),
            filter = panel * groups.width + column;
  if (panel >= groups.panels) return;
  int starts[2], counts[2];  // of the channels of the run's two pairs
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    unsigned octet = in_place ? step : step * kBatchItems + 2 * half + i;
    const int tap = sampler.taps.Take(octet);
    unsigned group = octet;
    const int within = sampler.shared_octets.Take(group) * kOctet;
    starts[i] = tap * channels + (in_place ? octet * kStepTerms + half * kHalfTerms + 2 * i
                                           : group * layout.shared_channels + within);
    counts[i] = filter >= filters       ? 0
                : in_place              ? kHalfTerms
                : octet < layout.octets ? layout.shared_channels - within
                                        : 0;
  }
  words += DeformForwardScratch::kZeroWords + (int64_t{panel} * layout.item_batches + step) *
                                                  StepWords(groups.width, Factors::kSlices);
  WriteColumn<Factors>(words, groups.width, column, half, [&](int t, int i) {
    const int channel = (in_place ? 4 : 2) * t + i % 2;
    return channel < counts[i / 2] ? kernel[(starts[i / 2] + channel) * filters + filter] : 0;
  });
}

// A warp's share of the forward pass.
template <class Factors, int kWidth, bool kInPlace>
struct ForwardWarp {
  static constexpr int kWarps = DeformGroups::BlockGroups(kWidth) * kGroupWarps;

  __device__ __forceinline__ explicit ForwardWarp(const DeformGroups& groups) {
    unsigned tile = blockIdx.x;
    panel = TakeCoordinate(tile, groups.panels), slice = TakeCoordinate(tile, groups.slices);
    first_pixel = (tile * kWarps + WarpInBlock()) * kWarpRows;
    first_step = slice * groups.slice_steps;
  }

  // Unless `groups.writes_output`, `output` is the slices' float32 sums.
  template <class LoadRows, class WordsOf>
  __device__ __forceinline__ void Convolve(const DeformLayout& layout, const DeformGroups& groups,
                                           const uint32_t* weights, const float* bias,
                                           const Buffer& output, LoadRows load,
                                           WordsOf words_of) const {
    constexpr int kStepWords = StepWords(kWidth, Factors::kSlices);
    weights += DeformForwardScratch::kZeroWords +
               (int64_t{panel} * layout.item_batches + first_step - 1) * kStepWords;
    const auto sums = GroupProduct<Factors, kWidth, ForwardPace<Factors, kWidth, kInPlace>>(
        min(groups.slice_steps, layout.item_batches - first_step),
        [&] { return weights += kStepWords; }, load, words_of);

    const MmaLane lane;
    const int filters = layout.conv.filters;
    const auto write = [&](auto* to) {
#pragma unroll
      for (int j = 0; j < kWidth / 16; ++j) {
        const int filter = panel * kWidth + 16 * j + 4 * lane.t;
        const Quad starts =
            bias && slice == 0 && filter < filters ? Load<4>(bias + filter) : Quad{};
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          Quad quad = sums.At(row, j);
#pragma unroll
          for (int k = 0; k < 4; ++k) quad[k] += starts[k];
          const int pixel = first_pixel + 8 * row + lane.g;
          if (pixel < layout.pixels && filter < filters)
            Store(to + (pixel * filters + filter), quad);
        }
      }
    };
    using T = typename Factors::Element;
    if (output.type == DType::kFloat32) {
      write(static_cast<float*>(output.data) + slice * output.elements);
    } else if constexpr (sizeof(T) == 2) {
      write(static_cast<T*>(output.data));
    }
  }

  int panel, slice, first_pixel, first_step;
};

// With a narrow panel of unsplit factors, the registers go round for one group more.
template <class Factors, int kWidth>
constexpr int kForwardThreads = kProcessorThreads<Factors, kWidth> +
                                (kWidth == kPanel && !kIsSplit<Factors>)*kGroupWarps * kWarp;

template <class Factors, int kWidth>
__global__ void __launch_bounds__((kForwardThreads<Factors, kWidth>), 1)
    GroupConvolveKernel(Sampler sampler, DeformGroups groups, const uint32_t* weights,
                        const float* __restrict__ bias, Buffer output) {
  const ForwardWarp<Factors, kWidth, false> warp(groups);
  const MmaLane lane;
  // Steps take the two halves of the batch's rows in turn, since they are located ahead.
  SampleBatch& batch = BatchOfWarp<warp.kWarps>();
  int located = kWarpRows, used = kWarpRows;
  auto offsets =
      sampler.ReadOffsets<kBatchItems, kWarpRows>(warp.first_pixel, warp.first_step * kBatchItems);
  using Taps = Pack<Pack<SampleTaps, 2>, 2>;  // [row][item]
  const auto load_taps = [&](int half) {
    if (half == 0) {
      sampler.LocateBatch(offsets, &batch[0][located ^= kWarpRows]);
      offsets = sampler.ReadOffsets<kBatchItems, kWarpRows>(warp.first_pixel,
                                                            offsets.first_item + kBatchItems);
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
  warp.Convolve(sampler.layout, groups, weights, bias, output, load_taps, words_of);
}

// Where all the channels share their offsets, a warp locates its samples only once, and reads them
// from the image itself. A tap outside the image has no weight, and reads its neighbour inside.
struct InPlaceSamples {
  static constexpr int kMostTaps = 9;
  static constexpr int kRight = 1, kDown = 2, kMisses = 4;  // flags in a start's lowest bits

  __device__ __forceinline__ void Locate(const Sampler& sampler, int first_pixel) {
    const Convolution& conv = sampler.layout.conv;
    constexpr int kTurns = CeilDiv(kMostTaps, 2);
    const int row = threadIdx.x % kWarpRows, first_tap = threadIdx.x / kWarpRows % 2;
    unsigned n = min(first_pixel + row, sampler.layout.pixels - 1);
    const int first_slot = n * conv.Taps();
    const int left = sampler.across.Take(n) * conv.x.stride - conv.x.padding;
    const int top = sampler.down.Take(n) * conv.y.stride - conv.y.padding;
    Pack<float, 2> shifts[kTurns];
    float masks[kTurns];
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      const int slot = first_slot + min(first_tap + 2 * i, conv.Taps() - 1);
      shifts[i] = Load<2>(sampler.offsets + 2 * slot);
      masks[i] = sampler.mask ? sampler.mask[slot] : 1;
    }
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      const int tap = first_tap + 2 * i;
      if (tap >= conv.Taps()) break;
      unsigned tap_y = tap;
      const Cell x =
          flowops::Locate(left + sampler.kernel_width.Take(tap_y) * conv.x.dilation, shifts[i][0]);
      const Cell y = flowops::Locate(top + tap_y * conv.y.dilation, shifts[i][1]);
      const bool columns[2] = {Inside(x.index, conv.x.size), Inside(x.index + 1, conv.x.size)};
      const bool rows[2] = {Inside(y.index, conv.y.size), Inside(y.index + 1, conv.y.size)};
      const auto weight = [&](int k) {
        return masks[i] *
               (columns[k % 2] && rows[k / 2] ? TapWeight(k, x.fraction, y.fraction) : 0);
      };
      weights[tap][row] = {weight(0), weight(1), weight(2), weight(3)};
      starts[tap][row] = !((columns[0] || columns[1]) && (rows[0] || rows[1]))
                             ? kMisses
                             : conv.PixelOffset(n, max(y.index, 0), max(x.index, 0)) +
                                   kRight * (columns[0] && columns[1]) +
                                   kDown * (rows[0] && rows[1]);
    }
    __syncwarp();
  }

  Quad weights[kMostTaps][kWarpRows];
  int starts[kMostTaps][kWarpRows];
};

template <class Factors, int kWidth, class T = typename Factors::Element>
__global__ void __launch_bounds__((kProcessorThreads<Factors, kWidth>), 1)
    InPlaceConvolveKernel(Sampler sampler, DeformGroups groups, const uint32_t* weights,
                          const float* __restrict__ bias, Buffer output,
                          const T* __restrict__ image) {
  const ForwardWarp<Factors, kWidth, true> warp(groups);
  const Convolution& conv = sampler.layout.conv;
  const MmaLane lane;
  __shared__ InPlaceSamples all_samples[warp.kWarps];
  InPlaceSamples& samples = all_samples[threadIdx.x / kWarp];
  samples.Locate(sampler, warp.first_pixel);
  unsigned chunk = warp.first_step;
  int loading = sampler.taps.Take(chunk), blending = loading;  // taps
  using Run = Pack<uint32_t, sizeof(T)>;
  using Taps = Pack<Pack<Run, 4>, 2>;  // [row][tap of the blend]
  const auto load_taps = [&](int half) {
    const int channel =
        min(int(chunk * kStepTerms), conv.channels - kStepTerms) + half * kHalfTerms + 4 * lane.t;
    Taps taps;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int start = samples.starts[loading][8 * row + lane.g];
      const T* from = start & samples.kMisses ? reinterpret_cast<const T*>(weights)
                                              : image + ((start & -kStepTerms) + channel);
      const unsigned right = start & samples.kRight ? conv.channels : 0;
      const unsigned down = start & samples.kDown ? conv.channels * conv.x.size : 0;
#pragma unroll
      for (int k = 0; k < 4; ++k)
        taps[row][k] = *reinterpret_cast<const Run*>(from + (k % 2 * right + k / 2 * down));
    }
    if (half && ++loading == conv.Taps()) loading = 0, ++chunk;
    return taps;
  };
  const auto words_of = [&](int half, const Taps& taps, int row) {
    const Quad shares = samples.weights[blending][8 * row + lane.g];
    Quad terms{};
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const Run run = taps[row][i / 4];
      terms[i % 4] += shares[i / 4] * float(SameBits<Pack<T, 4>>(run)[i % 4]);
    }
    if (half && row && ++blending == conv.Taps()) blending = 0;
    return Factors::Of(terms);
  };
  warp.Convolve(sampler.layout, groups, weights, bias, output, load_taps, words_of);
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
  const auto own = GroupProduct<Factors, kWidth, SumsPace<kWidth>>(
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

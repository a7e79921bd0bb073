// Finds and reads the samples of output pixels. A slot is one tap of one offset group. Vectors run
// across a pixel's slots to locate them, and then across a group's channels to read them.
#pragma once

#include <array>
#include <vector>

#include "cpu/simd_positions.h"
#include "cpu/simd_streams.h"
#include "kernels/deform_conv/deform_conv.h"

namespace flowops::FLOWOPS_TARGET {
namespace {

constexpr int kSlotsAtOnce = 48;

// Successive slots of one output pixel.
struct Samples {
  FLOWOPS_INLINE std::array<float, 4> WeightsOf(int64_t i) const {
    return {weights[0][i], weights[1][i], weights[2][i], weights[3][i]};
  }

  int count;
  int first_slot;
  int64_t first;  // in the mask, and half of that in the offsets
  // In the image, from the group's first channel. A pixel outside it is -1.
  alignas(64) int pixels[4][kSlotsAtOnce];
  int is_block[kSlotsAtOnce];  // all four pixels lie in the image
  float fraction_x[kSlotsAtOnce], fraction_y[kSlotsAtOnce], mask[kSlotsAtOnce];
  float weights[4][kSlotsAtOnce];  // of the pixels, times the mask
};

class Sampler {
 public:
  Sampler(const DeformConvBase& op, const CpuCall& call)
      : conv(op.conv),
        shared_channels(conv.channels / op.offset_groups),
        slots(op.offset_groups * conv.Taps()),
        window(int64_t{conv.Taps()} * conv.channels),
        // An odd count of cache lines spreads the rows over all of the cache's sets.
        pitch((CeilDiv(window, kLineFloats) | 1) * kLineFloats),
        image_(call.inputs[0].as()),
        offsets_(call.inputs[1].as()),
        mask_(call.inputs[3].as()),
        zeros_(shared_channels) {
    for (std::vector<int>* table : {&tap_x_, &tap_y_, &channels_, &places_}) {
      table->resize(int64_t{slots} + kLanes);
    }
    for (int slot = 0; slot < slots; ++slot) {
      const int tap = slot % conv.Taps();
      tap_x_[slot] = tap % conv.x.kernel * conv.x.dilation - conv.x.padding;
      tap_y_[slot] = tap / conv.x.kernel * conv.y.dilation - conv.y.padding;
      channels_[slot] = slot / conv.Taps() * shared_channels;
      places_[slot] = tap * conv.channels + channels_[slot];
    }
  }

  // Calls `body(row, samples)` for `count` pixels from `first` on, and a range of their slots.
  template <class Body>
  FLOWOPS_INLINE void ForEach(int first, int count, int first_slot, int end_slot, Body body) const {
    int x = first % conv.x.outputs, y = first / conv.x.outputs % conv.y.outputs;
    int n = first / conv.x.outputs / conv.y.outputs;
    Samples samples;
    for (int row = 0; row < count; ++row) {
      for (int slot = first_slot; slot < end_slot; slot += samples.count) {
        samples.count = std::min(kSlotsAtOnce, end_slot - slot);
        samples.first_slot = slot;
        samples.first = int64_t{first + row} * slots + slot;
        Find(n, y, x, samples);
        body(row, samples);
      }
      if (++x == conv.x.outputs) x = 0, ++y;
      if (y == conv.y.outputs) y = 0, ++n;
    }
  }

  // Where each of the samples lies in an output pixel's window, which is [tap][channel].
  const int* Places(const Samples& samples) const { return &places_[samples.first_slot]; }
  const int* FirstChannels(const Samples& samples) const { return &channels_[samples.first_slot]; }

  // Calls `body(i, the four pixels)` for each of the samples.
  template <class Body>
  FLOWOPS_INLINE void Read(const Samples& samples, Body body) const {
    const int64_t right = conv.channels, down = right * conv.x.size;
    const float* image = image_;
    for (int64_t i = 0, count = samples.count; i < count; ++i) {
      const float* corner = image + samples.pixels[0][i];
      const float* from[4] = {corner, corner + right, corner + down, corner + down + right};
      if (__builtin_expect(!samples.is_block[i], false)) {
        FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) {
          from[k] = samples.pixels[k][i] < 0 ? zeros_.data() : image + samples.pixels[k][i];
        }
      }
      Prefetch(from[3], down * sizeof(float));  // for the next row of outputs
      body(i, from);
    }
  }

  // Calls `body` with the widest vector that a group fills. Partial vectors of neighbouring groups
  // would overlap, and wait for each other.
  template <class Body>
  void WithVector(Body body) const {
    shared_channels >= kLanes ? body(Vec{}) : shared_channels >= 8 ? body(Octet{}) : body(Quad{});
  }

  int64_t CyclesPerPixel() const {
    constexpr int64_t kCyclesPerSample = 16;
    return window / conv.groups * conv.filters / kLanes + kCyclesPerSample * slots;
  }

  const Convolution conv;
  const int shared_channels, slots;
  const int64_t window, pitch;  // the samples of an output pixel, and the floats to hold them

 private:
  __attribute__((noinline)) void Find(int n, int y, int x, Samples& __restrict samples) const {
    const int width = conv.x.size, height = conv.y.size;
    const unsigned channels = conv.channels, row_size = width * channels;
    const int top_origin = y * conv.y.stride, left_origin = x * conv.x.stride;
    for (int i = 0; i < samples.count; i += kLanes) {
      const int slot = samples.first_slot + i, count = std::min(kLanes, samples.count - i);
      const float* offsets = offsets_ + 2 * (samples.first + i);
      Prefetch(offsets, kStreamAhead);
      if (kLanes == kLineFloats) Prefetch(offsets + kLanes, kStreamAhead);
      Vec dx, dy, mask = Vec{} + 1;
      LoadPairs(offsets, count, dx, dy);
      if (mask_) {
        Prefetch(mask_ + samples.first + i, kStreamAhead);
        mask = LoadFirst(mask_ + samples.first + i, count);
      }
      const Cells left = Locate(left_origin + LoadInts(&tap_x_[slot]), dx);
      const Cells top = Locate(top_origin + LoadInts(&tap_y_[slot]), dy);
      const auto corner =
          reinterpret_cast<Unsigned>(Offsets(top.index, row_size, left.index, channels)) +
          reinterpret_cast<Unsigned>(LoadInts(&channels_[slot])) + n * height * row_size;
      IntVec is_block = ~IntVec{};
      FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) {
        const IntVec inside = Inside(top.index + k / 2, height) & Inside(left.index + k % 2, width);
        const auto pixel = reinterpret_cast<IntVec>(corner + (k / 2 * row_size + k % 2 * channels));
        Store(samples.pixels[k] + i, pixel | ~inside);
        Store(samples.weights[k] + i, (k % 2 ? left.fraction : 1 - left.fraction) *
                                          (mask * (k / 2 ? top.fraction : 1 - top.fraction)));
        is_block &= inside;
      }
      Store(samples.is_block + i, is_block);
      Store(samples.fraction_x + i, left.fraction);
      Store(samples.fraction_y + i, top.fraction);
      Store(samples.mask + i, mask);
    }
  }

  const float *image_, *offsets_, *mask_;
  const std::vector<float> zeros_;
  std::vector<int> tap_x_, tap_y_, channels_, places_;  // of each slot
};

}  // namespace
}  // namespace flowops::FLOWOPS_TARGET

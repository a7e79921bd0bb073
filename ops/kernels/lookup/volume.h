// A lookup through the all-pairs volume, for small maps. TensorFlow multiplies the volume itself.
#pragma once

#include "core/tf32.h"
#include "kernels/lookup/lookup.h"

namespace flowops {

constexpr int kVolumeAlignment = 8;  // of its rows and columns, as fast matrix products want

inline int64_t VolumeSide(int64_t pixels) {
  return pixels == kUnknown ? kUnknown : CeilDiv(pixels, kVolumeAlignment) * kVolumeAlignment;
}

// packed map -> [N, pixels, 3 * channels]: a factor of the volume, whose product in TF32 keeps the
// accuracy of float32. The left one holds each pixel's (low, high, high) parts, and the right one
// (high, low, high). The small terms come first, since tensor cores truncate their sums.
struct VolumeFactor : Description {
  static constexpr int kTerms = 3;

  VolumeFactor(const Attributes& attributes, const Shapes& inputs)
      : packed(Match("the pyramid", inputs[0], "[N, chunks, pixels, 16]",
                     {kUnknown, kUnknown, kUnknown, kChunkChannels})),
        low_term(attributes.Bool("left") ? 0 : 1) {}

  Shapes OutputShapes() const {
    const int64_t depth = packed[1] == kUnknown ? kUnknown : kTerms * packed[1] * kChunkChannels;
    return {{packed[0], VolumeSide(packed[2]), depth}};
  }

  FLOWOPS_INLINE static float Part(float value, bool low) {
    const Tf32Parts parts = SplitForTf32(SameBits<uint32_t>(value), true);
    return SameBits<float>(low ? parts.low : parts.high & kTf32Bits);
  }

  Shape packed;
  int low_term;
};

// (the inputs of CorrelationLookup, the product of both factors) -> costs
struct VolumeLookup : CorrelationLookup {
  VolumeLookup(const Attributes& attributes, const Shapes& inputs)
      : CorrelationLookup(attributes, inputs) {
    Match("volume", inputs[4], "[N, pixels, pixels of all levels]",
          {coords[0], VolumeSide(first.packed[2]), VolumeSide(second.packed[2])});
  }
};

}  // namespace flowops

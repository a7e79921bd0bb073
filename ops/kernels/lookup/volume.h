// A lookup through the all-pairs volume, for small maps. TensorFlow multiplies the volume itself.
#pragma once

#include "core/tf32.h"
#include "kernels/lookup/lookup.h"

namespace flowops {

constexpr int kVolumeAlignment = 8;  // of its rows and columns, as fast matrix products want

inline int64_t VolumeSide(int64_t pixels) {
  return pixels == kUnknown ? kUnknown : CeilDiv(pixels, kVolumeAlignment) * kVolumeAlignment;
}

// A search along rows needs only a band of the volume. A run of the first map's rows is multiplied
// with the same rows of the second and a margin around them, each row at all its levels.
struct VolumeBands {
  static constexpr int kRows = 4, kMargin = 3, kKeyRows = kRows + 2 * kMargin;

  VolumeBands() = default;  // the whole volume, as one band
  explicit VolumeBands(const PyramidLayout& second) : banded(true) {
    const int64_t height = second.map[1], pixels = second.packed[2];
    if (second.layout[5] == 2) Refuse("a pyramid must not pool its rows to have bands");
    if (pixels == kUnknown) return;
    count = CeilDiv(height, kRows), row_pixels = pixels / std::max<int64_t>(height, 1);
    columns = VolumeSide(kKeyRows * row_pixels);
  }

  // The row of the second map that a band's keys begin with.
  FLOWOPS_INLINE static int Top(int band) { return band * kRows - kMargin; }

  // The pixel of the pyramid that a band has in this column, or -1.
  FLOWOPS_INLINE int Pixel(const PyramidGeometry& g, int band, int column) const {
    if (!banded) return column < g.pixels ? column : -1;
    const int row = column / int(row_pixels), y = Top(band) + row;
    if (row >= kKeyRows || !Inside(y, g.height)) return -1;
    Level level = g.LevelAt(0);
    for (column %= int(row_pixels); column >= level.width; level = g.Coarser(level))
      column -= level.width;
    return level.Pixel(y, column);
  }

  bool banded = false;
  int64_t count = kUnknown, row_pixels = kUnknown, columns = kUnknown;
};

// (second, layout) -> the volume's right factor: [N, columns, C], or [N, bands, columns, C]
struct VolumeKeys : Description {
  VolumeKeys(const Attributes& attributes, const Shapes& inputs)
      : second(PyramidLayout::Of(inputs[0], inputs[1])) {
    const int64_t chunks = second.packed[1];
    keys = {second.packed[0], VolumeSide(second.packed[2]),
            chunks == kUnknown ? kUnknown : chunks * kChunkChannels};
    if (!attributes.Bool("banded")) return;
    bands = VolumeBands(second);
    keys = {keys[0], bands.count, bands.columns, keys[2]};
  }

  Shapes OutputShapes() const { return {keys}; }

  PyramidLayout second;
  VolumeBands bands;
  Shape keys;
};

// Only stored graphs have this op, in place of VolumeKeys.
//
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

// (the inputs of CorrelationLookup, the first map times its keys) -> costs
struct VolumeLookup : CorrelationLookup {
  VolumeLookup(const Attributes& attributes, const Shapes& inputs)
      : CorrelationLookup(attributes, inputs) {
    CheckSize("volume", inputs[4]);
    if (inputs[4].rank() == 4) {
      bands = VolumeBands(second);
      const int64_t width = second.map[2];
      Match("coords", coords, "[N, H, W, 2]", {coords[0], second.map[1], width, 2});
      volume = Match("volume", inputs[4], "[N, bands, pixels of a band, columns]",
                     {coords[0], bands.count, width == kUnknown ? kUnknown : bands.kRows * width,
                      bands.columns});
      return;
    }
    volume = Match("volume", inputs[4], "[N, pixels, pixels of all levels]",
                   {coords[0], kUnknown, VolumeSide(second.packed[2])});
    if (volume[1] != kUnknown && volume[1] < first.packed[2]) {
      Refuse("volume must have a row for each of ", first.packed[2], " pixels, got ", volume);
    }
  }

  VolumeBands bands;
  Shape volume;
};

}  // namespace flowops

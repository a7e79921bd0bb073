// A lookup through the all-pairs volume, for small maps. TensorFlow multiplies the volume itself.
#pragma once

#include "core/tf32.h"
#include "kernels/lookup/lookup.h"

namespace flowops {

constexpr int kVolumeAlignment = 8;  // of its rows and columns, as fast matrix products want

inline int64_t VolumeSide(int64_t pixels) {
  return pixels == kUnknown ? kUnknown : CeilDiv(pixels, kVolumeAlignment) * kVolumeAlignment;
}

// The order of the keys along a row of the volume, which the attribute "order" names.
//
// "fours":  Each level's rows are interleaved in fours, so that a window lies in few cache lines.
// "bands":  A search along rows needs only a band of the volume. A run of the first map's rows is
//           multiplied with the same rows of the second and a margin, each row at all its levels.
// "packed": That of the pyramid. Only stored graphs have it.
struct VolumeOrder {
  enum Kind { kPacked, kFours, kBands };
  static constexpr int kRows = 4, kMargin = 3, kKeyRows = kRows + 2 * kMargin;

  VolumeOrder(const Attributes& attributes, const PyramidLayout& second) {
    const std::string name = attributes.String("order");
    kind = name == "fours" ? kFours : name == "bands" ? kBands : kPacked;
    if (kind == kBands && second.layout[5] == 2)
      Refuse("a pyramid must not pool its rows to have bands");
    const PyramidGeometry& g = second.geometry;
    if (second.packed[2] == kUnknown) return;
    CheckSize("the pyramid", second.packed);
    columns = 0;
    for (int level = 0; level < g.levels; ++level) columns += Columns(g.LevelAt(level));
    row_pixels = kind == kBands ? columns : 0;
    bands = kind == kBands ? CeilDiv(g.height, kRows) : 1;
    columns = VolumeSide(kind == kBands ? kKeyRows * columns : columns);
  }

  // How far a level's first column is from the next level's.
  FLOWOPS_INLINE int64_t Columns(const Level& level) const {
    return int64_t{level.width} * (kind == kBands   ? 1
                                   : kind == kFours ? (level.height + 3) & ~3
                                                    : level.height);
  }

  // The row of the second map that a band's keys begin with.
  FLOWOPS_INLINE static int Top(int band) { return band * kRows - kMargin; }

  // The pixel of the pyramid that a band has in this column, or -1.
  FLOWOPS_INLINE int Pixel(const PyramidGeometry& g, int band, int column) const {
    const int row = kind == kBands ? column / row_pixels : 0;
    column -= row * row_pixels;
    Level level = g.LevelAt(0);
    for (int index = 1; column >= Columns(level); level = g.Coarser(level), ++index) {
      if (index == g.levels) return -1;
      column -= Columns(level);
    }
    const int y = kind == kBands ? Top(band) + row : column / 4 / level.width * 4 + column % 4;
    if (row >= kKeyRows || !Inside(y, level.height)) return -1;
    return level.Pixel(y, kind == kBands ? column : column / 4 % level.width);
  }

  Kind kind;
  int row_pixels = 0;
  int64_t bands = kUnknown, columns = kUnknown;
};

// (second, layout) -> the volume's right factor: [N, columns, C], or [N, bands, columns, C]
struct VolumeKeys : Description {
  VolumeKeys(const Attributes& attributes, const Shapes& inputs)
      : second(PyramidLayout::Of(inputs[0], inputs[1])), order(attributes, second) {
    const int64_t chunks = second.packed[1];
    keys = {second.packed[0], order.columns,
            chunks == kUnknown ? kUnknown : chunks * kChunkChannels};
    if (order.kind == order.kBands) keys = {keys[0], order.bands, keys[1], keys[2]};
  }

  Shapes OutputShapes() const { return {keys}; }

  PyramidLayout second;
  VolumeOrder order;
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
      : CorrelationLookup(attributes, inputs), order(attributes, second) {
    if (order.kind == order.kBands) {
      const int64_t width = second.map[2];
      Match("coords", coords, "[N, H, W, 2]", {coords[0], second.map[1], width, 2});
      volume = Match("volume", inputs[4], "[N, bands, pixels of a band, columns]",
                     {coords[0], order.bands, width == kUnknown ? kUnknown : order.kRows * width,
                      order.columns});
      return;
    }
    const int64_t pixels =
        order.kind == order.kPacked ? VolumeSide(first.packed[2]) : first.packed[2];
    volume = Match("volume", inputs[4], "[N, pixels, columns]", {coords[0], pixels, order.columns});
  }

  VolumeOrder order;
  Shape volume;
};

}  // namespace flowops

// A feature map and its pooled levels, packed into one tensor for the correlation lookup.
#pragma once

#include "core/op.h"

namespace flowops {

constexpr int kMaxLevels = 16;
// Channels are stored in chunks, each a plane of its own, so that a run of pixels is contiguous.
constexpr int kChunkChannels = 16;
// Zeros fill the channels up to a multiple of this, so that no kernel has a remainder.
constexpr int kChannelMultiple = 32;

struct Level {
  FLOWOPS_INLINE int Pixel(int y, int x) const { return start + y * width + x; }

  int start, height, width;  // `start` is its first pixel in a plane
  int shift_y, shift_x;      // a pixel is the mean of 2^shift_y x 2^shift_x of the map's
};

// The packed tensor is [batch, padded_channels / kChunkChannels, pixels, kChunkChannels].
struct PyramidGeometry {
  FLOWOPS_INLINE Level Coarser(const Level& level) const {
    return {level.start + level.height * level.width, level.height >> halves_y,
            level.width >> halves_x, level.shift_y + halves_y, level.shift_x + halves_x};
  }

  FLOWOPS_INLINE Level LevelAt(int index) const {
    Level level{0, height, width, 0, 0};
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int finer = 0; finer < index; ++finer) level = Coarser(level);
    return level;
  }

  FLOWOPS_INLINE int Chunks() const { return padded_channels / kChunkChannels; }

  FLOWOPS_INLINE int Offset(int n, int pixel, int channel) const {
    const unsigned c = channel;
    return ((n * Chunks() + c / kChunkChannels) * pixels + pixel) * kChunkChannels +
           c % kChunkChannels;
  }

  int batch, height, width, channels, padded_channels;
  int levels, pixels;      // of all levels together
  int halves_y, halves_x;  // 1 if the axis is pooled, or else 0
};

// A pyramid travels with an empty tensor of shape [0, H, W, C, levels, pool_y, pool_x, h, w], since
// a shape is all that reaches a later op while tracing. The last two are the grid of the first map,
// and may be left out if they are H and W.
struct PyramidLayout {
  PyramidLayout(int64_t batch, const Shape& got)
      : layout(Match(
            "the pyramid's layout", WithGrid(got), "[0, H, W, C, levels, pool, pool, h, w]",
            {0, kUnknown, kUnknown, kUnknown, kUnknown, kUnknown, kUnknown, kUnknown, kUnknown})),
        map(MatchImage("the pyramid's map", {batch, layout[1], layout[2], layout[3]})) {
    const auto fits = [&](int axis, int most) { return layout[axis] && layout[axis] <= most; };
    if (!fits(4, kMaxLevels) || !fits(5, 2) || !fits(6, 2)) {
      Refuse("a pyramid has 1 to ", kMaxLevels, " levels and pools by 1 or 2, got layout ", layout);
    }
    CheckSize("the pyramid's map", map);
    int64_t pixels = kUnknown;
    if (Shape{map[1], map[2], layout[4], layout[5], layout[6]}.elements() != kUnknown) {
      pixels = 0;
      for (int level = 0; level < layout[4]; ++level) {
        pixels += (map[1] >> level * (layout[5] - 1)) * (map[2] >> level * (layout[6] - 1));
      }
    }
    const int64_t padded = CeilDiv(map[3], kChannelMultiple) * kChannelMultiple;
    packed = {batch, map[3] == kUnknown ? kUnknown : padded / kChunkChannels, pixels,
              kChunkChannels};

    geometry.batch = batch;
    geometry.height = map[1];
    geometry.width = map[2];
    geometry.channels = map[3];
    geometry.padded_channels = padded;
    geometry.levels = layout[4];
    geometry.pixels = pixels;
    geometry.halves_y = layout[5] - 1;
    geometry.halves_x = layout[6] - 1;
  }

  static Shape WithGrid(Shape layout) {
    if (layout.rank() == 7) layout.dims.insert(layout.dims.end(), {layout[1], layout[2]});
    return layout;
  }

  // The layout of the first map, which has one level.
  PyramidLayout OfFirst() const { return {map[0], {0, layout[7], layout[8], map[3], 1, 1, 1}}; }

  // The layout of a tensor that claims to be a packed pyramid.
  static PyramidLayout Of(const Shape& packed, const Shape& layout) {
    const auto match = [&](const Shape& want) {
      return Match("the pyramid", packed, "[N, chunks, pixels, 16]", want);
    };
    const PyramidLayout result(match({kUnknown, kUnknown, kUnknown, kUnknown})[0], layout);
    match(result.packed);
    return result;
  }

  Shape layout, map, packed;
  PyramidGeometry geometry;
};

// (map, the first map) -> packed levels, layout. The two have one shape, unless `any_grid` lets
// their heights and widths differ.
struct Pyramid : Description {
  Pyramid(const Attributes& attributes, const Shapes& inputs)
      : layout(Describe(attributes, inputs)), pyramid(MapOf(attributes, inputs)[0], layout) {}

  static Shape MapOf(const Attributes& attributes, const Shapes& inputs) {
    Shape want = MatchImage("first", inputs[1]);
    if (attributes.Bool("any_grid")) want.dims[1] = want.dims[2] = kUnknown;
    return Match("second", inputs[0], "[N, H, W, C]", want);
  }

  static Shape Describe(const Attributes& attributes, const Shapes& inputs) {
    const Shape map = MapOf(attributes, inputs), first = MatchImage("first", inputs[1]);
    const int levels = attributes.Int("levels", 1, kMaxLevels);
    const std::array<int, 2> pool = attributes.Pair("pool", 1, 2);
    Shape layout{0, map[1], map[2], map[3], levels, pool[0], pool[1]};
    if (attributes.Bool("any_grid")) layout.dims.insert(layout.dims.end(), {first[1], first[2]});
    return layout;
  }

  Shapes OutputShapes() const { return {pyramid.packed, layout}; }

  Shape layout;
  PyramidLayout pyramid;
};

// (gradient of the packed levels, layout) -> gradient of the map
struct PyramidGrad : Description {
  PyramidGrad(const Attributes&, const Shapes& inputs)
      : pyramid(PyramidLayout::Of(inputs[0], inputs[1])) {}

  Shapes OutputShapes() const { return {pyramid.map}; }

  PyramidLayout pyramid;
};

}  // namespace flowops

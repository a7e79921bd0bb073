// Sampling of an image or a volume, at each pixel plus its flow or at absolute coordinates.
#pragma once

#include <algorithm>

#include "core/bilinear.h"
#include "core/op.h"
#include "core/splat_grid.h"
#include "kernels/warp/stencil.h"

namespace flowops {

// The four pixels around one position.
struct WarpTaps {
  int pixel[4];  // y * width + x, or -1 for a tap that counts as 0
  float fraction_x, fraction_y;
};

// How a tap's weight changes as the position moves by (dx, dy).
FLOWOPS_INLINE float TapSlope(int tap, float fraction_x, float fraction_y, float dx, float dy) {
  return (tap & 1 ? dx : -dx) * (tap & 2 ? fraction_y : 1 - fraction_y) +
         (tap & 2 ? dy : -dy) * (tap & 1 ? fraction_x : 1 - fraction_x);
}

// The mixed second derivative between four taps. The other two are 0.
template <class V>
FLOWOPS_INLINE V Twist(const V (&taps)[4]) {
  return (taps[3] - taps[2]) - (taps[1] - taps[0]);
}

struct WarpGeometry {
  // y * width + x. Outside the image it is the nearest pixel's if `clamps`, and otherwise -1.
  FLOWOPS_INLINE int PixelAt(int y, int x, bool clamps) const {
    const int nearest_y = y < 0 ? 0 : y < height ? y : height - 1;
    const int nearest_x = x < 0 ? 0 : x < width ? x : width - 1;
    return clamps | ((nearest_y == y) & (nearest_x == x)) ? nearest_y * width + nearest_x : -1;
  }

  // The taps of (dx, dy), measured from the pixel (x, y) if positions are relative.
  FLOWOPS_INLINE WarpTaps TapsAt(int x, int y, float dx, float dy) const {
    const Cell column = Locate(x * relative, dx), row = Locate(y * relative, dy);
    const bool clamps = clamp & (dx == dx) & (dy == dy);  // NaN has no nearest edge
    const auto pixel = [&](int tap_y, int tap_x) { return PixelAt(tap_y, tap_x, clamps); };
    return {{pixel(row.index, column.index), pixel(row.index, column.index + 1),
             pixel(row.index + 1, column.index), pixel(row.index + 1, column.index + 1)},
            column.fraction,
            row.fraction};
  }

  int batch, height, width, channels;  // of the image
  int rows, columns;                   // of one image's positions; absolute ones form one row
  bool relative, clamp;
};

// (image, positions) -> samples
struct Warp : Description {
  Warp(const Attributes& attributes, const Shapes& inputs)
      : Warp(attributes, inputs, attributes.String("interpolation")) {}

  Shapes OutputShapes() const { return {samples}; }

  Shape image, positions, samples;
  StencilGeometry stencil;
  // Bilinear sampling of an image, with a zero or a clamped border, has kernels of its own.
  bool is_plain;
  WarpGeometry geometry;  // for those

 protected:
  Warp(const Attributes& attributes, const Shapes& inputs, const std::string& interpolation);

 private:
  void MatchShapes(bool relative);
  void DescribeStencil(bool relative, const std::string& interpolation, const std::string& border);
};

// (int32 labels, positions) -> the nearest labels. The kernels copy their bits as they do a
// float's.
struct WarpLabels : Warp {
  WarpLabels(const Attributes& attributes, const Shapes& inputs)
      : Warp(attributes, inputs, "nearest") {}
};

// (image, positions, gradient of the samples) -> gradients of the image and of the positions
struct WarpGrad : Warp {
  WarpGrad(const Attributes& attributes, const Shapes& inputs)
      : Warp(attributes, inputs),
        want_image(attributes.Bool("want_image")),
        want_positions(attributes.Bool("want_positions")),
        deterministic(attributes.Bool("deterministic")) {
    Match("gradient", inputs[2], "[N, ..., C]", samples);
  }

  Shapes OutputShapes() const {
    return {ShapeIfWanted(want_image, image), ShapeIfWanted(want_positions, positions)};
  }

  // The image's gradient is a splat of the incoming one. A GPU sums it by atomics, in float32,
  // unless it must be deterministic. Then a plain warp sorts and gathers, as softsplat does, and
  // any other sums 64-bit integers.
  SplatGrid Targets() const {
    return {geometry.batch, geometry.height, geometry.width, geometry.channels};
  }
  SplatSources Sources() const {
    return {geometry.batch, geometry.rows, geometry.columns, geometry.relative, deterministic};
  }
  int64_t ClampedPositionsBytes() const {
    return geometry.clamp ? positions.elements() * sizeof(float) : 0;
  }
  int64_t IntegerSumsBytes() const { return deterministic ? CeilDiv(image.elements(), 2) * 16 : 0; }

  int64_t ScratchBytes(Device device, DType type) const {
    if (device == Device::kCpu || !want_image || image.elements() == 0) return 0;
    if (deterministic && is_plain) {
      return ClampedPositionsBytes() + Sources().GpuScratchBytes(Targets());
    }
    return IntegerSumsBytes() + (type == DType::kFloat32 ? 0 : image.elements() * sizeof(float));
  }

  bool want_image, want_positions, deterministic;
};

// (the inputs of a plain WarpGrad, a direction for the positions) -> for each of those inputs, the
// gradient of <direction, the positions' gradient>. The last is the samples' slope in that
// direction. A GPU sums the first by atomics, so op determinism needs another way.
struct WarpGradGrad : Warp {
  WarpGradGrad(const Attributes& attributes, const Shapes& inputs)
      : Warp(attributes, inputs, "bilinear"),
        want_image(attributes.Bool("want_image")),
        want_positions(attributes.Bool("want_positions")),
        want_gradient(attributes.Bool("want_gradient")) {
    MatchImage("image", image);
    Match("gradient", inputs[2], "[N, ..., C]", samples);
    Match("direction", inputs[3], "[N, ..., 2]", positions);
  }

  Shapes OutputShapes() const {
    return {ShapeIfWanted(want_image, image), ShapeIfWanted(want_positions, positions),
            ShapeIfWanted(want_gradient, samples)};
  }

  bool want_image, want_positions, want_gradient;
};

inline Warp::Warp(const Attributes& attributes, const Shapes& inputs,
                  const std::string& interpolation)
    : image(inputs[0]), positions(inputs[1]) {
  const bool relative = attributes.Bool("relative");
  const std::string border = attributes.String("border");
  MatchShapes(relative);
  DescribeStencil(relative, interpolation, border);
  if (stencil.taps == 4 && image.rank() == 5) {
    Refuse("interpolation must be bilinear or nearest for a volume, got bicubic for ", image);
  }
  const StencilAxis &x = stencil.axes[0], &y = stencil.axes[1];
  is_plain = stencil.taps == 2 && stencil.dimensions == 2 && !x.period;
  geometry = {stencil.batch,
              y.size,
              x.size,
              stencil.channels,
              relative ? y.size : 1,
              relative ? x.size : stencil.count,
              relative,
              x.clamps};
}

inline void Warp::MatchShapes(bool relative) {
  const char* name = relative ? "flow" : "coords";
  if (!relative && positions.known_rank && positions.rank() < 2) {
    Refuse("coords must have shape [N, ..., 2], or [N, ..., 3] for a volume, got ", positions);
  }
  // An image of unknown rank has as many axes as a position has numbers.
  const int64_t dimensions = image.known_rank        ? image.rank() - 2
                             : !positions.known_rank ? kUnknown
                             : relative              ? positions.rank() - 2
                                                     : positions.dims.back();
  if (dimensions == kUnknown && !image.known_rank) {
    samples = positions = Match(name, positions, "", {});
    if (samples.known_rank) samples.dims.back() = kUnknown;
    return;
  }
  const bool is_volume = dimensions == 3;
  if (is_volume) {
    image = Match("image", image, "[N, D, H, W, C]", Shape(std::vector<int64_t>(5, kUnknown)));
    if (std::max({image[1], image[2], image[3]}) > kMaxSide) {
      Refuse("image may be at most ", kMaxSide, " voxels deep, high and wide, got ", image);
    }
  } else {
    if (image.known_rank && image.rank() != 4) {
      Refuse("image must have shape [N, H, W, C] or [N, D, H, W, C], got ", image);
    }
    image = MatchImage("image", image);
  }
  Shape want = relative ? image : positions;
  if (want.known_rank) {
    want.dims.front() = image[0];
    want.dims.back() = image.rank() - 2;
  }
  const char* layouts[2][2] = {{"[N, ..., 2]", "[N, ..., 3]"}, {"[N, H, W, 2]", "[N, D, H, W, 3]"}};
  samples = positions = Match(name, positions, layouts[relative][is_volume], want);
  if (samples.known_rank) samples.dims.back() = image.dims.back();
}

inline void Warp::DescribeStencil(bool relative, const std::string& interpolation,
                                  const std::string& border) {
  stencil = {};
  stencil.relative = relative;
  stencil.taps = interpolation == "nearest" ? 1 : interpolation == "bilinear" ? 2 : 4;
  stencil.cubic_slope = interpolation == "sharp_bicubic" ? -0.75f : -0.5f;
  if (image.elements() <= 0 || positions.elements() == kUnknown) return;  // no kernel will run
  stencil.dimensions = image.rank() - 2;
  stencil.batch = image[0];
  stencil.channels = image.dims.back();
  stencil.count = positions.elements() / stencil.batch / stencil.dimensions;
  int stride = stencil.channels;
  for (int axis = 0; axis < kMostAxes; ++axis) {
    const int size = axis < stencil.dimensions ? image[stencil.dimensions - axis] : 1;
    const int period = border == "wrap"        ? size
                       : border == "reflect"   ? std::max(2 * size - 2, 1)
                       : border == "symmetric" ? 2 * size
                                               : 0;
    stencil.axes[axis] = {size, stride, period, period - (border == "symmetric"),
                          border == "clamp"};
    stride *= size;
  }
}

}  // namespace flowops

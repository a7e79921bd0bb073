// Bilinear sampling of an image, at each pixel plus its flow or at absolute coordinates.
#pragma once

#include "core/bilinear.h"
#include "core/op.h"
#include "core/splat_grid.h"

namespace flowops {

// The four pixels around one position.
struct WarpTaps {
  int pixel[4];  // y * width + x, or -1 for a tap that counts as 0
  float fraction_x, fraction_y;
};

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
  Warp(const Attributes& attributes, const Shapes& inputs) {
    const bool relative = attributes.Bool("relative");
    image = MatchImage("image", inputs[0]);
    positions = inputs[1];
    if (relative) {
      positions = Match("flow", positions, "[N, H, W, 2]", {image[0], image[1], image[2], 2});
    } else if (positions.known_rank) {
      if (positions.rank() < 2) Refuse("coords must have shape [N, ..., 2], got ", positions);
      Shape want = positions;
      want.dims.front() = image[0];
      want.dims.back() = 2;
      positions = Match("coords", positions, "[N, ..., 2]", want);
    }
    samples = positions;
    if (samples.known_rank) samples.dims.back() = image[3];

    geometry.batch = image[0];
    geometry.height = image[1];
    geometry.width = image[2];
    geometry.channels = image[3];
    geometry.rows = relative ? image[1] : 1;
    geometry.columns = relative ? image[2] : image[0] > 0 ? positions.elements() / image[0] / 2 : 0;
    geometry.relative = relative;
    geometry.clamp = attributes.String("border") == "clamp";
  }

  Shapes OutputShapes() const { return {samples}; }

  Shape image, positions, samples;
  WarpGeometry geometry;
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
  // unless it must be deterministic: then it sorts and gathers, as softsplat does.
  SplatGrid Targets() const {
    return {geometry.batch, geometry.height, geometry.width, geometry.channels};
  }
  SplatSources Sources() const {
    return {geometry.batch, geometry.rows, geometry.columns, geometry.relative, deterministic};
  }
  int64_t ClampedPositionsBytes() const {
    return geometry.clamp ? positions.elements() * sizeof(float) : 0;
  }

  int64_t ScratchBytes(Device device, DType type) const {
    if (device == Device::kCpu || !want_image || image.elements() == 0) return 0;
    if (deterministic) return ClampedPositionsBytes() + Sources().GpuScratchBytes(Targets());
    return type == DType::kFloat32 ? 0 : image.elements() * sizeof(float);
  }

  bool want_image, want_positions, deterministic;
};

}  // namespace flowops

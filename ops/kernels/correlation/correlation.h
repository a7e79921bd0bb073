// Windowed correlation of two feature maps. Every public form of it maps onto these attributes.
#pragma once

#include <algorithm>

#include "core/cost_limits.h"
#include "core/op.h"

namespace flowops {

// Output o sums the pixels o * stride - padding + a * dilation of `first`, for a < kernel.
// Displacement i < patch pairs each with the pixel of `second` that is Shift(i) further on.
struct CorrelationAxis {
  FLOWOPS_INLINE int Shift(int i) const { return shift + i * step; }
  FLOWOPS_INLINE int Source(int output, int a) const {
    return output * stride - padding + a * dilation;
  }
  // The output whose tap `a` is `source`, or -1.
  FLOWOPS_INLINE int Output(int source, int a) const {
    const int scaled = source + padding - a * dilation;
    if (stride == 1) return Inside(scaled, outputs) ? scaled : -1;
    return scaled >= 0 && scaled % stride == 0 && scaled / stride < outputs ? scaled / stride : -1;
  }
  FLOWOPS_INLINE bool IsPointwise() const { return kernel == 1 && stride == 1 && padding == 0; }

  // Pixels `step` apart form a lattice, on which the displacements are consecutive.
  FLOWOPS_INLINE int Lattices() const { return step < size ? step : size; }
  FLOWOPS_INLINE int LatticeSize(int residue = 0) const { return CeilDiv(size - residue, step); }
  // The shift that leads from `second` back to `first`, with the displacements in reverse order.
  FLOWOPS_INLINE int MirroredShift() const { return -Shift(patch - 1); }

  int size, outputs, kernel, dilation, stride, padding, patch, step, shift;
};

struct CorrelationGeometry {
  FLOWOPS_INLINE int GroupChannels() const { return channels / groups; }
  FLOWOPS_INLINE int OutputChannels() const { return y.patch * x.patch * groups; }
  FLOWOPS_INLINE bool IsPointwise() const { return y.IsPointwise() && x.IsPointwise(); }
  FLOWOPS_INLINE int Offset(int n, int row, int column) const {
    return ((n * y.size + row) * x.size + column) * channels;
  }

  // Calls `body(offset in first, offset in second)` for the pixel pairs of one output.
  template <class Body>
  FLOWOPS_INLINE void ForEachPair(int n, int out_y, int out_x, int i, int j, Body body) const {
    for (int a = 0; a < y.kernel; ++a) {
      const int y1 = y.Source(out_y, a), y2 = y1 + y.Shift(i);
      if (!Inside(y1, y.size) || !Inside(y2, y.size)) continue;
      for (int b = 0; b < x.kernel; ++b) {
        const int x1 = x.Source(out_x, b), x2 = x1 + x.Shift(j);
        if (Inside(x1, x.size) && Inside(x2, x.size)) body(Offset(n, y1, x1), Offset(n, y2, x2));
      }
    }
  }

  // Calls `body(offset in the other map, weight)` for each pixel that (row, column) of `first`
  // (or of `second`) was multiplied with. The weight sums the gradients of the outputs concerned.
  template <class T, class Body>
  FLOWOPS_INLINE void ForEachPartner(bool of_second, const T* gradient, int n, int row, int column,
                                     int group, Body body) const {
    for (int i = 0; i < y.patch; ++i) {
      const int other_y = of_second ? row - y.Shift(i) : row + y.Shift(i);
      if (!Inside(other_y, y.size)) continue;
      for (int j = 0; j < x.patch; ++j) {
        const int other_x = of_second ? column - x.Shift(j) : column + x.Shift(j);
        if (!Inside(other_x, x.size)) continue;
        const T* channel = gradient + (i * x.patch + j) * groups + group;
        float weight = 0;
        for (int a = 0; a < y.kernel; ++a) {
          const int out_y = y.Output(of_second ? other_y : row, a);
          for (int b = 0; out_y >= 0 && b < x.kernel; ++b) {
            const int out_x = x.Output(of_second ? other_x : column, b);
            if (out_x < 0) continue;
            const int pixel = (n * y.outputs + out_y) * x.outputs + out_x;
            weight += static_cast<float>(channel[pixel * OutputChannels()]);
          }
        }
        if (weight != 0) body(Offset(n, other_y, other_x), weight * scale);
      }
    }
  }

  int batch, channels, groups;
  CorrelationAxis y, x;
  float scale;
};

// With a kernel, stride or padding, each cost is a sum of pointwise costs, and a GPU stores those.
// They may take no more room than the two maps, so it goes through the rows of the batch in passes,
// each of which stores its own rows, and some above and below them.
struct CorrelationPasses {
  static constexpr int kMaxPasses = 8;

  CorrelationPasses(const CorrelationGeometry& g, int rows_above, int rows_below)
      : above(std::clamp(rows_above, 0, g.y.size)), below(std::clamp(rows_below, 0, g.y.size)) {
    const int64_t rows = int64_t{g.batch} * g.y.size, pixels = rows * g.x.size;
    const double taps = 1.0 * g.batch * g.y.outputs * g.y.kernel * g.x.outputs * g.x.kernel;
    // A large stride would leave most of them unused.
    if (g.IsPointwise() || pixels == 0 || 4 * taps < pixels) return;
    const int64_t row_costs = int64_t{g.x.size} * g.OutputChannels();
    const int64_t stored = std::min(2 * pixels * g.channels, kMaxElements) / row_costs;
    const int64_t own = stored >= rows ? rows : stored - above - below;
    if (own * kMaxPasses < rows) return;
    own_rows = own;
    stored_costs = std::min(stored, rows) * row_costs;
  }

  int64_t ScratchBytes(Device device, DType type) const {
    return device == Device::kGpu ? stored_costs * SizeOf(type) : 0;
  }

  int above, below;
  int own_rows = 0;  // none if passes do not pay
  int64_t stored_costs = 0;
};

// (first, second) -> costs [N, Ho, Wo, patch rows * patch columns * groups]
struct Correlation : Description {
  static constexpr int kMaxKernel = 1024;

  Correlation(const Attributes& attributes, const Shapes& inputs) {
    features = Match("second", inputs[1], "[N, H, W, C]", MatchImage("first", inputs[0]));
    MatchImage("second", features);
    geometry.batch = features[0];
    geometry.channels = features[3];
    geometry.groups = attributes.Int("groups", 1, kMaxSide);
    if (features[3] != kUnknown && features[3] % geometry.groups) {
      Refuse("groups must divide the ", features[3], " channels, got ", geometry.groups);
    }
    geometry.y = ReadAxis(attributes, 0);
    geometry.x = ReadAxis(attributes, 1);
    CheckSize("one pixel's output", {geometry.y.patch, geometry.x.patch, geometry.groups});
    const Shape costs = OutputShapes()[0];
    CheckSize("the output", costs);
    CheckTaps(geometry.y.kernel, geometry.x.kernel, {costs.elements()});
    const double terms = 1.0 * geometry.y.kernel * geometry.x.kernel * geometry.GroupChannels();
    geometry.scale = attributes.Bool("mean") && terms > 0 ? 1 / terms : 1;
  }

  Shapes OutputShapes() const {
    return {{features[0], geometry.y.outputs, geometry.x.outputs, geometry.OutputChannels()}};
  }

  CorrelationPasses Passes() const {
    return {geometry, 0, (geometry.y.kernel - 1) * geometry.y.dilation};
  }
  int64_t ScratchBytes(Device device, DType type) const {
    return Passes().ScratchBytes(device, type);
  }

  Shape features;
  CorrelationGeometry geometry;

 private:
  CorrelationAxis ReadAxis(const Attributes& attributes, int index) const {
    CorrelationAxis axis;
    axis.size = features[1 + index];
    axis.kernel = attributes.Pair("kernel_size", 1, kMaxKernel)[index];
    axis.dilation = attributes.Pair("dilation", 1, kMaxSide / kMaxKernel)[index];
    axis.stride = attributes.Pair("stride", 1, kMaxSide)[index];
    axis.padding = attributes.Pair("padding", -kMaxSide, kMaxSide)[index];
    axis.patch = attributes.Pair("patch_size", 1, kMaxSide)[index];
    axis.step = attributes.Pair("dilation_patch", 1, kMaxSide / axis.patch)[index];
    axis.shift = attributes.Pair("first_shift", -kMaxSide, kMaxSide)[index];

    const int padded = axis.size + 2 * axis.padding, span = axis.dilation * (axis.kernel - 1) + 1;
    if (axis.size > 0 && padded < span) {
      Refuse("kernel_size spans ", span, " pixels, but first ", features, " is only ", padded,
             index == 0 ? " high" : " wide", " with a padding of ", axis.padding);
    }
    axis.outputs = axis.size == kUnknown ? kUnknown
                   : padded < span       ? 0
                                         : (padded - span) / axis.stride + 1;
    return axis;
  }
};

// (first, second, gradient of the costs) -> gradients of first and of second
struct CorrelationGrad : Correlation {
  CorrelationGrad(const Attributes& attributes, const Shapes& inputs)
      : Correlation(attributes, inputs),
        want_first(attributes.Bool("want_first")),
        want_second(attributes.Bool("want_second")) {
    Match("gradient", inputs[2], "[N, Ho, Wo, D]", Correlation::OutputShapes()[0]);
    CheckTaps(geometry.y.kernel, geometry.x.kernel,
              {features[0], features[1], features[2], geometry.OutputChannels()});
  }

  Shapes OutputShapes() const {
    return {ShapeIfWanted(want_first, features), ShapeIfWanted(want_second, features)};
  }

  CorrelationPasses Passes() const {
    return {geometry, -geometry.y.MirroredShift(), -geometry.y.shift};
  }
  int64_t ScratchBytes(Device device, DType type) const {
    return Passes().ScratchBytes(device, type);
  }

  bool want_first, want_second;
};

}  // namespace flowops

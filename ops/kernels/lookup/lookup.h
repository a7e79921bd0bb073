// RAFT's lookup in a pyramid, and its gradient.
#pragma once

#include <cmath>

#include "kernels/lookup/gpu_scratch.h"

namespace flowops {

constexpr int kMaxRadius = 256;

// (first map packed, second map's levels packed, their layout, coords) -> costs
struct CorrelationLookup : Description {
  CorrelationLookup(const Attributes& attributes, const Shapes& inputs)
      : second(PyramidLayout::Of(inputs[1], inputs[2])),
        first(second.OfFirst()),
        tf32(attributes.Bool("tf32")) {
    Match("the pyramid's first map", inputs[0], "[N, chunks, pixels, 16]", first.packed);
    const Shape& map = first.map;
    coords = Match("coords", inputs[3], "[N, h, w, 2]", {map[0], map[1], map[2], 2});
    const std::array<int, 2> radius = attributes.Pair("radius", 0, kMaxRadius);
    geometry = {first.geometry, second.geometry, 2 * radius[0] + 1, 2 * radius[1] + 1,
                1 / std::sqrt(static_cast<float>(map[3]))};
    costs = coords;
    costs.dims[3] = second.layout[4] == kUnknown ? kUnknown : geometry.PixelCosts();
  }

  Shapes OutputShapes() const { return {costs}; }

  int64_t ScratchBytes(Device device, DType) const {
    return device == Device::kCpu ? 0 : WindowOrder(geometry).Bytes();
  }

  PyramidLayout second, first;
  bool tf32;
  Shape coords, costs;
  LookupGeometry geometry;
};

// (the same, gradient of the costs) -> gradients of both packed tensors and of the coordinates
struct CorrelationLookupGrad : CorrelationLookup {
  CorrelationLookupGrad(const CorrelationLookup& lookup, bool first, bool second, bool coords)
      : CorrelationLookup(lookup), want_first(first), want_second(second), want_coords(coords) {}

  CorrelationLookupGrad(const Attributes& attributes, const Shapes& inputs)
      : CorrelationLookupGrad({attributes, inputs}, attributes.Bool("want_first"),
                              attributes.Bool("want_second"), attributes.Bool("want_coords")) {
    Match("gradient", inputs[4], "[N, h, w, costs]", costs);
  }

  Shapes OutputShapes() const {
    return {ShapeIfWanted(want_first, first.packed), ShapeIfWanted(want_second, second.packed),
            ShapeIfWanted(want_coords, coords)};
  }

  static int FirstAxisSource(int output) { return output == 2 ? 3 : output; }

  int64_t ScratchBytes(Device device, DType type) const {
    const int64_t for_products = CorrelationLookup::ScratchBytes(device, type);
    if (device == Device::kCpu || !(want_first || want_second)) return for_products;
    return std::max(for_products, GradientScratch(geometry, type).bytes);
  }

  bool want_first, want_second, want_coords;
};

}  // namespace flowops

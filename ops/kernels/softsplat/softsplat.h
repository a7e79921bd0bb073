// Moves an image along a flow, and weighs the pixels that land together.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/op.h"
#include "core/splat_grid.h"
#include "core/splat_rule.h"
#include "kernels/softsplat/gpu_tiles.h"

namespace flowops {

constexpr int kFewChannels = 3;  // up to which the CPU's scratch holds sums, not lists of taps

// (image, flow, metric or an empty tensor) -> the splatted image, and each pixel's SplatTotal
struct Softsplat : Description {
  Softsplat(const Attributes& attributes, const Shapes& inputs) {
    const std::string mode = attributes.String("mode");
    const std::string denominator = mode == "sum" ? "none" : attributes.String("denominator");
    rule.normalises = mode != "sum";
    rule.softmax = mode == "softmax";
    rule.has_holes = denominator == "exact" || denominator == "zeroeps";
    rule.adds = denominator == "addeps";
    rule.clips = denominator == "clipeps";
    rule.fixed_inverse = denominator == "exact" ? 0 : 1;
    rule.most_excess = std::log(denominator == "exact" ? 1e4f : 1e20f);

    image = MatchImage("image", inputs[0]);
    flow = Match("flow", inputs[1], "[N, H, W, 2]", {image[0], image[1], image[2], 2});
    const bool has_metric = rule.softmax || mode == "linear";
    metric = Match("metric", inputs[2], has_metric ? "[N, H, W, 1]" : "[0]",
                   ShapeIfWanted(has_metric, {flow[0], flow[1], flow[2], 1}));
    totals = ShapeIfWanted(rule.normalises, flow);
    grid = {static_cast<int>(image[0]), static_cast<int>(image[1]), static_cast<int>(image[2]),
            static_cast<int>(image[3])};
    sources = {grid.batch, grid.height, grid.width, true, attributes.Bool("deterministic")};
  }

  Shapes OutputShapes() const { return {image, totals}; }
  static int FirstAxisSource(int) { return 0; }

  int64_t ScratchBytes(Device device, DType) const {
    if (image.elements() == 0) return 0;
    if (device == Device::kCpu)
      return int64_t{grid.Pixels()} * (grid.channels <= kFewChannels ? 16 : 40);
    return std::max(sources.GpuScratchBytes(grid), FitsTiles() ? SplatTiles(grid).bytes : 0);
  }

  bool FitsTiles() const {
    return grid.channels <= SplatTiles::kChannels && !sources.ordered &&
           grid.Pixels() <= SplatTiles::kMostSources;
  }

  Shape image, flow, metric, totals;
  SplatGrid grid;
  SplatSources sources;
  SplatRule rule;
};

// (image, flow, metric, the splatted image in float32, totals, gradient of the splatted image)
// -> gradients of the image, the flow and the metric
struct SoftsplatGrad : Softsplat {
  SoftsplatGrad(const Attributes& attributes, const Shapes& inputs)
      : Softsplat(attributes, inputs),
        want_image(attributes.Bool("want_image")),
        want_flow(attributes.Bool("want_flow")),
        want_metric(attributes.Bool("want_metric")) {
    if (rule.normalises && (want_flow || want_metric)) {
      Match("splatted", inputs[3], "[N, H, W, C]", image);
    }
    Match("totals", inputs[4], "[N, H, W, 2]", totals);
    Match("gradient", inputs[5], "[N, H, W, C]", image);
  }

  Shapes OutputShapes() const {
    return {ShapeIfWanted(want_image, image), ShapeIfWanted(want_flow, flow),
            ShapeIfWanted(want_metric, metric)};
  }
  static int FirstAxisSource(int output) { return output; }
  int64_t ScratchBytes(Device, DType) const { return 0; }

  bool want_image, want_flow, want_metric;
};

}  // namespace flowops

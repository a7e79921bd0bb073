// RAFT's upsampling: each fine pixel is a softmax-weighted mean of 3 x 3 coarse ones.
#pragma once

#include "core/op.h"

namespace flowops {

constexpr int kNeighbours = 9;
constexpr int kMaxUpsampling = 256;

struct ConvexGeometry {
  FLOWOPS_INLINE int Pixels() const { return batch * height * width; }
  FLOWOPS_INLINE int Subpixels() const { return factor * factor; }

  // The k-th neighbour of `pixel`, which lies at (y, x), or -1 outside the image.
  FLOWOPS_INLINE int Neighbour(int pixel, int y, int x, int k) const {
    const int dy = k / 3 - 1, dx = k % 3 - 1;
    return Inside(y + dy, height) && Inside(x + dx, width) ? pixel + dy * width + dx : -1;
  }

  // Where sub-pixel (i, j) starts in the output. `row` counts the rows of the whole batch.
  FLOWOPS_INLINE int FineOffset(int row, int x, int i, int j) const {
    return (((row * factor + i) * width + x) * factor + j) * channels;
  }

  // One value of the flow's gradient, from `shares`: what each pixel sends to each neighbour.
  FLOWOPS_INLINE float CollectShares(const float* shares, int index) const {
    const int pixel = index / channels, y = pixel / width % height, x = pixel % width;
    float total = 0;
    for (int k = 0; k < kNeighbours; ++k) {
      const int64_t sender = Neighbour(pixel, y, x, kNeighbours - 1 - k);
      if (sender >= 0) total += shares[(sender * channels + index % channels) * kNeighbours + k];
    }
    return factor * total;
  }

  int batch, height, width, channels, factor;
};

// (flow, mask) -> upsampled flow
struct ConvexUpsample : Description {
  ConvexUpsample(const Attributes& attributes, const Shapes& inputs) {
    const int factor = attributes.Int("factor", 1, kMaxUpsampling);
    flow = MatchImage("flow", inputs[0]);
    mask = Match("mask", inputs[1], "[N, H, W, 9 * factor * factor]",
                 {flow[0], flow[1], flow[2], kNeighbours * factor * factor});
    const auto enlarged = [&](int64_t size) { return size == kUnknown ? size : size * factor; };
    upsampled = {mask[0], enlarged(mask[1]), enlarged(mask[2]), flow[3]};
    geometry.batch = flow[0];
    geometry.height = flow[1];
    geometry.width = flow[2];
    geometry.channels = flow[3];
    geometry.factor = factor;
  }

  Shapes OutputShapes() const { return {upsampled}; }

  Shape flow, mask, upsampled;
  ConvexGeometry geometry;
};

// (flow, mask, gradient of the upsampled flow) -> gradients of the flow and of the mask
struct ConvexUpsampleGrad : ConvexUpsample {
  ConvexUpsampleGrad(const Attributes& attributes, const Shapes& inputs)
      : ConvexUpsample(attributes, inputs),
        want_flow(attributes.Bool("want_flow")),
        want_mask(attributes.Bool("want_mask")) {
    Match("gradient", inputs[2], "[N, factor * H, factor * W, C]", upsampled);
  }

  Shapes OutputShapes() const {
    return {ShapeIfWanted(want_flow, flow), ShapeIfWanted(want_mask, mask)};
  }

  // The shares, [N, H, W, C, 9].
  int64_t ScratchBytes(Device, DType) const {
    return want_flow ? flow.elements() * kNeighbours * sizeof(float) : 0;
  }

  bool want_flow, want_mask;
};

}  // namespace flowops

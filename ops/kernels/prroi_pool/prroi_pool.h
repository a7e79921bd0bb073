// Precise RoI pooling: the exact mean of the bilinear surface over each bin of each box.
#pragma once

#include <cfloat>

#include "core/op.h"
#include "kernels/prroi_pool/box.h"

namespace flowops {

constexpr int kRoiColumns = 5, kCorners = 4;

struct Box {
  static constexpr int kEmpty = -1;     // padding, or without a finite, positive area
  static constexpr int kBadImage = -2;  // past the batch, or NaN

  int image;
  BoxAxis x, y;
};

struct PoolGeometry {
  // `roi` is (batch index, x1, y1, x2, y2).
  FLOWOPS_INLINE Box BoxOf(const float* roi) const {
    const auto axis = [&](double near, double far, const PoolAxis& along) {
      return BoxAxis{near * scale, (far - near) * scale * along.bin_share};
    };
    const auto ordered = [](float near, float far) {
      return -FLT_MAX <= near && near < far && far <= FLT_MAX;
    };
    const bool empty = roi[0] < 0 || !ordered(roi[1], roi[3]) || !ordered(roi[2], roi[4]);
    const int image = !(double{roi[0]} < batch) ? Box::kBadImage
                      : empty                   ? Box::kEmpty
                                                : static_cast<int>(roi[0]);
    return {image, axis(roi[1], roi[3], x), axis(roi[2], roi[4], y)};
  }

  FLOWOPS_INLINE int BinsPerBox() const { return y.bins * x.bins; }

  int batch, channels, boxes;
  float scale;
  PoolAxis x, y;
};

// (features, rois) -> pooled
struct PrroiPool : Description {
  PrroiPool(const Attributes& attributes, const Shapes& inputs) {
    const auto [rows, columns] = attributes.Pair("output_size", 1, kMaxSide);
    const float scale = attributes.Float("spatial_scale");
    if (!(scale >= FLT_MIN && scale <= FLT_MAX)) {  // a kernel would flush less to 0
      Refuse("spatial_scale must be positive and finite, got ", std::to_string(scale));
    }
    features = MatchImage("features", inputs[0]);
    rois = Match("rois", inputs[1], "[R, 5]", {kUnknown, kRoiColumns});
    pooled = {rois[0], rows, columns, features[3]};
    geometry.batch = features[0];
    geometry.channels = features[3];
    geometry.boxes = rois[0];
    geometry.scale = scale;
    geometry.x = {static_cast<int>(features[2]), columns, 1.0 / columns};
    geometry.y = {static_cast<int>(features[1]), rows, 1.0 / rows};
  }

  Shapes OutputShapes() const { return {pooled}; }
  static int FirstAxisSource(int) { return 1; }

  Shape features, rois, pooled;
  PoolGeometry geometry;
};

// (features, rois, gradient of the pooled) -> gradients of the features and of the rois
struct PrroiPoolGrad : PrroiPool {
  PrroiPoolGrad(const Attributes& attributes, const Shapes& inputs)
      : PrroiPool(attributes, inputs),
        want_features(attributes.Bool("want_features")),
        want_rois(attributes.Bool("want_rois")) {
    Match("gradient", inputs[2], "[R, Ph, Pw, C]", pooled);
  }

  Shapes OutputShapes() const {
    return {ShapeIfWanted(want_features, features), ShapeIfWanted(want_rois, rois)};
  }
  static int FirstAxisSource(int output) { return output; }

  // Each bin's part of its corners' gradients.
  int64_t ScratchBytes(Device device, DType) const {
    if (device == Device::kCpu || !want_rois || pooled.elements() == 0) return 0;
    return pooled.elements() / pooled[3] * kCorners * sizeof(float);
  }

  bool want_features, want_rois;
};

}  // namespace flowops

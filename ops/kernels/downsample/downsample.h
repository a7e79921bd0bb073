// The mean of each square block of pixels.
#pragma once

#include "core/op.h"

namespace flowops {

// The images of a batch are stacked, since no block spans two.
struct BlockGrid {
  FLOWOPS_INLINE int FineRowSize() const { return columns * scale * channels; }
  FLOWOPS_INLINE float Share() const { return 1 / (static_cast<float>(scale) * scale); }

  int rows, columns;  // of blocks
  int channels, scale;
};

// image -> means
struct Downsample : Description {
  Downsample(const Attributes& attributes, const Shapes& inputs) {
    const int scale = attributes.Int("scale", 1, kMaxSide);
    const Shape image = means = MatchImage("image", inputs[0]);
    for (int axis : {1, 2}) {
      if (image[axis] == kUnknown) continue;
      if (image[axis] % scale) {
        Refuse("image must have a height and width that are multiples of scale ", scale, ", got ",
               image);
      }
      means.dims[axis] /= scale;
    }
    grid = {static_cast<int>(means[0] * means[1]), static_cast<int>(means[2]),
            static_cast<int>(means[3]), scale};
  }

  Shapes OutputShapes() const { return {means}; }

  Shape means;
  BlockGrid grid;
};

// gradient of the means -> gradient of the image
struct DownsampleGrad : Description {
  DownsampleGrad(const Attributes& attributes, const Shapes& inputs) {
    const int scale = attributes.Int("scale", 1, kMaxSide);
    image = MatchImage("gradient", inputs[0]);
    for (int axis : {1, 2}) {
      if (image[axis] != kUnknown) image.dims[axis] *= scale;
    }
    grid = Downsample(attributes, {image}).grid;
  }

  Shapes OutputShapes() const { return {image}; }

  Shape image;
  BlockGrid grid;
};

}  // namespace flowops

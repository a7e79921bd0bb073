// The taps of a position, for every interpolation and border. A stencil is separable: along each
// axis it has K taps, which is 1 for nearest, 2 for linear and 4 for cubic sampling.
#pragma once

#include <type_traits>

#include "core/bilinear.h"

namespace flowops {

constexpr int kMostAxes = 3;  // x, y, z

// Cubic sampling is for images only.
template <int K>
constexpr int kPlanesOf = K == 2 ? 2 : 1;

// The first tap of a position in the cell of `index` and `fraction`.
template <int K>
FLOWOPS_INLINE int FirstTap(int index, float fraction) {
  return K == 1 ? index + (fraction >= 0.5f) : index - (K / 2 - 1);
}

// One axis of the image, and what lies beyond its ends.
struct StencilAxis {
  template <int K>
  FLOWOPS_INLINE bool Holds(int first) const {
    return (first >= 0) & (first <= size - K);
  }

  // Finds the taps from `first` on, as offsets in elements, and says whether any of them counts.
  // One that does not count has `kept` 0 and still lies in the image, so reading needs no branch.
  template <int K>
  FLOWOPS_INLINE bool Fold(int first, float position, int (&offsets)[K], float (&kept)[K]) const {
    int place = period ? first % period + (first < 0 ? period : 0) : first;
    for (int k = 0; k < K; ++k, ++place) {
      if (period && place == period) place = 0;
      const int beyond = period ? mirror - place : place < 0 ? 0 : size - 1;
      offsets[k] = (Inside(place, size) ? place : beyond) * stride;
      kept[k] = period || clamps || Inside(place, size);
    }
    // Locate moves a position beyond kFar, which only a periodic border would notice.
    constexpr float kFar = 4.0f * kMaxSide;
    if (period) return -kFar < position && position < kFar;
    return clamps ? position == position : first > -K && first < size;
  }

  int size, stride;
  int period;  // after which the border repeats the image, or 0
  int mirror;  // within a period, a place past the image shows the pixel mirror - place
  bool clamps;
};

// The weights of one axis's taps. V is a float, or a vector with a lane for each position.
template <int K, class V>
struct AxisWeights {
  // Keys' cubic has the slope `a` at a distance of one pixel.
  FLOWOPS_INLINE void Set(V fraction, float a) {
    const V t = fraction, s = 1 - fraction;
    if constexpr (K == 1) {
      weights[0] = V{} + 1;
    } else if constexpr (K == 2) {
      weights[0] = s, weights[1] = t;
    } else {
      weights[0] = a * t * s * s;
      weights[1] = ((a + 2) * t - (a + 3)) * t * t + 1;
      weights[2] = ((a + 2) * s - (a + 3)) * s * s + 1;
      weights[3] = a * s * t * t;
      slopes[0] = a * s * (1 - 3 * t);
      slopes[2] = (2 * (a + 3) - 3 * (a + 2) * s) * s;
      slopes[3] = a * t * (2 - 3 * t);
    }
    for (V& keep : kept) keep = V{} + 1;
  }

  // Call it after changing `kept`.
  FLOWOPS_INLINE void DropOthers() {
    for (int k = 0; k < K; ++k) weights[k] *= kept[k];
  }

  FLOWOPS_INLINE V Blend(const V (&values)[K]) const {
    V sum = weights[0] * values[0];
    for (int k = 1; k < K; ++k) sum += weights[k] * values[k];
    return sum;
  }

  // Slopes sum to 0. Taking differences first makes that exact where the values are equal.
  FLOWOPS_INLINE V Slope(const V (&values)[K]) const {
    const auto rise = [&](int k) { return kept[k] * values[k] - kept[1] * values[1]; };
    if constexpr (K == 2) return -rise(0);
    if constexpr (K == 4) return slopes[0] * rise(0) + slopes[2] * rise(2) + slopes[3] * rise(3);
  }

  V weights[K], slopes[K], kept[K];
};

// The slopes in x, y and z of the surface through `values`, which are [z][y][x].
template <int K, class V>
FLOWOPS_INLINE void SurfaceSlopes(const AxisWeights<K, V> (&axes)[kMostAxes],
                                  const V (&values)[kPlanesOf<K>][K][K], V (&slopes)[kMostAxes]) {
  V planes[kPlanesOf<K>], along_x[kPlanesOf<K>], along_y[kPlanesOf<K>];
  for (int z = 0; z < kPlanesOf<K>; ++z) {
    V rows[K], row_slopes[K];
    for (int y = 0; y < K; ++y) {
      rows[y] = axes[0].Blend(values[z][y]);
      row_slopes[y] = axes[0].Slope(values[z][y]);
    }
    planes[z] = axes[1].Blend(rows);
    along_x[z] = axes[1].Blend(row_slopes);
    along_y[z] = axes[1].Slope(rows);
  }
  if constexpr (kPlanesOf<K> == 1) {
    slopes[0] = along_x[0], slopes[1] = along_y[0], slopes[2] = V{};
  } else {
    slopes[0] = axes[2].Blend(along_x), slopes[1] = axes[2].Blend(along_y);
    slopes[2] = axes[2].Slope(planes);
  }
}

struct StencilGeometry {
  // Calls `body` with the taps along one axis, as an integral_constant.
  template <class Body>
  void WithTaps(Body body) const {
    if (taps == 1) return body(std::integral_constant<int, 1>{});
    if (taps == 2) return body(std::integral_constant<int, 2>{});
    body(std::integral_constant<int, 4>{});
  }

  FLOWOPS_INLINE int ImageSize() const { return axes[2].size * axes[2].stride; }

  StencilAxis axes[kMostAxes];  // an image is a volume one voxel deep, read at z = 0
  int dimensions;               // the numbers in a position: 2 or 3
  int batch, channels;
  int count;  // the positions of one image
  int taps;
  float cubic_slope;
  bool relative;
};

}  // namespace flowops

// The arithmetic of splatting, which both devices share.
#pragma once

#include <cfloat>

#include "core/bilinear.h"
#include "core/exp.h"

namespace flowops {

// The weight of the pixel before (side 0) or after (side 1) a position, with `whole` the floor of
// `offset`. Neither is 1 minus the other, which would cost a small weight its precision.
template <class V>
FLOWOPS_INLINE V SideWeight(int side, V offset, V whole) {
  return side ? offset - whole : (whole + 1) - offset;
}

// Smaller weights count as 0: they have no reciprocal, and a CPU flushes them anyway.
constexpr float kLeastWeight = FLT_MIN;

// The four pixels that a source lands between. Tap 2j + i is j down and i to the right.
struct SplatTaps {
  FLOWOPS_INLINE SplatTaps(int x, int y, float dx, float dy)
      : left(Locate(x, dx).index),
        top(Locate(y, dy).index),
        across{SideWeight<float>(0, dx, left - x), SideWeight<float>(1, dx, left - x)},
        down{SideWeight<float>(0, dy, top - y), SideWeight<float>(1, dy, top - y)} {}

  // y * width + x, or -1 outside the rows [begin, end) of the image.
  FLOWOPS_INLINE int Pixel(int tap, int begin, int end, int width) const {
    const int y = top + tap / 2, x = left + tap % 2;
    return Inside(y - begin, end - begin) & Inside(x, width) ? y * width + x : -1;
  }

  // These mean nothing for a tap outside the image.
  FLOWOPS_INLINE float Weight(int tap) const { return across[tap % 2] * down[tap / 2]; }
  FLOWOPS_INLINE float SlopeX(int tap) const { return tap % 2 ? down[tap / 2] : -down[tap / 2]; }
  FLOWOPS_INLINE float SlopeY(int tap) const {
    return tap / 2 ? across[tap % 2] : -across[tap % 2];
  }

  int left, top;
  float across[2], down[2];
};

// What a target pixel keeps for the backward pass.
struct alignas(8) SplatTotal {
  float largest;  // metric among its sources under softmax; otherwise, and in a hole, 0
  float weight;   // the sum over its sources, relative to exp(largest)
};

constexpr float kNoMetric = -FLT_MAX;  // `largest` before any source has arrived

// How one tap's target passes its gradient g back to a source of value v. With
// pull = the sum over channels of g * (v - follows * output), the source's gradients are
// share * g, the tap's slopes times to_flow * pull, and to_metric * pull.
struct TapGradient {
  float share, to_flow, to_metric, follows;
};

// A mode and its denominator, spelt as numbers so that loops over pixels vectorise.
struct SplatRule {
  FLOWOPS_INLINE float Mass(float metric, float largest) const {
    const float excess = metric - largest;
    const float soft = Exp(excess > most_excess ? most_excess : excess);
    return softmax ? soft : metric;
  }

  FLOWOPS_INLINE static bool IsHole(float weight) {
    return (weight < 0 ? -weight : weight) < kLeastWeight;
  }

  FLOWOPS_INLINE SplatTotal Settle(SplatTotal total) const {
    return {IsHole(total.weight) | !softmax ? 0 : total.largest, total.weight};
  }

  struct Divisor {
    float value, inverse;
    float follows;  // its slope in the weight, 0 or 1
  };

  FLOWOPS_INLINE Divisor DivisorOf(SplatTotal total) const {
    float epsilon = 0;
    if (adds | clips) epsilon = 1e-7f * Exp(-total.largest > 88 ? 88 : -total.largest);
    const bool clipped = clips & (total.weight < epsilon);
    const bool fixed = (has_holes & IsHole(total.weight)) | !normalises;
    const float value = clipped ? epsilon : total.weight + adds * epsilon;
    return {value, fixed ? fixed_inverse : 1 / value, clipped | fixed ? 0.0f : 1.0f};
  }

  FLOWOPS_INLINE TapGradient GradientOf(float weight, float metric, SplatTotal total) const {
    const Divisor divisor = DivisorOf(total);
    const float mass = Mass(metric, total.largest), share = weight * mass * divisor.inverse;
    // A target's only source sets its value whatever the weight. Its pull is rounding error,
    // which a small weight would magnify.
    const float gain =
        (divisor.follows > 0) & (weight * mass == divisor.value) ? 0 : divisor.inverse;
    return {share, mass * gain, (softmax ? weight * mass : weight) * gain, divisor.follows};
  }

  int normalises, softmax, has_holes, adds, clips;  // 0 or 1
  float fixed_inverse;                              // in a hole, or everywhere for a plain sum
  float most_excess;  // caps the mass of a tap of weight 0, which did not count towards `largest`
};

}  // namespace flowops

// Random numbers that depend on a seed alone.
#pragma once

#include "kernels/worlds/vectors.h"

namespace flowops::worlds {

FLOWOPS_INLINE uint32_t Scramble(uint32_t bits) {
  bits = (bits ^ bits >> 16) * 0x7feb352du;
  bits = (bits ^ bits >> 15) * 0x846ca68bu;
  return bits ^ bits >> 16;
}

// Strictly between 0 and 1.
FLOWOPS_INLINE float HashedShare(uint32_t bits) {
  return OneAndFraction(Scramble(bits) >> 9) - (1 - 0x1p-24f);
}

// Compilers evaluate operands and arguments in different orders. So an expression may draw from
// the same dice twice only between braces, or across ?:, && and ||.
class Dice {
 public:
  FLOWOPS_INLINE Dice(uint32_t seed, uint32_t stream)
      : state_(Scramble(Scramble(seed) + stream * kStep)) {}

  FLOWOPS_CALLED float Uniform(float low = 0, float high = 1) {
    return low + (high - low) * HashedShare(state_ += kStep);
  }
  FLOWOPS_CALLED float LogUniform(float low, float high) {
    return low * Power(high / low, Uniform());
  }
  // Bell-shaped, with a deviation of 1, but never beyond 3.
  FLOWOPS_CALLED float Spread() {
    const float even = Uniform(-1, 1), cube = even * even * even;
    return even * (1.15f + 1.55f * cube * cube);
  }
  FLOWOPS_INLINE bool Chance(float probability) { return Uniform() < probability; }
  FLOWOPS_INLINE float Sign() { return Chance(0.5f) ? 1 : -1; }
  FLOWOPS_INLINE int Below(int count) { return Scramble(state_ += kStep) % count; }
  // Uniform with the given probability, and otherwise 0.
  FLOWOPS_INLINE float Sometimes(float probability, float low, float high) {
    return Chance(probability) ? Uniform(low, high) : 0;
  }

  FLOWOPS_CALLED Vec3 Uniform3(float low, float high) {
    return {Uniform(low, high), Uniform(low, high), Uniform(low, high)};
  }
  FLOWOPS_CALLED Vec3 LogUniform3(float low, float high) {
    return {LogUniform(low, high), LogUniform(low, high), LogUniform(low, high)};
  }
  FLOWOPS_CALLED Vec3 Spread3() { return {Spread(), Spread(), Spread()}; }
  // In any direction, and of any length up to `longest`.
  FLOWOPS_CALLED Vec3 Step(float longest) {
    const Vec3 direction = Unit(Spread3());
    return direction * Uniform(0, longest);
  }

 private:
  static constexpr uint32_t kStep = 0x9e3779b9u;
  uint32_t state_;
};

}  // namespace flowops::worlds

// Finds what a ray meets. Each axis is cut into strips, and each strip has a bit for every solid
// that reaches it, so a ray tries only the solids of the two strips that it lies in.
#pragma once

#include "kernels/worlds/stage.h"

namespace flowops::worlds {

constexpr int kStrips = 64, kWords = kSolids / 32;

struct Strips {
  uint32_t words[kAxes][kStrips][kWords];
};

FLOWOPS_INLINE int StripOf(const World& world, int axis, float position) {
  const float extent = axis == kColumns ? world.settings.width : world.settings.height;
  // Across the sunlight the strips are narrow near the camera, and reach to infinity.
  const float share = axis < kSunU ? position / extent
                                   : 0.5f + 0.5f * position / (fabsf(position) + 2 * world.depth);
  return static_cast<int>(Clamp(share * kStrips, 0, kStrips - 1));
}

FLOWOPS_INLINE uint32_t SolidsInStrip(const Stage& stage, int axis, int strip, int word) {
  const float extent = axis == kColumns ? stage.world.settings.width : stage.world.settings.height;
  uint32_t bits = 0;
  for (int bit = 0; bit < 32; ++bit) {
    const Span span = stage.solids[32 * word + bit].spans[axis];
    const bool matters =
        span.low <= span.high && (axis >= kSunU || (span.high > -1 && span.low < extent));
    if (matters && StripOf(stage.world, axis, span.low) <= strip &&
        strip <= StripOf(stage.world, axis, span.high)) {
      bits |= 1u << bit;
    }
  }
  return bits;
}

FLOWOPS_INLINE int LowestBit(uint32_t bits) {
#if defined(__CUDACC__) && defined(__CUDA_ARCH__)
  return __ffs(bits) - 1;
#else
  return __builtin_ctz(bits);
#endif
}

// The solids at one position along `axis`, and another along the next axis.
struct Candidates {
  FLOWOPS_INLINE Candidates(const World& world, const Strips& strips, int axis, float a, float b)
      : first(strips.words[axis][StripOf(world, axis, a)]),
        second(strips.words[axis + 1][StripOf(world, axis + 1, b)]) {
    for (int word = 0; word < kWords; ++word) used |= (Word(word) != 0) << word;
  }

  FLOWOPS_INLINE uint32_t Word(int word) const { return first[word] & second[word]; }

  const uint32_t *first, *second;
  uint32_t used = 0;  // a bit for each word that has any
};

// Smooth, from 0 to 1, with features of about one unit.
FLOWOPS_INLINE float Noise(Vec3 point) {
  const int x = Floor(point.x), y = Floor(point.y), z = Floor(point.z);
  const Vec3 within = point - Vec3{1.f * x, 1.f * y, 1.f * z};
  const Vec3 high = within * within * (Even(3) - within * 2), low = Even(1) - high;
  float sum = 0;
  for (unsigned c = 0; c < 8; ++c) {
    const uint32_t node =
        (x + (c & 1)) * 73856093u ^ (y + (c >> 1 & 1)) * 19349663u ^ (z + (c >> 2)) * 83492791u;
    sum += HashedShare(node) * (c & 1 ? high : low).x * (c & 2 ? high : low).y *
           (c & 4 ? high : low).z;
  }
  return sum;
}

// Whether the surface has no hole at a point of the form.
FLOWOPS_CALLED bool IsWhole(const Solid& solid, Vec3 point) {
  const Cutout& cutout = solid.cutout;
  const Vec3 scaled = point * solid.half * cutout.frequency;
  if (cutout.pattern == Cutout::kLeaves) {
    const float coarse = 0.7f * Noise(scaled + Even(solid.look.offset));
    return coarse > cutout.level ||
           (coarse + 0.3f > cutout.level && coarse + 0.3f * Noise(scaled * 2.7f) > cutout.level);
  }
  const float along = scaled.x + scaled.z;
  return along - Floor(along) < cutout.level || fabsf(point.y) > 0.85f;
}

// Narrows `inside` to where origin + t * direction is between -1 and 1.
FLOWOPS_INLINE void KeepBetweenFaces(float origin, float direction, Span& inside) {
  const float inverse = Inverse(direction), middle = -origin * inverse, half = fabsf(inverse);
  inside = {Max(middle - half, inside.low), Min(middle + half, inside.high)};
}

// The least t within `range` at which origin + t * direction, in the form's coordinates, is on the
// solid's surface. Without one, it is `range.high`.
FLOWOPS_INLINE float Meet(const Solid& solid, Vec3 origin, Vec3 direction, Span range) {
  Span inside{-1e30f, 1e30f};
  if (solid.form != Form::kBox) {
    const Vec3 round{1, solid.form == Form::kBall ? 1.f : 0.f, 1};
    const Vec3 from = origin * round, along = direction * round;
    const float inverse = Inverse(Dot(along, along) + 1e-20f), middle = -Dot(from, along) * inverse;
    const Vec3 closest = from + along * middle;
    const float depth = 1 - Dot(closest, closest);
    if (depth < 0) return range.high;
    const float half = Root(depth * inverse);
    inside = {middle - half, middle + half};
  }
  if (solid.form != Form::kBall) KeepBetweenFaces(origin.y, direction.y, inside);
  if (solid.form == Form::kBox) {
    KeepBetweenFaces(origin.x, direction.x, inside);
    KeepBetweenFaces(origin.z, direction.z, inside);
  }
  if (!(inside.low <= inside.high && inside.low < range.high)) return range.high;
  if (!solid.cutout.pattern) return inside.low > range.low ? inside.low : range.high;
  if (inside.low > range.low && IsWhole(solid, origin + direction * inside.low)) return inside.low;
  const bool far_side = inside.high > range.low && inside.high < range.high &&
                        IsWhole(solid, origin + direction * inside.high);
  return far_side ? inside.high : range.high;
}

struct Ray {
  Vec3 origin, direction;
  float moment = 0;  // from -0.5 to 0.5 through the exposure
};

FLOWOPS_INLINE Affine ToForm(const Solid& solid, float moment) {
  return moment ? AddScaled(solid.to_form, moment, solid.to_form_change) : solid.to_form;
}

struct Hit {
  int solid;  // -1 for the sky
  float distance;
};

// The nearest of the candidates but `ignored`.
FLOWOPS_INLINE Hit Cast(const Stage& stage, Candidates candidates, const Ray& ray, float nearest,
                        int ignored = -1) {
  Hit hit{-1, kFarthest};
  for (uint32_t words = candidates.used; words; words &= words - 1) {
    const int word = LowestBit(words);
    for (uint32_t bits = candidates.Word(word); bits; bits &= bits - 1) {
      const int index = 32 * word + LowestBit(bits);
      const Solid& solid = stage.solids[index];
      const Affine to_form = ToForm(solid, ray.moment);
      const float distance = Meet(solid, to_form * ray.origin, to_form.linear * ray.direction,
                                  {nearest, hit.distance});
      if (distance < hit.distance && index != ignored) hit = {index, distance};
    }
  }
  return hit;
}

}  // namespace flowops::worlds

// Where the point that a pixel's centre shows lies at another time, and whether it can be seen.
#pragma once

#include "kernels/worlds/rays.h"

namespace flowops::worlds {

enum Sight { kBehindCamera, kHidden, kVisible };

struct Label {
  float dx, dy;
  Sight sight;
};

struct Landmark {
  int solid;  // -1 for the sky
  Vec3 at;    // in its form, or for the sky a direction in the world
};

FLOWOPS_INLINE Hit LookThrough(const Stage& stage, const Strips& strips, float x, float y) {
  const Candidates candidates(stage.world, strips, kColumns, x, y);
  return Cast(stage, candidates, {{}, stage.lens.Ray(x, y)}, kNearest);
}

FLOWOPS_INLINE Landmark LandmarkAt(const Stage& stage, const Strips& strips, int x, int y) {
  const Hit hit = LookThrough(stage, strips, x, y);
  const Vec3 ray = stage.lens.Ray(x, y);
  if (hit.solid < 0) return {-1, stage.to_world.linear * ray};
  return {hit.solid, stage.solids[hit.solid].to_form * (ray * hit.distance)};
}

// Of the landmark of pixel (x, y), on a later or an earlier stage.
FLOWOPS_INLINE Label Follow(Landmark landmark, int x, int y, const Stage& stage,
                            const Strips& strips) {
  const bool is_sky = landmark.solid < 0;
  const Vec3 point = is_sky ? Transposed(stage.to_world.linear) * landmark.at
                            : stage.solids[landmark.solid].to_camera * landmark.at;
  if (!(point.z > kNearest)) return {0, 0, kBehindCamera};
  const Vec3 pixel = stage.lens.Project(point);
  const Settings& frame = stage.world.settings;
  bool visible = pixel.x >= -0.5f && pixel.x <= frame.width - 0.5f && pixel.y >= -0.5f &&
                 pixel.y <= frame.height - 0.5f;
  if (visible) {
    const Hit hit = LookThrough(stage, strips, pixel.x, pixel.y);
    visible = is_sky ? hit.solid < 0 : hit.distance > 0.999f * point.z;
  }
  return {pixel.x - x, pixel.y - y, visible ? kVisible : kHidden};
}

}  // namespace flowops::worlds

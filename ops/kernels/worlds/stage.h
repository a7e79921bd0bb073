// A scene at one time, in its camera's coordinates.
#pragma once

#include "kernels/worlds/parts.h"

namespace flowops::worlds {

constexpr float kNearest = 0.12f;  // what is nearer to the camera is not drawn
constexpr float kFarthest = 1e4f;

struct Lens {
  // To a depth of 1.
  FLOWOPS_INLINE Vec3 Ray(float x, float y) const {
    return {(x - centre_x) * pixel, (y - centre_y) * pixel, 1};
  }
  // Its x and y are the pixel's.
  FLOWOPS_INLINE Vec3 Project(Vec3 point) const {
    return {centre_x + focal * point.x / point.z, centre_y + focal * point.y / point.z, point.z};
  }

  float focal, pixel, centre_x, centre_y;
};

struct Span {
  float low, high;
};

// The axes along which a solid's extent is known: the frame's two, and two across the sunlight.
enum Axis { kColumns, kRows, kSunU, kSunV, kAxes };

struct Solid {
  Affine to_form, to_form_change;  // the second over one exposure
  Affine to_camera;
  Form form;
  Cutout cutout;
  Vec3 half;  // at time 0, so that textures stretch with it
  Look look;
  Span spans[kAxes];
};

struct Stage {
  World world;
  Affine to_world;
  Lens lens;
  Mat3 sun_axes;  // u, v, and towards the sun
  Vec3 lamp;
  Vec3 sweep;  // the camera's turn over one exposure
  Solid solids[kSolids];
};

FLOWOPS_CALLED Affine CameraAt(const Camera& camera, float time) {
  return {camera.facing * Rotation(camera.turn.At(time)), camera.travel.At(time)};
}

FLOWOPS_INLINE Lens LensAt(const Camera& camera, float time) {
  const float focal = camera.focal * expf(camera.zoom * time);
  return {focal, 1 / focal, camera.centre_x + camera.slide * time, camera.centre_y};
}

FLOWOPS_CALLED Mat3 SunAxesAt(const World& world, float time) {
  const Vec3 sun = world.light.to_sun, u = Unit(Cross(sun, {0, 0, 1}));
  return Mat3{u, Cross(sun, u), sun} * CameraAt(world.camera, time).linear;
}

struct Pose {
  Affine to_camera, to_form;
};

FLOWOPS_CALLED Pose PoseAt(const World& world, const Group& group, const Part& part, float time) {
  const Affine camera = CameraAt(world.camera, time);
  const Mat3 back = Transposed(camera.linear);
  const Mat3 body = back * Rotation(group.spin * time) * group.facing;
  const Mat3 limb = body * Rotation(part.turn * time) * part.rest;
  const Vec3 growth = part.growth * time;
  const Vec3 half = part.half * Vec3{expf(growth.x), expf(growth.y), expf(growth.z)};
  const Vec3 centre = back * (group.centre + group.travel.At(time) - camera.shift) +
                      body * (part.pivot + part.drift * time) + limb * part.offset;
  const Mat3 inverse = Diagonal(Reciprocal(half)) * Transposed(limb);
  return {{limb * Diagonal(half), centre}, {inverse, inverse * -centre}};
}

FLOWOPS_INLINE void Widen(Span& span, float middle, float reach) {
  span = {Min(middle - reach, span.low), Max(middle + reach, span.high)};
}

// Widens the solid's spans over the frame, to hold the cube in that pose.
FLOWOPS_CALLED void CoverCube(const Camera& camera, const Lens& lens, const Affine& to_camera,
                              Solid& solid) {
  const auto corner = [&](int c) {
    return to_camera * Vec3{c & 1 ? 1.f : -1.f, c & 2 ? 1.f : -1.f, c & 4 ? 1.f : -1.f};
  };
  // Each of the cube's edges from each end, cut off where it comes too near.
  for (int edge = 0; edge < 24; ++edge) {
    Vec3 from = corner(edge % 8);
    const Vec3 to = corner(edge % 8 ^ 1 << edge / 8);
    if (from.z < kNearest && to.z < kNearest) continue;
    if (from.z < kNearest) from = Blend(from, to, (kNearest - from.z) / (to.z - from.z));
    const Vec3 pixel = lens.Project(from);
    const float blur = 1.5f + camera.aperture * lens.focal * fabsf(1 / from.z - 1 / camera.focus);
    Widen(solid.spans[kColumns], pixel.x, blur);
    Widen(solid.spans[kRows], pixel.y, blur);
  }
}

// What moves may fade from its coarse texture to its fine one, as cloth and hair change.
FLOWOPS_INLINE Look LookAt(const World& world, const Group& group, Look look, float time) {
  const float faded = look.contrast[0] * Clamp(world.style.morph * time, 0, 1) * (group.speed > 0);
  look.contrast[0] -= faded;
  look.contrast[1] += faded;
  look.gloss *= world.settings.effects;
  look.mirror *= Min(world.settings.effects, 1);
  return look;
}

// Solid 0 also sets what all share.
FLOWOPS_INLINE void SetStage(uint32_t seed, const Settings& settings, float time, int index,
                             Stage& stage) {
  const World world = ChooseWorld(seed, settings);
  const Camera& camera = world.camera;
  const Lens lens = LensAt(camera, time);
  const Mat3 sun_axes = SunAxesAt(world, time);
  const float opens = time - camera.shutter / 2, closes = time + camera.shutter / 2;
  if (index == 0) {
    stage.world = world;
    stage.to_world = CameraAt(camera, time);
    stage.lens = lens;
    stage.sun_axes = sun_axes;
    stage.lamp =
        Transposed(stage.to_world.linear) * (world.light.lamp_position - stage.to_world.shift);
    stage.sweep = camera.turn.At(closes) - camera.turn.At(opens);
  }

  Dice dice(seed, 100 + index / kParts);
  const Group group = ChooseGroup(dice, world, index / kParts);
  const Part part = ChoosePart(dice, world, group, index);
  Solid& solid = stage.solids[index];
  for (Span& span : solid.spans) span = {kFarthest * kFarthest, -kFarthest * kFarthest};
  if (part.form == Form::kNone) return;
  const Pose now = PoseAt(world, group, part, time);
  const Pose first = PoseAt(world, group, part, opens), last = PoseAt(world, group, part, closes);
  solid.to_form = now.to_form;
  solid.to_form_change = AddScaled(last.to_form, -1, first.to_form);
  solid.to_camera = now.to_camera;
  solid.form = part.form;
  solid.cutout = part.cutout;
  solid.half = part.half;
  solid.look = LookAt(world, group, part.look, time);
  CoverCube(camera, lens, first.to_camera, solid);
  CoverCube(camera, lens, now.to_camera, solid);
  CoverCube(camera, lens, last.to_camera, solid);
  if (group.is_backdrop) return;
  const Mat3 across = sun_axes * now.to_camera.linear;
  const Vec3 middle = sun_axes * now.to_camera.shift;
  Widen(solid.spans[kSunU], middle.x, 3 * Mean(Abs(across.x)));
  Widen(solid.spans[kSunV], middle.y, 3 * Mean(Abs(across.y)));
}

}  // namespace flowops::worlds

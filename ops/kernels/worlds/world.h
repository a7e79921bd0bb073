// Chooses what a whole scene shares: its kind, camera, light and style.
// Space is in metres, with x to the right, y down and z ahead. The camera starts at the origin.
#pragma once

#include "kernels/worlds/dice.h"

namespace flowops::worlds {

struct Settings {
  FLOWOPS_INLINE float Diagonal() const { return Length({1.f * height, 1.f * width, 0}); }

  int height, width;
  int tiles, tile_side;
  float motion, effects;
};

enum class Kind { kThings, kStreet, kRoom, kWild, kCloseUp };

// Starts at 0, and reaches `step` at time 1, on a parabola.
struct Path {
  FLOWOPS_INLINE Vec3 At(float time) const { return (step + bend * (time - 1)) * time; }

  Vec3 step, bend;
};

struct Look {
  Vec3 base;
  int tile[2];                    // a coarse and a fine texture, which add up
  float density[2], contrast[2];  // the first in texels to a metre
  int hue_turn;
  float saturation, offset, cos, sin;  // the last three place the textures
  float gloss, shine, mirror;
};

struct Camera {
  Mat3 facing;
  Path travel, turn;
  float focal, centre_x, centre_y;  // in pixels
  float zoom, slide;  // at time 1 the focal length is exp(zoom) times as long, and centre_x moved
  float shutter;      // the exposure, in units of time
  float aperture, focus;
};

struct Light {
  Vec3 to_sun, sun, lamp_position, fog_colour;
  float ambient, lamp, fog;
  bool shadows;
};

struct Style {
  Vec3 tint;
  float level, variety, saturation;
  float crowd, plain, alike;  // the shares of groups that are there, plain, and of one look
  float spin;                 // how much things turn as they move
  float morph;                // the share of a moving thing's texture that is replaced by time 1
};

struct World {
  FLOWOPS_INLINE bool IsOutdoors() const { return kind == Kind::kWild || kind == Kind::kCloseUp; }

  uint32_t seed;
  Settings settings;
  Kind kind;
  bool stereo;   // nothing moves, and the camera steps sideways
  bool follows;  // the camera follows the nearest things
  bool studio;   // a few large things stand well before a plain backdrop
  float depth;   // the usual distance
  float height;  // of the camera above the ground
  float yaw;     // of the street or the room
  float pace;    // the usual motion, in pixels
  Camera camera;
  Light light;
  Style style;
  Look sky;
};

FLOWOPS_CALLED Look ChooseLook(Dice& dice, const World& world, float distance, float plain) {
  const Style& style = world.style;
  Look look;
  const float level = Clamp(style.level + 0.2f * style.variety * dice.Spread(), 0.05f, 0.95f);
  const Vec3 hue = style.tint + dice.Spread3() * (0.3f * style.variety);
  look.base = (Even(1) + hue * style.saturation) * level;
  const float contrast =
      dice.Chance(plain) ? dice.LogUniform(0.004f, 0.2f) : dice.LogUniform(0.35f, 1.4f);
  look.contrast[0] = contrast * dice.Sign() * (0.5f + level);
  look.contrast[1] = dice.Chance(0.6f) ? look.contrast[0] * dice.LogUniform(0.1f, 0.7f) : 0;
  const float fineness = dice.Chance(0.15f) ? dice.LogUniform(0.15f, 0.6f) : 1;
  look.density[0] = dice.LogUniform(0.25f, 1.5f) * fineness * world.camera.focal / distance;
  look.density[1] = dice.LogUniform(0.7f, 2.5f) * fineness * world.camera.focal / distance;
  for (int& tile : look.tile) tile = dice.Below(world.settings.tiles);
  look.hue_turn = dice.Below(3);
  look.saturation = style.saturation * dice.Uniform(0, 1.2f);
  look.offset = dice.Uniform(0, 1000);
  const float angle = dice.Chance(0.65f) ? dice.Below(2) * kPi / 2 : dice.Uniform(0, 2 * kPi);
  look.cos = cosf(angle);
  look.sin = sinf(angle);
  look.gloss = dice.Sometimes(0.35f, 0, 0.6f);
  look.shine = dice.LogUniform(5, 150);
  look.mirror = dice.Sometimes(0.1f, 0, 0.4f);
  return look;
}

FLOWOPS_INLINE Path ChoosePath(Dice& dice, Vec3 step) {
  return {step, dice.Step(0.2f * Length(step))};
}

// Sets the lens and where the camera looks. `size` is 1 for frames of 384 x 512.
FLOWOPS_CALLED void AimCamera(Dice& dice, World& world, float size) {
  Camera& camera = world.camera;
  const Settings& frame = world.settings;
  const bool street = world.kind == Kind::kStreet, room = world.kind == Kind::kRoom;
  camera.focal = size * dice.LogUniform(400, street ? 850 : 1300);
  // A frame may be any part of a wider picture.
  camera.centre_x =
      (frame.width - 1) / 2.f + dice.Uniform(-1, 1) * (street ? 0.8f : 0.4f) * frame.width;
  camera.centre_y = (frame.height - 1) / 2.f + dice.Uniform(-0.12f, 0.12f) * frame.height;
  const float pitch = street ? dice.Uniform(-0.03f, 0.12f)
                      : room ? dice.Uniform(-0.1f, 0.5f)
                             : dice.Uniform(-0.25f, 0.7f);
  const float roll = street              ? 0.015f * dice.Spread()
                     : dice.Chance(0.8f) ? 0.06f * dice.Spread()
                                         : dice.Uniform(-kPi, kPi);
  camera.facing = Rotation({-pitch, 0, 0}) * Rotation({0, 0, roll});
  world.yaw = street ? 0.06f * dice.Spread() : dice.Uniform(-0.8f, 0.8f);
}

FLOWOPS_CALLED void MoveCamera(Dice& dice, World& world, float size) {
  Camera& camera = world.camera;
  const bool close = world.kind == Kind::kCloseUp;
  world.pace = size * 150 * expf((close ? -2.2f : -4.4f) * Power(dice.Uniform(), 1.6f));
  const float angle = world.pace / camera.focal * (close ? dice.LogUniform(0.05f, 1) : 1);
  Vec3 step = dice.Step(0.9f * angle * world.depth) * Vec3{1, 0.6f, 1.8f};
  step = camera.facing * step * Min(1, 0.2f * world.depth / (Length(step) + 1e-9f));
  Vec3 turn = dice.Step(0.6f * angle) * Vec3{0.7f, 1, 2};
  turn.z = Clamp(turn.z, -0.12f, 0.12f);
  camera.zoom = dice.Sometimes(0.06f, -1, 1) * Min(world.pace / size / 400, 0.15f);
  camera.slide = 0;
  if (world.kind == Kind::kStreet) {
    const float ahead = dice.Chance(0.85f) ? dice.Uniform(0, 1.7f) : dice.Uniform(-1.7f, 0);
    step = {0.02f * ahead * dice.Spread(), 0.004f * dice.Spread(), ahead};
    const float steering = dice.Chance(0.3f) ? 0.03f : 0.004f;
    turn = dice.Spread3() * Vec3{0.003f, steering, 0.002f};
    world.pace = size * dice.LogUniform(5, 60);
    camera.zoom = 0;
  }
  if (dice.Chance(0.1f)) step = turn = Even(0), camera.zoom = 0;
  if (world.stereo) {
    const float side = dice.Sign(), disparity = side * size * dice.LogUniform(6, 65);
    step = camera.facing * Vec3{disparity * world.depth / camera.focal, 0, 0};
    turn = Even(0);
    camera.zoom = 0;
    // Rectified pairs are often cropped so that some finite distance has no disparity.
    camera.slide = disparity * dice.Sometimes(0.3f, 0, 0.7f);
  }
  camera.travel = world.stereo ? Path{step, Even(0)} : ChoosePath(dice, step);
  camera.turn = ChoosePath(dice, turn);

  const float effects = world.settings.effects;
  const float blurred = world.stereo ? 0 : world.IsOutdoors() ? 0.6f : 0.25f;
  camera.shutter = dice.Sometimes(blurred, 0.05f, 0.6f) * effects * world.settings.motion;
  camera.focus = world.depth * dice.LogUniform(0.4f, 2);
  camera.aperture = dice.Sometimes(0.25f, 0, 3) * effects * world.depth / camera.focal;
}

FLOWOPS_CALLED Style ChooseStyle(Dice& dice, const World& world) {
  const bool close = world.kind == Kind::kCloseUp;
  Style style;
  style.tint = dice.Spread3() * 0.12f;
  style.level = dice.Uniform(close ? 0.15f : 0.3f, 0.6f);
  style.variety = dice.Uniform(0.2f, 1);
  style.saturation = dice.Uniform(0.1f, 1.2f);
  style.crowd = dice.Uniform(0.15f, 1.1f) * (world.studio ? 0.25f : 1);
  style.plain = dice.Uniform(-0.05f, 0.6f) + (close ? 0.2f : 0);
  style.alike = dice.Uniform(-0.3f, 0.5f);
  style.spin = dice.Uniform(0, close ? 2.5f : 1);
  style.morph = dice.Sometimes(close ? 0.6f : 0.04f, 0.2f, 1) * world.settings.effects;
  return style;
}

FLOWOPS_CALLED Light ChooseLight(Dice& dice, const World& world) {
  const float effects = world.settings.effects;
  Light light;
  light.to_sun = Unit({dice.Spread(), -dice.Uniform(0.3f, 1.5f), dice.Spread() - 0.4f});
  const float sun = dice.Uniform(0.1f, 0.9f);
  light.sun = (Even(1) + Vec3{1, 0.2f, -1} * dice.Uniform(-0.05f, 0.2f)) * sun;
  light.shadows = dice.Chance(0.6f * effects);
  light.lamp = dice.Sometimes(0.4f, 0, 0.9f);
  light.lamp_position = (dice.Spread3() + Vec3{0, -0.6f, 1}) * (0.5f * world.depth);
  light.ambient = (dice.Uniform(0.8f, 1.15f) - 0.6f * sun) * (1 - 0.5f * light.lamp);
  const bool foggy = dice.Chance(world.IsOutdoors() ? 0.5f : 0.15f);
  light.fog = foggy * effects / (world.depth * dice.LogUniform(1.5f, 25));
  light.fog_colour = (Even(1) + world.style.tint) * dice.Uniform(0.15f, 0.9f);
  return light;
}

FLOWOPS_CALLED World ChooseWorld(uint32_t seed, const Settings& settings) {
  Dice dice(seed, 0);
  World world;
  world.seed = seed;
  world.settings = settings;
  const auto set = [&](Kind kind, float depth, float height, float stereo) {
    world.kind = kind, world.depth = depth, world.height = height;
    world.stereo = dice.Chance(stereo);
  };
  const float pick = dice.Uniform();
  if (pick < 0.21f) {
    set(Kind::kThings, 6, dice.Uniform(2, 7), 0.3f);
  } else if (pick < 0.42f) {
    set(Kind::kStreet, 12, dice.LogUniform(1.2f, 2.2f), 0.25f);
  } else if (pick < 0.65f) {
    set(Kind::kRoom, 2.5f, dice.Uniform(0.7f, 1.7f), 0.45f);
  } else if (pick < 0.9f) {
    set(Kind::kWild, 4, dice.LogUniform(0.6f, 5), 0.12f);
  } else {
    set(Kind::kCloseUp, 4, dice.LogUniform(0.6f, 5), 0);
  }
  world.follows = world.IsOutdoors() && !world.stereo && dice.Chance(0.4f);
  world.studio = (world.kind == Kind::kThings || world.kind == Kind::kRoom) && dice.Chance(0.3f);
  const float size = settings.Diagonal() / 640;
  AimCamera(dice, world, size);
  MoveCamera(dice, world, size);
  world.style = ChooseStyle(dice, world);
  world.light = ChooseLight(dice, world);
  world.sky = ChooseLook(dice, world, 1, world.studio ? 1 : 0.6f);
  world.sky.density[0] /= 2;
  if (dice.Chance(0.6f)) world.sky.base = Vec3{0.9f, 0.95f, 1} * dice.Uniform(0.6f, 1.1f);
  return world;
}

}  // namespace flowops::worlds

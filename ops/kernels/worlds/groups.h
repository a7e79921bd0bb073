// Chooses what stands in a scene, where, and how it moves as a whole.
#pragma once

#include "kernels/worlds/world.h"

namespace flowops::worlds {

constexpr int kGroups = 40;

enum class Thing { kSlab, kHeap, kFigure, kTree, kCar, kPole, kTwigs, kCrate };

struct Group {
  Thing thing = Thing::kHeap;
  bool present;
  bool is_backdrop = false;  // the ground or a wall, which casts no shadow
  Vec3 centre;
  Mat3 facing;
  Path travel{};
  Vec3 spin{};
  float speed = 0;  // in metres, of its own motion
  float size = 1;   // half its height
  Vec3 half{};      // a slab's
  Vec3 front{};     // the axis that a slab's markings face along
  float distance;   // at which its textures are about as fine as the pixels
  float plain;
};

// Half the frame's diagonal, at a distance of 1.
FLOWOPS_INLINE float View(const World& world) {
  return world.settings.Diagonal() / 2 / world.camera.focal;
}

FLOWOPS_INLINE void PlaceSlab(Group& group, Vec3 centre, Vec3 half, Vec3 front) {
  group.thing = Thing::kSlab;
  group.centre = group.facing * centre;
  group.half = half;
  group.front = front;
}

FLOWOPS_CALLED void PlaceGround(Dice& dice, const World& world, Group& group) {
  PlaceSlab(group, {0, world.height + 1, 0}, {300, 1, 300}, {0, -1, 0});
  group.is_backdrop = true;
  group.present = world.kind == Kind::kStreet || world.kind == Kind::kRoom || dice.Chance(0.85f);
  group.distance = 1.3f * world.depth;
  if (world.IsOutdoors()) group.facing = Rotation(dice.Spread3() * 0.08f) * group.facing;
}

// Walls 1 to 4 are ahead, left, right and overhead.
FLOWOPS_CALLED void PlaceWall(Dice& dice, const World& world, int wall, Group& group) {
  const bool room = world.kind == Kind::kRoom;
  // A plain wall may be just behind what stands before it, or far behind.
  const float reach = world.studio ? Dice(world.seed, 2).LogUniform(1, 6) : 1;
  const float wide = reach * (room ? 12 : world.depth * dice.Uniform(0.6f, 4));
  const float away =
      0.5f + reach * world.depth * (wall == 1 ? dice.Uniform(1, 2.6f) : dice.Uniform(0.45f, 1.6f));
  const float side = wall == 2 ? -1 : 1;
  if (wall == 1) {
    PlaceSlab(group, {0, 0, away}, {wide, wide, 0.5f}, {0, 0, -1});
  } else if (wall < 4) {
    PlaceSlab(group, {side * away, 0, 0}, {0.5f, wide, wide}, {-side, 0, 0});
  } else {
    PlaceSlab(group, {0, -reach * dice.Uniform(1.2f, 2.2f), 0}, {wide, 0.5f, wide}, {0, 1, 0});
  }
  group.is_backdrop = true;
  group.present = wall < 4 || room;
  group.distance = 1.5f * reach * world.depth;
  group.plain += world.studio ? 1 : 0.25f;
}

FLOWOPS_CALLED void SetMoving(Dice& dice, const World& world, Group& group) {
  const float size = world.settings.Diagonal() / 640;
  const float pixels = dice.Chance(0.05f)
                           ? size * dice.LogUniform(15, 120)
                           : Min(0.55f * world.pace * expf(0.7f * dice.Spread()), 220 * size);
  group.speed = pixels * group.distance / world.camera.focal;
  const Vec3 step = Unit(dice.Spread3()) * Vec3{1, 0.7f, 1} * group.speed;
  group.travel = ChoosePath(dice, step);
  const float fastest = world.kind == Kind::kCloseUp ? 0.7f : 0.35f;
  group.spin = dice.Step(Min(fastest, world.style.spin * group.speed / group.size));
}

// Houses, trees, poles, cars and people, by the group's number.
FLOWOPS_CALLED void PlaceInStreet(Dice& dice, const World& world, int number, Group& group) {
  const float side = dice.Sign();
  float aside, ahead = dice.LogUniform(4, 60);
  if (number < 11) {
    const Vec3 half{dice.Uniform(3, 8), dice.Uniform(1, 7), dice.Uniform(2, 12)};
    PlaceSlab(group, {}, half, {-side, 0, 0});
    group.size = half.y, group.plain += 0.15f;
    aside = dice.Uniform(3.5f, 13) + half.x, ahead = dice.Uniform(3, 70);
  } else if (number < 21) {
    group.thing = Thing::kTree, group.size = dice.LogUniform(0.7f, 5);
    aside = dice.Uniform(3, 14) + 0.3f * group.size;
  } else if (number < 27) {
    group.thing = Thing::kPole, group.size = dice.Uniform(0.6f, 3);
    aside = dice.Uniform(2, 9);
  } else if (number < 37) {
    group.thing = Thing::kCar, group.size = dice.Chance(0.85f) ? 0.75f : dice.Uniform(1, 1.7f);
    group.plain = 0.85f;
    ahead = dice.LogUniform(4, 45), aside = dice.Uniform(ahead > 9 ? 0 : 2.3f, 8);
  } else {
    group.thing = Thing::kFigure, group.size = 0.9f;
    aside = dice.Uniform(1.5f, 8);
  }
  group.centre = group.facing * Vec3{side * aside, world.height - group.size, ahead};
  group.distance = Max(ahead, 8);
  if (group.thing == Thing::kFigure) SetMoving(dice, world, group);
  if (group.thing != Thing::kCar) return;
  if (dice.Chance(0.2f)) group.facing = Rotation({0, dice.Uniform(-kPi, kPi), 0});
  if (dice.Chance(0.5f)) {
    const float speed = dice.Chance(0.5f) ? world.camera.travel.step.z * dice.Uniform(0.6f, 1.4f)
                                          : dice.Uniform(-1.6f, 1.6f);
    group.travel.step = group.facing * Vec3{0, 0, speed};
    group.spin.y = 0.01f * dice.Spread();
  }
}

// Puts a group of known size and distance somewhere in view, and above the ground.
FLOWOPS_CALLED void PlaceInView(Dice& dice, const World& world, bool stands, Group& group) {
  const Camera& camera = world.camera;
  const Vec3 pixel{dice.Uniform(-0.1f, 1.1f) * world.settings.width - camera.centre_x,
                   dice.Uniform(-0.1f, 1.1f) * world.settings.height - camera.centre_y,
                   camera.focal};
  const Vec3 ray = camera.facing * pixel * (1 / camera.focal);
  const float lift = stands ? 1 : dice.Uniform(0.6f, 1);
  if (ray.y * group.distance > world.height) {
    const float nearer = lift * world.height / (ray.y * group.distance);
    group.distance *= nearer, group.size *= nearer;
  }
  group.centre = ray * group.distance;
  const float lowest = world.height - (stands ? 0.9f : 0.6f) * group.size;
  group.centre.y = stands ? lowest : Min(group.centre.y, lowest);
  const bool upright =
      stands || world.studio || dice.Chance(world.kind == Kind::kThings ? 0.1f : 0.5f);
  if (!upright) {
    group.facing = Rotation(dice.Step(kPi));
  } else if (!world.studio && (world.kind != Kind::kRoom || dice.Chance(0.5f))) {
    group.facing = Rotation({0, dice.Uniform(-kPi, kPi), 0});
  }
}

FLOWOPS_CALLED void PlaceScenery(Dice& dice, const World& world, Group& group) {
  const bool room = world.kind == Kind::kRoom, outdoors = world.IsOutdoors();
  group.distance = world.depth * (room ? dice.LogUniform(0.6f, 2.2f) : dice.LogUniform(0.9f, 8));
  group.size = group.distance * View(world) * dice.LogUniform(0.12f, 0.8f);
  if (room) group.size = Min(group.size, dice.Uniform(0.3f, 0.9f));
  const float pick = dice.Uniform(), trees = outdoors ? 0.4f : 0.1f;
  group.thing = pick < trees ? Thing::kTree : pick < trees + 0.1f ? Thing::kPole : Thing::kHeap;
  PlaceInView(dice, world, dice.Chance(0.75f), group);
}

// What is near, and mostly moves. `from_last` is 0 for the last group.
FLOWOPS_CALLED void PlaceActor(Dice& dice, const World& world, int from_last, Group& group) {
  const bool close = world.kind == Kind::kCloseUp, outdoors = world.IsOutdoors();
  bool moves = dice.Chance(world.kind == Kind::kRoom ? 0.35f : 0.8f);
  group.distance = world.depth * dice.LogUniform(world.stereo ? 0.45f : 0.35f, 2);
  group.size = group.distance * View(world) * dice.LogUniform(0.07f, 0.55f);
  const float pick = dice.Uniform();
  group.thing = pick < (outdoors ? 0.55f : 0.15f) ? Thing::kFigure
                : pick > 0.93f                    ? Thing::kTree
                : pick > 0.85f                    ? Thing::kTwigs
                                                  : Thing::kHeap;
  if (world.kind != Kind::kThings) group.present &= dice.Chance(0.4f);
  const bool leads = close || world.studio ? from_last < (close ? 4 : 3) && dice.Chance(0.8f)
                                           : from_last < 2 && dice.Chance(outdoors ? 0.7f : 0.3f);
  if (leads) {
    group.present = moves = true;
    group.distance = world.depth * dice.LogUniform(0.4f, 1);
    const float share = close ? dice.LogUniform(0.9f, 2.5f) : dice.LogUniform(0.4f, 1.6f);
    group.size = group.distance * Min(0.6f, View(world) * share);
    if (close && dice.Chance(0.7f)) group.thing = Thing::kFigure;
    if (!outdoors && dice.Chance(world.studio ? 0.55f : 0.25f)) group.thing = Thing::kCrate;
  }
  PlaceInView(dice, world, false, group);
  if (moves) SetMoving(dice, world, group);
  if (leads && world.follows) {
    const Camera& camera = world.camera;
    const Vec3 swept = Cross(camera.facing * camera.turn.step, group.centre);
    group.travel.step = group.travel.step * 0.5f + camera.travel.step + swept;
  }
}

FLOWOPS_CALLED Group ChooseGroup(Dice& dice, const World& world, int number) {
  Group group;
  group.present = dice.Chance(world.style.crowd);
  group.facing = Rotation({0, world.yaw, 0});
  group.plain = world.style.plain;
  if (number == 0) {
    PlaceGround(dice, world, group);
  } else if (world.kind == Kind::kStreet) {
    PlaceInStreet(dice, world, number, group);
  } else if (number < 5 && (world.kind == Kind::kRoom || dice.Chance(0.22f))) {
    PlaceWall(dice, world, number, group);
  } else if (number < kGroups / 2) {
    PlaceScenery(dice, world, group);
  } else {
    PlaceActor(dice, world, kGroups - 1 - number, group);
  }
  const float clearance = 1.5f * (group.size + Length(world.camera.travel.step));
  group.present &= group.thing == Thing::kSlab || Length(group.centre) > clearance;
  if (world.stereo) group.travel = {}, group.spin = {}, group.speed = 0;
  return group;
}

}  // namespace flowops::worlds

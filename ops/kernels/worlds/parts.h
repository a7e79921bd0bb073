// Builds each thing from boxes, ellipsoids and cylinders.
#pragma once

#include "kernels/worlds/groups.h"

namespace flowops::worlds {

constexpr int kParts = 8, kSolids = kGroups * kParts;

// Each fills the cube from -1 to 1. A tube's axis is y.
enum class Form { kNone, kBox, kBall, kTube };

// Holes in a surface.
struct Cutout {
  enum Pattern { kNone, kLeaves, kBars } pattern = kNone;
  float frequency = 0, level = 0;
};

// A point x of the form lies at pivot + t drift + Rotation(t turn) rest (offset + half(t) x) in
// its group, where half(t) = half exp(t growth).
struct Part {
  Form form = Form::kBox;
  Vec3 half{1, 1, 1}, growth{}, offset{}, turn{}, pivot{}, drift{};
  Mat3 rest = Diagonal(Even(1));
  Cutout cutout;
  Look look;
};

// `shared` gives every part of a group the same numbers, and `own` each part others.
struct Builder {
  FLOWOPS_INLINE Form AnyForm(float boxes) {
    const float pick = own.Uniform();
    return pick < boxes ? Form::kBox : pick < (1 + boxes) / 2 ? Form::kBall : Form::kTube;
  }
  FLOWOPS_INLINE void KeepWith(float probability) {
    if (!own.Chance(probability)) part.form = Form::kNone;
  }
  FLOWOPS_INLINE float Side(int bit) const { return index & bit ? 1 : -1; }

  const World& world;
  const Group& group;
  int index;
  Dice shared, own;
  Part part{};
};

// The ground, a wall or a house, with markings, pictures or windows on its front.
FLOWOPS_CALLED void BuildSlab(Builder& b) {
  Part& part = b.part;
  const Vec3 half = b.group.half, front = b.group.front, flat = Even(1) - Abs(front);
  part.half = half;
  if (b.index == 0) return;
  const bool street = b.world.kind == Kind::kStreet;
  const float reach = street ? 12 : 1.2f * b.world.depth;
  const Vec3 span{Min(half.x, reach), Min(half.y, reach / 2), Min(half.z, reach)};
  const float thickness = b.own.LogUniform(0.01f, 0.15f) * (front.y ? 0.3f : 1);
  part.half = span * flat * b.own.LogUniform3(0.025f, 0.45f) + Abs(front) * thickness;
  part.pivot = span * flat * b.own.Uniform3(-0.8f, 0.8f) + half * front;
  if (b.group.is_backdrop && !front.z) part.pivot.z += reach;
  if (street && b.group.is_backdrop) {  // lines and kerbs
    part.half.x = b.own.Chance(0.6f) ? 0.07f : b.own.Uniform(0.5f, 2);
    part.half.z = b.own.LogUniform(1, 60);
    part.pivot.x *= 0.7f;
  }
  b.KeepWith(0.7f * b.world.style.crowd);
}

// A table or a chair, with things on it.
FLOWOPS_CALLED void BuildFurniture(Builder& b, Vec3 body) {
  Part& part = b.part;
  const float size = b.group.size, leg = size * b.shared.LogUniform(0.02f, 0.1f);
  if (b.index == 0) {
    part.half = {body.x, 0.05f * size, body.z};
  } else if (b.index < 5) {
    part.form = b.shared.Chance(0.5f) ? Form::kTube : Form::kBox;
    part.half = {leg, 0.45f * size, leg};
    part.pivot = {0.9f * b.Side(1) * body.x, 0.45f * size, 0.9f * b.Side(2) * body.z};
  } else if (b.index == 5) {
    part.half = {body.x, 0.45f * size, leg};
    part.pivot = {0, -0.45f * size, body.z};
    if (b.own.Chance(0.4f)) part.cutout.pattern = Cutout::kBars;
    b.KeepWith(0.6f);
  } else {
    part.form = b.AnyForm(0.4f);
    part.half = b.own.LogUniform3(0.08f, 0.33f) * size;
    part.pivot = b.own.Uniform3(-0.7f, 0.7f) * body;
    part.pivot.y = -part.half.y;
  }
}

FLOWOPS_CALLED void BuildHeap(Builder& b) {
  Part& part = b.part;
  const float size = b.group.size, style = b.shared.Uniform();
  const Vec3 body = b.shared.Uniform3(0.35f, 1) * size;
  if (style < 0.25f) {
    BuildFurniture(b, body);
  } else {
    part.form = b.AnyForm(b.shared.Uniform(0, 0.7f) + (b.world.IsOutdoors() ? 0 : 0.25f));
    part.half = b.index ? b.own.LogUniform3(0.12f, 0.7f) * size : body * 0.8f;
    const float pick = b.own.Uniform();
    if (b.index && pick < 0.3f) {  // a stick
      part.half = b.own.LogUniform3(0.016f, 0.08f) * size;
      part.half.y = b.own.Uniform(0.5f, 1) * size;
    }
    if (pick > 0.85f) part.half.z = 0.02f * size;  // a board
    if (b.index) part.pivot = b.own.Uniform3(-0.75f, 0.75f) * body;
    const Vec3 square = b.own.Chance(0.5f)   ? Vec3{}
                        : b.own.Chance(0.5f) ? Vec3{1, 0, 0}
                                             : Vec3{0, 0, 1};
    part.rest = Rotation(style > 0.6f ? b.own.Step(kPi) : square * (kPi / 2));
    part.cutout.pattern = b.own.Chance(0.12f)   ? Cutout::kLeaves
                          : b.own.Chance(0.06f) ? Cutout::kBars
                                                : Cutout::kNone;
    if (b.index > 12 * Power(b.shared.Uniform(), 2.2f)) part.form = Form::kNone;
  }
  part.cutout.frequency = b.own.LogUniform(2, 12) / size;
  part.cutout.level = part.cutout.pattern == Cutout::kLeaves ? b.own.Uniform(0.35f, 0.55f)
                                                             : b.own.Uniform(0.1f, 0.4f);
}

// A trunk, a head, and three limbs of two segments.
FLOWOPS_CALLED void BuildFigure(Builder& b) {
  Part& part = b.part;
  const float size = b.group.size, girth = b.shared.LogUniform(0.6f, 1.6f);
  const float liveliness = b.world.kind == Kind::kCloseUp ? 2 : 1;
  const float swing = liveliness * Min(0.5f, b.shared.Uniform(0.2f, 1.5f) * b.group.speed / size);
  part.form = b.own.Chance(0.8f) ? Form::kBall : Form::kTube;
  part.growth = b.own.Spread3() * (0.12f * swing);
  if (b.index == 0) {
    part.half = Vec3{0.26f * girth, 0.48f, 0.2f * girth} * size;
    part.pivot.y = -0.15f * size;
    return;
  }
  if (b.index == 1) {
    part.half = Vec3{0.16f, 0.2f, 0.17f} * (size * b.own.Uniform(0.8f, 1.6f));
    part.pivot.y = -0.55f * size;
    part.offset.y = -0.15f * size;
    part.turn = b.own.Spread3() * (0.5f * swing);
    if (b.own.Chance(0.25f)) part.cutout = {Cutout::kLeaves, 25 / size, 0.35f};
    return;
  }
  const int limb = b.index / 2;
  Dice joint(b.shared.Below(1 << 30), limb);
  const float reach = size * joint.Uniform(0.2f, 0.38f);
  const float thickness = size * girth * joint.LogUniform(0.03f, 0.13f);
  part.pivot = limb == 3 ? Vec3{0.1f * joint.Spread(), 0.2f, 0} * size
                         : Vec3{limb == 1 ? -0.2f : 0.2f, joint.Uniform(-0.45f, 0.2f), 0} * size;
  part.rest = Rotation(joint.Spread3() * 0.7f);
  part.turn = joint.Spread3() * (0.6f * swing);
  part.offset.y = 0.85f * reach;
  part.half = {thickness, reach, thickness};
  if (b.index % 2 == 0) return;
  const Vec3 elbow = part.rest * Vec3{0, 1.7f * reach, 0};
  part.pivot += elbow;
  part.drift = Rotation(part.turn) * elbow - elbow;
  part.rest = Rotation(b.own.Spread3() * 0.6f) * part.rest;
  part.turn += b.own.Spread3() * (0.5f * swing);
  part.half = part.half * Vec3{0.8f, 1, 0.8f};
  if (b.own.Chance(0.15f)) {  // a staff
    part.form = Form::kTube;
    part.half = {0.015f * size, 2.5f * reach, 0.015f * size};
  } else if (b.own.Chance(0.15f)) {  // a wing
    part.half = {1.3f * reach, 1.5f * reach, 0.01f * size};
  }
}

FLOWOPS_CALLED void BuildTree(Builder& b) {
  Part& part = b.part;
  const float size = b.group.size;
  if (b.index == 0) {
    part.form = Form::kTube;
    part.half = Vec3{0.05f, 1, 0.05f} * size;
    return;
  }
  part.form = Form::kBall;
  part.half = b.own.Uniform3(0.25f, 0.58f) * size;
  part.pivot = (b.own.Spread3() * 0.28f + Vec3{0, b.shared.Uniform(-0.6f, 0.5f), 0}) * size;
  const float finest = b.world.camera.focal / b.group.distance / 4;
  part.cutout = {Cutout::kLeaves, Min(b.shared.LogUniform(5, 30) / size, finest),
                 b.shared.Uniform(0.4f, 0.65f)};
  if (!b.world.stereo && b.shared.Chance(0.3f)) part.turn = b.own.Spread3() * 0.01f;
}

// One large box, or a board.
FLOWOPS_CALLED void BuildCrate(Builder& b) {
  const Vec3 sides{b.own.Uniform(0.3f, 0.9f), b.own.Uniform(0.3f, 0.9f),
                   b.own.LogUniform(0.02f, 0.6f)};
  b.part.half = sides * b.group.size;
  if (b.index) b.part.form = Form::kNone;
}

// Long, thin branches or wires.
FLOWOPS_CALLED void BuildTwigs(Builder& b) {
  const float pixel = b.group.distance / b.world.camera.focal;
  const float thickness = pixel * b.shared.LogUniform(0.8f, 5) * b.own.Uniform(0.7f, 1.3f);
  b.part.form = Form::kTube;
  b.part.half = {thickness, b.group.size * b.own.Uniform(1, 3), thickness};
  b.part.pivot = b.own.Spread3() * (0.5f * b.group.size);
  b.part.rest = Rotation(b.own.Spread3() * b.shared.Uniform(0.1f, 1.2f));
  b.KeepWith(b.index ? 0.35f : 1);
}

// With a sign or a fence.
FLOWOPS_CALLED void BuildPole(Builder& b) {
  Part& part = b.part;
  const float size = b.group.size, thickness = size * b.shared.LogUniform(0.012f, 0.05f);
  if (b.index == 0) {
    part.form = Form::kTube;
    part.half = {thickness, size, thickness};
  } else if (b.index == 1) {
    part.half = Vec3{b.own.Uniform(0.1f, 0.3f), b.own.Uniform(0.1f, 0.3f), 0.01f} * size;
    part.pivot.y = -0.8f * size;
    b.KeepWith(0.6f);
  } else {
    part.half = {0.01f, 0.35f * size, 3 * size};
    part.pivot.y = 0.65f * size;
    part.cutout = {Cutout::kBars, b.own.LogUniform(3, 10) / size, b.own.Uniform(0.15f, 0.6f)};
    b.KeepWith(b.index == 2 ? 0.4f : 0);
  }
}

// A body, a cabin, four wheels and two strips that end in lights.
FLOWOPS_CALLED void BuildCar(Builder& b) {
  Part& part = b.part;
  const float size = b.group.size, length = size * b.shared.Uniform(2.3f, 3.2f);
  if (b.index < 2) {
    part.look.gloss = 0.5f;
    part.look.mirror = b.own.Uniform(0.05f, b.index ? 0.6f : 0.35f);
  }
  if (b.index == 0) {
    part.half = {1.15f * size, 0.42f * size, length};
    part.pivot.y = 0.3f * size;
  } else if (b.index == 1) {
    part.form = b.own.Chance(0.3f) ? Form::kBall : Form::kBox;
    part.half = {size, 0.5f * size, 0.55f * length};
    part.pivot.y = -0.4f * size;
    part.look.base = part.look.base * b.own.Uniform(0.2f, 1);
  } else if (b.index < 6) {
    part.form = Form::kTube;
    part.half = Vec3{0.42f, 0.15f, 0.42f} * size;
    part.rest = Rotation({0, 0, kPi / 2});
    part.pivot = {1.05f * b.Side(1) * size, 0.58f * size, 0.6f * b.Side(2) * length};
    part.look.base = Even(0.08f);
  } else {
    part.half = {0.25f * size, 0.1f * size, 1.01f * length};
    part.pivot = {0.8f * b.Side(1) * size, 0.15f * size, 0};
    part.look = ChooseLook(b.own, b.world, b.group.distance, b.group.plain);
  }
}

// `shared` is what `ChooseGroup` drew from.
FLOWOPS_CALLED Part ChoosePart(Dice shared, const World& world, const Group& group, int solid) {
  Builder b{world, group, solid % kParts, shared, Dice(world.seed, 1000 + solid)};
  Dice common(world.seed, 1);
  Dice& painter = b.shared.Chance(world.style.alike) ? common : b.shared;
  b.part.look = ChooseLook(painter, world, group.distance, group.plain);
  const float motley = b.shared.Uniform(0, 0.7f);
  const float differs = group.thing == Thing::kSlab   ? 0.9f
                        : group.thing == Thing::kTree ? 0
                                                      : motley;
  if (b.index && b.own.Chance(differs)) {
    b.part.look = ChooseLook(b.own, world, group.distance, group.plain);
  }
  if (group.thing == Thing::kSlab) BuildSlab(b);
  if (group.thing == Thing::kHeap) BuildHeap(b);
  if (group.thing == Thing::kFigure) BuildFigure(b);
  if (group.thing == Thing::kTree) BuildTree(b);
  if (group.thing == Thing::kTwigs) BuildTwigs(b);
  if (group.thing == Thing::kCrate) BuildCrate(b);
  if (group.thing == Thing::kPole) BuildPole(b);
  if (group.thing == Thing::kCar) BuildCar(b);
  if (!group.present) b.part.form = Form::kNone;
  return b.part;
}

}  // namespace flowops::worlds

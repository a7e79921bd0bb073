// The colour of a pixel: the mean of rays through its area, its lens and its exposure.
#pragma once

#include "kernels/worlds/rays.h"
#include "kernels/worlds/textures.h"

namespace flowops::worlds {

// By how many pixels the scene is blurred.
FLOWOPS_INLINE int RaysOfPixel(const World& world) {
  const Camera& camera = world.camera;
  const float blur = camera.shutter * world.pace + camera.aperture * camera.focal / world.depth;
  return blur < 1 ? 4 : blur < 16 ? 8 : 16;
}

struct Surface {
  Vec3 in_form;
  Vec3 normal;  // on the camera's side
  float a, b;   // its texture's coordinates, in metres
};

FLOWOPS_INLINE Surface SurfaceAt(const Solid& solid, const Ray& ray, Vec3 point) {
  const Affine to_form = ToForm(solid, ray.moment);
  const Vec3 p = to_form * point;
  Vec3 outward = p;
  if (solid.form == Form::kBox) {
    const Vec3 gap = (Abs(p) - Even(1)) * solid.half;
    outward = gap.x > Max(gap.y, gap.z) ? Vec3{p.x, 0, 0}
              : gap.y > gap.z           ? Vec3{0, p.y, 0}
                                        : Vec3{0, 0, p.z};
  } else if (solid.form == Form::kTube) {
    outward = p.y * p.y > p.x * p.x + p.z * p.z ? Vec3{0, p.y, 0} : Vec3{p.x, 0, p.z};
  }
  const Vec3 normal = Unit(Transposed(to_form.linear) * outward);
  // The texture is projected along the axis that the surface faces most.
  const Vec3 metres = p * solid.half, lean = Abs(outward) * Reciprocal(solid.half);
  const bool along_x = lean.x > Max(lean.y, lean.z), along_y = !along_x && lean.y > lean.z;
  return {p, Dot(normal, ray.direction) < 0 ? normal : -normal, along_x ? metres.z : metres.x,
          along_y ? metres.z : metres.y};
}

class Shader {
 public:
  FLOWOPS_INLINE Shader(const Stage& stage, const Strips& strips, const Atlas& atlas)
      : stage_(stage), world_(stage.world), strips_(strips), atlas_(atlas) {}

  // `salt` makes the frames' rays differ.
  FLOWOPS_INLINE Vec3 Pixel(int x, int y, uint32_t salt) {
    const Camera& camera = world_.camera;
    const int rays = RaysOfPixel(world_);
    const uint32_t hash = Scramble(x + 8192u * y + Scramble(world_.seed + salt));
    const float delay = HashedShare(hash), step = Inverse(rays), nearness = Inverse(camera.focus);
    const Candidates candidates(world_, strips_, kColumns, x, y);
    const Vec3 start = Unit({HashedShare(hash + 1) - 0.5f, HashedShare(hash + 2) - 0.5f, 0});
    float cos = start.x, sin = start.y;
    Vec3 sum{};
    for (int k = 0; k < rays; ++k) {
      // No two rays share a column, a row, a moment or a ring of the lens.
      const auto share = [&](int index) { return ((index & (rays - 1)) + 0.5f) * step; };
      const int column = rays == 16 ? 5 * k : k;
      const int row = rays == 4 ? 0x2031 >> 4 * k : (rays / 2 - 1) * k + 3;
      const Vec3 through = stage_.lens.Ray(x + share(column) - 0.5f, y + share(row) - 0.5f);
      dither_ = share(rays == 4 ? 0x1320 >> 4 * k : (rays - 3) * k);
      const float ring = camera.aperture * Root(dither_);
      const Vec3 origin{ring * cos, ring * sin, 0};
      const float moment = camera.shutter > 0 ? (k + delay) * step - 0.5f : 0;
      const Ray ray{origin, through - origin * nearness, moment};
      if ((k & (rays / 2 - 1)) == 0) shadow_of_ = stain_of_ = -1;
      sum += Colour(ray, Cast(stage_, candidates, ray, kNearest));
      const float turned = kGoldenCos * cos - kGoldenSin * sin;
      sin = kGoldenSin * cos + kGoldenCos * sin, cos = turned;
    }
    return sum * (1.f / rays);
  }

 private:
  static constexpr float kGoldenCos = -0.73736888f, kGoldenSin = 0.67549029f;
  static constexpr float kBrightest = 1.3f;

  FLOWOPS_INLINE Vec3 Colour(const Ray& ray, Hit hit) {
    const Vec3 clear = hit.solid < 0 ? Sky(ray) : Lit(ray, hit);
    const float distance = hit.solid < 0 ? 20 * world_.depth : hit.distance;
    const Vec3 c =
        Blend(world_.light.fog_colour, clear, exp2f(-1.44f * world_.light.fog * distance));
    return {Min(c.x, kBrightest), Min(c.y, kBrightest), Min(c.z, kBrightest)};
  }

  FLOWOPS_INLINE Vec3 Sky(const Ray& ray) const {
    const Vec3 turned = ray.direction + Cross(stage_.sweep, ray.direction) * ray.moment;
    const Vec3 direction = Unit(stage_.to_world.linear * turned);
    const float stretch = 2 * Inverse(1.05f + direction.z);
    return Paint(atlas_, world_.sky, direction.x * stretch, direction.y * stretch,
                 0.7f * stage_.lens.pixel, dither_);
  }

  FLOWOPS_INLINE Vec3 Lit(const Ray& ray, Hit hit) {
    const Solid& solid = stage_.solids[hit.solid];
    const Look& look = solid.look;
    const Light& light = world_.light;
    const Vec3 point = ray.origin + ray.direction * hit.distance, view = Unit(ray.direction);
    const Surface surface = SurfaceAt(solid, ray, point);
    const Vec3 normal = surface.normal, to_sun = stage_.sun_axes.z, to_lamp = stage_.lamp - point;
    const float facing = -Dot(normal, view), sunward = Dot(normal, to_sun);
    const float footprint = 0.6f * hit.distance * stage_.lens.pixel * Power(facing + 0.01f, -0.65f);
    const bool sunlit = sunward > 0 && !InShadow(hit, surface);

    float dull = light.ambient * (1 - 0.25f * Dot(stage_.to_world.linear.y, normal));
    if (look.hue_turn) dull *= Stain(hit, surface);  // two surfaces in three
    if (light.lamp > 0) {
      const float reach = world_.depth * world_.depth;
      const float fall = reach * Inverse(reach + Dot(to_lamp, to_lamp));
      dull += 2 * light.lamp * Max(Dot(normal, Unit(to_lamp)), 0) * fall;
    }
    Vec3 colour = Paint(atlas_, look, surface.a, surface.b, footprint, dither_) *
                  (Even(dull) + light.sun * (sunlit ? Root(sunward) : 0));
    const Vec3 bounced = view + normal * (2 * facing);
    if (sunlit && look.gloss > 0) {
      colour += Even(look.gloss * Power(Max(Dot(bounced, to_sun), 1e-6f), look.shine));
    }
    return look.mirror > 0 ? Blend(colour, Reflected(bounced), look.mirror) : colour;
  }

  FLOWOPS_INLINE Vec3 Reflected(Vec3 bounced) const {
    const Vec3 at = stage_.to_world.linear * bounced * world_.sky.density[0];
    const float blur = 3 * stage_.lens.pixel * world_.sky.density[0];
    return Even(0.5f) + atlas_.ReadBlurred(world_.sky.tile[0], at.x, at.y, blur, dither_);
  }

  // Rays that meet the same solid one after another share the answers of the next two.
  FLOWOPS_INLINE float Stain(Hit hit, const Surface& surface) {
    if (hit.solid != stain_of_) {
      const Solid& solid = stage_.solids[hit.solid];
      const Vec3 at = surface.in_form * solid.half * (solid.look.density[0] * (1 / 150.f));
      stain_ = 0.8f + 0.4f * Noise(at + Even(solid.look.offset));
      stain_of_ = hit.solid;
    }
    return stain_;
  }

  FLOWOPS_INLINE bool InShadow(Hit hit, const Surface& surface) {
    if (world_.light.shadows && hit.solid != shadow_of_) {
      const Vec3 from = stage_.solids[hit.solid].to_camera * surface.in_form +
                        surface.normal * (0.002f * hit.distance);
      const Vec3 across = stage_.sun_axes * from;
      const Candidates casters(world_, strips_, kSunU, across.x, across.y);
      in_shadow_ = Cast(stage_, casters, {from, stage_.sun_axes.z}, 0, hit.solid).solid >= 0;
      shadow_of_ = hit.solid;
    }
    return in_shadow_;
  }

  const Stage& stage_;
  const World& world_;
  const Strips& strips_;
  const Atlas atlas_;
  float dither_ = 0, stain_ = 1;
  int shadow_of_ = -1, stain_of_ = -1;
  bool in_shadow_ = false;
};

}  // namespace flowops::worlds

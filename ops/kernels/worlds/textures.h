// Paints a surface from the atlas.
#pragma once

#include "kernels/worlds/world.h"

namespace flowops::worlds {

// Each tile is followed by its halvings, down to one texel. A texel's low three bytes are RGB
// about 128, with 160 to the unit.
struct Atlas {
  static constexpr FLOWOPS_INLINE int64_t TexelsOf(int64_t side) {
    return (4 * side * side - 1) / 3;
  }

  // Bilinear, and mirrored endlessly. (u, v) is in texels of the full tile.
  FLOWOPS_INLINE Vec3 Read(int tile, int level, float u, float v) const {
    const int count = side >> level;
    const float* first = texels + (tile + 1) * tile_texels - (4 * count * count - 1) / 3;
    const float shrink = Inverse(1 << level);
    u = u * shrink - 0.5f, v = v * shrink - 0.5f;
    const int left = Floor(u), top = Floor(v);
    const auto mirrored = [&](int index) { return (index & count ? ~index : index) & (count - 1); };
    const auto row = [&](int y) {
      const float* texel = first + mirrored(y) * count;
      return Blend(Unpack(texel[mirrored(left)]), Unpack(texel[mirrored(left + 1)]), u - left);
    };
    return (Blend(row(top), row(top + 1), v - top) - Even(1.5f)) * (256 / 160.f);
  }

  // Averaged over about `blur` texels. A pixel's rays have each `dither` from 0 to 1, so that
  // together they blend the two nearest levels.
  FLOWOPS_INLINE Vec3 ReadBlurred(int tile, float u, float v, float blur, float dither) const {
    return Read(tile, static_cast<int>(Log2(Clamp(blur, 1, side / 2.f)) + dither), u, v);
  }

  // 1 + byte / 256.
  static FLOWOPS_INLINE Vec3 Unpack(float texel) {
    uint32_t bits;
    memcpy(&bits, &texel, sizeof bits);
    constexpr uint32_t kTop = 0xff << 15;
    return {OneAndFraction(bits << 15 & kTop), OneAndFraction(bits << 7 & kTop),
            OneAndFraction(bits >> 1 & kTop)};
  }

  const float* texels;  // TensorFlow would keep int32 in the host's memory
  int side, tile_texels;
};

// The colour at (a, b) on a surface, where a ray is `footprint` wide.
FLOWOPS_INLINE Vec3 Paint(const Atlas& atlas, const Look& look, float a, float b, float footprint,
                          float dither) {
  const float u = look.cos * a - look.sin * b, v = look.sin * a + look.cos * b;
  Vec3 sum{};
  for (int layer = 0; layer < 2; ++layer) {
    if (!look.contrast[layer]) continue;
    const float density = look.density[layer];
    sum += atlas.ReadBlurred(look.tile[layer], u * density + look.offset,
                             v * density + 3 * look.offset, footprint * density, dither) *
           look.contrast[layer];
  }
  const float grey = Mean(sum);
  Vec3 hue = sum - Even(grey);
  for (int turn = 0; turn < look.hue_turn; ++turn) hue = {hue.y, hue.z, hue.x};
  const Vec3 ink = look.base * (0.5f * Inverse(Mean(look.base) + 0.02f)) + Even(0.5f);
  const Vec3 colour = look.base + ink * grey + hue * look.saturation;
  return {Max(colour.x, 0.01f), Max(colour.y, 0.01f), Max(colour.z, 0.01f)};
}

}  // namespace flowops::worlds

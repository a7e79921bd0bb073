// Ray-cast scenes at any times, with exact flow and visibility.
#pragma once

#include "kernels/worlds/rays.h"
#include "kernels/worlds/textures.h"

namespace flowops {

// atlas [T, texels], seeds [N], times [F] -> frames [N, F, H, W, 3], and from the first time to
// each other one flow [N, F - 1, H, W, 2] and sight [N, F - 1, H, W]
struct RenderWorlds : Description {
  static constexpr int kLargestSide = 4096;

  RenderWorlds(const Attributes& attributes, const Shapes& inputs) {
    const auto [height, width] = attributes.Pair("size", 1, kLargestSide);
    const Shape atlas = Match("atlas", inputs[0], "[T, texels]", {kUnknown, kUnknown});
    scenes = Match("seeds", inputs[1], "[N]", {kUnknown})[0];
    times = Match("times", inputs[2], "[F]", {kUnknown})[0];
    if (times == 0) Refuse("times must hold at least one time, got none");
    int side = 2;
    while (side < kLargestSide && worlds::Atlas::TexelsOf(side) < atlas[1]) side *= 2;
    if (atlas[0] == 0 || (atlas[1] != kUnknown && atlas[1] != worlds::Atlas::TexelsOf(side))) {
      Refuse("atlas must hold square tiles, each with its halvings, got ", atlas);
    }
    settings = {height,
                width,
                static_cast<int>(atlas[0]),
                side,
                attributes.Float("motion"),
                attributes.Float("effects")};
  }

  Shapes OutputShapes() const {
    const int64_t others = times == kUnknown ? kUnknown : times - 1;
    const int64_t height = settings.height, width = settings.width;
    return {{scenes, times, height, width, 3},
            {scenes, others, height, width, 2},
            {scenes, others, height, width}};
  }

  int64_t ScratchBytes(Device, DType) const {
    return scenes * times * static_cast<int64_t>(sizeof(worlds::Stage) + sizeof(worlds::Strips));
  }

  static int FirstAxisSource(int) { return 1; }

  worlds::Settings settings;
  int64_t scenes, times;
};

}  // namespace flowops

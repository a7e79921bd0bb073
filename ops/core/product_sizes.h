// The sizes of products on tensor cores, as far as they size scratch memory.
#pragma once

#include "core/op.h"

namespace flowops {

constexpr int kWarpRows = 16;  // of a warp's left operand and sums

// On Hopper a group of warps multiplies its rows by a panel of columns, a step of terms at a time.
// A step takes at most kStepBytes of each column: 32 floats, or 64 halves.
constexpr int kGroupWarps = 4, kGroupRows = kGroupWarps * kWarpRows;
constexpr int kGroupPanel = 128, kWidePanel = 256, kStepTerms = 32, kStepBytes = 128;
constexpr int kProcessors = 132;  // fixed, so that the GPU changes no bits

// The factors of a convolution's products. Without TF32 all are split floats, whatever they were.
struct Precision {
  bool IsHalf() const { return tf32 && type != DType::kFloat32; }

  // Split floats need a second set of sums, and leave no registers for a wide panel.
  int PanelFor(int columns) const {
    return tf32 && CeilDiv(columns, kGroupPanel) % 2 == 0 ? kWidePanel : kGroupPanel;
  }

  DType type;
  bool tf32;
};

}  // namespace flowops

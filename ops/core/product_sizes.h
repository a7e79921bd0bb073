// The sizes of products on tensor cores, as far as they size scratch memory.
#pragma once

namespace flowops {

constexpr int kWarpRows = 16;  // of a warp's left operand and sums

// On Hopper a group of warps multiplies its rows by a panel of columns, a step of terms at a time.
constexpr int kGroupWarps = 4, kGroupPanel = 128, kStepTerms = 32;
constexpr int kStepBytes = kGroupPanel * kStepTerms * sizeof(float);

}  // namespace flowops

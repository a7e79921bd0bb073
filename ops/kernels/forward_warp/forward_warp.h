// The density of where pixels land: each adds a Gaussian over a window around its target.
#pragma once

#include "core/bilinear.h"
#include "core/exp.h"
#include "core/op.h"

namespace flowops {

constexpr int kDensityRadius = 4, kDensityWindow = 2 * kDensityRadius + 1;

// One axis of the window that a pixel lands on.
struct DensityAxis {
  FLOWOPS_INLINE DensityAxis(int origin, float offset) {
    const Cell cell = Locate(origin, offset);
    first = cell.index - kDensityRadius;
    fraction = cell.fraction;
  }

  // From the target to the window's pixel i.
  FLOWOPS_INLINE float Distance(int i) const { return (i - kDensityRadius) - fraction; }
  FLOWOPS_INLINE float Weight(int i) const { return Exp(-0.5f * Distance(i) * Distance(i)); }
  FLOWOPS_INLINE bool Overlaps(int size) const { return first > -kDensityWindow && first < size; }

  int first;
  float fraction;
};

// flow -> density
struct ForwardWarp : Description {
  ForwardWarp(const Attributes&, const Shapes& inputs) {
    density = flow = MatchImage("flow", inputs[0]);
    if (flow[3] != kUnknown && flow[3] != 2) {
      Refuse("flow must have shape [N, H, W, 2], got ", flow,
             ". forward_warp only counts where pixels land: softsplat moves an image");
    }
    density.dims[3] = 1;
  }

  Shapes OutputShapes() const { return {density}; }

  int64_t ScratchBytes(Device device, DType) const {
    return device == Device::kGpu ? density.elements() * sizeof(uint64_t) : 0;
  }

  Shape flow, density;
};

// (flow, gradient of the density) -> gradient of the flow
struct ForwardWarpGrad : ForwardWarp {
  ForwardWarpGrad(const Attributes& attributes, const Shapes& inputs)
      : ForwardWarp(attributes, inputs) {
    Match("gradient", inputs[1], "[N, H, W, 1]", density);
  }

  Shapes OutputShapes() const { return {flow}; }
  int64_t ScratchBytes(Device, DType) const { return 0; }
};

}  // namespace flowops

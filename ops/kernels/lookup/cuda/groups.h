// Windows that lie near each other share one box of products.
#pragma once

#include "cuda/cuda.h"
#include "kernels/lookup/geometry.h"

namespace flowops {

// The corner of a window that meets nothing.
constexpr int kNowhere = -(1 << 28);

struct Corner {
  int top, left;
};

// A pixel of -1 gets a window that meets nothing.
__device__ __forceinline__ Pack<float, 2> CoordsOf(const LookupGeometry& g, const float* coords,
                                                   int n, int pixel) {
  if (pixel < 0) return {NAN, NAN};
  return Load<2>(coords + 2 * (n * g.first.pixels + pixel));
}

// Calls `body(box, members)` until every window is served. Each lane brings two corners, and gets
// them back as `members`, with a top of kNowhere for those in another group. A group's corners lie
// within `reach` of its first.
template <class Body>
__device__ __forceinline__ void ForEachGroup(const LookupGeometry& g, const Level& level,
                                             const Pack<Corner, 2>& own, Corner reach, Body body) {
  bool pending[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) pending[i] = !g.Clip(level, own[i].top, own[i].left).IsEmpty();
  while (const unsigned lanes = __ballot_sync(kWholeWarp, pending[0] | pending[1])) {
    const int leader = __ffs(lanes) - 1;
    const int top = __shfl_sync(kWholeWarp, pending[0] ? own[0].top : own[1].top, leader);
    const int left = __shfl_sync(kWholeWarp, pending[0] ? own[0].left : own[1].left, leader);
    PixelBox box = g.Clip(level, top, left);
    Pack<Corner, 2> members;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const bool member = pending[i] & WithinReach(own[i].top - top, reach.top) &
                          WithinReach(own[i].left - left, reach.left);
      if (member) box = box.Around(g.Clip(level, own[i].top, own[i].left));
      members[i] = {member ? own[i].top : kNowhere, own[i].left};
      pending[i] &= !member;
    }
#pragma unroll
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      const auto other = [&](int side) { return __shfl_xor_sync(kWholeWarp, side, distance); };
      box = box.Around({other(box.top), other(box.left), other(box.bottom), other(box.right)});
    }
    body(box, members);
  }
}

__device__ __forceinline__ Corner CornerOfLane(Corner own, int lane) {
  return {__shfl_sync(kWholeWarp, own.top, lane), __shfl_sync(kWholeWarp, own.left, lane)};
}

}  // namespace flowops

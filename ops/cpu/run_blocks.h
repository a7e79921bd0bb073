// For a CPU kernel. Most positions lie in a block of 2 x 2 pixels within the image, which one
// offset describes. Kernels take those a vector at a time, and the rest one by one.
#pragma once

#include <algorithm>

#include "cpu/flow_runs.h"
#include "cpu/simd_quads.h"

namespace flowops::FLOWOPS_TARGET {

struct RunBlocks {
  // Unless they are `relative`, the run holds coordinates in place of flow, and its y is 0.
  __attribute__((noinline)) RunBlocks(const FlowRun run, int height, int width, int channels,
                                      bool relative = true) {
    const int row_size = width * channels;
    // GatherNeighbours reads 8 floats, which must not pass the end of the image.
    const int offsets = (height - 1) * row_size - 7;
    const IntVec x = (run.x + LaneNumbers()) & -int{relative};
    IntVec all = ~IntVec{};
    for (int i = 0; i < run.length; i += kLanes) {
      Vec dx, dy;
      run.Load(i, dx, dy);
      const Cells column = Locate(x + i * relative, dx), row = Locate(IntVec{} + run.y, dy);
      const IntVec corner = Offsets(row.index, row_size, column.index, channels);
      const IntVec inside =
          Inside(column.index, width - 1) & Inside(row.index, height - 1) & (corner < offsets);
      Store(&offset[i], corner & inside);
      Store(&is_block[i], inside);
      Store(&fraction_x[i], column.fraction);
      Store(&fraction_y[i], row.fraction);
      all &= inside;
    }
    all_blocks = Sum(all ? Vec{} : Vec{} + 1) == 0;
    gathers = channels <= 4 && offsets > 0;
  }

  // The taps of kQuads positions from i on. They mean nothing for a position without a block.
  FLOWOPS_INLINE void Gather(const QuadPixels& pixels, const float* image, int64_t row_size, int i,
                             Vec (&taps)[4]) const {
    const float* below = image + row_size;
    pixels.GatherNeighbours([&](int q) { return image + offset[i + q]; }, taps[0], taps[1]);
    pixels.GatherNeighbours([&](int q) { return below + offset[i + q]; }, taps[2], taps[3]);
    // Taps wander over too many rows for the hardware to foresee them.
    if (i % 4 == 0) Prefetch(below + offset[i], 2 * row_size * sizeof(float));
  }

  // Calls `body(i)` for each position that Gather cannot read.
  template <class Body>
  FLOWOPS_INLINE void ForEachOther(int length, Body body) const {
    if (gathers && all_blocks) return;
    for (int i = 0; i < length; ++i) {
      if (!gathers || !is_block[i]) body(i);
    }
  }

  alignas(64) int offset[kRunLength];  // of a block's top left pixel, in floats; otherwise 0
  int is_block[kRunLength];
  float fraction_x[kRunLength], fraction_y[kRunLength];
  bool all_blocks;
  bool gathers;  // whether Gather may be called
};

}  // namespace flowops::FLOWOPS_TARGET

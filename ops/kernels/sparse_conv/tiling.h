// How a convolution is cut up. A patch is a few neighbouring outputs, and a tile is several
// unrelated patches side by side, one to a vector lane. A plane holds one channel of the pixels
// that a tile reads, as [slot][patch]. So every tap is one aligned offset into a plane, whatever
// the stride, dilation and padding, and a stored weight costs only loads and multiply-adds.
#pragma once

#include <algorithm>
#include <numeric>

#include "core/convolution.h"

namespace flowops {

// A patch's outputs are `spacing` apart, which lets dilated taps share pixels. Its pixels lie in
// `phases` runs of slots, such that one tap reads consecutive slots for consecutive outputs.
struct PatchAxis {
  PatchAxis(const ConvolutionAxis& axis, int length) : length(length) {
    const int common = std::gcd(axis.stride, axis.dilation);
    spacing = axis.dilation / common;
    phases = std::min(axis.stride / common, axis.kernel);
    run = length + (axis.kernel - 1) / phases;
    lattices = std::min(spacing, axis.outputs);
    patches = lattices * CeilDiv(CeilDiv(axis.outputs, spacing), length);
  }

  FLOWOPS_INLINE int Slots() const { return phases * run; }
  FLOWOPS_INLINE int FirstSlot(int tap) const { return tap % phases * run + tap / phases; }
  FLOWOPS_INLINE int FirstOutput(int patch) const {
    return patch % lattices + patch / lattices * length * spacing;
  }
  FLOWOPS_INLINE int SlotSource(const ConvolutionAxis& axis, int first_output, int slot) const {
    return axis.Source(first_output + slot % run * spacing, slot / run);
  }

  int length, spacing, phases, run, lattices, patches;
};

struct Patch {
  int n, y, x;  // of its first output; n is past the batch for a lane without work
};

struct Tiling {
  Tiling(const Convolution& conv, int rows, int columns, int lanes)
      : conv(conv), y(conv.y, rows), x(conv.x, columns) {
    tiles = CeilDiv(int64_t{conv.batch} * y.patches * x.patches, lanes);
  }

  FLOWOPS_INLINE int Slots() const { return y.Slots() * x.Slots(); }
  FLOWOPS_INLINE int FirstSlot(int tap) const {
    return y.FirstSlot(tap / conv.x.kernel) * x.Slots() + x.FirstSlot(tap % conv.x.kernel);
  }
  FLOWOPS_INLINE Patch PatchAt(unsigned index) const {
    const unsigned row = index / x.patches;
    return {static_cast<int>(row / y.patches), y.FirstOutput(row % y.patches),
            x.FirstOutput(index % x.patches)};
  }

  FLOWOPS_INLINE int OutputOffset(Patch patch, int row, int column) const {
    return conv.OutputOffset(patch.n, patch.y + row * y.spacing, patch.x + column * x.spacing);
  }

  Convolution conv;
  PatchAxis y, x;
  int tiles;
};

// A GPU stages planes in chunks, and arranges each filter's stored weights by chunk.
struct PlaneChunks {
  FLOWOPS_INLINE int PlaneOf(int channel, int tap) const {
    return unfolded ? channel * planes_per_channel + tap : channel;
  }

  // For the entries, each filter's bounds between chunks, and each filter's fault flag.
  int64_t ArrangedBytes(int64_t stored, int filters) const {
    return CeilDiv(8 * stored + 4 * int64_t{filters} * (chunks + 2), 16) * 16;
  }

  bool unfolded;  // whether the window is so large that each tap gets a plane of its own
  int planes_per_channel, chunk_planes, chunks;
};

// A warp covers a tile, and shared memory holds one chunk of its planes at a time.
struct GpuTiling : Tiling, PlaneChunks {
  static constexpr int kSide = 4, kPatches = 16, kPixels = kSide * kSide * kPatches;
  static constexpr int kPlaneBudget = 56 * 1024 / sizeof(float);  // sm_75 has 64 KB in all
  static constexpr int kSliceFilters = 64, kSliceBlocks = 132;

  explicit GpuTiling(const Convolution& conv) : Tiling(conv, kSide, kSide, kPatches) {
    // The pixels' offsets take as much room as a plane.
    unfolded = (4 + 1) * Slots() * kPatches > kPlaneBudget;
    plane_size = unfolded ? kPixels : Slots() * kPatches;
    row_size = (unfolded ? kSide : x.Slots()) * kPatches;
    planes_per_channel = unfolded ? conv.Taps() : 1;
    chunk_planes = 32;
    while ((chunk_planes + 1) * plane_size > kPlaneBudget) chunk_planes /= 2;
    chunks = CeilDiv(conv.channels * planes_per_channel, chunk_planes);
  }

  // The skew spreads a pixel's channels, which are written together, over the banks.
  FLOWOPS_INLINE int PlaneOffset(int plane) const {
    return plane * plane_size + plane / 4 * (128 / chunk_planes);
  }

  // Where a weight's pixels start in its chunk, in floats.
  FLOWOPS_INLINE int OffsetOf(int channel, int tap) const {
    return PlaneOffset(PlaneOf(channel, tap) % chunk_planes) +
           (unfolded ? 0 : FirstSlot(tap)) * kPatches;
  }

  // The values' gradient is summed over this many sets of tiles, and then over the sets.
  int Slices() const {
    return std::min(tiles, std::max(1, kSliceBlocks / CeilDiv(conv.filters, kSliceFilters)));
  }

  int plane_size, row_size;
};

}  // namespace flowops

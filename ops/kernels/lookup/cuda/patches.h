// The products of a tile's queries with their windows. What the windows cover is cut into patches,
// which go straight from memory to a warp's tensor cores.
//
//   +--+--+--+--+
//   | .|..|..|  |      a row of patches
//   +-:+--+-:+--+--+
//     |:.|..:|  |  |   the next, and a window across both
//     +--+---+--+--+
#pragma once

#include "kernels/lookup/cuda/tile.h"

namespace flowops {
namespace {

constexpr int kPatchColumns = 4;  // an octet is a row from each half of a patch

// How warps work together. A patch has kOctets, the loads of kAhead steps are in flight, and a
// processor has the registers for kBlocks.

// All of a block's warps share its patches, so it reads each key once. Its queries wait in shared
// memory.
struct SharedPatches {
  static constexpr bool kShares = true;
  static constexpr int kWarps = 8, kBlocks = 2, kStrips = 4, kOctets = 2, kAhead = 4;
};

// Each warp has a strip to itself, which takes fewer instructions but reads more.
struct OwnPatches {
  static constexpr bool kShares = false;
  static constexpr int kWarps = 4, kBlocks = 5, kStrips = 1, kOctets = 6, kAhead = 1;
};

// A query's products, column by column, with a pitch of LaneRuns::length. Padded against conflicts.
constexpr int kCells = (Piece::kSide + 1) * (Piece::kSide + 1) + 4;
using Cells = float[kCells];

// A step is as many channels as two Mmas take.
template <class T>
constexpr int kStepChannels = 4 * kWidest<T>;

using Words = Pack<uint32_t, 4>;
using QueryStep = Words[kStrips][2][kWarp];  // Mma's `a`

// Any order of the channels will do, so lane t takes the same four of each chunk.
template <class T>
__device__ __forceinline__ Words LoadStep(const PyramidGeometry& g, const T* map, unsigned at,
                                          int step) {
  at += step * kStepChannels<T> * g.pixels;
  if constexpr (std::is_same_v<T, float>) return *reinterpret_cast<const Words*>(map + at);
  using Half = Pack<uint32_t, 2>;
  const Half near = *reinterpret_cast<const Half*>(map + at);
  const Half far = *reinterpret_cast<const Half*>(map + (at + kChunkChannels * g.pixels));
  return {near[0], near[1], far[0], far[1]};
}

struct Steps {
  int begin, end;
};

// Mma's `a` for half a step, from what LoadStep gave for rows g and g + 8.
template <bool kExact>
__device__ __forceinline__ Words QueryWords(const Words (&rows)[2], int k) {
  const auto word = [&](int j) { return Rounded<kExact>(rows[j % 2][2 * k + j / 2]); };
  return {word(0), word(1), word(2), word(3)};
}

template <class T>
struct Queries {
  const PyramidGeometry& g;
  const T* map;
  unsigned at[2];  // where the lane's channels of rows g and g + 8 start, in strip warp % kStrips
  QueryStep* staged;
};

template <class T, bool kExact, int kWarps>
__device__ __forceinline__ void StageQueries(const Queries<T>& queries, int warp, Steps steps) {
  constexpr int kSharers = kWarps / kStrips, kAtOnce = 2 * kSharers;
#pragma unroll 1
  for (int step = steps.begin + warp / kStrips; step < steps.end; step += kAtOnce * kSharers) {
    Words rows[kAtOnce][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kAtOnce; ++i) {
      const int own = step + i / 2 * kSharers;
      if (own < steps.end)
        rows[i / 2][i % 2] = LoadStep(queries.g, queries.map, queries.at[i % 2], own);
    }
#pragma unroll
    for (int i = 0; i < 2 * kAtOnce; ++i) {
      const int own = step + i / 2 * kSharers, k = i % 2;
      if (own >= steps.end) break;
      queries.staged[own - steps.begin][warp % kStrips][k][MmaLane().index] =
          QueryWords<kExact>(rows[i / 2], k);
    }
  }
}

// Calls `body(patch, a bit for each strip whose windows reach it)` for this warp's patches.
// `boxes` are those of Piece::Box.
template <class Team, class Body>
__device__ __forceinline__ void ForEachPatch(const PixelBox* boxes, int warp, Body body) {
  constexpr int kPatchRows = 2 * Team::kOctets, kHeld = CeilDiv(Team::kStrips, 2);
  constexpr int kSharers = Team::kShares ? Team::kWarps : 1;
  boxes += threadIdx.x % (Team::kStrips * kWarpRows / kHeld);
  const PixelBox only = boxes[0];  // two would take too many registers
  const auto held = [&](int i) { return kHeld == 1 ? only : boxes[i * kWarp]; };
  const auto least = [&](auto of) { return LeastInWarp(min(of(held(0)), of(held(kHeld - 1)))); };
  unsigned turn = warp % kSharers;
#pragma unroll 1
  for (int top = 0;; top += kPatchRows) {
    top = least([&](PixelBox box) { return box.bottom > top ? max(box.top, top) : kBeyond; });
    if (top == kBeyond) return;
    const auto in_row = [&](PixelBox box) {
      return box.top < top + kPatchRows && box.bottom > top;
    };
    const int left = least([&](PixelBox box) { return in_row(box) ? max(box.left, 0) : kBeyond; });
    const int right = -least([&](PixelBox box) { return in_row(box) ? -box.right : 0; });
    const int bottom = -least([&](PixelBox box) { return in_row(box) ? -box.bottom : 0; });
#pragma unroll 1
    for (int x = left + turn * kPatchColumns; x < right; x += kSharers * kPatchColumns) {
      unsigned strips = 0;
#pragma unroll
      for (int half = 0; half < kHeld; ++half) {
        const PixelBox box = held(half);
        const unsigned lanes =
            __ballot_sync(kWholeWarp, in_row(box) && box.left < x + kPatchColumns && box.right > x);
        strips |= ((lanes & 0xffff ? 1 : 0) | (lanes >> 16 ? 2 : 0)) << 2 * half;
      }
      if (strips) body(PixelBox{top, x, bottom, right}, strips);
    }
    turn = (turn - (right - left + kPatchColumns - 1u) / kPatchColumns) % kSharers;
  }
}

// A warp's products of its team's queries with one patch, whose bottom and right may lie further
// out.
template <class T, bool kExact, class Team>
struct PatchProducts {
  static constexpr int kStrips = Team::kStrips, kOctets = Team::kOctets;

  struct Step {
    Words keys[kOctets], rows[2];
  };

  __device__ __forceinline__ bool Reaches(int strip) const {
    return kStrips == 1 || strips >> strip & 1;
  }

  // The patch's last row and column stand in for any after them.
  __device__ __forceinline__ void Add(const PyramidGeometry& g, const T* second, int n,
                                      const Level& level, Steps steps, const Queries<T>& queries) {
    constexpr int kAhead = Team::kAhead;
    const MmaLane lane;
    const int x = min(patch.left + lane.g % kPatchColumns, patch.right - 1);
    const unsigned start = g.Offset(n, level.start + x, 4 * lane.t),
                   pitch = level.width * kChunkChannels;
    unsigned at[kOctets];
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      at[i] =
          start + min(patch.top + i + lane.g / kPatchColumns * kOctets, patch.bottom - 1) * pitch;
    }
    Step loaded[kAhead] = {};
    const auto load = [&](Step& into, int step) {
#pragma unroll
      for (int i = 0; i < 2 && !Team::kShares; ++i)
        into.rows[i] = LoadStep(queries.g, queries.map, queries.at[i], step);
#pragma unroll
      for (int i = 0; i < kOctets; ++i) {
        into.keys[i] = LoadStep(g, second, at[i], step);
      }
    };
#pragma unroll
    for (int slot = 0; slot + 1 < kAhead; ++slot) {
      if (steps.begin + slot < steps.end) load(loaded[slot], steps.begin + slot);
    }
    const QueryStep* staged = queries.staged;
#pragma unroll 1
    for (int step = steps.begin; step < steps.end; step += kAhead) {
#pragma unroll
      for (int slot = 0; slot < kAhead; ++slot, ++staged) {
        if (step + slot >= steps.end) break;
        const int next = step + slot + kAhead - 1;
        if (next < steps.end) load(loaded[(slot + kAhead - 1) % kAhead], next);
        AddStep(loaded[slot], *staged);
      }
    }
  }

  __device__ __forceinline__ void AddStep(const Step& step, const QueryStep& staged) {
    SplitWords<T, 2, kExact> b[kOctets][2];
#pragma unroll
    for (int i = 0; i < 4 * kOctets; ++i) {
      b[i / 4][i / 2 % 2].Set(i % 2, Rounded<kExact>(step.keys[i / 4][i % 4]), true);
    }
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      if (!Reaches(strip)) continue;
      SplitWords<T, 4, kExact> a[1][2];
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const Words words =
            Team::kShares ? staged[strip][k][MmaLane().index] : QueryWords<kExact>(step.rows, k);
#pragma unroll
        for (int i = 0; i < 4; ++i) a[0][k].Set(i, words[i]);
      }
      AddProducts(sums + strip, a, b);
    }
  }

  // Calls `body(sum, its cell)` for the lane's sums that lie in their query's window.
  template <class Body>
  __device__ __forceinline__ void ForEachCell(const PixelBox (&boxes)[kQueries], int pitch,
                                              Cells* cells, Body body) {
    const MmaLane lane;
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      if (!Reaches(strip)) continue;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int query = (first_strip + strip) * kWarpRows + half * 8 + lane.g;
        const PixelBox box = boxes[query];
        const int y = patch.top + lane.t / 2 * kOctets - box.top;
        // Bit i says whether row y + i is in the window.
        const unsigned rows =
            ((0x10000u << (box.bottom - box.top)) - 0x10000u) >> min(1u * (y + 16), 31u);
#pragma unroll
        for (int side = 0; side < 2; ++side) {
          const int x = patch.left + lane.t % 2 * 2 + side - box.left;
          const unsigned inside = Inside(x, box.Width()) ? rows : 0;
          float* cell = cells[query] + (x * pitch + y);
#pragma unroll
          for (int i = 0; i < kOctets; ++i) {
            if (inside >> i & 1) body(sums[strip][i][2 * half + side], cell[i]);
          }
        }
      }
    }
  }

  const PixelBox patch;
  const int first_strip;
  const unsigned strips;
  float sums[kStrips][kOctets][4] = {};
};

}  // namespace
}  // namespace flowops

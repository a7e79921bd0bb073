// The forward pass. A warp owns one level's costs for 16 pixels of the first map. It multiplies
// them with the box around their windows on tensor cores, sorts the products into windows in shared
// memory, and blends them.
//
//   +--------+--+   the box, in the second map
//   | window |  |
//   |  +-----+--+
//   +--+-----+  |
//   |  | window |
//   +--+--------+
#include "core/kernel_choice.h"
#include "kernels/lookup/cuda/groups.h"
#include "kernels/lookup/cuda/launches.h"
#include "kernels/lookup/cuda/operands.h"

namespace flowops {
namespace {

constexpr int kWarps = 4;  // neighbouring tiles, which share most of their boxes through the cache
constexpr int kPiece = 9;  // larger windows are done in pieces of this many costs a side
constexpr int kPieceCells = (kPiece + 1) * (kPiece + 1);
constexpr int kRounds = 3;  // in which a warp's lanes cover a piece
constexpr int kOctets = 8;  // a pass over the channels takes this many runs of 8 pixels

using Cells = float[kWarpRows][kPieceCells];  // column by column

template <class T>
struct Tensors {
  const T *first, *second;
  const float* coords;
  T* costs;  // either these are written, or the next two are used
  const T* gradient;
  float* coords_gradient;
};

FLOWOPS_INLINE int Tiles(const PyramidGeometry& g) {
  return CeilDiv(g.height, kWarpSide) * CeilDiv(g.width, kWarpSide);
}

// Pixel `row` of a tile, or -1. Where the image is sorted, a tile is a run of its windows.
__device__ __forceinline__ int PixelOfTile(const PyramidGeometry& g, const WindowOrder& order,
                                           int n, unsigned tile, int row) {
  if (order.IsSorted(n)) {
    const int place = tile * kWarpRows + row;
    return place < g.pixels ? order.Pixels(n)[place] : -1;
  }
  const int x = kWarpSide * TakeCoordinate(tile, CeilDiv(g.width, kWarpSide)) + row % kWarpSide;
  const int y = kWarpSide * tile + row / kWarpSide;
  return y < g.height && x < g.width ? y * g.width + x : -1;
}

// The pixels of a box, numbered row by row. The last stands in for any after it.
struct BoxPixels {
  __device__ __forceinline__ Corner At(int index) const {
    index = min(index, area - 1);
    const int row = uint64_t{2u * index} * inverse_width >> 32;
    return {box.top + row, box.left + index - row * box.Width()};
  }

  const PixelBox box;
  const int area = box.Area();
  const unsigned inverse_width = 0x80000000u / box.Width() + 1;
};

template <class T>
__device__ __forceinline__ uint4 LoadWords(const T* from) {
  return *reinterpret_cast<const uint4*>(from);
}

// Keeps the loads before it in flight together. The compiler would sink each to its first use.
__device__ __forceinline__ void IssueLoads() { __syncwarp(); }

// Puts the products of a group's windows, which have g.rows + 1 rows, in their cells.
template <class T>
__device__ __forceinline__ void MultiplyGroup(const LookupGeometry& g, const Tensors<T>& tensors,
                                              int n, int pixel, const Level& level,
                                              const BoxPixels& box, Corner member, Cells& cells) {
  // Any order of the channels will do, so a lane's 16 bytes serve as its words of two products.
  constexpr int kStep = 4 * kWidest<T>;
  const MmaLane lane;
  const int channel = lane.t * kWidest<T>;
  const Corner corners[2] = {CornerOfLane(member, lane.g), CornerOfLane(member, lane.g + 8)};
  for (int begin = 0; begin < box.area; begin += 8 * kOctets) {
    const int remaining = box.area - begin;
    unsigned in_first[2], in_second[kOctets];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      in_first[half] =
          g.first.Offset(n, max(0, __shfl_sync(kWholeWarp, pixel, lane.g + 8 * half)), channel);
    }
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const Corner at = box.At(begin + 8 * i + lane.g);
      in_second[i] = g.second.Offset(n, level.Pixel(at.top, at.left), channel);
    }
    float sums[kOctets][4] = {};
    const T *first = tensors.first, *second = tensors.second;
#pragma unroll 1
    for (int c = 0; c < g.first.channels; c += kStep) {
      const uint4 upper = LoadWords(first + in_first[0]), lower = LoadWords(first + in_first[1]);
      uint4 b[kOctets];
#pragma unroll
      for (int i = 0; i < kOctets; ++i) b[i] = LoadWords(second + in_second[i]);
      first += kStep * g.first.pixels;
      second += kStep * g.second.pixels;
      IssueLoads();
      const DeepOperand<T> a(upper, lower);
      if constexpr (std::is_same_v<T, float>) {
        constexpr int kTogether = 2;
#pragma unroll
        for (int i = 0; i < kOctets; i += kTogether) {
          if (i && 8 * i >= remaining) break;  // which pays only where a product is three
          float products[kTogether][4] = {};
          a.template AddProducts<false>(products, b + i);
#pragma unroll
          for (int k = 0; k < 4 * kTogether; ++k) sums[i + k / 4][k % 4] += products[k / 4][k % 4];
        }
      } else {
        a.template AddProducts<false>(sums, b);
      }
    }
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      if (8 * i >= remaining) break;
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const int place = 8 * i + 2 * lane.t + k % 2;
        const Corner at = box.At(begin + place);
        const int y = at.top - corners[k / 2].top, x = at.left - corners[k / 2].left;
        if (place < remaining && Inside(y, g.rows + 1) && Inside(x, g.columns + 1)) {
          cells[lane.g + k / 2 * 8][x * (g.rows + 1) + y] = g.scale * sums[i][k];
        }
      }
    }
  }
}

// Calls `use(exists, offset in the costs, taps, fraction_x, fraction_y)` for a lane's share of each
// pixel's piece, then `finish(pixel of the tile)`. A lane brings the window and the offset of pixel
// lane % 16. Whole columns at a time keep the lanes on different banks.
template <class Use, class Finish>
__device__ __forceinline__ void ForEachCost(const LookupGeometry& piece, int cost_rows,
                                            const Cells& cells, const LookupWindow& window,
                                            int own_offset, Use use, Finish finish) {
  const int lane = threadIdx.x % kWarp, pitch = piece.rows + 1, columns = kWarp / pitch;
  const int y = lane % pitch, x = lane / pitch;
  const int x_end = y < piece.rows && x < columns ? piece.columns : 0;
#pragma unroll 4
  for (int pixel = 0; pixel < kWarpRows; ++pixel) {
    const int offset = __shfl_sync(kWholeWarp, own_offset, pixel);
    const float fx = __shfl_sync(kWholeWarp, window.fraction_x, pixel);
    const float fy = __shfl_sync(kWholeWarp, window.fraction_y, pixel);
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int column = x + round * columns;
      const float* cell = &cells[pixel][column < x_end ? column * pitch + y : 0];
      use((column < x_end) & (offset >= 0), offset + column * cost_rows + y,
          {cell[0], cell[pitch], cell[1], cell[pitch + 1]}, fx, fy);
    }
    finish(pixel);
  }
}

// A warp takes one level for the costs, and all of them for the coordinates' gradient.
template <class T>
__global__ void __launch_bounds__(kWarps* kWarp, 4)
    ProductsKernel(LookupGeometry g, WindowOrder order, int levels_per_warp, Tensors<T> tensors) {
  const int warp = WarpInBlock(), lane = threadIdx.x % kWarp;
  Cells& cells = DynamicShared<Cells>()[warp];
  unsigned rest = blockIdx.x;
  const int first_level = TakeCoordinate(rest, g.second.levels / levels_per_warp);
  rest = rest * kWarps + warp;
  const int tile = TakeCoordinate(rest, Tiles(g.first)), n = rest;
  if (n >= g.first.batch) return;
  const int pixel = PixelOfTile(g.first, order, n, tile, lane % kWarpRows);
  const Pack<float, 2> xy = CoordsOf(g, tensors.coords, n, pixel);

  Pack<float, 2> slopes{};
  for (int index = first_level; index < first_level + levels_per_warp; ++index) {
    const Level level = g.second.LevelAt(index);
    const LookupWindow window = g.WindowAt(level, xy[0], xy[1]);
    for (int top = 0, left = 0; left < g.columns;) {
      LookupGeometry piece = g;
      piece.rows = min(kPiece, g.rows - top);
      piece.columns = min(kPiece, g.columns - left);
      const Corner corner{window.top + top, window.left + left};
      __syncwarp();
      for (int i = 4 * lane; i < kWarpRows * kPieceCells; i += 4 * kWarp) {
        Store<4>(cells[0] + i, {});
      }
      __syncwarp();
      const auto multiply = [&](const PixelBox& box, const Pack<Corner, 1>& member) {
        MultiplyGroup(piece, tensors, n, pixel, level, {box}, member[0], cells);
      };
      ForEachGroup<kWarpRows, 1>(piece, level, {corner}, {kGroupReach, kGroupReach}, multiply);
      __syncwarp();

      const int offset = pixel < 0 ? -1
                                   : (n * g.first.pixels + pixel) * g.PixelCosts() +
                                         index * g.LevelCosts() + left * g.rows + top;
      if (tensors.costs) {
        const auto write = [&](bool exists, int at, const float (&taps)[4], float fx, float fy) {
          const T cost = T(Blend(taps, fx, fy));
          if (exists) tensors.costs[at] = cost;
        };
        ForEachCost(piece, g.rows, cells, window, offset, write, [](int) {});
      } else {
        float along_x = 0, along_y = 0;
        const auto add = [&](bool exists, int at, const float (&taps)[4], float fx, float fy) {
          if (!exists) return;
          const float incoming = static_cast<float>(tensors.gradient[at]);
          along_x += incoming * SlopeX(taps, fy);
          along_y += incoming * SlopeY(taps, fx);
        };
        ForEachCost(piece, g.rows, cells, window, offset, add, [&](int finished) {
          along_x = SumOverLanes(along_x, kWarp), along_y = SumOverLanes(along_y, kWarp);
          if (lane == finished) {
            slopes[0] += LevelScale(level.shift_x) * along_x;
            slopes[1] += LevelScale(level.shift_y) * along_y;
          }
          along_x = along_y = 0;
        });
      }
      top += kPiece;
      if (top >= g.rows) top = 0, left += kPiece;
    }
  }
  if (!tensors.costs && lane < kWarpRows && pixel >= 0) {
    Store(tensors.coords_gradient + 2 * (n * g.first.pixels + pixel), slopes);
  }
}

void LaunchProducts(const LookupGeometry& g, const GpuCall& call, bool for_coords) {
  const WindowOrder order = SortScatteredWindows(g, call);
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    const Tensors<T> tensors{call.inputs[0].as<T>(),
                             call.inputs[1].as<T>(),
                             call.inputs[3].as(),
                             for_coords ? nullptr : call.outputs[0].as<T>(),
                             for_coords ? call.inputs[4].as<T>() : nullptr,
                             for_coords ? call.outputs[2].as() : nullptr};
    const int levels_per_warp = for_coords ? g.second.levels : 1;
    const int64_t blocks = CeilDiv(g.first.batch * Tiles(g.first), kWarps);
    Launch(call, ProductsKernel<T>, blocks * (g.second.levels / levels_per_warp), kWarps * kWarp,
           kWarps * sizeof(Cells), g, order, levels_per_warp, tensors);
  });
}

}  // namespace

void LaunchCosts(const LookupGeometry& g, const GpuCall& call) { LaunchProducts(g, call, false); }

void LaunchCoordsGradient(const LookupGeometry& g, const GpuCall& call) {
  LaunchProducts(g, call, true);
}

template <>
void RunGpu(const CorrelationLookup& op, const GpuCall& call) {
  ChooseKernel({{"lookup/windows", true, true, [&] { LaunchCosts(op.geometry, call); }}});
}

}  // namespace flowops

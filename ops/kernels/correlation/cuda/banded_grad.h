// Pointwise gradients on tensor cores. A warp owns a tile and a slice of the channels. It
// multiplies the weights, spread into a band matrix, with the partners in the tile's window, which
// stream through shared memory in strips.
#pragma once

#include "cuda/split_products.h"
#include "kernels/correlation/cuda/band.h"
#include "kernels/correlation/cuda/registers.h"
#include "kernels/correlation/cuda/staging.h"
#include "kernels/correlation/cuda/tiles.h"

namespace flowops {

// A block owns kSlice channels. The wider the slice, the fewer times the weights are read. A
// multiprocessor should have the registers for kBlocksPerProcessor blocks.
struct RowGradients {
  using Tile = RowTile;
  static constexpr int kSlice = 32, kBlocksPerProcessor = 4;
};

struct NarrowSquareGradients {
  using Tile = SquareTile;
  static constexpr int kSlice = 32, kBlocksPerProcessor = 5;
};

template <class T>
struct WideSquareGradients {
  using Tile = SquareTile;
  static constexpr int kSlice = 256 / sizeof(T), kBlocksPerProcessor = sizeof(T) == 4 ? 4 : 3;
};

// What follows from one of those. A block has a warp for each of four tiles side by side, and a
// stage takes one strip of their windows.
template <class T, class Tuning>
struct GradientTiling : Tuning {
  using Tile = typename Tuning::Tile;
  using Tuning::kSlice;
  static constexpr int kTiles = 4, kThreads = kTiles * kWarp, kColumns = kTiles * Tile::kColumns;
  static constexpr int kStages = 2;
  // A lane moves 8 bytes of a pixel at a time, and a warp a span of channels.
  static constexpr int kLaneChannels = 8 / sizeof(T), kSpan = 8 * kLaneChannels;

  // A product sums over kQuads runs of four partners, which lie as the tile's own runs do.
  static constexpr int kQuads = 8 / sizeof(T);
  static constexpr int kQuadDown = Tile::kIsRow ? 0 : 1, kQuadAcross = Tile::kIsRow ? 4 : 0;
  static constexpr int kStripRows = Tile::kIsRow ? 1 : kQuads;
  static constexpr int kProductColumns = Tile::kIsRow ? 4 * kQuads : 4;
  static constexpr int kProducts = CeilDiv(Tile::kIsRow ? 56 : 12, kProductColumns);

  static constexpr int kStripColumns = kProducts * kProductColumns;
  static constexpr int kHaloColumns = kColumns - Tile::kColumns + kStripColumns;
  // The padding spreads four neighbouring pixels over the banks.
  static constexpr int kPitch = kSlice + 2 * kWidest<T>;

  using Weights = Fetched<T, 1>[kProducts][2][kQuads];  // for both halves of the tile
  using Sums = float[kSlice / 16][2][4];                // for each 16 channels and each half
  using Strip = T[kStripRows * kHaloColumns][kPitch];
};

// A word of Mma's operands holds a float, or halves from the same place in `low` and `high`.
template <class T>
__device__ __forceinline__ uint32_t WordOf(uint32_t low, uint32_t high, int place) {
  return std::is_same_v<T, float> ? low : __byte_perm(low, high, place ? 0x7632 : 0x5410);
}

// Adds the products of a strip, given from the lane's first pixel and channel on. The rows of Mma's
// `a` are channels, of which each lane has two neighbours, and the columns of its `b` are half of
// the tile.
template <class L, class T>
__device__ __forceinline__ void MultiplyStrip(const SplitWords<T, 2> (&band)[2][L::kProducts],
                                              const T* strip, int channels,
                                              typename L::Sums& sums) {
  constexpr int N = L::kLaneChannels, kMiddle = L::kQuads / 2;
#pragma unroll
  for (int channel = 0; channel < L::kSlice; channel += 32) {
    if (channel > 0 && channel >= channels) break;
    SplitWords<T, 4> partners[2][L::kProducts];
#pragma unroll
    for (int i = 0; i < L::kProducts * 4 / N; ++i) {
      const int k = i % L::kProducts, span = i / L::kProducts;
      Pack<uint32_t, 2> quads[L::kQuads];
#pragma unroll
      for (int quad = 0; quad < L::kQuads; ++quad) {
        const int pixel =
            k * L::kProductColumns + quad * (L::kQuadDown * L::kHaloColumns + L::kQuadAcross);
        quads[quad] = *reinterpret_cast<const Pack<uint32_t, 2>*>(strip + pixel * L::kPitch +
                                                                  channel + span * L::kSpan);
      }
#pragma unroll
      for (int c = 0; c < N; ++c) {
        const int word = 2 * c / N;
        SplitWords<T, 4>& words = partners[span + c / 2][k];
        words.Set(c % 2, WordOf<T>(quads[0][word], quads[kMiddle - 1][word], c % 2));
        words.Set(c % 2 + 2, WordOf<T>(quads[kMiddle][word], quads[L::kQuads - 1][word], c % 2));
      }
    }
    AddProducts(&sums[channel / 16], partners, band);
  }
}

// Writes a slice of a tile's channels.
template <class L, bool kAligned, class T>
__device__ __forceinline__ void WriteSums(const CorrelationGeometry& g, RowRange rows,
                                          TileGrid::Corner tile, const typename L::Sums& sums,
                                          Slice slice, T* output) {
  using Tile = typename L::Tile;
  constexpr int N = L::kLaneChannels;
  const Lane<Tile> lane;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int half = i / 2, point = 8 * half + 2 * lane.t + i % 2;
    const int y = tile.y + point / Tile::kColumns * g.y.step;
    const int x = tile.x + point % Tile::kColumns * g.x.step;
    const bool wanted = y < g.y.size && x < g.x.size && rows.Holds(tile.n * g.y.size + y);
    const int count = wanted ? slice.count - N * lane.g : 0;
    T* to = output + ((wanted ? g.Offset(tile.n, y, x) : 0u) + slice.begin + N * lane.g);
#pragma unroll
    for (int channel = 0; channel < L::kSlice; channel += L::kSpan) {
      Pack<float, N> run;
#pragma unroll
      for (int c = 0; c < N; ++c) {
        run[c] = g.scale * sums[channel / 16 + c / 2][half][c % 2 * 2 + i % 2];
        if (!kAligned && channel + c < count) to[channel + c] = T(run[c]);
      }
      if (kAligned && channel < count) Store(to + channel, run);
    }
  }
}

struct GradientGrid {
  TileGrid tiles;
  Divisor slices, sides, step_y, step_x;
  int group_channels;
};

template <class T, class L>
__global__ void __launch_bounds__(L::kThreads, L::kBlocksPerProcessor)
    BandedGradientKernel(CorrelationGeometry g, GradientGrid grid, GradientTensors<T> tensors) {
  using Tile = typename L::Tile;
  auto* strips = DynamicShared<typename L::Strip>();
  unsigned block = blockIdx.x;
  const int channel = L::kSlice * grid.slices.Take(block);
  const bool of_second = tensors.IsOfSecond(grid.sides.Take(block));
  const TileGrid::Corner corner = grid.tiles.Find(block);
  const Slice slice{Pinned(corner.group * grid.group_channels + channel),
                    Pinned(grid.group_channels - channel), grid.group_channels};

  const Side side(g, of_second, tensors.weights_top);
  const int window_y = corner.y + side.shift_y, window_x = corner.x + side.shift_x;
  const auto points = [](int pixels, Divisor step) {
    return pixels > 0 ? step.Divide(pixels - 1) + 1 : 0;
  };
  const Visible halo{points(-window_y, grid.step_y),
                     min(g.y.patch + Tile::kRows - 1, points(g.y.size - window_y, grid.step_y)),
                     points(-window_x, grid.step_x), points(g.x.size - window_x, grid.step_x)};
  const int columns = g.x.patch + Tile::kColumns - 1;
  const int stages =
      max(0, CeilDiv(halo.bottom - halo.top, L::kStripRows)) * CeilDiv(columns, L::kStripColumns);
  const auto advance = [&](int& top, int& left) {
    left += L::kStripColumns;
    if (left >= columns) left = 0, top += L::kStripRows;
  };

  const unsigned per_x = g.channels, per_y = g.x.size * per_x;
  const unsigned per_row = g.y.step * per_y, per_column = g.x.step * per_x;
  const unsigned origin = (corner.n * g.y.size + window_y) * per_y + window_x * per_x;
  int load_top = halo.top, load_left = 0;
  const auto load = [&](unsigned stage) {
    const unsigned start = origin + load_top * per_row + load_left * per_column;
    StagePixels<L::kThreads, L::kStripRows, L::kHaloColumns, L::kSlice>(
        strips[stage % L::kStages], tensors.Partners(of_second), slice, [&](int row, int column) {
          return Source{start + row * per_row + column * per_column,
                        bool((row < halo.bottom - load_top) &
                             Inside(load_left - halo.left + column, halo.right - halo.left))};
        });
    advance(load_top, load_left);
  };

  const int tile_left = threadIdx.x / kWarp * Tile::kColumns;
  const TileGrid::Corner tile{corner.group, corner.n, corner.y, corner.x + tile_left * g.x.step};
  const Visible window{halo.top, halo.bottom, halo.left - tile_left,
                       tile.x < g.x.size ? halo.right - tile_left : 0};
  const Lane<Tile> lane;
  const int lane_start = Pinned((tile_left + lane.t) * L::kPitch + L::kLaneChannels * lane.g);
  const Band<L, T> band(g, side, tensors, tile, window);
  typename L::Sums sums = {};
  typename L::Weights next;
  int top = halo.top, left = 0;
  band.Read(top, left, next);

  Pipeline<L::kStages>(stages, load, [&](unsigned stage) {
    SplitWords<T, 2> words[2][L::kProducts];
#pragma unroll
    for (int i = 0; i < 4 * L::kProducts; ++i) {
      const Fetched<T, 1>* quads = next[i / 4][i / 2 % 2] + i % 2 * L::kQuads / 2;
      words[i / 2 % 2][i / 4].Set(
          i % 2, WordOf<T>(quads[0].words[0], quads[L::kQuads / 2 - 1].words[0], 0));
    }
    const bool live = left < window.right && left + L::kStripColumns > window.left;
    advance(top, left);
    if (int(stage) + 1 < stages) band.Read(top, left, next);
    if (!live) return;
    MultiplyStrip<L>(words, strips[stage % L::kStages][0] + lane_start, slice.count, sums);
  });

  if (slice.group % L::kLaneChannels == 0) {
    WriteSums<L, true>(g, tensors.rows, tile, sums, slice, tensors.Output(of_second));
  } else {
    WriteSums<L, false>(g, tensors.rows, tile, sums, slice, tensors.Output(of_second));
  }
}

template <class L, class T>
void LaunchBandedGradients(const GpuCall& call, const CorrelationGeometry& g,
                           const GradientTensors<T>& tensors) {
  const GradientGrid grid{TileGrid(g, tensors.rows, L::Tile::kRows, L::kColumns),
                          Divisor(CeilDiv(g.GroupChannels(), L::kSlice)),
                          Divisor(tensors.Sides()),
                          Divisor(g.y.step),
                          Divisor(g.x.step),
                          g.GroupChannels()};
  Launch(call, BandedGradientKernel<T, L>, grid.tiles.Count() * grid.slices.value * tensors.Sides(),
         L::kThreads, L::kStages * sizeof(typename L::Strip), g, grid, tensors);
}

}  // namespace flowops

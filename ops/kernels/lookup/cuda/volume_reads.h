// Prepares the volume's factors, and reads windows from the volume.
#pragma once

#include "cuda/divisor.h"
#include "kernels/lookup/cuda/groups.h"
#include "kernels/lookup/volume.h"

namespace flowops {
namespace {

constexpr int kMostRows = 33;  // of a level's costs, which a block keeps in shared memory

// A thread owns four channels of a pixel.
__global__ void FactorKernel(int batch, int chunks, int pixels, int rows, int low_term,
                             const float* __restrict__ packed, float* __restrict__ factor) {
  const int channels = chunks * kChunkChannels;
  unsigned n = GlobalThread();
  const int channel = 4 * TakeCoordinate(n, channels / 4), row = TakeCoordinate(n, rows);
  if (n >= batch) return;
  const int run = (n * chunks + channel / kChunkChannels) * pixels + row;
  Pack<float, 4> values{};
  if (row < pixels) values = Load<4>(packed + run * kChunkChannels + channel % kChunkChannels);
  factor += (n * rows + row) * VolumeFactor::kTerms * channels + channel;
#pragma unroll
  for (int term = 0; term < VolumeFactor::kTerms; ++term) {
    Pack<float, 4> parts;
#pragma unroll
    for (int i = 0; i < 4; ++i) parts[i] = VolumeFactor::Part(values[i], term == low_term);
    Store(factor + term * channels, parts);
  }
}

// Only moves bits, so it counts in pieces of 16 bytes. A thread owns a piece of two chunks.
__global__ void KeysKernel(PyramidGeometry g, VolumeOrder order, Divisor pieces, Divisor columns,
                           Divisor band_count, int chunk_pieces, const uint4* __restrict__ packed,
                           uint4* __restrict__ keys) {
  unsigned n = GlobalThread();
  const int piece = pieces.Take(n), key = n, column = columns.Take(n), band = band_count.Take(n);
  if (n >= g.batch) return;
  const int pixel = order.Pixel(g, band, column);
#pragma unroll
  for (int own = piece, i = 0; i < 2; own += pieces.value, ++i) {
    const int chunk = own >> chunk_pieces / 2,
              from = ((n * g.Chunks() + chunk) * g.pixels + pixel) * chunk_pieces;
    keys[key * 2 * pieces.value + own] =
        pixel < 0 ? uint4{} : packed[from + (own & (chunk_pieces - 1))];
  }
}

template <class T>
struct Volume {
  const T *products, *first, *second;
  int rows;  // of one image
  VolumeOrder order;
  Divisor columns, levels, pixels, band_pixels;
};

// Two neighbouring columns of a window's cells.
template <class T>
struct ColumnPair {
  // Each calls `use(row of the window, left cell, right cell)` in order. Rows outside the window
  // may come too.
  template <class Use>
  __device__ __forceinline__ void ReadFours(Use use) const {
    constexpr int kAtOnce = 4;  // whose loads are in flight together
#pragma unroll 1
    for (int first = top & ~3; first <= top + g.rows; first += 4 * kAtOnce) {
      Pack<T, 4> fours[kAtOnce][2] = {};
#pragma unroll
      for (int i = 0; i < 2 * kAtOnce; ++i) {
        const int y = first + i / 2 * 4;
        if (!(Inside(y, level.height) & (y <= top + g.rows) & Inside(x + i % 2, level.width)))
          continue;
        fours[i / 2][i % 2] = *reinterpret_cast<const Pack<T, 4>*>(
            volume.products + (start + y * level.width + 4 * (x + i % 2)));
      }
#pragma unroll
      for (int i = 0; i < 4 * kAtOnce; ++i) {
        const bool exists = first + i < level.height;  // and is no product with zeros
        use(first + i - top, exists ? float(fours[i / 4][0][i % 4]) : 0,
            exists ? float(fours[i / 4][1][i % 4]) : 0);
      }
    }
  }

  template <class Use>
  __device__ __forceinline__ void ReadRows(Use use) const {
    const bool banded = volume.order.kind == VolumeOrder::kBands;
    const int first = banded ? VolumeOrder::Top(volume.band_pixels.Divide(pixel)) : 0;
    const int pitch = banded ? volume.order.row_pixels : level.width;
#pragma unroll 1
    for (int row = 0; row <= g.rows; row += 2) {  // their number is even
      T cells[4];
      unsigned missing = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int y = top + row + i / 2;
        const bool exists = Inside(y, level.height) & Inside(x + i % 2, level.width);
        const bool stored = !banded || Inside(y - first, VolumeOrder::kKeyRows);
        cells[i] =
            exists & stored ? volume.products[start + 1u * (y - first) * pitch + x + i % 2] : T{};
        missing |= (exists & !stored) << i;
      }
#pragma unroll 1
      for (; missing; missing &= missing - 1) {
        const int own = __ffs(missing) - 1;
        const T product = T(Product(level.Pixel(top + row + own / 2, x + own % 2)));
#pragma unroll
        for (int i = 0; i < 4; ++i) cells[i] = i == own ? product : cells[i];
      }
      use(row, float(cells[0]), float(cells[1]));
      use(row + 1, float(cells[2]), float(cells[3]));
    }
  }

  // One that a band leaves out.
  __device__ __forceinline__ float Product(int key) const {
    float sum = 0;
#pragma unroll 1
    for (int c = 0; c < g.first.channels; c += 4) {
      const auto own = Load<4>(volume.first + g.first.Offset(n, pixel, c));
      const auto other = Load<4>(volume.second + g.second.Offset(n, key, c));
#pragma unroll
      for (int i = 0; i < 4; ++i) sum += own[i] * other[i];
    }
    return sum;
  }

  const LookupGeometry& g;
  const Volume<T>& volume;
  Level level;
  int n, pixel, top, x;
  unsigned start;  // of the level, in the volume
};

// Bands are read fastest by as many threads as a processor holds, which on most GPUs is fewer.
#if __CUDA_ARCH__ == 900
constexpr int kBandBlocksAtOnce = 8;
#else
constexpr int kBandBlocksAtOnce = 4;
#endif

// A thread owns a column of one window's costs, so that lanes read along the volume's rows. The
// columns of a block follow one another in the output.
template <class T, bool kInFours>
__global__ void __launch_bounds__(kBlockThreads, kInFours ? 4 : kBandBlocksAtOnce)
    ReadKernel(LookupGeometry g, Volume<T> volume, const float* __restrict__ coords,
               T* __restrict__ costs, int cost_count) {
  T* staged = DynamicShared<T>();
  unsigned n = GlobalThread();
  const int column = volume.columns.Take(n), index = volume.levels.Take(n),
            pixel = volume.pixels.Take(n);
  if (n < g.first.batch) {
    const Pack<float, 2> xy = CoordsOf(g, coords, n, pixel);
    Level level = g.second.LevelAt(0);
    unsigned start = (n * volume.rows + pixel) * unsigned(volume.order.columns);
#pragma unroll 1
    for (int finer = 0; finer < index; ++finer)
      start += volume.order.Columns(level), level = g.second.Coarser(level);
    const LookupWindow window = g.WindowAt(level, xy[0], xy[1]);
    const float fx = window.fraction_x, fy = window.fraction_y;
    float above = 0;
    const auto blend = [&](int row, float left, float right) {
      const float own = g.scale * ((1 - fx) * left + fx * right);
      if (Inside(row - 1, g.rows))
        staged[threadIdx.x * g.rows + row - 1] = T((1 - fy) * above + fy * own);
      above = own;
    };
    const ColumnPair<T> pair{g,    volume, level, int(n), pixel, window.top, window.left + column,
                             start};
    kInFours ? pair.ReadFours(blend) : pair.ReadRows(blend);
  }
  __syncthreads();
  const int first = blockIdx.x * kBlockThreads * g.rows;
  const int count = min(kBlockThreads * g.rows, cost_count - first);
  constexpr int N = kWidest<T>;
#pragma unroll 1
  for (int i = N * threadIdx.x; i + N <= count; i += N * kBlockThreads) {
    const uint4 run = *reinterpret_cast<const uint4*>(staged + i);
    uint4* to = reinterpret_cast<uint4*>(costs + first + i);
    // This leaves more of a whole volume in the L2 cache, for the next lookup.
    kInFours ? __stcs(to, run) : void(*to = run);
  }
  if (const int i = count / N * N + threadIdx.x; i < count) costs[first + i] = staged[i];
}

template <class T>
void ReadVolume(const VolumeLookup& op, const GpuCall& call) {
  const LookupGeometry& g = op.geometry;
  const Buffer& costs = call.outputs[0];
  const Volume<T> volume{call.inputs[4].as<T>(),
                         call.inputs[0].as<T>(),
                         call.inputs[1].as<T>(),
                         int(op.volume[op.volume.rank() - 2] * op.order.bands),
                         op.order,
                         Divisor(g.columns),
                         Divisor(g.second.levels),
                         Divisor(g.first.pixels),
                         Divisor(VolumeOrder::kRows * g.first.width)};
  Launch(call, op.order.kind == VolumeOrder::kFours ? ReadKernel<T, true> : ReadKernel<T, false>,
         CeilDiv(costs.elements / g.rows, kBlockThreads), kBlockThreads,
         kBlockThreads * g.rows * sizeof(T), g, volume, call.inputs[3].as(), costs.as<T>(),
         costs.elements);
}

}  // namespace
}  // namespace flowops

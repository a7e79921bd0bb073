// Prepares the volume's factors, and reads windows from the volume.
#include "kernels/lookup/volume.h"

#include "core/kernel_choice.h"
#include "cuda/divisor.h"
#include "kernels/lookup/cuda/groups.h"
#include "kernels/lookup/cuda/launches.h"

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
__global__ void KeysKernel(PyramidGeometry g, VolumeBands bands, Divisor pieces, Divisor columns,
                           Divisor band_count, int chunk_pieces, const uint4* __restrict__ packed,
                           uint4* __restrict__ keys) {
  unsigned n = GlobalThread();
  const int piece = pieces.Take(n), key = n, column = columns.Take(n), band = band_count.Take(n);
  if (n >= g.batch) return;
  const int pixel = bands.Pixel(g, band, column);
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
  // The product that a band leaves out.
  __device__ __noinline__ static float Product(const T* query, const T* key, int chunks,
                                               int first_pixels, int second_pixels) {
    float sum = 0;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const auto own = Load<kChunkChannels>(query + chunk * first_pixels * kChunkChannels);
      const auto other = Load<kChunkChannels>(key + chunk * second_pixels * kChunkChannels);
#pragma unroll
      for (int i = 0; i < kChunkChannels; ++i) sum += own[i] * other[i];
    }
    return sum;
  }

  const T *products, *first, *second;
  int rows, pitch;  // of one image
  int row_pixels;   // of bands
  Divisor columns, levels, pixels, band_pixels;
};

// A thread owns a column of one window's costs, so that lanes read along the volume's rows. The
// columns of a block follow one another in the output.
template <class T, bool kBanded>
__global__ void __launch_bounds__(kBlockThreads)
    ReadKernel(LookupGeometry g, Volume<T> volume, const float* __restrict__ coords,
               T* __restrict__ costs, int cost_count) {
  constexpr int kAtOnce = kBanded ? 2 : 10;  // rows whose loads are in flight together
  T* staged = DynamicShared<T>();
  unsigned n = GlobalThread();
  const int column = volume.columns.Take(n), index = volume.levels.Take(n),
            pixel = volume.pixels.Take(n);
  if (n < g.first.batch) {
    const Pack<float, 2> xy = CoordsOf(g, coords, n, pixel);
    Level level = g.second.LevelAt(0);
    int in_row = 0;
#pragma unroll 1
    for (int finer = 0; finer < index; ++finer)
      in_row += level.width, level = g.second.Coarser(level);
    const LookupWindow window = g.WindowAt(level, xy[0], xy[1]);
    const int x = window.left + column,
              top = kBanded ? VolumeBands::Top(volume.band_pixels.Divide(pixel)) : 0;
    const float fx = window.fraction_x, fy = window.fraction_y;
    const unsigned start =
        (n * volume.rows + pixel) * volume.pitch + (kBanded ? in_row : level.start) + x;
    float above = 0;
#pragma unroll 1
    for (int first = 0; first <= g.rows; first += kAtOnce) {
      T stored[kAtOnce][2];
      bool missing[kAtOnce][2];
#pragma unroll
      for (int i = 0; i < 2 * kAtOnce; ++i) {
        const int y = window.top + first + i / 2;
        const bool exists =
            Inside(y, level.height) & (first + i / 2 <= g.rows) & Inside(x + i % 2, level.width);
        const bool is_stored = !kBanded || Inside(y - top, VolumeBands::kKeyRows);
        const unsigned at = start + 1u * (y - top) * (kBanded ? volume.row_pixels : level.width);
        stored[i / 2][i % 2] = exists & is_stored ? volume.products[at + i % 2] : T{};
        missing[i / 2][i % 2] = exists & !is_stored;
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const auto cell = [&](int side) {
          if (!missing[i][side]) return float(stored[i][side]);
          const int key = level.Pixel(window.top + first + i, x + side);
          return volume.Product(volume.first + g.first.Offset(n, pixel, 0),
                                volume.second + g.second.Offset(n, key, 0), g.first.Chunks(),
                                g.first.pixels, g.second.pixels);
        };
        const float own = g.scale * ((1 - fx) * cell(0) + fx * cell(1));
        const int row = first + i - 1;
        if (Inside(row, g.rows))
          staged[threadIdx.x * g.rows + row] = T((1 - fy) * above + fy * own);
        above = own;
      }
    }
  }
  __syncthreads();
  const int first = blockIdx.x * kBlockThreads * g.rows;
  const int count = min(kBlockThreads * g.rows, cost_count - first);
  constexpr int N = kWidest<T>;
#pragma unroll 1
  for (int i = N * threadIdx.x; i + N <= count; i += N * kBlockThreads) {
    *reinterpret_cast<uint4*>(costs + first + i) = *reinterpret_cast<const uint4*>(staged + i);
  }
  if (const int i = count / N * N + threadIdx.x; i < count) costs[first + i] = staged[i];
}

template <class T>
void ReadVolume(const VolumeLookup& op, const GpuCall& call) {
  const LookupGeometry& g = op.geometry;
  const Buffer& costs = call.outputs[0];
  const bool banded = op.bands.banded;
  const Volume<T> volume{
      call.inputs[4].as<T>(),     call.inputs[0].as<T>(),
      call.inputs[1].as<T>(),     int(op.volume[1] * (banded ? op.volume[2] : 1)),
      int(op.volume.dims.back()), int(op.bands.row_pixels),
      Divisor(g.columns),         Divisor(g.second.levels),
      Divisor(g.first.pixels),    Divisor(VolumeBands::kRows * g.first.width)};
  Launch(call, banded ? ReadKernel<T, true> : ReadKernel<T, false>,
         CeilDiv(costs.elements / g.rows, kBlockThreads), kBlockThreads,
         kBlockThreads * g.rows * sizeof(T), g, volume, call.inputs[3].as(), costs.as<T>(),
         costs.elements);
}

}  // namespace

template <>
void RunGpu(const VolumeKeys& op, const GpuCall& call) {
  const PyramidGeometry& g = op.second.geometry;
  const Buffer& keys = call.outputs[0];
  const int chunk_pieces = kChunkChannels * SizeOf(keys.type) / sizeof(uint4);
  LaunchThreads(call, KeysKernel, keys.bytes() / sizeof(uint4) / 2, g, op.bands,
                Divisor(g.Chunks() * chunk_pieces / 2), Divisor(op.keys[op.keys.rank() - 2]),
                Divisor(op.bands.banded ? op.bands.count : 1), chunk_pieces,
                call.inputs[0].as<uint4>(), keys.as<uint4>());
}

template <>
void RunGpu(const VolumeFactor& op, const GpuCall& call) {
  const Shape& packed = op.packed;
  LaunchThreads(call, FactorKernel, call.outputs[0].elements / op.kTerms / 4, packed[0], packed[1],
                packed[2], VolumeSide(packed[2]), op.low_term, call.inputs[0].as(),
                call.outputs[0].as());
}

template <>
void RunGpu(const VolumeLookup& op, const GpuCall& call) {
  const DType type = call.inputs[0].type;
  const auto read = type == DType::kFloat32 ? ReadVolume<float> : ReadVolume<__nv_bfloat16>;
  ChooseKernel({
      {"lookup/volume", op.geometry.rows <= kMostRows && type != DType::kFloat16, true,
       [&] { read(op, call); }},
      {"lookup/windows", true, true, [&] { LaunchCosts(op, call); }},
  });
}

}  // namespace flowops

// The maps' gradients. One kernel spreads the incoming gradient over each window's cells. Then a
// block owns 64 pixels of either map and a slice of the channels, and multiplies those weights with
// the other map on tensor cores. Both are gathers in a fixed order, so they repeat bit for bit.
#include "core/kernel_choice.h"
#include "kernels/lookup/cuda/first_gradient.h"
#include "kernels/lookup/cuda/launches.h"
#include "kernels/lookup/cuda/merged_products.h"
#include "kernels/lookup/cuda/second_gradient.h"

namespace flowops {
namespace {

constexpr int kRaftSide = 9;

// The transpose of the blend. A thread owns a row of a window's cells, at each level in turn.
// Addresses are most of the work, so `kSide` fixes the costs' rows and columns unless it is 0.
template <class T, int kSide>
__global__ void __launch_bounds__(kBlockThreads, 4)
    SpreadKernel(LookupGeometry g, Windows<T> windows, const T* __restrict__ gradient) {
  if (kSide) g.rows = g.columns = kSide;
  unsigned n = GlobalThread();
  const int y = TakeCoordinate(n, g.rows + 1), place = TakeCoordinate(n, g.first.pixels);
  if (n >= g.first.batch) return;
  const int pixel = windows.order.Pixels(n)[place];
  const Pack<float, 2> xy = CoordsOf(g, windows.coords, n, pixel);
  Level level = g.second.LevelAt(0);
  for (int index = 0; index < g.second.levels; ++index, level = g.second.Coarser(level)) {
    const LookupWindow window = g.WindowAt(level, xy[0], xy[1]);
    const float fx = window.fraction_x, fy = window.fraction_y;
    const int skew = window.left & 1;
    const T* from = gradient + static_cast<int>((n * g.first.pixels + pixel) * g.PixelCosts() +
                                                index * g.LevelCosts() - skew * g.rows + y);
    const unsigned to = FirstCell(g, n, index, place) + y;
    constexpr int kBatch = 6;  // pairs whose loads are in flight together
    float previous = 0;
    for (int pair = 0; pair < RowPairs(g); pair += kBatch) {
      T own[2 * kBatch], above[2 * kBatch];
#pragma unroll
      for (int i = 0; i < 2 * kBatch; ++i) {
        const int x = 2 * pair + i;
        const bool exists = Inside(x - skew, g.columns);
        own[i] = exists & (y < g.rows) ? from[x * g.rows] : T{};
        above[i] = exists & (y > 0) ? from[x * g.rows - 1] : T{};
      }
      const auto column = [&](int i) {
        return (1 - fy) * static_cast<float>(own[i]) + fy * static_cast<float>(above[i]);
      };
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const float left = column(2 * i), right = column(2 * i + 1);
        const Pack<T, 2> cells{T((1 - fx) * left + fx * previous), T((1 - fx) * right + fx * left)};
        const int x = 2 * (pair + i);
        if (pair + i < RowPairs(g) && Inside(window.left - skew + x, level.width)) {
          reinterpret_cast<Pack<T, 2>*>(windows.cells)[to + CellOffset(g, 0, x)] = cells;
        }
        previous = right;
      }
    }
  }
}

template <class T>
struct Maps {
  const T *first, *second;
  T *first_gradient, *second_gradient;
  float* parts;
};

// One launch for both, so that the second map's short blocks fill the gaps that long ones leave.
template <class T, bool kExact>
__global__ void __launch_bounds__(kGradientThreads, 4)
    MapsKernel(LookupGeometry g, SecondTiles tiles, Windows<T> windows, Maps<T> maps,
               int first_blocks) {
  __shared__ Item list[kListed];
  if (blockIdx.x < first_blocks) {
    FirstGradient<T, kExact>(g, tiles.slices, windows, blockIdx.x, list, maps.second,
                             maps.first_gradient);
  } else {
    SecondGradient<T, kExact>(g, tiles, windows, blockIdx.x - first_blocks, list, maps.first,
                              maps.parts, maps.second_gradient);
  }
}

// A thread owns four channels of a pixel.
template <class T>
__global__ void AddPartsKernel(PyramidGeometry g, SecondTiles tiles,
                               const float* __restrict__ parts, T* out) {
  unsigned rest = GlobalThread();
  int channel = 4 * TakeCoordinate(rest, kChunkChannels / 4);
  const int pixel = g.pixels - tiles.split_pixels + TakeCoordinate(rest, tiles.split_pixels);
  channel += kChunkChannels * TakeCoordinate(rest, g.Chunks());
  const int n = rest;
  if (n >= g.batch) return;
  int index = 0;
  Level level = g.LevelAt(0);
  while (pixel >= g.Coarser(level).start) ++index, level = g.Coarser(level);
  const float* from =
      parts + tiles.sums.Offset(n, tiles.starts[index] + pixel - level.start, channel);
  Pack<float, 4> sum{};
#pragma unroll 4
  for (int part = 0; part < tiles.parts[index]; ++part) {
    const Pack<float, 4> own = Load<4>(from + part * level.height * level.width * kChunkChannels);
#pragma unroll
    for (int i = 0; i < 4; ++i) sum[i] += own[i];
  }
  Store(out + g.Offset(n, pixel, channel), sum);
}

template <class T, bool kExact>
void LaunchTypedGradients(const CorrelationLookupGrad& op, const GpuCall& call) {
  const LookupGeometry& g = op.geometry;
  const GradientScratch layout(g, call.inputs[0].type);
  char* scratch = static_cast<char*>(call.scratch);
  const Windows<T> windows{SortWindows(g, call), call.inputs[3].as(),
                           reinterpret_cast<CellPair<T>*>(scratch + layout.cells)};
  const SecondTiles& tiles = layout.tiles;
  constexpr int kShared = kStages * sizeof(PixelStage<T>);
  const bool usual = g.rows == kRaftSide && g.columns == kRaftSide;
  LaunchThreads(call, usual ? SpreadKernel<T, kRaftSide> : SpreadKernel<T, 0>,
                int64_t{g.first.batch} * g.first.pixels * (g.rows + 1), g, windows,
                call.inputs[4].as<T>());
  const Maps<T> maps{call.inputs[0].as<T>(), call.inputs[1].as<T>(), call.outputs[0].as<T>(),
                     call.outputs[1].as<T>(), reinterpret_cast<float*>(scratch + layout.parts)};
  const int first_blocks = op.want_first ? g.first.batch * RunsPerImage(g) * tiles.slices : 0;
  Launch(call, MapsKernel<T, kExact>, first_blocks + (op.want_second ? tiles.blocks : 0),
         kGradientThreads, kShared, g, tiles, windows, maps, first_blocks);
  if (!op.want_second) return;
  LaunchThreads(call, AddPartsKernel<T>,
                g.second.batch * tiles.split_pixels * (g.second.padded_channels / 4), g.second,
                tiles, maps.parts, maps.second_gradient);
}

void LaunchMapGradients(const CorrelationLookupGrad& op, const GpuCall& call) {
  WithPrecision(call.inputs[0].type, op.tf32, [&](auto zero, auto exact) {
    LaunchTypedGradients<decltype(zero), decltype(exact)::value>(op, call);
  });
}

template <class T>
__global__ void AccumulateKernel(const T* __restrict__ terms, float* __restrict__ sums, int count) {
  if (GlobalThread() < count) sums[GlobalThread()] += float(terms[GlobalThread()]);
}

template <class T>
void AddEachRead(const MergedLookupGrad& op, const GpuCall& call) {
  const std::vector<Buffer>& out = call.outputs;
  float* scratch = static_cast<float*>(call.scratch);
  float* const sums[2] = {BeginSums(call, out[0], scratch),
                          BeginSums(call, out[1], scratch + out[0].elements)};
  char* maps = static_cast<char*>(call.scratch) + op.SumBytes(call.inputs[0].type);
  for (int read = 0; read < op.reads; ++read) {
    GpuCall own = op.CallForRead(call, read, maps);
    own.scratch = maps + op.MapElements() * sizeof(T);
    LaunchMapGradients(op.one_read, own);
    for (const int map : {0, 1}) {
      const Buffer& terms = own.outputs[map];
      LaunchThreads(call, AccumulateKernel<T>, terms.elements, terms.as<T>(), sums[map],
                    terms.elements);
    }
  }
  for (const int map : {0, 1}) FinishSums(call, out[map], sums[map]);
}

}  // namespace

template <>
void RunGpu(const CorrelationLookupGrad& op, const GpuCall& call) {
  if (op.want_first || op.want_second) LaunchMapGradients(op, call);
  if (op.want_coords) LaunchCoordsGradient(op, call);
}

template <>
void RunGpu(const MergedLookupGrad& op, const GpuCall& call) {
  WithPrecision(call.inputs[0].type, op.tf32, [&](auto zero, auto exact) {
    using T = decltype(zero);
    ChooseKernel({
        {"lookup/merged_reads", !op.by_reads, true,
         [&] { MergeWindows<T, decltype(exact)::value>(op, call); }},
        {op.kReadByRead, true, true, [&] { AddEachRead<T>(op, call); }},
    });
  });
}

}  // namespace flowops

// Prepares the volume's factors, and reads windows from the volume.
#include "kernels/lookup/volume.h"

#include "core/kernel_choice.h"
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

// A thread owns a column of one window's costs, so that lanes read along the volume's rows. The
// columns of a block follow one another in the output.
__global__ void __launch_bounds__(kBlockThreads)
    ReadKernel(LookupGeometry g, int volume_rows, int pitch, const float* __restrict__ volume,
               const float* __restrict__ coords, float* __restrict__ costs, int cost_count) {
  constexpr int kAtOnce = 10;  // rows whose loads are in flight together
  float* staged = DynamicShared<float>();
  unsigned n = GlobalThread();
  const int column = TakeCoordinate(n, g.columns);
  const Level level = g.second.LevelAt(TakeCoordinate(n, g.second.levels));
  const int pixel = TakeCoordinate(n, g.first.pixels);
  if (n < g.first.batch) {
    const Pack<float, 2> xy = CoordsOf(g, coords, n, pixel);
    const LookupWindow window = g.WindowAt(level, xy[0], xy[1]);
    const int x = window.left + column;
    const float fx = window.fraction_x, fy = window.fraction_y;
    const unsigned start = (n * volume_rows + pixel) * pitch + level.start + x;
    float above = 0;
    for (int first = 0; first <= g.rows; first += kAtOnce) {
      float left[kAtOnce], right[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int y = window.top + first + i;
        const bool exists = Inside(y, level.height) & (first + i <= g.rows);
        const unsigned at = start + 1u * y * level.width;
        left[i] = exists & Inside(x, level.width) ? volume[at] : 0;
        right[i] = exists & Inside(x + 1, level.width) ? volume[at + 1] : 0;
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const float own = g.scale * ((1 - fx) * left[i] + fx * right[i]);
        const int row = first + i - 1;
        if (Inside(row, g.rows)) staged[threadIdx.x * g.rows + row] = (1 - fy) * above + fy * own;
        above = own;
      }
    }
  }
  __syncthreads();
  const int first = blockIdx.x * kBlockThreads * g.rows;
  const int count = min(kBlockThreads * g.rows, cost_count - first);
  for (int i = threadIdx.x; i < count; i += kBlockThreads) costs[first + i] = staged[i];
}

void ReadVolume(const LookupGeometry& g, const GpuCall& call) {
  const Buffer& costs = call.outputs[0];
  Launch(call, ReadKernel, CeilDiv(costs.elements / g.rows, kBlockThreads), kBlockThreads,
         kBlockThreads * g.rows * sizeof(float), g, VolumeSide(g.first.pixels),
         VolumeSide(g.second.pixels), call.inputs[4].as(), call.inputs[3].as(), costs.as(),
         costs.elements);
}

}  // namespace

template <>
void RunGpu(const VolumeFactor& op, const GpuCall& call) {
  const Shape& packed = op.packed;
  LaunchThreads(call, FactorKernel, call.outputs[0].elements / op.kTerms / 4, packed[0], packed[1],
                packed[2], VolumeSide(packed[2]), op.low_term, call.inputs[0].as(),
                call.outputs[0].as());
}

template <>
void RunGpu(const VolumeLookup& op, const GpuCall& call) {
  const LookupGeometry& g = op.geometry;
  ChooseKernel({
      {"lookup/volume", g.rows <= kMostRows && call.inputs[0].type == DType::kFloat32, true,
       [&] { ReadVolume(g, call); }},
      {"lookup/windows", true, true, [&] { LaunchCosts(g, call); }},
  });
}

}  // namespace flowops

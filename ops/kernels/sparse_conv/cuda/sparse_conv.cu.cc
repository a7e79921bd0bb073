// A warp keeps a tile of outputs in registers for each of its filters, and streams their stored
// weights past a chunk of planes in shared memory, whose bandwidth is the limit. Every output has
// one owner, so results repeat bit for bit.
#include "kernels/sparse_conv/cuda/forms.h"
#include "kernels/sparse_conv/cuda/products.h"
#include "kernels/sparse_conv/cuda/staged_rows.h"
#include "kernels/sparse_conv/cuda/staging.h"

namespace flowops {
namespace {

constexpr int kWarpFilters = 12, kWarpSliceFilters = GpuTiling::kSliceFilters / kWarps;
constexpr int kRoundFilters = kWarp / kWarps;  // of each warp, in one exchange of 32 filters
constexpr int kWarpPixels = kPixels / kWarps;

// One lane's view of the staged planes.
struct Window {
  __device__ Window(const GpuTiling& tiling, Shared& shared) {
    const int lane = threadIdx.x % kWarp;
    first = reinterpret_cast<char*>(shared.Planes() + lane / 8 * tiling.row_size + lane % 8 * 4);
  }

  __device__ __forceinline__ Pack<float, kLanePixels> Read(int offset) const {
    const Quad* quads = reinterpret_cast<const Quad*>(first + offset);
    const Quad a = quads[0], b = quads[2 * kPatches / 4];
    return {a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]};
  }

  const char* first;
};

// Calls `body(j, entries in pairs, index of the first, count)` for runs of at most 32 entries of
// the warp's filter j, which is `first` + warp + 16j if that is below `end`.
template <int kFilters, class T, class Body>
__device__ __forceinline__ void ForEachRun(const GpuTiling& tiling, const Arranged& kernel,
                                           bool ahead, const T* image, int first, int end,
                                           Shared& shared, Body body) {
  const Convolution& conv = tiling.conv;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int last_plane =
      (conv.FirstChannel(end - 1) + conv.GroupChannels()) * tiling.planes_per_channel - 1;
  const int last_chunk = last_plane / tiling.chunk_planes;
  int chunk = conv.FirstChannel(first) * tiling.planes_per_channel / tiling.chunk_planes;
  if (ahead) RequestChunk(tiling, image, chunk, shared);
#pragma unroll 1
  for (; chunk <= last_chunk; ++chunk) {
    // Lanes j and 16 + j hold the two bounds of filter j.
    const int filter = first + warp + lane % 16 * kWarps;
    const int bound = filter < end ? kernel.BoundsOf(filter)[chunk + lane / 16] : 0;
    int begin = __shfl_sync(kWholeWarp, bound, 0);
    int count = __shfl_sync(kWholeWarp, bound, 16) - begin;
    Entry next;  // the next run's, loaded while this one is used
    if (lane < count) next = kernel.entries[begin + lane];
    __syncthreads();
    if (ahead) {
      UnpackChunk<T>(tiling, chunk, shared);
    } else if (tiling.unfolded) {
      StageTaps(tiling, image, chunk, shared);
    } else {
      StageChannels(tiling, image, chunk, shared);
    }
    __syncthreads();
    if (ahead && chunk < last_chunk) RequestChunk(tiling, image, chunk + 1, shared);
#pragma unroll
    for (int j = 0; j < kFilters; ++j) {
      bool more;
#pragma unroll 1
      do {
        // A broadcast from shared memory costs less than shuffles or one from global memory.
        if (lane < count) shared.entries[warp][lane / 2][lane % 2] = next;
        const int run_begin = begin, run_count = min(kWarp, count);
        more = count > kWarp;
        if (more) {
          begin += kWarp;
          count -= kWarp;
        } else if (j + 1 < kFilters) {
          begin = __shfl_sync(kWholeWarp, bound, j + 1);
          count = __shfl_sync(kWholeWarp, bound, 16 + j + 1) - begin;
        } else {
          count = 0;
        }
        if (lane < count) next = kernel.entries[begin + lane];
        __syncwarp();
        body(j, shared.entries[warp], run_begin, run_count);
        __syncwarp();
      } while (more);
    }
  }
}

// The work comes in units of one tile by 16 filters, and each block takes the next `share` of them.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    ConvolveKernel(GpuTiling tiling, Arranged kernel, bool ahead, int share,
                   const T* __restrict__ image, const float* __restrict__ bias, bool relu,
                   T* __restrict__ outputs) {
  Shared& shared = *DynamicShared<Shared>();
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int tile_units = CeilDiv(tiling.conv.filters, kWarps);
  int unit = blockIdx.x * share;
  const int last_unit = unit + min(share, tiling.tiles * tile_units - unit);
  const bool fault = kernel.HasFault();
#pragma unroll 1
  while (unit < last_unit) {
    const int left = min(tile_units - unit % tile_units, last_unit - unit);
    const int count = CeilDiv(left, CeilDiv(left, kWarpFilters));
    const int first = unit % tile_units * kWarps;
    const int end = min(tiling.conv.filters, first + count * kWarps);
    MoveToTile(tiling, unit / tile_units, shared);
    unit += count;

    float sums[kWarpFilters][kLanePixels] = {};
    const Window window(tiling, shared);
    const auto add_run = [&](int j, const Pack<Entry, 2>* pairs, int, int entries) {
      const auto add = [&](Entry entry) {
        const auto pixels = window.Read(entry.offset);
#pragma unroll
        for (int k = 0; k < kLanePixels; ++k) sums[j][k] += entry.value * pixels[k];
      };
#pragma unroll 1
      for (const auto* stop = pairs + entries / 2; pairs < stop; ++pairs) {
        const Pack<Entry, 2> pair = *pairs;
        add(pair[0]);
        add(pair[1]);
      }
      if (entries % 2) add((*pairs)[0]);
    };
    if (!fault) ForEachRun<kWarpFilters>(tiling, kernel, ahead, image, first, end, shared, add_run);

    Exchange& exchange = *reinterpret_cast<Exchange*>(shared.Planes());
#pragma unroll
    for (int round = 0; round < kWarpFilters / kRoundFilters; ++round) {
      if (first + round * kWarp >= end) break;
      const int filter = first + round * kWarp + lane;
      const float start = fault ? NAN : bias && filter < end ? bias[filter] : 0;
      __syncthreads();
#pragma unroll
      for (int j = 0; j < kRoundFilters; ++j) {
#pragma unroll
        for (int k = 0; k < kLanePixels; ++k) {
          exchange[k * kWarp + lane][j * kWarps + warp] = sums[round * kRoundFilters + j][k];
        }
      }
      __syncthreads();
      if (filter >= end) continue;
#pragma unroll 4
      for (int pixel = warp * kWarpPixels; pixel < (warp + 1) * kWarpPixels; ++pixel) {
        const float sum = start + exchange[pixel][lane];
        const int offset = shared.targets[pixel];
        if (offset >= 0) outputs[offset + filter] = T(relu && sum < 0 ? 0.0f : sum);
      }
    }
  }
}

// Lane 4i gets the warp's sum of `terms[i]`.
__device__ __forceinline__ float SumEach(float (&terms)[8]) {
#pragma unroll
  for (int half = 4; half > 0; half /= 2) {
    const bool upper = threadIdx.x & (4 * half);
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const float kept = upper ? terms[half + i] : terms[i];
      terms[i] = kept + __shfl_xor_sync(kWholeWarp, upper ? terms[i] : terms[half + i], 4 * half);
    }
  }
  return SumOverLanes(terms[0], 4);
}

// A block owns some filters' part of one slice of `sums`, and adds its tiles in order.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    ValuesGradientKernel(GpuTiling tiling, Arranged kernel, bool ahead, int slices, int stored,
                         const T* __restrict__ image, const T* __restrict__ gradient, float* sums) {
  if (kernel.HasFault()) return;
  Shared& shared = *DynamicShared<Shared>();
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int slice = blockIdx.x % slices, first = blockIdx.x / slices * GpuTiling::kSliceFilters;
  const int end = min(tiling.conv.filters, first + GpuTiling::kSliceFilters);
  sums += int64_t{slice} * stored;
#pragma unroll 1
  for (int tile = slice; tile < tiling.tiles; tile += slices) {
    MoveToTile(tiling, tile, shared);
    Exchange& exchange = *reinterpret_cast<Exchange*>(shared.Planes());
    float incoming[kWarpSliceFilters][kLanePixels];
#pragma unroll
    for (int round = 0; round < kWarpSliceFilters / kRoundFilters; ++round) {
      const int filter = first + round * kWarp + lane;
      float loaded[kWarpPixels];
#pragma unroll
      for (int i = 0; i < kWarpPixels; ++i) {
        const int offset = shared.targets[warp * kWarpPixels + i];
        loaded[i] =
            offset >= 0 && filter < end ? static_cast<float>(gradient[offset + filter]) : 0.0f;
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kWarpPixels; ++i) exchange[warp * kWarpPixels + i][lane] = loaded[i];
      __syncthreads();
#pragma unroll
      for (int j = 0; j < kRoundFilters; ++j) {
#pragma unroll
        for (int k = 0; k < kLanePixels; ++k) {
          incoming[round * kRoundFilters + j][k] = exchange[k * kWarp + lane][j * kWarps + warp];
        }
      }
    }

    const Window window(tiling, shared);
    const auto add_run = [&](int j, const Pack<Entry, 2>* pairs, int index, int entries) {
#pragma unroll 1
      for (; entries > 0; entries -= 8, index += 8, pairs += 4) {
        const bool owns = lane % 4 == 0 && lane / 4 < entries;
        const float earlier = owns && tile > slice ? sums[index + lane / 4] : 0.0f;
        float terms[8] = {};
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          if (i >= entries) break;
          const auto pixels = window.Read(pairs[i / 2][i % 2].offset);
#pragma unroll
          for (int k = 0; k < kLanePixels; ++k) terms[i] += incoming[j][k] * pixels[k];
        }
        const float sum = SumEach(terms);
        if (owns) sums[index + lane / 4] = earlier + sum;
      }
    };
    ForEachRun<kWarpSliceFilters>(tiling, kernel, ahead, image, first, end, shared, add_run);
  }
}

// A block owns 32 weights, and each warp some of their slices.
__global__ void SumSlicesKernel(Arranged kernel, int slices, int stored,
                                const float* __restrict__ sums, float* __restrict__ out) {
  constexpr int kParts = kBlockThreads / kWarp;
  __shared__ float parts[kParts][kWarp];
  const bool fault = kernel.HasFault();
  const int lane = threadIdx.x % kWarp, part = threadIdx.x / kWarp;
  const int64_t i = int64_t{blockIdx.x} * kWarp + lane;
  if (fault || i >= stored) slices = 0;  // none was written
  float sum = fault ? NAN : 0;
#pragma unroll 8
  for (int64_t slice = part; slice < slices; slice += kParts) sum += sums[slice * stored + i];
  parts[part][lane] = sum;
  __syncthreads();
  if (part > 0 || i >= stored) return;
  for (int other = 1; other < kParts; ++other) sum += parts[other][lane];
  out[i] = sum;
}

void StreamPastPatches(const SparsePass& pass, const GpuCall& call) {
  const GpuTiling tiling(pass.conv);
  const Arranged kernel = Arrange(call, tiling, pass);
  const Buffer& image = pass.pixels;
  const int processors = DeviceLimit(cudaDevAttrMultiProcessorCount);
  const int tile_units = CeilDiv(tiling.conv.filters, kWarps), units = tiling.tiles * tile_units;
  // Two blocks that share a tile both stage it, which is worth it only to even out the load.
  const int even = CeilDiv(units, processors), whole = CeilDiv(even, tile_units) * tile_units;
  const int share = whole - even <= even / 16 ? whole : even;
  const Staging staging(tiling, image.type);
  WithFloatType(image.type, [&](auto zero) {
    using T = decltype(zero);
    Launch(call, ConvolveKernel<T>, CeilDiv(units, share), kThreads, staging.bytes, tiling, kernel,
           staging.ahead, share, image.as<T>(), pass.bias, pass.relu, call.outputs[0].as<T>());
  });
}

void StreamPastRows(const SparsePass& pass, const GpuCall& call) {
  const RowTiling tiling(pass.conv);
  Launch(call, rows::ConvolveKernel, int64_t{tiling.tiles} * tiling.panels, rows::kWarps * kWarp,
         rows::SharedBytes(tiling, false), tiling, Arrange(call, tiling, pass), pass.pixels.as(),
         pass.bias, pass.relu, call.outputs[0].as());
}

float* SliceSums(const SparsePass& pass, const GpuCall& call) {
  return static_cast<float*>(call.scratch) + pass.op.ArrangedBytes(pass.conv) / sizeof(float);
}

void SumSlices(const SparsePass& pass, const GpuCall& call, const Arranged& kernel, int slices) {
  Launch(call, SumSlicesKernel, CeilDiv(pass.csr.count, kWarp), kBlockThreads, 0, kernel, slices,
         pass.csr.count, SliceSums(pass, call), call.outputs[1].as());
}

void SumValuesByPatches(const SparsePass& pass, const GpuCall& call) {
  const GpuTiling tiling(pass.conv);
  const Arranged kernel = Arrange(call, tiling, pass);
  const int slices = tiling.Slices();
  const Staging staging(tiling, call.inputs[0].type);
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    Launch(call, ValuesGradientKernel<T>,
           int64_t{slices} * CeilDiv(pass.conv.filters, GpuTiling::kSliceFilters), kThreads,
           staging.bytes, tiling, kernel, staging.ahead, slices, pass.csr.count,
           call.inputs[0].as<T>(), call.inputs[4].as<T>(), SliceSums(pass, call));
  });
  SumSlices(pass, call, kernel, slices);
}

void SumValuesByRows(const SparsePass& pass, const GpuCall& call) {
  const RowTiling tiling(pass.conv);
  const Arranged kernel = Arrange(call, tiling, pass);
  Launch(call, rows::ValuesGradientKernel, int64_t{tiling.tiles} * tiling.panels,
         rows::kWarps * kWarp, rows::SharedBytes(tiling, true), tiling, kernel, pass.csr.count,
         call.inputs[0].as(), call.inputs[4].as(), SliceSums(pass, call));
  SumSlices(pass, call, kernel, tiling.tiles);
}

constexpr char kStreamed[] = "sparse_conv/streamed_weights";

SparsePass PassOf(const SparseConvBase& op, const GpuCall& call) {
  return {op, op.conv, op.RowsOf(call), {call.inputs[0].type, op.tf32}, false, call.inputs[0]};
}

bool CanUseProducts(const SparsePass& pass) {
  return pass.op.MayUseProducts(pass.precision.type) && GpuRunsProducts();
}

bool CanStageRows(const SparsePass& pass, bool for_values) {
  return pass.op.MayStageRows(pass.conv, pass.precision.type, for_values) &&
         rows::SharedBytes(RowTiling(pass.conv), for_values) <=
             DeviceLimit(cudaDevAttrMaxSharedMemoryPerBlockOptin);
}

void Convolve(const SparsePass& pass, const GpuCall& call) {
  ChooseKernel({
      {SparseConvBase::kStagedRows, CanStageRows(pass, false), true,
       [&] { StreamPastRows(pass, call); }},
      {kDenseProducts, CanUseProducts(pass), true, [&] { ConvolveByProducts(pass, call); }},
      {kStreamed, true, true, [&] { StreamPastPatches(pass, call); }},
  });
}

}  // namespace

template <>
void RunGpu(const SparseConv2D& op, const GpuCall& call) {
  SparsePass pass = PassOf(op, call);
  pass.bias = call.inputs[4].as(), pass.relu = op.relu;
  Convolve(pass, call);
}

template <>
void RunGpu(const SparseConv2DGrad& op, const GpuCall& call) {
  const SparsePass pass = PassOf(op, call);
  if (op.want_image) {
    Convolve({op, op.conv.Transposed(), pass.csr, pass.precision, true, call.inputs[4]}, call);
  }
  if (!call.outputs[1].data) return;
  ChooseKernel({
      {SparseConvBase::kStagedRows, CanStageRows(pass, true), true,
       [&] { SumValuesByRows(pass, call); }},
      {kDenseProducts, CanUseProducts(pass), true, [&] { SumValuesByProducts(pass, call); }},
      {kStreamed, true, true, [&] { SumValuesByPatches(pass, call); }},
  });
}

template <>
void RunGpu(const SparseKernelToDense& op, const GpuCall& call) {
  const SparseRows csr = op.RowsOf(call);
  Clear(call, call.outputs[0].data, call.outputs[0].bytes());
  Launch(call, ToDenseKernel, csr.rows, kBlockThreads, 0, csr, op.Taps(), call.inputs[0].as(),
         call.outputs[0].as());
}

template <>
void RunGpu(const SparseKernelValues& op, const GpuCall& call) {
  const SparseRows csr = op.RowsOf(call);
  constexpr int kNanByte = 0xff;
  CheckCuda(cudaMemsetAsync(call.outputs[0].data, kNanByte, call.outputs[0].bytes(),
                            static_cast<cudaStream_t>(call.stream)));
  Launch(call, ValuesKernel, csr.rows, kBlockThreads, 0, csr, op.Taps(), call.inputs[0].as(),
         call.outputs[0].as());
}

}  // namespace flowops

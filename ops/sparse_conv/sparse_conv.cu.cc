// A warp keeps a tile of outputs in registers for each of its filters, and streams their stored
// weights past a chunk of planes in shared memory, whose bandwidth is the limit. Every output has
// one owner, so results repeat bit for bit.
#include "sparse_conv/arrange.h"

namespace flowops {
namespace {

constexpr int kWarps = kBlockThreads / kWarp;
constexpr int kSide = GpuTiling::kSide, kPatches = GpuTiling::kPatches;
constexpr int kPixels = GpuTiling::kPixels, kLanePixels = kPixels / kWarp;
constexpr int kWarpFilters = 12, kBlocksPerProcessor = 2;
constexpr int kRoundFilters = kWarp / kWarps;  // of each warp, in one exchange of 32 filters
static_assert(kPixels == kBlockThreads && GpuTiling::kSliceFilters == kWarp);

using Quad = Pack<float, 4>;

// Lane 8y + 4x + q owns outputs (y, x) and (y, x + 2) of patches 4q to 4q + 3.
// Its pixel k is number 32k + lane of the tile. Warp w owns filters w, w + 8 and so on.
struct Shared {
  // Then come the planes, and between tiles `Exchange`, and then each slot's offset in the image.
  __device__ float* Planes() { return reinterpret_cast<float*>(this + 1); }

  Pack<Entry, 2> entries[kWarps][kWarp / 2];
  int targets[kPixels];
  Patch patches[kPatches];
};
using Exchange = float[kPixels][kWarp + 1];

FLOWOPS_INLINE int PlaneFloats(const GpuTiling& tiling) {
  const int planes = tiling.PlaneOffset(tiling.chunk_planes);
  constexpr int kExchange = sizeof(Exchange) / sizeof(float);
  return planes > kExchange ? planes : kExchange;
}

int SharedBytes(const GpuTiling& tiling) {
  return sizeof(Shared) + sizeof(float) * (PlaneFloats(tiling) + tiling.plane_size);
}

__device__ __forceinline__ int* Sources(const GpuTiling& tiling, Shared& shared) {
  return reinterpret_cast<int*>(shared.Planes() + PlaneFloats(tiling));
}

__device__ __forceinline__ void MoveToTile(const GpuTiling& tiling, int tile, Shared& shared) {
  __syncthreads();
  if (threadIdx.x < kPatches) {
    shared.patches[threadIdx.x] = tiling.PatchAt(unsigned{kPatches} * tile + threadIdx.x);
  }
  __syncthreads();
  const int lane = threadIdx.x % kWarp, k = threadIdx.x / kWarp;
  shared.targets[threadIdx.x] =
      tiling.OutputOffset(shared.patches[lane % 4 * 4 + k % 4], lane / 8, k / 4 * 2 + lane / 4 % 2);
  const Convolution& conv = tiling.conv;
  int* sources = Sources(tiling, shared);
#pragma unroll 1
  for (int i = threadIdx.x; i < tiling.plane_size && !tiling.unfolded; i += kBlockThreads) {
    const Patch patch = shared.patches[i % kPatches];
    const int row = i / tiling.row_size, column = i % tiling.row_size / kPatches;
    sources[i] = conv.PixelOffset(patch.n, tiling.y.SlotSource(conv.y, patch.y, row),
                                  tiling.x.SlotSource(conv.x, patch.x, column));
  }
  __syncthreads();
}

template <class T>
__device__ __forceinline__ void StageTaps(const GpuTiling& tiling, const T* image, int chunk,
                                          Shared& shared) {
  const Convolution& conv = tiling.conv;
  const int slot = threadIdx.x / kPatches, first = chunk * tiling.chunk_planes;
  const Patch patch = shared.patches[threadIdx.x % kPatches];
  const int y = patch.y + slot / kSide * tiling.y.spacing,
            x = patch.x + slot % kSide * tiling.x.spacing;
  const int planes = min(tiling.chunk_planes, conv.channels * conv.Taps() - first);
#pragma unroll 1
  for (int plane = 0; plane < planes; ++plane) {
    const int channel = (first + plane) / conv.Taps(), tap = (first + plane) % conv.Taps();
    const int offset = conv.PixelOffset(patch.n, conv.y.Source(y, tap / conv.x.kernel),
                                        conv.x.Source(x, tap % conv.x.kernel));
    shared.Planes()[tiling.PlaneOffset(plane) + threadIdx.x] =
        offset < 0 ? 0.0f : static_cast<float>(image[offset + channel]);
  }
}

// A thread moves four channels of kBatch pixels at a time.
template <bool kAligned, int kBatch, class T>
__device__ __forceinline__ void StageChannels(const GpuTiling& tiling, const T* image, int chunk,
                                              Shared& shared) {
  const int quad_bits = __ffs(tiling.chunk_planes) - 3, step = kBlockThreads >> quad_bits;
  const int plane = 4 * (threadIdx.x & ((1 << quad_bits) - 1));
  const int channel = chunk * tiling.chunk_planes + plane, left = tiling.conv.channels - channel;
  const int size = left > 0 ? tiling.plane_size : 0;
  const int* sources = Sources(tiling, shared);
  float* to = shared.Planes() + tiling.PlaneOffset(plane);
#pragma unroll 1
  for (int first = threadIdx.x >> quad_bits; first < size; first += kBatch * step) {
    Quad quads[kBatch] = {};
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      const int offset = first + b * step < size ? sources[first + b * step] : -1;
      if constexpr (kAligned) {
        if (offset >= 0) quads[b] = Load<4>(image + offset + channel);
      } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (offset >= 0 && i < left)
            quads[b][i] = static_cast<float>(image[offset + channel + i]);
        }
      }
    }
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + b * step < size) to[i * size + first + b * step] = quads[b][i];
      }
    }
  }
}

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
// the warp's filter j, which is `first` + warp + 8j if that is below `end`.
template <int kFilters, class T, class Body>
__device__ __forceinline__ void ForEachRun(const GpuTiling& tiling, const Arranged& kernel,
                                           const T* image, int first, int end, Shared& shared,
                                           Body body) {
  const Convolution& conv = tiling.conv;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int last_plane =
      (conv.FirstChannel(end - 1) + conv.GroupChannels()) * tiling.planes_per_channel - 1;
  const int last_chunk = last_plane / tiling.chunk_planes;
  int chunk = conv.FirstChannel(first) * tiling.planes_per_channel / tiling.chunk_planes;
#pragma unroll 1
  for (; chunk <= last_chunk; ++chunk) {
    // Lanes j and 16 + j hold the two bounds of filter j.
    const int filter = first + warp + lane % 16 * kWarps;
    const int bound = filter < end ? kernel.BoundsOf(filter)[chunk + lane / 16] : 0;
    __syncthreads();
    if (tiling.unfolded) {
      StageTaps(tiling, image, chunk, shared);
    } else if (conv.channels % 4 == 0) {
      StageChannels<true, 3>(tiling, image, chunk, shared);
    } else {
      StageChannels<false, 2>(tiling, image, chunk, shared);
    }
    int begin = __shfl_sync(kWholeWarp, bound, 0),
        count = __shfl_sync(kWholeWarp, bound, 16) - begin;
    Entry ahead;  // the next run's, loaded while this one is used
    if (lane < count) ahead = kernel.entries[begin + lane];
    __syncthreads();
#pragma unroll
    for (int j = 0; j < kFilters; ++j) {
      bool more;
#pragma unroll 1
      do {
        // A broadcast from shared memory costs less than shuffles or one from global memory.
        if (lane < count) shared.entries[warp][lane / 2][lane % 2] = ahead;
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
        if (lane < count) ahead = kernel.entries[begin + lane];
        __syncwarp();
        body(j, shared.entries[warp], run_begin, run_count);
        __syncwarp();
      } while (more);
    }
  }
}

// The work comes in units of one tile by eight filters, and each block takes an equal run of them.
template <class T>
__global__ void __launch_bounds__(kBlockThreads, kBlocksPerProcessor)
    ConvolveKernel(GpuTiling tiling, Arranged kernel, const T* __restrict__ image,
                   const float* __restrict__ bias, bool relu, T* __restrict__ outputs) {
  Shared& shared = *DynamicShared<Shared>();
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int tile_units = CeilDiv(tiling.conv.filters, kWarps);
  const int64_t units = int64_t{tiling.tiles} * tile_units;
  const int last_unit = units * (blockIdx.x + 1) / gridDim.x;
  const bool fault = kernel.HasFault();
#pragma unroll 1
  for (int unit = units * blockIdx.x / gridDim.x; unit < last_unit;) {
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
    if (!fault) ForEachRun<kWarpFilters>(tiling, kernel, image, first, end, shared, add_run);

    Exchange& exchange = *reinterpret_cast<Exchange*>(shared.Planes());
#pragma unroll
    for (int round = 0; round < kWarpFilters / kRoundFilters; ++round) {
      if (first + round * kWarp >= end) break;
      __syncthreads();
#pragma unroll
      for (int j = 0; j < kRoundFilters; ++j) {
#pragma unroll
        for (int k = 0; k < kLanePixels; ++k) {
          exchange[k * kWarp + lane][j * kWarps + warp] = sums[round * kRoundFilters + j][k];
        }
      }
      __syncthreads();
      const int filter = first + round * kWarp + lane;
      if (filter >= end) continue;
      const float start = fault ? NAN : bias ? bias[filter] : 0;
#pragma unroll 4
      for (int pixel = warp * kWarp; pixel < (warp + 1) * kWarp; ++pixel) {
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

// A block owns 32 filters' part of one slice of `sums`, and adds its tiles in order.
template <class T>
__global__ void __launch_bounds__(kBlockThreads, 3)
    ValuesGradientKernel(GpuTiling tiling, Arranged kernel, int slices, int stored,
                         const T* __restrict__ image, const T* __restrict__ gradient, float* sums) {
  if (kernel.HasFault()) return;
  Shared& shared = *DynamicShared<Shared>();
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int slice = blockIdx.x % slices, first = blockIdx.x / slices * kWarp;
  const int end = min(tiling.conv.filters, first + kWarp);
  sums += int64_t{slice} * stored;
#pragma unroll 1
  for (int tile = slice; tile < tiling.tiles; tile += slices) {
    MoveToTile(tiling, tile, shared);
    Exchange& exchange = *reinterpret_cast<Exchange*>(shared.Planes());
#pragma unroll 8
    for (int pixel = warp * kWarp; pixel < (warp + 1) * kWarp; ++pixel) {
      const int offset = shared.targets[pixel];
      const bool exists = offset >= 0 && first + lane < end;
      exchange[pixel][lane] = exists ? static_cast<float>(gradient[offset + first + lane]) : 0.0f;
    }
    __syncthreads();
    float incoming[kRoundFilters][kLanePixels];
#pragma unroll
    for (int j = 0; j < kRoundFilters; ++j) {
#pragma unroll
      for (int k = 0; k < kLanePixels; ++k) {
        incoming[j][k] = exchange[k * kWarp + lane][j * kWarps + warp];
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
    ForEachRun<kRoundFilters>(tiling, kernel, image, first, end, shared, add_run);
  }
}

__global__ void SumSlicesKernel(Arranged kernel, int slices, int stored,
                                const float* __restrict__ sums, float* __restrict__ out) {
  const bool fault = kernel.HasFault();
  const int64_t i = GlobalThread();
  if (i >= stored) return;
  float sum = fault ? NAN : 0;
#pragma unroll 8
  for (int64_t slice = 0; slice < slices; ++slice) sum += sums[slice * stored + i];
  out[i] = sum;
}

void Convolve(const GpuCall& call, const GpuTiling& tiling, const Arranged& kernel,
              const Buffer& image, const float* bias, bool relu) {
  int device, processors;
  CheckCuda(cudaGetDevice(&device));
  CheckCuda(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
  const int64_t units = int64_t{tiling.tiles} * CeilDiv(tiling.conv.filters, kWarps);
  WithFloatType(image.type, [&](auto zero) {
    using T = decltype(zero);
    Launch(call, ConvolveKernel<T>, std::min<int64_t>(units, processors * kBlocksPerProcessor),
           kBlockThreads, SharedBytes(tiling), tiling, kernel, image.as<T>(), bias, relu,
           call.outputs[0].as<T>());
  });
}

}  // namespace

template <>
void RunGpu(const SparseConv2D& op, const GpuCall& call) {
  const GpuTiling tiling(op.conv);
  const Arranged kernel = Arrange(call, tiling, op.RowsOf(call));
  Convolve(call, tiling, kernel, call.inputs[0], call.inputs[4].as(), op.relu);
}

template <>
void RunGpu(const SparseConv2DGrad& op, const GpuCall& call) {
  const GpuTiling tiling(op.conv);
  const SparseRows csr = op.RowsOf(call);
  const Arranged kernel = Arrange(call, tiling, csr);
  void* room = static_cast<char*>(call.scratch) + tiling.ArrangedBytes(csr.count);
  if (op.want_image) {
    const GpuTiling transposed(op.conv.Transposed());
    Convolve(call, transposed, ArrangeTransposed(call, transposed, csr, kernel, room),
             call.inputs[4], nullptr, false);
  }
  if (!call.outputs[1].data) return;
  const int slices = tiling.Slices();
  float* sums = static_cast<float*>(room);
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    Launch(call, ValuesGradientKernel<T>, int64_t{slices} * CeilDiv(op.conv.filters, kWarp),
           kBlockThreads, SharedBytes(tiling), tiling, kernel, slices, csr.count,
           call.inputs[0].as<T>(), call.inputs[4].as<T>(), sums);
  });
  LaunchThreads(call, SumSlicesKernel, csr.count, kernel, slices, csr.count, sums,
                call.outputs[1].as());
}

}  // namespace flowops

// A block's shared memory, and the ways in which a chunk of a tile's planes gets there.
#pragma once

#include "cuda/cuda.h"
#include "kernels/sparse_conv/cuda/arrange.h"

namespace flowops {
namespace {

constexpr int kWarps = 16, kThreads = kWarps * kWarp;  // one block fills a multiprocessor
constexpr int kSide = GpuTiling::kSide, kPatches = GpuTiling::kPatches;
constexpr int kPixels = GpuTiling::kPixels, kLanePixels = kPixels / kWarp;

using Quad = Pack<float, 4>;

// Lane 8y + 4x + q owns outputs (y, x) and (y, x + 2) of patches 4q to 4q + 3.
// Its pixel k is number 32k + lane of the tile. Warp w owns filters w, w + 16 and so on.
struct Shared {
  // Then come the planes (between tiles, `Exchange`), each slot's source, and the landing area.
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

// The next chunk can be under way during this one's work, if it has an area to land in as it is.
struct Staging {
  Staging(const GpuTiling& tiling, DType type) {
    bytes = sizeof(Shared) + sizeof(float) * (PlaneFloats(tiling) + tiling.plane_size);
    const int pixel_bytes = tiling.chunk_planes * SizeOf(type);
    const int with_landing = bytes + tiling.plane_size * pixel_bytes;
    ahead = !tiling.unfolded && pixel_bytes >= 16 &&
            tiling.conv.channels * int64_t{SizeOf(type)} % 16 == 0 &&
            with_landing <= DeviceLimit(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    if (ahead) bytes = with_landing;
  }

  int bytes;
  bool ahead;
};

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
  if (threadIdx.x < kPixels) {
    shared.targets[threadIdx.x] = tiling.OutputOffset(shared.patches[lane % 4 * 4 + k % 4],
                                                      lane / 8, k / 4 * 2 + lane / 4 % 2);
  }
  const Convolution& conv = tiling.conv;
  int* sources = Sources(tiling, shared);
#pragma unroll 1
  for (int i = threadIdx.x; i < tiling.plane_size && !tiling.unfolded; i += kThreads) {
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
  const int pixel = threadIdx.x % kPixels, slot = pixel / kPatches;
  const int first = chunk * tiling.chunk_planes;
  const Patch patch = shared.patches[threadIdx.x % kPatches];
  const int y = patch.y + slot / kSide * tiling.y.spacing,
            x = patch.x + slot % kSide * tiling.x.spacing;
  const int planes = min(tiling.chunk_planes, conv.channels * conv.Taps() - first);
#pragma unroll 1
  for (int plane = threadIdx.x / kPixels; plane < planes; plane += kThreads / kPixels) {
    const int channel = (first + plane) / conv.Taps(), tap = (first + plane) % conv.Taps();
    const int offset = conv.PixelOffset(patch.n, conv.y.Source(y, tap / conv.x.kernel),
                                        conv.x.Source(x, tap % conv.x.kernel));
    shared.Planes()[tiling.PlaneOffset(plane) + pixel] =
        offset < 0 ? 0.0f : static_cast<float>(image[offset + channel]);
  }
}

// Calls `body(pixel, first plane, first channel)` for the thread's runs of N channels of a chunk.
template <int N, class Body>
__device__ __forceinline__ void ForEachPart(const GpuTiling& tiling, int chunk, Body body) {
  const int bits = __ffs(tiling.chunk_planes / N) - 1;
  const int plane = N * (threadIdx.x & ((1 << bits) - 1));
  const int channel = chunk * tiling.chunk_planes + plane;
  if (channel >= tiling.conv.channels) return;
#pragma unroll 1
  for (int pixel = threadIdx.x >> bits; pixel < tiling.plane_size; pixel += kThreads >> bits) {
    body(pixel, plane, channel);
  }
}

template <int N>
__device__ __forceinline__ void PutInPlanes(const GpuTiling& tiling, Shared& shared, int pixel,
                                            int plane, const Pack<float, N>& values) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    shared.Planes()[tiling.PlaneOffset(plane + i / 4 * 4) + i % 4 * tiling.plane_size + pixel] =
        values[i];
  }
}

template <class T>
__device__ __forceinline__ void StageChannels(const GpuTiling& tiling, const T* image, int chunk,
                                              Shared& shared) {
  ForEachPart<4>(tiling, chunk, [&](int pixel, int plane, int channel) {
    const int offset = Sources(tiling, shared)[pixel];
    Quad values{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (offset < 0 || channel + i >= tiling.conv.channels) continue;
      values[i] = static_cast<float>(image[offset + channel + i]);
    }
    PutInPlanes(tiling, shared, pixel, plane, values);
  });
}

template <class T>
__device__ __forceinline__ T* Landing(const GpuTiling& tiling, Shared& shared, int pixel,
                                      int plane) {
  T* area = reinterpret_cast<T*>(Sources(tiling, shared) + tiling.plane_size);
  return area + pixel * tiling.chunk_planes + plane;
}

template <class T>
__device__ __forceinline__ void RequestChunk(const GpuTiling& tiling, const T* image, int chunk,
                                             Shared& shared) {
  ForEachPart<kWidest<T>>(tiling, chunk, [&](int pixel, int plane, int channel) {
    const int offset = Sources(tiling, shared)[pixel];
    CopyAsync(Landing<T>(tiling, shared, pixel, plane), image + max(offset, 0) + channel,
              offset >= 0);
  });
  CommitCopies();
}

// A thread unpacks only what it requested itself, so waiting needs no barrier.
template <class T>
__device__ __forceinline__ void UnpackChunk(const GpuTiling& tiling, int chunk, Shared& shared) {
  WaitForCopies<0>();
  ForEachPart<kWidest<T>>(tiling, chunk, [&](int pixel, int plane, int) {
    PutInPlanes(tiling, shared, pixel, plane,
                Load<kWidest<T>>(Landing<T>(tiling, shared, pixel, plane)));
  });
}

}  // namespace
}  // namespace flowops

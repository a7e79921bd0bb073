// Each source takes a rank in its cell, the cells' counts become starts, and sources move there.
#include "softsplat/source_index.h"

#include "common/block_scan.h"

namespace flowops {
namespace {

constexpr int kWarps = kBlockThreads / kWarp;
constexpr int kLeastCellsPerBlock = 1024, kCellsAtOnce = 8;
constexpr int kSourcesPerThread = 4;  // to keep enough loads and atomics in flight

// Calls `visit(i, source, cell)` for this thread's sources that touch the image.
template <class Visit>
__device__ __forceinline__ void ForEachSource(const SplatGrid& grid, const float* flow,
                                              Visit visit) {
  const int first = blockIdx.x * kSourcesPerThread * kBlockThreads + threadIdx.x;
  Pack<float, 2> offsets[kSourcesPerThread];
#pragma unroll
  for (int i = 0; i < kSourcesPerThread; ++i) {
    offsets[i] = Load<2>(flow + 2 * min(first + i * kBlockThreads, grid.Pixels() - 1));
  }
#pragma unroll
  for (int i = 0; i < kSourcesPerThread; ++i) {
    const int source = first + i * kBlockThreads;
    unsigned image = source;
    const int left = Locate(TakeCoordinate(image, grid.width), offsets[i][0]).index;
    const int top = Locate(TakeCoordinate(image, grid.height), offsets[i][1]).index;
    if (image < grid.batch && Inside(left + 1, grid.width + 1) &&
        Inside(top + 1, grid.height + 1)) {
      visit(i, source, grid.CellRow(image, top) + left + 1);
    }
  }
}

__global__ void CountKernel(SplatGrid grid, const float* __restrict__ flow,
                            int* __restrict__ counts, int* __restrict__ ranks) {
  int rank[kSourcesPerThread], ranked[kSourcesPerThread] = {-1, -1, -1, -1};
  ForEachSource(grid, flow, [&](int i, int source, int64_t cell) {
    rank[i] = atomicAdd(counts + cell, 1);
    ranked[i] = source;
  });
#pragma unroll
  for (int i = 0; i < kSourcesPerThread; ++i) {
    if (ranked[i] >= 0) ranks[ranked[i]] = rank[i];
  }
}

// A block owns whole rows of cells, and claims room for their sources from `cursor`.
__global__ void StartsKernel(int64_t cells, int per_block, int* counts, int* cursor) {
  __shared__ int claimed;
  const int64_t first = int64_t{blockIdx.x} * per_block;
  const int size = cells - first < per_block ? cells - first : per_block;
  const int per_warp = CeilDiv(size, kWarps), lane = threadIdx.x % kWarp;
  const int begin = threadIdx.x / kWarp * per_warp, end = min(size, begin + per_warp);
  counts += first;

  int own = 0;
#pragma unroll 8
  for (int i = begin + lane; i < end; i += kWarp) own += counts[i];
  const BlockSums sums = ScanBlock(own);
  if (threadIdx.x == 0) claimed = atomicAdd(cursor, sums.total);
  __syncthreads();

  int start = claimed + __shfl_sync(kWholeWarp, sums.before, 0);
  for (int at = begin + lane; at - lane < end; at += kCellsAtOnce * kWarp) {
    int count[kCellsAtOnce];
#pragma unroll
    for (int i = 0; i < kCellsAtOnce; ++i)
      count[i] = at + i * kWarp < end ? counts[at + i * kWarp] : 0;
#pragma unroll
    for (int i = 0; i < kCellsAtOnce; ++i) {
      const int running = RunningSum(count[i]);
      if (at + i * kWarp < end) counts[at + i * kWarp] = start + running - count[i];
      start += __shfl_sync(kWholeWarp, running, kWarp - 1);
    }
  }
}

__global__ void PlaceKernel(SplatGrid grid, const float* __restrict__ flow,
                            const int* __restrict__ starts, const int* __restrict__ ranks,
                            int* __restrict__ sources) {
  int start[kSourcesPerThread], rank[kSourcesPerThread],
      placed[kSourcesPerThread] = {-1, -1, -1, -1};
  ForEachSource(grid, flow, [&](int i, int source, int64_t cell) {
    start[i] = starts[cell];
    rank[i] = ranks[source];
    placed[i] = source;
  });
#pragma unroll
  for (int i = 0; i < kSourcesPerThread; ++i) {
    if (placed[i] >= 0) sources[start[i] + rank[i]] = placed[i];
  }
}

}  // namespace

SourceIndex SortSources(const GpuCall& call, const SplatGrid& grid, const float* flow) {
  int* counters = static_cast<int*>(call.scratch);
  int *starts = counters + kSplatCounters, *ranks = starts + grid.Cells();
  int* sources = ranks + grid.Pixels();
  const int threads = CeilDiv(grid.Pixels(), kSourcesPerThread);
  const int per_block = CeilDiv(kLeastCellsPerBlock, grid.CellPitch()) * grid.CellPitch();
  Clear(call, counters, (ranks - counters) * sizeof(int));
  LaunchThreads(call, CountKernel, threads, grid, flow, starts, ranks);
  Launch(call, StartsKernel, CeilDiv(grid.Cells(), per_block), kBlockThreads, 0, grid.Cells(),
         per_block, starts, counters);
  LaunchThreads(call, PlaceKernel, threads, grid, flow, starts, ranks, sources);
  return {starts, sources, counters + 1, ranks};
}

}  // namespace flowops

// Each source takes a rank in its cell, the cells' counts become starts, and sources move there.
// Ranks come from atomics. Where the order must repeat, a merge sort then orders every cell.
#include "cuda/source_index.h"

#include "core/bilinear.h"
#include "cuda/block_scan.h"

namespace flowops {
namespace {

constexpr int kWarps = kBlockThreads / kWarp;
constexpr int kLeastCellsPerBlock = 1024, kCellsAtOnce = 8;
constexpr int kSourcesPerThread = 4;  // to keep enough loads and atomics in flight

constexpr int kMergeBits = 4;  // a pass of the merge sort joins 2^kMergeBits runs

struct Landings {
  // Calls `visit(i, source, cell)` for this thread's sources that touch the image.
  template <class Visit>
  __device__ __forceinline__ void ForEachSource(Visit visit) const {
    const int first = blockIdx.x * kSourcesPerThread * kBlockThreads + threadIdx.x;
    Pack<float, 2> offsets[kSourcesPerThread];
#pragma unroll
    for (int i = 0; i < kSourcesPerThread; ++i) {
      offsets[i] = Load<2>(flow + 2 * min(first + i * kBlockThreads, sources.Count() - 1));
    }
#pragma unroll
    for (int i = 0; i < kSourcesPerThread; ++i) {
      const int source = first + i * kBlockThreads;
      unsigned image = source;
      const int x = TakeCoordinate(image, sources.columns), y = TakeCoordinate(image, sources.rows);
      const int left = Locate(x * sources.relative, offsets[i][0]).index;
      const int top = Locate(y * sources.relative, offsets[i][1]).index;
      if (image < grid.batch && Inside(left + 1, grid.width + 1) &&
          Inside(top + 1, grid.height + 1)) {
        visit(i, source, grid.CellRow(image, top) + left + 1);
      }
    }
  }

  SplatGrid grid;
  SplatSources sources;
  const float* flow;
};

// The passes that sort a cell of `count` sources, which is at most 2^30.
FLOWOPS_INLINE int MergePasses(int count) {
  int passes = 0;
  while (count > int64_t{1} << passes * kMergeBits) ++passes;
  return passes;
}

// The sources, cell by cell. Passes go to and fro between two lists, and the last ends in `sorted`.
struct Lists {
  __device__ int PassesLeft(int done) const {
    return other ? MergePasses(counters->fullest_cell) - done : 0;
  }
  __device__ int* After(int passes) const { return PassesLeft(passes) % 2 ? other : sorted; }

  int *sorted, *other;  // the second is null if the order within a cell is free
  const SplatCounters* counters;
};

__global__ void CountKernel(Landings landings, int* __restrict__ counts, int* __restrict__ ranks) {
  int rank[kSourcesPerThread], ranked[kSourcesPerThread] = {-1, -1, -1, -1};
  landings.ForEachSource([&](int i, int source, int64_t cell) {
    rank[i] = atomicAdd(counts + cell, 1);
    ranked[i] = source;
  });
#pragma unroll
  for (int i = 0; i < kSourcesPerThread; ++i) {
    if (ranked[i] >= 0) ranks[ranked[i]] = rank[i];
  }
}

// A block owns whole rows of cells, and claims room for their sources in the list.
__global__ void StartsKernel(int64_t cells, int per_block, bool ordered, int* counts,
                             SplatCounters* counters) {
  __shared__ int claimed;
  const int64_t first = int64_t{blockIdx.x} * per_block;
  const int size = cells - first < per_block ? cells - first : per_block;
  const int per_warp = CeilDiv(size, kWarps), lane = threadIdx.x % kWarp;
  const int begin = threadIdx.x / kWarp * per_warp, end = min(size, begin + per_warp);
  counts += first;

  int own = 0, fullest = 0;
#pragma unroll 8
  for (int i = begin + lane; i < end; i += kWarp) {
    own += counts[i];
    fullest = max(fullest, counts[i]);
  }
  if (ordered) atomicMax(&counters->fullest_cell, fullest);
  const BlockSums sums = ScanBlock(own);
  if (threadIdx.x == 0) claimed = atomicAdd(&counters->placed_sources, sums.total);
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

__global__ void PlaceKernel(Landings landings, const int* __restrict__ starts,
                            const int* __restrict__ ranks, Lists lists) {
  int* sources = lists.After(0);
  int start[kSourcesPerThread], rank[kSourcesPerThread],
      placed[kSourcesPerThread] = {-1, -1, -1, -1};
  landings.ForEachSource([&](int i, int source, int64_t cell) {
    start[i] = starts[cell];
    rank[i] = ranks[source];
    placed[i] = source;
  });
#pragma unroll
  for (int i = 0; i < kSourcesPerThread; ++i) {
    if (placed[i] >= 0) sources[start[i] + rank[i]] = placed[i];
  }
}

// How many of `size` ascending values are less than `value`. `size` is at most 2^size_bits.
__device__ __forceinline__ int CountLess(const int* values, int size, int size_bits, int value) {
  int less = 0;
  for (int step = 1 << size_bits; step > 0; step /= 2) {
    if (step <= size - less && values[less + step - 1] < value) less += step;
  }
  return less;
}

// Each source finds its new rank by a binary search of every run that is joined with its own.
__global__ void MergeKernel(Landings landings, int pass, const int* __restrict__ starts,
                            int* __restrict__ ranks, Lists lists) {
  if (lists.PassesLeft(pass) <= 0) return;
  const int* __restrict__ from = lists.After(pass);
  int* __restrict__ to = lists.After(pass + 1);
  const int run_bits = pass * kMergeBits, joined_bits = min(run_bits + kMergeBits, 30);
  landings.ForEachSource([&](int, int source, int64_t cell) {
    const int start = starts[cell], first = ranks[source] >> joined_bits << joined_bits;
    const int end = min(starts[cell + 1] - start, first + (1 << joined_bits));
    int rank = first;
#pragma unroll 1
    for (int run = first; run < end; run += 1 << run_bits) {
      rank += CountLess(from + start + run, min(end - run, 1 << run_bits), run_bits, source);
    }
    ranks[source] = rank;
    to[start + rank] = source;
  });
}

}  // namespace

SourceIndex SortSources(const GpuCall& call, const SplatGrid& grid, const SplatSources& sources,
                        const float* flow) {
  auto* counters = static_cast<SplatCounters*>(call.scratch);
  int *starts = reinterpret_cast<int*>(counters + 1), *ranks = starts + grid.Cells();
  int* sorted = ranks + sources.Count();
  const Lists lists{sorted, sources.ordered ? sorted + sources.Count() : nullptr, counters};
  const Landings landings{grid, sources, flow};
  const int threads = CeilDiv(sources.Count(), kSourcesPerThread);
  const int per_block = CeilDiv(kLeastCellsPerBlock, grid.CellPitch()) * grid.CellPitch();
  Clear(call, counters, sizeof(SplatCounters) + grid.Cells() * sizeof(int));
  LaunchThreads(call, CountKernel, threads, landings, starts, ranks);
  Launch(call, StartsKernel, CeilDiv(grid.Cells(), per_block), kBlockThreads, 0, grid.Cells(),
         per_block, sources.ordered, starts, counters);
  LaunchThreads(call, PlaceKernel, threads, landings, starts, ranks, lists);
  // Only the GPU knows how many passes the fullest cell needs. The others return at once.
  const int passes = sources.ordered ? MergePasses(sources.rows * sources.columns) : 0;
  for (int pass = 0; pass < passes; ++pass) {
    LaunchThreads(call, MergeKernel, threads, landings, pass, starts, ranks, lists);
  }
  return {starts, sorted, counters, ranks};
}

}  // namespace flowops

// The forms of a CSR kernel on a GPU. A block owns one row of what it makes.
#pragma once

#include "cuda/block_scan.h"
#include "kernels/sparse_conv/cuda/arrange.h"

namespace flowops {
namespace {

constexpr int kFloatBytes = sizeof(float);

template <class Tiles>
__global__ void ArrangeKernel(Tiles tiling, SparseRows csr, const float* __restrict__ values,
                              Arranged kernel) {
  const int row = blockIdx.x, taps = tiling.conv.Taps();
  const bool sound = IsSound(csr, row);
  if (threadIdx.x == 0) kernel.faults[row] = !sound;
  if (!sound) return;
  const unsigned begin = csr.starts[row], end = csr.starts[row + 1];
  const int first_channel = tiling.conv.FirstChannel(row);
  const auto chunk_of = [&](int i) {
    const int column = csr.columns[i];
    return tiling.PlaneOf(first_channel + column / taps, column % taps) / tiling.chunk_planes;
  };
  for (unsigned i = begin + threadIdx.x; i <= end; i += kBlockThreads) {
    const int last = i < end ? chunk_of(i) : tiling.chunks;
    for (int chunk = i > begin ? chunk_of(i - 1) + 1 : 0; chunk <= last; ++chunk) {
      kernel.BoundsOf(row)[chunk] = i;
    }
    if (i == end) break;
    const int column = csr.columns[i];
    kernel.entries[i] = {
        kFloatBytes * tiling.OffsetOf(first_channel + column / taps, column % taps), values[i]};
  }
}

// The first of a row's stored values whose column is at least `column`.
__device__ __forceinline__ int Find(const SparseRows& csr, int row, int column) {
  int low = csr.starts[row], high = csr.starts[row + 1];
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if (csr.columns[middle] < column) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// Each thread searches one old row for this block's channel. What those rows store before it says
// where the new row starts, so nothing needs sorting.
template <class Tiles>
__global__ void TransposeKernel(Tiles tiling, SparseRows csr, const float* __restrict__ values,
                                Arranged kernel) {
  if (kernel.HasFault()) return;
  const Convolution& conv = tiling.conv;
  const int taps = conv.Taps(), first_column = blockIdx.x % conv.GroupFilters() * taps;
  const int first_row = conv.FirstChannel(blockIdx.x), end_row = first_row + conv.GroupChannels();
  int earlier = 0;
  for (int row = first_row + threadIdx.x; row < end_row; row += kBlockThreads) {
    earlier += Find(csr, row, first_column) - csr.starts[row];
  }
  const int start = csr.starts[first_row] + ScanBlock(earlier).total;

  int* bounds = kernel.BoundsOf(blockIdx.x);
  int next = start;
  for (int batch = first_row; batch < end_row; batch += kBlockThreads) {
    const int row = batch + threadIdx.x;
    const int begin = row < end_row ? Find(csr, row, first_column) : 0;
    int end = begin;
    while (row < end_row && end < csr.starts[row + 1] && csr.columns[end] < first_column + taps) {
      ++end;
    }
    __syncthreads();
    const BlockSums scan = ScanBlock(end - begin);
    int to = next + scan.before;
    next += scan.total;
    for (int tap = 0; tap < taps && row < end_row; ++tap) {
      const int plane = tiling.PlaneOf(row, tap);
      if ((tap == 0 || tiling.unfolded) && plane % tiling.chunk_planes == 0) {
        bounds[plane / tiling.chunk_planes] = to;
      }
      if (end > begin && csr.columns[end - 1] == first_column + taps - 1 - tap) {
        kernel.entries[to++] = {kFloatBytes * tiling.OffsetOf(row, tap), values[--end]};
      }
    }
  }
  // The chunks that begin outside this group.
  for (int chunk = threadIdx.x; chunk <= tiling.chunks; chunk += kBlockThreads) {
    const int64_t plane = int64_t{chunk} * tiling.chunk_planes;
    if (plane < tiling.PlaneOf(first_row, 0)) bounds[chunk] = start;
    if (plane >= tiling.PlaneOf(end_row, 0)) bounds[chunk] = next;
  }
}

__device__ __forceinline__ int DenseOffset(const SparseRows& csr, int taps, int row, int column) {
  return (column % taps * (csr.width / taps) + column / taps) * csr.rows + row;
}

// `dense` arrives as zeros. A row with a fault becomes a filter of NaN.
__global__ void ToDenseKernel(SparseRows csr, int taps, const float* __restrict__ values,
                              float* __restrict__ dense) {
  const int row = blockIdx.x;
  const bool sound = IsSound(csr, row);
  const int begin = sound ? csr.starts[row] : 0, end = sound ? csr.starts[row + 1] : csr.width;
  for (unsigned i = begin + threadIdx.x; i < end; i += kBlockThreads) {
    dense[DenseOffset(csr, taps, row, sound ? csr.columns[i] : i)] = sound ? values[i] : NAN;
  }
}

// `values` arrive as NaN, which a row with a fault leaves.
__global__ void ValuesKernel(SparseRows csr, int taps, const float* __restrict__ dense,
                             float* __restrict__ values) {
  const int row = blockIdx.x;
  if (!IsSound(csr, row)) return;
  for (unsigned i = csr.starts[row] + threadIdx.x; i < csr.starts[row + 1]; i += kBlockThreads) {
    values[i] = dense[DenseOffset(csr, taps, row, csr.columns[i])];
  }
}

template <class Tiles>
Arranged LayOut(void* scratch, const Tiles& tiling, int stored) {
  Entry* entries = static_cast<Entry*>(scratch);
  int* bounds = reinterpret_cast<int*>(entries + stored);
  const int filters = tiling.conv.filters;
  return {entries, bounds, bounds + int64_t{filters} * (tiling.chunks + 1), tiling.chunks, filters};
}

template <class Tiles>
Arranged ArrangeRows(const GpuCall& call, const Tiles& tiling, const SparseRows& csr) {
  const Arranged kernel = LayOut(call.scratch, tiling, csr.count);
  Launch(call, ArrangeKernel<Tiles>, csr.rows, kBlockThreads, 0, tiling, csr, call.inputs[3].as(),
         kernel);
  return kernel;
}

// For a GpuTiling or a RowTiling of the pass's convolution. It takes the values from the call's
// input 3, and fills the start of its scratch.
template <class Tiles>
Arranged Arrange(const GpuCall& call, const Tiles& tiling, const SparsePass& pass) {
  if (!pass.transposed) return ArrangeRows(call, tiling, pass.csr);
  const Arranged checked = ArrangeRows(call, GpuTiling(pass.op.conv), pass.csr);
  char* room = static_cast<char*>(call.scratch) + pass.op.ArrangedBytes(pass.op.conv);
  Arranged kernel = LayOut(room, tiling, pass.csr.count);
  kernel.faults = checked.faults;
  kernel.checked_rows = checked.checked_rows;
  Launch(call, TransposeKernel<Tiles>, tiling.conv.filters, kBlockThreads, 0, tiling, pass.csr,
         call.inputs[3].as(), kernel);
  return kernel;
}

}  // namespace
}  // namespace flowops

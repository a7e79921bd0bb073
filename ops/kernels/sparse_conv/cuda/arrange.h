// A CSR kernel in the form that the GPU's tiles need. A fault in its arrays is flagged, and the
// kernels that see a flag write NaN and follow no index.
#pragma once

#include "cuda/cuda.h"
#include "kernels/sparse_conv/sparse_conv.h"

namespace flowops {

// The whole block must call it.
__device__ __forceinline__ bool IsSound(const SparseRows& csr, int row) {
  if (!csr.HasSoundRange(row)) return false;
  bool fault = false;
  for (unsigned i = csr.starts[row] + threadIdx.x; i < csr.starts[row + 1]; i += kBlockThreads) {
    fault |= !csr.HasSoundColumn(row, i);
  }
  return !__syncthreads_or(fault);
}

struct alignas(8) Entry {
  int offset;  // in bytes, into a chunk of planes
  float value;
};

struct Arranged {
  // The first entry of each chunk, and then the end.
  __device__ __forceinline__ int* BoundsOf(int filter) const {
    return bounds + int64_t{filter} * (chunks + 1);
  }

  // The whole block must call it.
  __device__ __forceinline__ bool HasFault() const {
    int fault = 0;
#pragma unroll 1
    for (int row = threadIdx.x; row < checked_rows; row += blockDim.x) fault |= faults[row];
    return __syncthreads_or(fault);
  }

  Entry* entries;
  int *bounds, *faults;
  int chunks, checked_rows;
};

// One convolution: the op itself, or the transposed one that gives its image's gradient.
struct SparsePass {
  const SparseConvBase& op;
  Convolution conv;
  SparseRows csr;
  Precision precision;
  bool transposed;
  Buffer pixels;
  const float* bias;
  bool relu;
};

}  // namespace flowops

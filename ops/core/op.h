// What an op's description and its kernels see. Nothing here depends on TensorFlow.
#pragma once

#include <cstdint>
#include <vector>

#include "core/attributes.h"
#include "core/shape.h"
#include "core/threads.h"

#ifdef __CUDACC__
#define FLOWOPS_INLINE __host__ __device__ __forceinline__
#else
#define FLOWOPS_INLINE inline __attribute__((always_inline))
#endif

namespace flowops {

enum class Device { kCpu, kGpu };
enum class DType { kFloat32, kFloat16, kBFloat16, kInt32 };
enum class Target { baseline, avx2, avx512 };

constexpr int SizeOf(DType type) {
  return type == DType::kFloat16 || type == DType::kBFloat16 ? 2 : 4;
}

// For a positive `divisor`; right for a negative `value` too.
template <class Int>
FLOWOPS_INLINE constexpr Int CeilDiv(Int value, int64_t divisor) {
  const Int by = static_cast<Int>(divisor);
  return value > 0 ? (value - 1) / by + 1 : value / by;
}

FLOWOPS_INLINE constexpr bool Inside(int index, int size) {
  return static_cast<unsigned>(index) < static_cast<unsigned>(size);
}

// A dense row-major tensor. On a GPU it is aligned to 16 bytes.
struct Buffer {
  template <class T = float>
  T* as() const {
    return static_cast<T*>(data);
  }
  int64_t bytes() const { return elements * SizeOf(type); }

  void* data;  // null if the tensor is empty, as an unwanted gradient is
  DType type;
  int64_t elements;
};

// Outputs and scratch arrive uninitialised.
struct Call {
  std::vector<Buffer> inputs, outputs;
  void* scratch = nullptr;
};

// CPU kernels see float32 in place of both half-precision types.
struct CpuCall : Call {
  Threads threads;
};

struct GpuCall : Call {
  void* stream = nullptr;
};

// The defaults of a description, which adds:
//   Description(const Attributes&, const Shapes& inputs);  // validates; sizes may be kUnknown
//   Shapes OutputShapes() const;
// Its kernels do not run if all outputs are empty, or if the first input is (outputs are then 0).
struct Description {
  // `type` is the first input's.
  int64_t ScratchBytes(Device, DType /*type*/) const { return 0; }

  // The input whose first axis an output shares, for when XLA knows only a bound on that axis.
  // The rows past the true size arrive as zeros.
  static int FirstAxisSource(int output) { return output; }
};

// An op's cpu/ folder specialises this for kTarget, and its cuda/ folder the next.
template <Target target, class Op>
void RunCpu(const Op& op, const CpuCall& call);

template <class Op>
void RunGpu(const Op& op, const GpuCall& call);

}  // namespace flowops

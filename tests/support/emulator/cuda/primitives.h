// Stands in for CUDA's headers and for the header of this name in ops/. Warp-wide operations
// must be reached by every lane that has not returned.
#pragma once

#include <math.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

#include "Eigen/Core"
#include "races.h"

#define __CUDA_ARCH__ (10 * EMULATED_ARCHITECTURE)
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one at a time
#define __align__(bytes) __attribute__((aligned(bytes)))

using __half = Eigen::half;
using __nv_bfloat16 = Eigen::bfloat16;
using std::max, std::min, std::isfinite, std::isnan;

struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

// The least that a GPU of the architecture offers.
constexpr int kMaxSharedBytes = (EMULATED_ARCHITECTURE < 80   ? 64
                                 : EMULATED_ARCHITECTURE < 90 ? 99
                                                              : 227) *
                                1024;

enum cudaError_t { cudaSuccess };
enum { cudaFuncAttributeMaxDynamicSharedMemorySize };
struct cudaFuncAttributes {
  size_t sharedSizeBytes = 0;
  int ptxVersion = EMULATED_ARCHITECTURE;
};
using cudaStream_t = void*;
inline const char* cudaGetErrorString(cudaError_t) { return ""; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaFuncSetAttribute(...) { return cudaSuccess; }
inline cudaError_t cudaFuncGetAttributes(...) { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  // Few multiprocessors, so that small tests make a block loop.
  *value = attribute == cudaDevAttrMultiProcessorCount ? 2 : kMaxSharedBytes;
  return cudaSuccess;
}
inline cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t) {
  std::memset(data, value, bytes);
  emulator::MarkUnwritten(data, bytes, false);
  return cudaSuccess;
}

namespace emulator {

void RunGrid(dim3 grid, dim3 block, int shared_bytes, const std::function<void()>& kernel);
int BlockBarrier(bool vote);  // counts the votes
void WarpBarrier();
void* Shared();
int LaneIndex();
// Every lane's `bytes`, 32 apart, valid until this lane's next exchange. Absent lanes give zeros.
const char* Exchange(const void* mine, int bytes);
void QueueCopy(void* to, const void* from);
void CommitCopies();
void FinishCopies(int pending);

template <class To, class From>
To BitCast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
T OfLane(const char* exchanged, int lane) {
  T value;
  std::memcpy(&value, exchanged + 32 * lane, sizeof value);
  return value;
}

template <class T, class Update>
__attribute__((no_sanitize("thread"))) T Atomic(T* at, Update update) {
  Touch(at, sizeof(T), Access::kAtomic);
  const T old = *at;
  *at = update(old);
  return old;
}

}  // namespace emulator

inline void __syncthreads() { emulator::BlockBarrier(false); }
inline int __syncthreads_or(int vote) { return emulator::BlockBarrier(vote) > 0; }
inline void __syncwarp() { emulator::WarpBarrier(); }
inline unsigned __float_as_uint(float value) { return emulator::BitCast<unsigned>(value); }
inline int __float_as_int(float value) { return emulator::BitCast<int>(value); }
inline float __uint_as_float(unsigned bits) { return emulator::BitCast<float>(bits); }
inline float __int_as_float(int bits) { return emulator::BitCast<float>(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}
#define __expf expf
template <class T>
T __ldcs(const T* from) {
  return *from;
}
template <class T>
void __stcs(T* to, T value) {
  *to = value;
}

template <class T>
T __shfl_sync(unsigned, T value, int source, int width = 32) {
  const int lane = emulator::LaneIndex() / width * width + (source & (width - 1));
  return emulator::OfLane<T>(emulator::Exchange(&value, sizeof value), lane);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, emulator::LaneIndex() ^ distance);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance) {
  const int lane = emulator::LaneIndex();
  return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance) {
  const int lane = emulator::LaneIndex();
  return __shfl_sync(mask, value, lane + distance < 32 ? lane + distance : lane);
}
inline unsigned __ballot_sync(unsigned, bool vote) {
  const char* votes = emulator::Exchange(&vote, sizeof vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane)
    bits |= unsigned{emulator::OfLane<bool>(votes, lane)} << lane;
  return bits;
}
inline unsigned __match_any_sync(unsigned, int value) {
  const char* values = emulator::Exchange(&value, sizeof value);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) {
    bits |= unsigned{emulator::OfLane<int>(values, lane) == value} << lane;
  }
  return bits;
}
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote); }
inline bool __all_sync(unsigned mask, bool vote) { return !__ballot_sync(mask, !vote); }

template <class T>
T atomicAdd(T* at, std::common_type_t<T> value) {
  return emulator::Atomic(at, [&](T old) { return old + value; });
}
template <class T>
T atomicMax(T* at, std::common_type_t<T> value) {
  return emulator::Atomic(at, [&](T old) { return max(old, value); });
}
template <class T>
T atomicMin(T* at, std::common_type_t<T> value) {
  return emulator::Atomic(at, [&](T old) { return min(old, value); });
}
template <class T>
T atomicOr(T* at, std::common_type_t<T> value) {
  return emulator::Atomic(at, [&](T old) { return old | value; });
}
template <class T>
T atomicExch(T* at, std::common_type_t<T> value) {
  return emulator::Atomic(at, [&](T) { return value; });
}

namespace flowops {

template <class... Parameters, class... Arguments>
void StartKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, int shared_bytes,
                 cudaStream_t, Arguments... arguments) {
  emulator::RunGrid(grid, block, shared_bytes, [&] { kernel(arguments...); });
}

template <class T>
T* DynamicShared() {
  return static_cast<T*>(emulator::Shared());
}

inline float Exp2(float x) { return exp2f(x); }

inline uint4 LoadAndFetchNext(const void* from) { return *static_cast<const uint4*>(from); }

inline uint32_t RoundToTf32(uint32_t word) {
  if (EMULATED_ARCHITECTURE < 80 || isnan(__uint_as_float(word))) return word;
  return (word + 0x1000) & 0xffffe000;
}

template <class T>
uint32_t PackHalves(float low, float high) {
  return emulator::BitCast<uint16_t>(T(low)) | emulator::BitCast<uint16_t>(T(high)) << 16;
}

inline int LeastInWarp(int value) {
  const char* values = emulator::Exchange(&value, sizeof value);
  for (int lane = 0; lane < 32; ++lane) value = min(value, emulator::OfLane<int>(values, lane));
  return value;
}

template <int N>
void AtomicAddVector(float* to, const float* values) {
  if (reinterpret_cast<uintptr_t>(to) % (N * sizeof(float))) __builtin_trap();
  for (int i = 0; i < N; ++i) atomicAdd(to + i, values[i]);
}

inline void CopyAsync(void* to, const void* from, bool valid) {
  emulator::Touch(to, sizeof(uint4), emulator::Access::kWrite);
  if (valid) emulator::Touch(from, sizeof(uint4), emulator::Access::kRead);
  emulator::QueueCopy(to, valid ? from : nullptr);
}
inline void CopyWordAsync(void* to, const void* from, bool valid) {
  *static_cast<uint32_t*>(to) = valid ? *static_cast<const uint32_t*>(from) : 0;
}
using emulator::CommitCopies;
template <int kPending>
void WaitForCopies() {
  emulator::FinishCopies(kPending);
}

template <class T>
float WordProduct(uint32_t x, uint32_t y) {
  if constexpr (std::is_same_v<T, float>) {
    return __uint_as_float(x & 0xffffe000) * __uint_as_float(y & 0xffffe000);
  } else {
    const auto half = [](uint32_t bits) { return float(emulator::BitCast<T, uint16_t>(bits)); };
    return half(x) * half(y) + half(x >> 16) * half(y >> 16);
  }
}

template <class T>
void Mma(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  if (EMULATED_ARCHITECTURE < 80) __builtin_trap();
  struct Operands {
    uint32_t a[4], b[2];
  } mine{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}};
  constexpr auto dot = WordProduct<T>;
  const char* all = emulator::Exchange(&mine, sizeof mine);
  const int g = emulator::LaneIndex() / 4, t = emulator::LaneIndex() % 4;
  for (int k = 0; k < 4; ++k) {
    const auto left = emulator::OfLane<Operands>(all, 4 * g + k);
    for (int i = 0; i < 4; ++i) {
      const auto right = emulator::OfLane<Operands>(all, 4 * (2 * t + i % 2) + k);
      c[i] += dot(left.a[i / 2], right.b[0]) + dot(left.a[i / 2 + 2], right.b[1]);
    }
  }
}

}  // namespace flowops

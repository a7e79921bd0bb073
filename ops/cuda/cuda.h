// Launching, typed access and reductions for a .cu.cc.
#pragma once

#include "core/op.h"
#include "cuda/primitives.h"

namespace flowops {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffff;
constexpr int kBlockThreads = 256;

// The elements in the widest access, 16 bytes.
template <class T>
constexpr int kWidest = 16 / sizeof(T);

void CheckCuda(cudaError_t result);
void Clear(const GpuCall& call, void* data, int64_t bytes);

// Zeroed float32 sums for an output that is scattered into: the output itself, or `scratch` if it
// is of half precision; null if it is empty. FinishSums rounds them into the output.
float* BeginSums(const GpuCall& call, const Buffer& output, void* scratch);
void FinishSums(const GpuCall& call, const Buffer& output, const float* sums);

// The architecture that the current GPU's copy of our kernels was compiled for, such as 90.
int CompiledArchitecture();

int DeviceLimit(cudaDeviceAttr attribute);

// Lets a kernel take all the shared memory that a block can have on the current GPU. The limit is
// the kernel's and not a launch's, so any smaller one could fail another thread's launch.
void AllowMostSharedMemory(const void* kernel);

// Launches on the op's stream and checks the launch. An empty grid does nothing.
template <class... Parameters, class... Arguments>
void Launch(const GpuCall& call, void (*kernel)(Parameters...), int64_t blocks, dim3 block,
            int shared_bytes, Arguments... arguments) {
  if (blocks == 0) return;
  if (blocks > kMaxElements) Refuse("the call needs ", blocks, " blocks, more than a GPU takes");
  if (shared_bytes > 48 * 1024) AllowMostSharedMemory(reinterpret_cast<const void*>(kernel));
  StartKernel(kernel, dim3(blocks), block, shared_bytes, static_cast<cudaStream_t>(call.stream),
              arguments...);
  CheckCuda(cudaGetLastError());
}

// Launches at least `threads` threads, which GlobalThread numbers.
template <class Kernel, class... Arguments>
void LaunchThreads(const GpuCall& call, Kernel kernel, int64_t threads, Arguments... arguments) {
  Launch(call, kernel, CeilDiv(threads, kBlockThreads), kBlockThreads, 0, arguments...);
}

__device__ __forceinline__ int64_t GlobalThread() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

// Removes and returns the fastest coordinate of a flat index.
__device__ __forceinline__ int TakeCoordinate(unsigned& index, unsigned size) {
  const unsigned coordinate = index % size;
  index /= size;
  return coordinate;
}

// Calls `body` with a value of the C++ type that `type` names.
template <class Body>
void WithFloatType(DType type, Body body) {
  if (type == DType::kFloat16) return body(__half{});
  if (type == DType::kBFloat16) return body(__nv_bfloat16{});
  body(float{});
}

// Calls `body` with the widest access (an integral_constant) that divides a run of `count` Ts.
template <class T, class Body>
void WithAccessWidth(int count, Body body) {
  if (count % kWidest<T> == 0) return body(std::integral_constant<int, kWidest<T>>{});
  body(std::integral_constant<int, 1>{});
}

// N values that move in one access.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  __device__ __forceinline__ T& operator[](int i) { return values[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return values[i]; }
  T values[N];
};

template <int N, class T>
__device__ __forceinline__ Pack<float, N> Load(const T* from) {
  const Pack<T, N> stored = *reinterpret_cast<const Pack<T, N>*>(from);
  Pack<float, N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack[i] = static_cast<float>(stored[i]);
  return pack;
}

template <int N, class T>
__device__ __forceinline__ void Store(T* to, const Pack<float, N>& pack) {
  Pack<T, N> stored;
#pragma unroll
  for (int i = 0; i < N; ++i) stored[i] = T(pack[i]);
  *reinterpret_cast<Pack<T, N>*>(to) = stored;
}

// The low or the high halves of two words.
__device__ __forceinline__ uint32_t Halves(uint32_t first, uint32_t second, bool high) {
  return __byte_perm(first, second, high ? 0x7632 : 0x5410);
}

// to[i] += weight * pack[i], atomically.
template <int N>
__device__ __forceinline__ void AtomicAddScaled(float* to, Pack<float, N> pack, float weight) {
  constexpr int kStep = N < 4 ? N : 4;
#pragma unroll
  for (int i = 0; i < N; ++i) pack[i] *= weight;
#pragma unroll
  for (int i = 0; i < N; i += kStep) AtomicAddVector<kStep>(to + i, pack.values + i);
}

// The sum over each run of `lanes` lanes, a power of two. The whole warp must call it.
__device__ __forceinline__ float SumOverLanes(float value, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

}  // namespace flowops

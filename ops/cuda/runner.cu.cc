// Runs a plan's CUDA kernel, and defines the launch helpers that are not templates.
#include <algorithm>
#include <mutex>
#include <set>

#include "core/plan.h"
#include "cuda/cuda.h"

namespace flowops {
namespace {

template <class T>
__global__ void NarrowKernel(const float* __restrict__ sums, T* __restrict__ out, int elements) {
  const int64_t first = GlobalThread() * 4;
  if (first + 4 <= elements) {
    Store(out + first, Load<4>(sums + first));
  } else {
    for (int64_t i = first; i < elements; ++i) out[i] = T(sums[i]);
  }
}

}  // namespace

void CheckCuda(cudaError_t result) {
  if (result != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA failed: ") + cudaGetErrorString(result));
  }
}

void Clear(const GpuCall& call, void* data, int64_t bytes) {
  if (bytes) CheckCuda(cudaMemsetAsync(data, 0, bytes, static_cast<cudaStream_t>(call.stream)));
}

float* BeginSums(const GpuCall& call, const Buffer& output, void* scratch) {
  if (!output.data) return nullptr;
  void* sums = output.type == DType::kFloat32 ? output.data : scratch;
  Clear(call, sums, output.elements * sizeof(float));
  return static_cast<float*>(sums);
}

void FinishSums(const GpuCall& call, const Buffer& output, const float* sums) {
  if (sums == output.data) return;
  WithFloatType(output.type, [&](auto zero) {
    using T = decltype(zero);
    LaunchThreads(call, NarrowKernel<T>, CeilDiv(output.elements, 4), sums, output.as<T>(),
                  static_cast<int>(output.elements));
  });
}

int CompiledArchitecture() {
  cudaFuncAttributes attributes;
  CheckCuda(cudaFuncGetAttributes(&attributes, NarrowKernel<float>));
  return attributes.ptxVersion;
}

int DeviceLimit(cudaDeviceAttr attribute) {
  int device, limit;
  CheckCuda(cudaGetDevice(&device));
  CheckCuda(cudaDeviceGetAttribute(&limit, attribute, device));
  return limit;
}

void AllowMostSharedMemory(const void* kernel) {
  static std::mutex mutex;
  static std::set<std::pair<int, const void*>> allowed;
  int device;
  CheckCuda(cudaGetDevice(&device));
  const std::lock_guard lock(mutex);
  if (allowed.count({device, kernel})) return;
  cudaFuncAttributes attributes;
  CheckCuda(cudaFuncGetAttributes(&attributes, kernel));
  const int most = DeviceLimit(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 most - static_cast<int>(attributes.sharedSizeBytes)));
  allowed.insert({device, kernel});
}

void RunOnGpu(const Plan& plan, const GpuCall& call) {
  const std::vector<Buffer>& outputs = call.outputs;
  if (std::none_of(outputs.begin(), outputs.end(), [](Buffer out) { return out.data; })) return;
  if (!call.inputs[0].data) {
    for (const Buffer& output : outputs) Clear(call, output.data, output.bytes());
    return;
  }
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (reinterpret_cast<uintptr_t>(call.inputs[i].data) % 16) {
      Refuse("input ", i, " must be aligned to 16 bytes");
    }
  }
  plan.RunKernel(call);
}

}  // namespace flowops

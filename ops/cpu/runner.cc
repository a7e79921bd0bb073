// Runs a plan's float32 CPU kernel on tensors of any float type.
#include <sys/mman.h>

#include <algorithm>

#include "Eigen/Core"
#include "core/plan.h"
#include "cpu/target.h"

namespace flowops {
namespace {

template <class From, class To>
void Convert(const Threads& threads, const Buffer& from, const Buffer& to) {
  threads.ParallelFor(from.elements, 2, [&](int64_t begin, int64_t end) {
    std::transform(from.as<From>() + begin, from.as<From>() + end, to.as<To>() + begin,
                   [](From value) { return static_cast<To>(value); });
  });
}

void Convert(const Threads& threads, const Buffer& from, const Buffer& to) {
  if (from.type == DType::kFloat16) Convert<Eigen::half, float>(threads, from, to);
  if (from.type == DType::kBFloat16) Convert<Eigen::bfloat16, float>(threads, from, to);
  if (to.type == DType::kFloat16) Convert<float, Eigen::half>(threads, from, to);
  if (to.type == DType::kBFloat16) Convert<float, Eigen::bfloat16>(threads, from, to);
}

// A large buffer is freshly mapped, and faulting it in 4 KiB at a time can outlast the kernel.
void PreferHugePages(void* data, int64_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  const auto begin = (reinterpret_cast<uintptr_t>(data) + kHugePage - 1) & -kHugePage;
  const auto end = (reinterpret_cast<uintptr_t>(data) + bytes) & -kHugePage;
  if (begin + kHugePage < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}

}  // namespace

void RunOnCpu(const Plan& plan, CpuCall call) {
  const std::vector<Buffer> inputs = call.inputs, outputs = call.outputs;
  if (std::none_of(outputs.begin(), outputs.end(), [](Buffer out) { return out.data; })) return;
  if (!inputs[0].data) {
    for (const Buffer& output : outputs) std::fill_n(output.as<char>(), output.bytes(), 0);
    return;
  }

  std::vector<std::unique_ptr<float[]>> widened;
  for (std::vector<Buffer>* buffers : {&call.inputs, &call.outputs}) {
    for (Buffer& buffer : *buffers) {
      if (SizeOf(buffer.type) == sizeof(float)) continue;
      buffer.type = DType::kFloat32;
      if (buffer.data) buffer.data = widened.emplace_back(new float[buffer.elements]).get();
    }
  }
  for (const Buffer& output : call.outputs) PreferHugePages(output.data, output.bytes());
  PreferHugePages(call.scratch, plan.ScratchBytes(Device::kCpu, inputs[0].type));
  for (size_t i = 0; i < inputs.size(); ++i) Convert(call.threads, inputs[i], call.inputs[i]);
  plan.RunKernel(ActiveTarget(), call);
  for (size_t i = 0; i < outputs.size(); ++i) Convert(call.threads, call.outputs[i], outputs[i]);
}

}  // namespace flowops

// A thread takes one item of a pass.
#include "cuda/cuda.h"
#include "kernels/worlds/passes.h"

namespace flowops {
namespace {

// Small blocks, since rays differ widely in cost.
constexpr int kThreads = 128;

template <class Pass>
__global__ void __launch_bounds__(kThreads, 5) PassKernel(const worlds::Job job, int64_t items) {
  if (GlobalThread() < items) Pass::Run(job, GlobalThread());
}

}  // namespace

template <>
void RunGpu(const RenderWorlds& op, const GpuCall& call) {
  worlds::Render(op, call, [&](auto pass, const worlds::Job& job, int64_t items) {
    Launch(call, PassKernel<decltype(pass)>, CeilDiv(items, kThreads), kThreads, 0, job, items);
  });
}

}  // namespace flowops

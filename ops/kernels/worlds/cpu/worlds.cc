// Rays go one at a time, so every SIMD target uses the baseline's code, and draws the same frames.
#include "kernels/worlds/passes.h"

namespace flowops {

template <>
void RunCpu<Target::baseline>(const RenderWorlds& op, const CpuCall& call);

template <>
void RunCpu<Target::FLOWOPS_TARGET>(const RenderWorlds& op, const CpuCall& call) {
  if constexpr (Target::FLOWOPS_TARGET == Target::baseline) {
    worlds::Render(op, call, [&](auto pass, const worlds::Job& job, int64_t items) {
      call.threads.ParallelFor(items, pass.kCycles, [&](int64_t begin, int64_t end) {
        for (int64_t item = begin; item < end; ++item) pass.Run(job, item);
      });
    });
  } else {
    RunCpu<Target::baseline>(op, call);
  }
}

}  // namespace flowops

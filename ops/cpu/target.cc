#include "cpu/target.h"

#include <atomic>

namespace flowops {
namespace {

Target BestTarget() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool has_avx512 =
        __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    return has_avx512 ? Target::avx512 : Target::avx2;
  }
#endif
  return Target::baseline;
}

std::atomic<Target> active_target{BestTarget()};

}  // namespace

Target ActiveTarget() { return active_target; }

// Python reads and narrows the choice through ctypes.
#pragma GCC visibility push(default)
extern "C" int flowops_best_target() { return static_cast<int>(BestTarget()); }
extern "C" void flowops_use_target(int target) { active_target = static_cast<Target>(target); }
#pragma GCC visibility pop

}  // namespace flowops

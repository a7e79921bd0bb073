// The Plan of one description.
#pragma once

#include "core/cost_limits.h"
#include "core/plan.h"

namespace flowops {

template <class Op>
class PlanOf final : public Plan {
 public:
  explicit PlanOf(const Op& op) : op_(op) {}
  static std::unique_ptr<Plan> Make(const Attributes& attributes, const Shapes& inputs) {
    return std::make_unique<PlanOf>(Op(attributes, inputs));
  }

  Shapes OutputShapes() const override { return op_.OutputShapes(); }
  int64_t ScratchBytes(Device device, DType type) const override {
    return CheckedScratch(op_.ScratchBytes(device, type));
  }
  int FirstAxisSource(int output) const override { return Op::FirstAxisSource(output); }

  void RunKernel([[maybe_unused]] Target target, const CpuCall& call) const override {
#ifdef __x86_64__
    if (target == Target::avx512) return RunCpu<Target::avx512>(op_, call);
    if (target == Target::avx2) return RunCpu<Target::avx2>(op_, call);
#endif
    RunCpu<Target::baseline>(op_, call);
  }

  void RunKernel([[maybe_unused]] const GpuCall& call) const override {
#ifdef FLOWOPS_CUDA
    RunGpu(op_, call);
#endif
  }

 private:
  Op op_;
};

}  // namespace flowops

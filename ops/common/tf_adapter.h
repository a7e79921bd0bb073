// Derives an op's shape function, OpKernels and XLA lowering from its description.
#pragma once

#include "common/plan.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

// The attribute that gives the type of an op's features.
#define FLOWOPS_FLOAT_TYPE "T: {float, half, bfloat16}"

// Starts the REGISTER_OP chain of "FlowOps<Op>", whose kernels it also registers.
#define FLOWOPS_REGISTER_OP(Op)                                                          \
  [[maybe_unused]] static const bool k##Op##HasKernels =                                 \
      ::flowops::RegisterKernels("FlowOps" #Op, ::flowops::PlanOf<::flowops::Op>::Make); \
  REGISTER_OP("FlowOps" #Op).SetShapeFn(::flowops::ShapeFunction("FlowOps" #Op))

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
    return op_.ScratchBytes(device, type);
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

bool RegisterKernels(const char* op_name, Planner planner);

tensorflow::OpShapeInferenceFn ShapeFunction(const char* op_name);

}  // namespace flowops

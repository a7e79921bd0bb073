// Derives an op's shape function, OpKernels and XLA lowering from its description.
#pragma once

#include "core/plan_of.h"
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

bool RegisterKernels(const char* op_name, Planner planner);

tensorflow::OpShapeInferenceFn ShapeFunction(const char* op_name);

}  // namespace flowops

// What the TensorFlow and XLA adapters share.
#pragma once

#include "core/plan.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace flowops {

Attributes ReadAttributes(tensorflow::AttrSlice node);
// Adds TensorFlow's switches as they are at this moment: the Bools "deterministic" and "tf32".
Attributes WithSwitches(Attributes attributes);
DType ToDType(tensorflow::DataType type);
Shape ToShape(const tensorflow::TensorShape& shape);

// Runs `body`, and turns what it throws into a status: no exception may reach TensorFlow.
absl::Status Guard(const std::function<void()>& body);

using KernelFactory = tensorflow::OpKernel* (*)(tensorflow::OpKernelConstruction*);
void RegisterKernel(const char* op_name, const char* device_type, KernelFactory factory);

// Defined by the XLA adapter.
tensorflow::OpKernel* MakeXlaLowering(tensorflow::OpKernelConstruction* context);
void RegisterXlaHandlers(void (*run_on_gpu)(const Plan&, const GpuCall&));

}  // namespace flowops

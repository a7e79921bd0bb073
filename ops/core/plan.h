// A validated description with its type erased, so that one adapter serves every op.
#pragma once

#include <memory>
#include <string>

#include "core/op.h"

namespace flowops {

class Plan {
 public:
  virtual ~Plan() = default;
  virtual Shapes OutputShapes() const = 0;
  virtual int64_t ScratchBytes(Device device, DType type) const = 0;
  virtual int FirstAxisSource(int output) const = 0;
  virtual void RunKernel(Target target, const CpuCall& call) const = 0;
  virtual void RunKernel(const GpuCall& call) const = 0;
};

using Planner = std::unique_ptr<Plan> (*)(const Attributes&, const Shapes& inputs);

void AddPlanner(const std::string& op_name, Planner planner);

// Validates the attributes, the inputs and the size of the outputs.
std::unique_ptr<Plan> MakePlan(const std::string& op_name, const Attributes& attributes,
                               const Shapes& inputs);

void RunOnCpu(const Plan& plan, CpuCall call);
void RunOnGpu(const Plan& plan, const GpuCall& call);

}  // namespace flowops

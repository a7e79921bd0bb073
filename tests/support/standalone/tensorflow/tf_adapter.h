// Stands in for the TensorFlow adapter: it keeps an op's planner and the types of its tensors.
#pragma once

#include "core/plan_of.h"

#define FLOWOPS_FLOAT_TYPE ""
#define FLOWOPS_REGISTER_OP(Op)                       \
  [[maybe_unused]] static const auto& k##Op##Schema = \
      ::flowops::AddSchema(#Op, ::flowops::PlanOf<::flowops::Op>::Make)

namespace flowops {

struct Schema {
  Schema& Input(const std::string& spec) { return Add(input_types, spec); }
  Schema& Output(const std::string& spec) { return Add(output_types, spec); }
  Schema& Attr(const std::string&) { return *this; }
  Schema& Add(std::vector<std::string>& types, const std::string& spec) {
    types.push_back(spec.substr(spec.rfind(' ') + 1));
    return *this;
  }

  std::vector<std::string> input_types, output_types;  // "T", "float" or "int32"
};

Schema& AddSchema(const std::string& op_name, Planner planner);

// The CPU kernels are left out.
template <Target target, class Op>
void RunCpu(const Op&, const CpuCall&) {}

}  // namespace flowops

#include "core/plan.h"

#include <map>

namespace flowops {

static std::map<std::string, Planner>& Planners() {
  static auto* planners = new std::map<std::string, Planner>;
  return *planners;
}

void AddPlanner(const std::string& op_name, Planner planner) { Planners()[op_name] = planner; }

std::unique_ptr<Plan> MakePlan(const std::string& op_name, const Attributes& attributes,
                               const Shapes& inputs) {
  std::unique_ptr<Plan> plan = Planners().at(op_name)(attributes, inputs);
  for (const Shape& output : plan->OutputShapes()) CheckSize("the output", output);
  return plan;
}

}  // namespace flowops

// How an op chooses among its kernels. Tests can force the choice, and benchmarks can ask for it.
#pragma once

#include <functional>
#include <initializer_list>

namespace flowops {

struct KernelChoice {
  const char* name;  // "op/kernel"
  bool can_run;      // it gives the right result for this call, and has its scratch memory
  bool pays;         // it is faster for this call than those after it
  std::function<void()> run;
};

// Runs the forced kernel if it can run, and otherwise the first that can run and pays. The last
// must do both.
void ChooseKernel(std::initializer_list<KernelChoice> choices);

// For a description, which must size the scratch memory of a forced kernel too.
bool IsForced(const char* name);

}  // namespace flowops

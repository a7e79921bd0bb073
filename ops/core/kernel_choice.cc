#include "core/kernel_choice.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>
#include <string>
#include <utility>

namespace flowops {
namespace {

// Ordinary calls read only `active`.
struct Watch {
  std::atomic<bool> active{false};
  std::mutex mutex;
  std::string forced;
  std::set<std::string> chosen;
} watch;

}  // namespace

bool IsForced(const char* name) {
  if (!watch.active) return false;
  std::lock_guard<std::mutex> lock(watch.mutex);
  return watch.forced == name;
}

void ChooseKernel(std::initializer_list<KernelChoice> choices) {
  const auto is_forced = [](const KernelChoice& c) { return c.can_run && IsForced(c.name); };
  const auto suits = [](const KernelChoice& c) { return c.can_run && c.pays; };
  const KernelChoice* choice = std::find_if(choices.begin(), choices.end(), is_forced);
  if (choice == choices.end()) choice = std::find_if(choices.begin(), choices.end() - 1, suits);
  if (watch.active) {
    std::lock_guard<std::mutex> lock(watch.mutex);
    watch.chosen.insert(choice->name);
  }
  choice->run();
}

// Python calls these through ctypes.
#pragma GCC visibility push(default)

extern "C" void flowops_watch_kernels(const char* forced) {
  std::lock_guard<std::mutex> lock(watch.mutex);
  watch.forced = forced;
  watch.active = true;
}

extern "C" int flowops_is_forced(const char* name) { return IsForced(name); }

// Ends the watch, and gives the names of the kernels that ran, a line each.
extern "C" const char* flowops_chosen_kernels() {
  static std::string lines;
  std::lock_guard<std::mutex> lock(watch.mutex);
  watch.active = false;
  lines.clear();
  for (const std::string& name : std::exchange(watch.chosen, {})) lines += name + "\n";
  return lines.c_str();
}

#pragma GCC visibility pop

}  // namespace flowops

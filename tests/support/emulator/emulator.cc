// Runs a block's threads as coroutines, each until its next barrier, and replaces the CPU runner.
// Blocks, warps and lanes take their turns in random order, as a GPU may give them.
#include <setjmp.h>
#include <ucontext.h>

#include <deque>
#include <mutex>
#include <numeric>
#include <random>

#include "core/plan.h"
#include "cuda/primitives.h"

namespace emulator {
namespace {

constexpr int kMaxThreads = 1024, kStackBytes = 128 * 1024;
constexpr int kPoison = 0xff;  // NaN in every float type

enum class State { kRunnable, kAtBlockBarrier, kDone };

struct Thread {
  jmp_buf resume;
  bool started;
  State state;
  unsigned warp_barriers;
  std::deque<std::vector<std::pair<uint4*, const uint4*>>> copies;  // the last group is open
};

Thread threads[kMaxThreads];
char stacks[kMaxThreads][kStackBytes];
int current, votes, counted_votes;
unsigned blocks_begun, block_barriers;
std::minstd_rand dice;
jmp_buf scheduler;
const std::function<void()>* running_kernel;
alignas(128) char shared[kMaxSharedBytes];
char offered[32 * 32], exchanged[32 * 32];

// swapcontext makes a system call each time, so it only starts a thread.
void Yield(State state) {
  threads[current].state = state;
  if (!_setjmp(threads[current].resume)) _longjmp(scheduler, 1);
}

void ThreadMain() {
  for (;;) {
    (*running_kernel)();
    Yield(State::kDone);
  }
}

void Resume(int index) {
  current = index;
  threadIdx = {index % blockDim.x, index / blockDim.x % blockDim.y,
               index / blockDim.x / blockDim.y};
  if (_setjmp(scheduler)) return;
  Thread& thread = threads[index];
  if (std::exchange(thread.started, true)) _longjmp(thread.resume, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[index], 0, kStackBytes};
  makecontext(&context, ThreadMain, 0);
  setcontext(&context);
}

std::vector<int> Shuffled(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), dice);
  return order;
}

void RunWarpToBarrier(int begin, int end) {
  const std::vector<int> lanes = Shuffled(end - begin);
  for (bool runnable = true; runnable;) {
    runnable = false;
    std::memset(offered, 0, sizeof offered);
    for (const int lane : lanes) {
      const int index = begin + lane;
      if (threads[index].state == State::kRunnable) Resume(index);
      runnable |= threads[index].state == State::kRunnable;
    }
    std::memcpy(exchanged, offered, sizeof offered);
  }
}

void RunBlock(int count) {
  ++blocks_begun;
  for (int index = 0; index < count; ++index) {
    threads[index].state = State::kRunnable;
    threads[index].warp_barriers = 0;
    threads[index].copies.assign(1, {});
  }
  for (bool waiting = true; waiting;) {
    for (const int warp : Shuffled(flowops::CeilDiv(count, 32))) {
      RunWarpToBarrier(32 * warp, min(32 * warp + 32, count));
    }
    ++block_barriers;
    counted_votes = std::exchange(votes, 0);
    waiting = false;
    for (int index = 0; index < count; ++index) {
      if (threads[index].state != State::kAtBlockBarrier) continue;
      threads[index].state = State::kRunnable;
      waiting = true;
    }
  }
}

}  // namespace

void RunGrid(dim3 grid, dim3 block, int shared_bytes, const std::function<void()>& kernel) {
  const int count = block.x * block.y * block.z;
  if (count < 1 || count > kMaxThreads || shared_bytes > kMaxSharedBytes) {
    throw std::runtime_error("a GPU would refuse this launch");
  }
  gridDim = grid, blockDim = block, running_kernel = &kernel;
  BeginLaunch();
  for (const int index : Shuffled(grid.x)) {
    blockIdx = dim3(index, 0, 0);
    std::memset(shared, kPoison, shared_bytes);
    RunBlock(count);
  }
  EndLaunch();
}

Moment Now() { return {blocks_begun, block_barriers, threads[current].warp_barriers, current}; }

bool IsPrivate(const void* address) {
  const auto is_in = [&](const auto& object) {
    return address >= &object && address < &object + 1;
  };
  return is_in(stacks) || is_in(exchanged) || is_in(threadIdx) || is_in(blockIdx) ||
         is_in(blockDim) || is_in(gridDim);
}

void WarpBarrier() {
  Yield(State::kRunnable);
  ++threads[current].warp_barriers;
}

int BlockBarrier(bool vote) {
  votes += vote;
  Yield(State::kAtBlockBarrier);
  return counted_votes;
}

void* Shared() { return shared; }
int LaneIndex() { return current % 32; }

const char* Exchange(const void* mine, int bytes) {
  std::memcpy(offered + 32 * LaneIndex(), mine, bytes);
  Yield(State::kRunnable);
  return exchanged;
}

// The target is spoilt at once and filled as late as allowed, so that a missing wait shows.
void QueueCopy(void* to, const void* from) {
  std::memset(to, kPoison, sizeof(uint4));
  threads[current].copies.back().emplace_back(static_cast<uint4*>(to),
                                              static_cast<const uint4*>(from));
}

void CommitCopies() { threads[current].copies.emplace_back(); }

void FinishCopies(int pending) {
  for (auto& groups = threads[current].copies; groups.size() > pending + 1u; groups.pop_front()) {
    for (const auto& [to, from] : groups.front()) {
      Touch(to, sizeof(uint4), Access::kWrite);
      *to = from ? *from : uint4{};
    }
  }
}

}  // namespace emulator

void flowops::RunOnCpu(const Plan& plan, CpuCall call) {
  static std::mutex one_gpu;
  std::lock_guard<std::mutex> lock(one_gpu);
  const int64_t bytes = plan.ScratchBytes(Device::kGpu, call.inputs[0].type);
  std::vector<uint4> scratch(CeilDiv(bytes, sizeof(uint4)), uint4{~0u, ~0u, ~0u, ~0u});
  call.scratch = scratch.data();
  emulator::BeginCall();
  emulator::MarkUnwritten(call.scratch, bytes);
  for (Buffer output : call.outputs) {
    std::fill_n(output.as<char>(), output.bytes(), emulator::kPoison);
    emulator::MarkUnwritten(output.data, output.bytes());
  }
  RunOnGpu(plan, {call, nullptr});
}

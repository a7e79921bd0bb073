// Finds data races, and reads of memory that nothing wrote. The kernels are compiled with
// -fsanitize=thread, which makes each access call a hook, and this file supplies the hooks.
#include "races.h"

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <unordered_map>
#include <utility>

// The linker's bounds of this library's statics, where the emulator keeps shared memory.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

namespace emulator {
namespace {

constexpr int kCellBytes = 2, kPageCells = 1024;
constexpr int kManyThreads = -1, kManyWarps = -2, kManyBlocks = -3;

unsigned first_block;  // of this launch
bool launched;

// The accesses of one kind to one cell, summed up so that what follows them all can be told.
struct History {
  bool IsBefore(const Moment& now, bool shared) const {
    if (last.block < first_block) return true;
    if (last.block != now.block) return shared;
    if (who == kManyBlocks) return false;
    if (who == now.thread || last.block_barriers != now.block_barriers) return true;
    return who != kManyWarps && last.thread / 32 == now.thread / 32 &&
           last.warp_barriers != now.warp_barriers;
  }

  void Add(const Moment& now, bool shared) {
    who = IsBefore(now, shared)                                      ? now.thread
          : who == kManyBlocks || last.block != now.block            ? kManyBlocks
          : who == kManyWarps || last.thread / 32 != now.thread / 32 ? kManyWarps
                                                                     : kManyThreads;
    last = now;
  }

  Moment last;
  int who;
};

struct Cell {
  History by_access[3];
  bool unwritten;
};

using Page = std::array<Cell, kPageCells>;
std::unordered_map<uintptr_t, std::unique_ptr<Page>> pages;
std::string finding;

template <class Body>
void ForEachCell(const void* address, size_t bytes, Body body) {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  Page* page = nullptr;
  for (uintptr_t cell = begin / kCellBytes; cell * kCellBytes < begin + bytes; ++cell) {
    if (!page || cell % kPageCells == 0) {
      std::unique_ptr<Page>& slot = pages[cell / kPageCells];
      if (!slot) slot = std::make_unique<Page>();
      page = slot.get();
    }
    body((*page)[cell % kPageCells]);
  }
}

void Report(const char* fault, bool shared, const void* code) {
  if (!finding.empty()) return;
  Dl_info library;
  dladdr(code, &library);
  std::ostringstream text;
  text << fault << (shared ? " shared" : " global") << " memory: addr2line -Cfie "
       << library.dli_fname << ' ' << std::hex
       << static_cast<const char*>(code) - static_cast<char*>(library.dli_fbase) - 1;
  finding = text.str();
}

void Check(const void* address, size_t bytes, Access access, const void* code) {
  if (!launched || IsPrivate(address)) return;
  const bool shared = address >= __bss_start && address < _end;
  const Moment now = Now();
  ForEachCell(address, bytes, [&](Cell& cell) {
    for (const Access other : {Access::kRead, Access::kWrite, Access::kAtomic}) {
      const bool conflicts = other != access || access == Access::kWrite;
      if (conflicts && !cell.by_access[int(other)].IsBefore(now, shared)) {
        Report("a race in", shared, code);
      }
    }
    if (access == Access::kWrite) {
      cell.unwritten = false;
    } else if (cell.unwritten) {
      Report("a read of unwritten", shared, code);
    }
    cell.by_access[int(access)].Add(now, shared);
  });
}

}  // namespace

void BeginCall() { pages.clear(); }

void MarkUnwritten(const void* begin, size_t bytes, bool unwritten) {
  ForEachCell(begin, bytes, [&](Cell& cell) { cell.unwritten = unwritten; });
}

void BeginLaunch() {
  first_block = Now().block + 1;
  launched = true;
}

void EndLaunch() {
  launched = false;
  if (!finding.empty()) throw std::runtime_error(std::exchange(finding, {}));
}

void Touch(const void* address, size_t bytes, Access access) {
  Check(address, bytes, access, __builtin_return_address(0));
}

#define HOOK(name, access, size)                               \
  extern "C" void __tsan_##name(void* address, size_t bytes) { \
    Check(address, size, access, __builtin_return_address(0)); \
  }
#define HOOKS(suffix, size) \
  HOOK(read##suffix, Access::kRead, size) HOOK(write##suffix, Access::kWrite, size)
HOOKS(1, 1);
HOOKS(2, 2);
HOOKS(4, 4);
HOOKS(8, 8);
HOOKS(16, 16);
HOOKS(_range, bytes);

extern "C" void __tsan_init() {}
extern "C" void __tsan_vptr_update(void*, void*) {}

// Host code reads the guard of a function's static variable with this.
extern "C" char __tsan_atomic8_load(const char* address, int /*order*/) {
  return __atomic_load_n(address, __ATOMIC_ACQUIRE);
}

}  // namespace emulator

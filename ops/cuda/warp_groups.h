// Hopper's matrix products, which four warps start together and which run in the background.
// A source that includes this is compiled for sm_90a. The tests' CUDA emulator replaces it.
#pragma once

#include "cuda/cuda.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define FLOWOPS_GROUP_ASM(...) asm volatile(__VA_ARGS__)
#define FLOWOPS_GROUP_PROBE_THREADS 128
#else
#define FLOWOPS_GROUP_ASM(...) __trap()
#define FLOWOPS_GROUP_PROBE_THREADS 32
#endif

namespace flowops {
namespace {

__global__ void __launch_bounds__(FLOWOPS_GROUP_PROBE_THREADS) GroupProbeKernel() {}

// Whether the current GPU's copy of this file has the instructions. Without them the rest traps.
bool HasGroupMma() {
  cudaFuncAttributes attributes;
  CheckCuda(cudaFuncGetAttributes(&attributes, GroupProbeKernel));
  return attributes.maxThreadsPerBlock > kWarp;
}

__device__ __forceinline__ uint32_t SharedAddress(const void* at) {
  return __cvta_generic_to_shared(at);
}

// In shared memory, it follows one bulk copy at a time. One thread resets it before a barrier.
struct Arrival {
  __device__ __forceinline__ void Reset() {
    FLOWOPS_GROUP_ASM("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(
        SharedAddress(this)) : "memory");
  }

  // One thread starts copying from global to shared memory, in multiples of 16 bytes.
  __device__ __forceinline__ void Copy(void* to, const void* from, int bytes) {
    FLOWOPS_GROUP_ASM(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(SharedAddress(to)),
        "l"(from), "r"(bytes), "r"(SharedAddress(this)) : "memory");
  }

  // For the copy of that number, counted from 0.
  __device__ __forceinline__ void Wait(unsigned copy) {
    FLOWOPS_GROUP_ASM(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "@!done bra again; }" ::"r"(SharedAddress(this)),
        "r"(copy % 2) : "memory");
  }

  uint64_t state;
};

// Between writing registers and a GroupMma that reads them.
__device__ __forceinline__ void BeginGroupMmas() {
  FLOWOPS_GROUP_ASM("wgmma.fence.sync.aligned;" :: : "memory");
}

__device__ __forceinline__ void CommitGroupMmas() {
  FLOWOPS_GROUP_ASM("wgmma.commit_group.sync.aligned;" :: : "memory");
}

// Waits until at most the latest `kPending` commits are under way.
template <int kPending>
__device__ __forceinline__ void WaitForGroupMmas() {
  FLOWOPS_GROUP_ASM("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving a use of a register across a wait or a fence.
__device__ __forceinline__ void Pin(float& sum) { FLOWOPS_GROUP_ASM("" : "+f"(sum)::"memory"); }
__device__ __forceinline__ void Pin(uint32_t& word) { FLOWOPS_GROUP_ASM("" : "+r"(word)); }

__device__ __forceinline__ uint64_t OperandPlace(const uint32_t* b) {
  constexpr uint64_t kPitches = uint64_t{128 / 16} << 16 | uint64_t{256 / 16} << 32;
  return kPitches | SharedAddress(b) / 16 % (1 << 14);
}

#define FLOWOPS_NAMES_32                                  \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15" \
  ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define FLOWOPS_NAMES_64                                             \
  FLOWOPS_NAMES_32                                                   \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define FLOWOPS_NAMES_128                                                        \
  FLOWOPS_NAMES_64                                                               \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"             \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"             \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define FLOWOPS_SUMS_4(j) "+f"(c[j][0]), "+f"(c[j][1]), "+f"(c[j][2]), "+f"(c[j][3])
#define FLOWOPS_SUMS_16(j) \
  FLOWOPS_SUMS_4(j), FLOWOPS_SUMS_4(j + 1), FLOWOPS_SUMS_4(j + 2), FLOWOPS_SUMS_4(j + 3)
#define FLOWOPS_SUMS_32(j) FLOWOPS_SUMS_16(j), FLOWOPS_SUMS_16(j + 4)
#define FLOWOPS_SUMS_64(j) FLOWOPS_SUMS_32(j), FLOWOPS_SUMS_32(j + 8)
#define FLOWOPS_SUMS_128(j) FLOWOPS_SUMS_64(j), FLOWOPS_SUMS_64(j + 16)
#define FLOWOPS_MMA(shape, sums, operands)                                          \
  FLOWOPS_GROUP_ASM("wgmma.mma_async.sync.aligned." shape " {" FLOWOPS_NAMES_##sums \
                    "}, " operands : FLOWOPS_SUMS_##sums(0) : "r"(a[0]),            \
                    "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(OperandPlace(b)))
#define FLOWOPS_TYPED_MMA(shape, sums, operands)                            \
  if constexpr (std::is_same_v<T, float>) {                                 \
    FLOWOPS_MMA(shape "k8.f32.tf32.tf32", sums, operands ", 1, 1, 1;");     \
  } else if constexpr (std::is_same_v<T, __half>) {                         \
    FLOWOPS_MMA(shape "k16.f32.f16.f16", sums, operands ", 1, 1, 1, 0;");   \
  } else {                                                                  \
    FLOWOPS_MMA(shape "k16.f32.bf16.bf16", sums, operands ", 1, 1, 1, 0;"); \
  }

// N of Mma<T> in each of four warps, with one `a`. `b` is in shared memory, as
// [N][the two words of Mma's b][lane].
template <class T, int N>
__device__ __forceinline__ void GroupMma(float (&c)[N][4], const uint32_t (&a)[4],
                                         const uint32_t* b) {
  static_assert(N == 8 || N == 16 || N == 32);
  if constexpr (N == 8) {
    FLOWOPS_TYPED_MMA("m64n64", 32, "{%32,%33,%34,%35}, %36")
  } else if constexpr (N == 16) {
    FLOWOPS_TYPED_MMA("m64n128", 64, "{%64,%65,%66,%67}, %68")
  } else {
    FLOWOPS_TYPED_MMA("m64n256", 128, "{%128,%129,%130,%131}, %132")
  }
}

}  // namespace
}  // namespace flowops

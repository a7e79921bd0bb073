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

__device__ __forceinline__ uint32_t PackBFloat16(float low, float high) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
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

// Keeps the compiler from moving a use of a sum across a wait.
__device__ __forceinline__ void Pin(float& sum) { FLOWOPS_GROUP_ASM("" : "+f"(sum)::"memory"); }

__device__ __forceinline__ uint64_t OperandPlace(const uint32_t* b) {
  constexpr uint64_t kPitches = uint64_t{128 / 16} << 16 | uint64_t{256 / 16} << 32;
  return kPitches | SharedAddress(b) / 16 % (1 << 14);
}

#define FLOWOPS_SUMS(j) "+f"(c[j][0]), "+f"(c[j][1]), "+f"(c[j][2]), "+f"(c[j][3])
#define FLOWOPS_FOUR(j) \
  FLOWOPS_SUMS(j), FLOWOPS_SUMS(j + 1), FLOWOPS_SUMS(j + 2), FLOWOPS_SUMS(j + 3)
#define FLOWOPS_OPERANDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(OperandPlace(b))

// N of Mma<__nv_bfloat16> in each of four warps, with one `a`. `b` is in shared memory, as
// [N][the two words of Mma's b][lane].
template <int N>
__device__ __forceinline__ void GroupMma(float (&c)[N][4], const uint32_t (&a)[4],
                                         const uint32_t* b) {
  static_assert(N == 8 || N == 16);
  if constexpr (N == 8) {
    FLOWOPS_GROUP_ASM(
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {"
        "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,"
        "%24,%25,%26,%27,%28,%29,%30,%31"
        "}, {%32,%33,%34,%35}, %36, 1, 1, 1, 0;" : FLOWOPS_FOUR(0),
        FLOWOPS_FOUR(4) : FLOWOPS_OPERANDS);
  } else {
    FLOWOPS_GROUP_ASM(
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {"
        "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,"
        "%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,"
        "%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
        "}, {%64,%65,%66,%67}, %68, 1, 1, 1, 0;" : FLOWOPS_FOUR(0),
        FLOWOPS_FOUR(4), FLOWOPS_FOUR(8), FLOWOPS_FOUR(12) : FLOWOPS_OPERANDS);
  }
}

#undef FLOWOPS_OPERANDS
#undef FLOWOPS_FOUR
#undef FLOWOPS_SUMS

}  // namespace
}  // namespace flowops

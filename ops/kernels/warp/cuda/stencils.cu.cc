// Each position gathers its sample and its own gradient, and scatters the image's by atomics.
// stencil_tiles.h says which thread owns it.
#include "kernels/warp/cuda/stencils.h"

#include "kernels/warp/cuda/stencil_chains.h"
#include "kernels/warp/cuda/stencil_tiles.h"

namespace flowops {
namespace {

// How a lane reads a pixel: N channels at a time. With kWhole they are all that there are.
template <int kWidth, bool kWholePixel>
struct Access {
  static constexpr int N = kWidth;
  static constexpr bool kWhole = kWholePixel;
  using Values = Pack<float, N == 3 ? 4 : N>;

  template <class T>
  static __device__ __forceinline__ Values Read(const T* from) {
    if constexpr (N == 3) {
      return {Load<1>(from)[0], Load<1>(from + 1)[0], Load<1>(from + 2)[0]};
    } else {
      return Load<N>(from);
    }
  }

  template <class T>
  static __device__ __forceinline__ void Write(T* to, const Values& values) {
    if constexpr (N == 3) {
      to[0] = T(values[0]), to[1] = T(values[1]), to[2] = T(values[2]);
    } else {
      Store(to, values);
    }
  }

  // Calls `body(z, y, x, values)` for each tap.
  template <int K, class T, class Body>
  static __device__ __forceinline__ void ForEachTap(const StencilTiles& tiles,
                                                    const Stencil<K>& taps, const T* image,
                                                    int start, Body body) {
    if constexpr (K == 4 && N == 3 && std::is_same_v<T, float>) {
      // A row is 12 successive floats, which four aligned loads cover. They may pass it by a pixel.
      if (tiles.stencil.axes[0].Holds<K + 1>(taps.first[0])) {
#pragma unroll
        for (int y = 0; y < K; ++y) {
          const int first = start + taps.offsets[1][y] + taps.offsets[0][0];
          float row[K * N + 4];
#pragma unroll
          for (int i = 0; i < K * N + 4; i += 4) {
            const Pack<float, 4> pack =
                i < K * N || first & 3 ? Load<4>(image + (first & ~3) + i) : Pack<float, 4>{};
#pragma unroll
            for (int j = 0; j < 4; ++j) row[i + j] = pack[j];
          }
#pragma unroll
          for (int i = 0; i <= K * N; ++i) row[i] = first & 2 ? row[i + 2] : row[i];
#pragma unroll
          for (int x = 0; x < K; ++x) {
            Values values;
#pragma unroll
            for (int i = 0; i < N; ++i) values[i] = first & 1 ? row[x * N + i + 1] : row[x * N + i];
            body(0, y, x, values);
          }
        }
        return;
      }
    }
    taps.ForEachTap(image + start,
                    [&](int z, int y, int x, const T* from) { body(z, y, x, Read(from)); });
  }

  // Calls `body(channel, element)` for each of this lane's accesses to the position's sample.
  template <class Body>
  static __device__ __forceinline__ void ForEach(const StencilTiles& tiles, int position,
                                                 Body body) {
    if constexpr (kWhole) {
      body(0, position * N);
    } else {
      const int channels = tiles.stencil.channels;
#pragma unroll 1
      for (unsigned c = tiles.Lane() * N; c < channels; c += tiles.Lanes() * N) {
        body(c, position * channels + c);
      }
    }
  }
};

using Grey = Access</*kWidth=*/1, /*kWholePixel=*/true>;
using Colour = Access</*kWidth=*/3, /*kWholePixel=*/true>;
using Singles = Access</*kWidth=*/1, /*kWholePixel=*/false>;
using Packs = Access</*kWidth=*/4, /*kWholePixel=*/false>;  // also the widest atomic

// The accesses whose gradient kernel can also add to the image's gradient.
template <class A, int K>
constexpr bool kScatters = A::N == 1 || (K == 1 && !A::kWhole);

// The blocks on a multiprocessor, which bounds the registers.
template <class A, int K>
constexpr int kSampleBlocksAtOnce = A::kWhole && K < 4 ? 6 : 4;
template <class A>
constexpr int kGradientBlocksAtOnce = std::is_same_v<A, Grey> ? 4 : 3;

template <class T, class A, int K>
__global__ void __launch_bounds__(kBlockThreads, kSampleBlocksAtOnce<A, K>)
    StencilKernel(StencilTiles tiles, const T* __restrict__ image, T* __restrict__ samples) {
  tiles.ForEachPosition<K>([&](const OwnedPosition& at, const Stencil<K>& taps) {
    if (!at.real) return;
    A::ForEach(tiles, at.index, [&](int channel, int element) {
      const T* source = image + (at.image_start + channel);
      if constexpr (K == 1) {  // moves bits, so that it serves integers too
        constexpr int kParts = A::N == 3 ? 3 : 1;
        using Bits = Pack<T, A::N / kParts>;
        Bits bits[kParts] = {};
        if (taps.lands) {
          taps.ForEachTap(source, [&](int, int, int, const T* pixel) {
#pragma unroll
            for (int i = 0; i < kParts; ++i) bits[i] = reinterpret_cast<const Bits*>(pixel)[i];
          });
        }
#pragma unroll
        for (int i = 0; i < kParts; ++i) reinterpret_cast<Bits*>(samples + element)[i] = bits[i];
      } else {
        typename A::Values sum{}, row;
        if (taps.lands) {
          A::ForEachTap(tiles, taps, image, at.image_start + channel,
                        [&](int z, int y, int x, const auto& values) {
#pragma unroll
                          for (int i = 0; i < A::N; ++i) {
                            const float part = taps.axes[0].weights[x] * values[i];
                            row[i] = x == 0 ? part : row[i] + part;
                            if (x == K - 1) sum[i] += taps.RowWeight(z, y) * row[i];
                          }
                        });
        }
        A::Write(samples + element, sum);
      }
    });
  });
}

// Adds one channel to linear taps. A lane's right tap is mostly the next lane's left one, and then
// they share an atomic. The whole warp must call it.
__device__ __forceinline__ void AddWithNeighbours(const Stencil<2>& taps, int image_start,
                                                  float incoming, float* sums) {
  const int lane = threadIdx.x % kWarp;
  int left;
  taps.ForEachTap(image_start, [&](int z, int y, int x, int right) {
    if (x == 0) {
      left = right;
      return;
    }
    const auto term = [&](float weight) { return weight != 0 ? weight * incoming : 0; };
    const float own = term(taps.Weight(z, y, 0)), passed = term(taps.Weight(z, y, 1));
    const float offered = __shfl_up_sync(kWholeWarp, passed, 1);
    const bool takes = __shfl_up_sync(kWholeWarp, right, 1) == left && lane > 0;
    const bool gives = __ballot_sync(kWholeWarp, takes) >> lane & 2;
    const float sum = takes ? own + offered : own;
    if (sum != 0) atomicAdd(sums + left, sum);
    if (!gives && passed != 0) atomicAdd(sums + right, passed);
  });
}

// `sums` and `slopes` are null if unwanted.
template <class T, class A, int K>
__global__ void __launch_bounds__(kBlockThreads, kGradientBlocksAtOnce<A>)
    StencilGradientKernel(StencilTiles tiles, const T* __restrict__ image,
                          const T* __restrict__ gradient, float* __restrict__ sums,
                          float* __restrict__ slopes) {
  constexpr bool kSharesAtomics = std::is_same_v<A, Grey> && K == 2;
  tiles.ForEachPosition<K>([&](const OwnedPosition& at, const Stencil<K>& taps) {
    float products[kPlanesOf<K>][K][K] = {};
    typename A::Values incoming{};
    const auto visit = [&](int channel, int element) {
      incoming = A::Read(gradient + element);
      if (K > 1 && (slopes || !kScatters<A, K>)) {
        A::ForEachTap(tiles, taps, image, at.image_start + channel,
                      [&](int z, int y, int x, const auto& values) {
#pragma unroll
                        for (int i = 0; i < A::N; ++i) products[z][y][x] += incoming[i] * values[i];
                      });
      }
      if constexpr (kScatters<A, K> && !kSharesAtomics) {
        if (!sums) return;
        taps.ForEachTap(sums + (at.image_start + channel), [&](int z, int y, int x, float* to) {
          const float weight = taps.Weight(z, y, x);
          if (weight != 0) AtomicAddScaled(to, incoming, weight);
        });
      }
    };
    if (at.real && taps.lands) A::ForEach(tiles, at.index, visit);
    if constexpr (kSharesAtomics) {
      if (sums) AddWithNeighbours(taps, at.image_start, incoming[0], sums);
    }
    if constexpr (K > 1) {
      if (!slopes) return;
      float own[kMostAxes];
      SurfaceSlopes(taps.axes, products, own);
#pragma unroll
      for (int axis = 0; axis < (K == 4 ? 2 : kMostAxes); ++axis) {
        const float slope = A::kWhole ? own[axis] : SumOverLanes(own[axis], tiles.Lanes());
        if (at.real && tiles.Lane() == 0 && axis < tiles.stencil.dimensions) {
          slopes[at.index * tiles.stencil.dimensions + axis] = slope;
        }
      }
    }
  });
}

// Sums that no order of addition changes. A first pass finds each element's largest term, and a
// second adds its terms as integers, scaled so that the largest has `bits` bits.
struct IntegerSums {
  __device__ bool IsFinite(int element) const { return largest[element] >> 23 < 255; }
  __device__ int Exponent(int element) const {
    return bits + 126 - static_cast<int>(largest[element] >> 23);
  }
  // Where a term is infinite or NaN, those terms alone are summed, as floats.
  __device__ float* NotFinite(int element) const {
    return reinterpret_cast<float*>(integers + element);
  }

  __device__ __noinline__ void Add(int pass, int element, float term) const {
    if (pass == 0) {
      atomicMax(largest + element, __float_as_uint(fabsf(term)));
    } else if (IsFinite(element)) {
      atomicAdd(integers + element, llrintf(ldexpf(term, Exponent(element))));
    } else if (!isfinite(term)) {
      atomicAdd(NotFinite(element), term);
    }
  }

  unsigned* largest;  // a magnitude's bits; each sum replaces them in the end
  unsigned long long* integers;
  int bits;
};

template <int K>
__global__ void __launch_bounds__(kBlockThreads)
    IntegerSumsKernel(StencilTiles tiles, const void* gradient, DType type, IntegerSums sums,
                      int pass) {
  const int channels = tiles.stencil.channels;
  tiles.ForEachPosition<K>([&](const OwnedPosition& at, const Stencil<K>& taps) {
    if (!at.real || !taps.lands) return;
#pragma unroll 1
    for (unsigned c = tiles.Lane(); c < channels; c += tiles.Lanes()) {
      const auto read = [&](auto zero) {
        return Load<1>(static_cast<const decltype(zero)*>(gradient) + at.index * channels + c)[0];
      };
      const float incoming = type == DType::kFloat32   ? read(float{})
                             : type == DType::kFloat16 ? read(__half{})
                                                       : read(__nv_bfloat16{});
      taps.ForEachTap(sums.largest + (at.image_start + c), [&](int z, int y, int x, unsigned* to) {
        const float weight = taps.Weight(z, y, x);
        if (weight != 0) sums.Add(pass, to - sums.largest, weight * incoming);
      });
    }
  });
}

__global__ void RoundSumsKernel(IntegerSums sums, int elements) {
  if (GlobalThread() >= elements) return;
  const int element = GlobalThread();
  const float whole = static_cast<long long>(sums.integers[element]);
  sums.largest[element] = __float_as_uint(
      sums.IsFinite(element) ? ldexpf(whole, -sums.Exponent(element)) : *sums.NotFinite(element));
}

// The fewest lanes, up to 2^most_bits, that cover the channels with `width` each.
int LaneBits(const StencilGeometry& stencil, int width, int most_bits) {
  int bits = 0;
  while (bits < most_bits && (width << bits) < stencil.channels) ++bits;
  return bits;
}

// A warp takes one row of the tile. `width` is the channels that a lane reads at once.
StencilTiling TilingFor(const StencilGeometry& stencil, int width) {
  // Each lane finds its position's taps anew, so with many channels fewer lanes make two accesses.
  const bool is_wide = width == Packs::N && stencil.channels >= 32;
  StencilTiling tiling;
  tiling.lane_bits = LaneBits(stencil, is_wide ? 2 * width : width, /*most_bits=*/3);
  tiling.column_bits = 5 - tiling.lane_bits;
  tiling.row_bits = is_wide ? 2 : 3;
  tiling.steps = is_wide ? 2 : 4;
  return tiling;
}

// The squarer the tile, the more taps share a pixel.
StencilTiling ChainTiling(const StencilGeometry& stencil, int position_bits) {
  StencilTiling tiling;
  tiling.column_bits = stencil.dimensions == 2 ? 4 : 3;
  tiling.slice_bits = stencil.dimensions == 2 ? 0 : 2;
  tiling.row_bits = position_bits - tiling.column_bits - tiling.slice_bits;
  return tiling;
}

// Calls `body` with a value of the features' type, an Access, and the taps along one axis.
template <class Body>
void WithAccess(const StencilGeometry& stencil, DType type, bool scatters, Body body) {
  WithFloatType(type, [&](auto zero) {
    stencil.WithTaps([&](auto taps) {
      if constexpr (decltype(taps)::value > 1) {
        if (stencil.channels == Grey::N) return body(zero, Grey{}, taps);
        if (scatters) return body(zero, Singles{}, taps);
      }
      if (stencil.channels == Colour::N && !scatters) return body(zero, Colour{}, taps);
      if (stencil.channels % Packs::N) return body(zero, Singles{}, taps);
      body(zero, Packs{}, taps);
    });
  });
}

template <int kPositionBits>
void LaunchChains(const WarpGrad& op, const GpuCall& call, float* sums) {
  constexpr int P = 1 << kPositionBits;
  const StencilTiles tiles(op, call.inputs[1].as(), ChainTiling(op.stencil, kPositionBits));
  const int lane_bits = LaneBits(op.stencil, Packs::N, kChainLaneBits);
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    const bool is_cubic = op.stencil.taps == 4;
    Launch(call, is_cubic ? ChainKernel<T, 4, P> : ChainKernel<T, 2, P>, tiles.Blocks(),
           kBlockThreads,
           is_cubic ? TapChains<4, P>::Bytes(lane_bits) : TapChains<2, P>::Bytes(lane_bits), tiles,
           lane_bits, call.inputs[2].as<T>(), sums);
  });
}

}  // namespace

void SampleStencils(const Warp& op, const GpuCall& call) {
  const auto launch = [&](auto zero, auto access, auto taps) {
    constexpr int K = decltype(taps)::value;
    using Bits = std::conditional_t<sizeof zero == 2, uint16_t, uint32_t>;
    using T = std::conditional_t<K == 1, Bits, decltype(zero)>;
    const StencilTiles tiles(op, call.inputs[1].as(), TilingFor(op.stencil, access.N));
    Launch(call, StencilKernel<T, decltype(access), K>, tiles.Blocks(), tiles.Threads(), 0, tiles,
           call.inputs[0].as<T>(), call.outputs[0].as<T>());
  };
  WithAccess(op.stencil, call.inputs[0].type, /*scatters=*/false, launch);
}

void AddStencilTaps(const WarpGrad& op, const GpuCall& call, float* sums) {
  const Buffer& positions_gradient = call.outputs[1];
  if (op.stencil.taps == 1) Clear(call, positions_gradient.data, positions_gradient.bytes());
  float* slopes = op.stencil.taps == 1 ? nullptr : positions_gradient.as();
  if (!sums && !slopes) return;
  const auto launch = [&](auto zero, auto access, auto taps) {
    using T = decltype(zero);
    const StencilTiles tiles(op, call.inputs[1].as(), TilingFor(op.stencil, access.N));
    Launch(call, StencilGradientKernel<T, decltype(access), decltype(taps)::value>, tiles.Blocks(),
           tiles.Threads(), 0, tiles, call.inputs[0].as<T>(), call.inputs[2].as<T>(), sums, slopes);
  };
  WithAccess(op.stencil, call.inputs[0].type, /*scatters=*/sums != nullptr, launch);
}

void AddStencilChains(const WarpGrad& op, const GpuCall& call, float* sums) {
  // Few channels leave shared memory for a larger tile.
  if (op.stencil.channels <= Packs::N) {
    LaunchChains</*kPositionBits=*/8>(op, call, sums);
  } else {
    LaunchChains</*kPositionBits=*/7>(op, call, sums);
  }
  AddStencilTaps(op, call, nullptr);
}

void AddStencilIntegers(const WarpGrad& op, const GpuCall& call, float* zeroed_sums) {
  constexpr int kMostTapBits = 4;
  IntegerSums sums{reinterpret_cast<unsigned*>(zeroed_sums),
                   static_cast<unsigned long long*>(call.scratch), 62 - kMostTapBits};
  for (int count = op.stencil.count; count > 0; count /= 2) --sums.bits;
  Clear(call, sums.integers, op.IntegerSumsBytes());
  const StencilTiles tiles(op, call.inputs[1].as(), TilingFor(op.stencil, 1));
  for (int pass = 0; pass < 2; ++pass) {
    op.stencil.WithTaps([&](auto taps) {
      Launch(call, IntegerSumsKernel<decltype(taps)::value>, tiles.Blocks(), tiles.Threads(), 0,
             tiles, call.inputs[2].data, call.inputs[2].type, sums, pass);
    });
  }
  const int elements = op.image.elements();
  LaunchThreads(call, RoundSumsKernel, elements, sums, elements);
  AddStencilTaps(op, call, nullptr);
}

}  // namespace flowops

// Vectors run across the fine pixels of one coarse pixel, as the mask does.
#include "kernels/convex_upsample/convex_upsample.h"

#include <algorithm>

#include "core/exp.h"
#include "cpu/simd.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

// Row by row, since a chain of nine would leave the processor waiting.
template <class Term, class Join>
FLOWOPS_INLINE Vec OverNeighbours(Term term, Join join) {
  const auto row = [&](int k) { return join(join(term(k), term(k + 1)), term(k + 2)); };
  return join(join(row(0), row(3)), row(6));
}

template <class Term>
FLOWOPS_INLINE Vec SumOverNeighbours(Term term) {
  return OverNeighbours(term, [](Vec a, Vec b) { return a + b; });
}

// The softmax is the powers times what this returns.
template <class Loader>
FLOWOPS_INLINE Vec Softmax(const float* logits, int step, Loader load, Vec (&powers)[kNeighbours]) {
  FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k) powers[k] = load(logits + k * step);
  const Vec largest =
      OverNeighbours([&](int k) { return powers[k]; }, [](Vec a, Vec b) { return a > b ? a : b; });
  float flat[kNeighbours * kLanes];
  FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k)
      Store(flat + k * kLanes, powers[k] - largest);
  for (float& power : flat) power = Exp(power);
  FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k) powers[k] = Load(flat + k * kLanes);
  return 1 / SumOverNeighbours([&](int k) { return powers[k]; });
}

using Neighbours = const float* [kNeighbours];  // their channels, or zeros outside the image

// Moves a coarse pixel's block [C, f * f] to the fine tensor, or from it.
template <bool kToFine, class Fine>
FLOWOPS_INLINE void Exchange(const ConvexGeometry& g, float* block, Fine* fine) {
  const int factor = g.factor, channels = g.channels, subpixels = g.Subpixels();
  for (int i = 0; i < factor; ++i, block += factor, fine += int64_t{g.width} * factor * channels) {
    int64_t j = 0;
    if constexpr (kToFine) {
      const auto weave = [](Quad a, Quad b, int half) {
        return half ? Quad{a[2], b[2], a[3], b[3]} : Quad{a[0], b[0], a[1], b[1]};
      };
      const auto plane = [&](int c) { return Load<Quad>(block + c * subpixels + j); };
      for (; channels == 2 && j + 4 <= factor; j += 4) {
        const Quad x = plane(0), y = plane(1);
        Store(fine + 2 * j, weave(x, y, 0)), Store(fine + 2 * j + 4, weave(x, y, 1));
      }
      for (; channels == 4 && j + 4 <= factor; j += 4) {
        const Quad planes[4] = {plane(0), plane(1), plane(2), plane(3)};
        FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) {
          Store(fine + 4 * (j + k), weave(weave(planes[0], planes[2], k / 2),
                                          weave(planes[1], planes[3], k / 2), k % 2));
        }
      }
    } else {
      for (; channels == 2 && j + 4 <= factor; j += 4) {
        const Quad a = Load<Quad>(fine + 2 * j), b = Load<Quad>(fine + 2 * j + 4);
        Store(block + j, Quad{a[0], a[2], b[0], b[2]}),
            Store(block + subpixels + j, Quad{a[1], a[3], b[1], b[3]});
      }
    }
    for (int c = 0; c < channels && j < factor; ++c) {
      for (int64_t k = j; k < factor; ++k) {
        if constexpr (kToFine) {
          fine[k * channels + c] = block[c * subpixels + k];
        } else {
          block[c * subpixels + k] = fine[k * channels + c];
        }
      }
    }
  }
}

// Calls `body(pixel, neighbours, block [C, f * f], its offset in the fine tensor)` for each coarse
// pixel. The block is the body's to use.
template <class Body>
void ForEachPixel(const ConvexGeometry g, const CpuCall& call, Body body) {
  const float* flow = call.inputs[0].as();
  const std::vector<float> zeros(g.channels);
  const auto run = [&](int64_t begin, int64_t end) {
    const Floats block(g.channels * g.Subpixels());
    for (int pixel = begin, row = pixel / g.width, x = pixel % g.width; pixel < end; ++row, x = 0) {
      for (const int y = row % g.height; x < g.width && pixel < end; ++x, ++pixel) {
        Neighbours neighbours;
        FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k) {
          const int from = g.Neighbour(pixel, y, x, k);
          neighbours[k] = from < 0 ? zeros.data() : flow + from * g.channels;
        }
        body(pixel, neighbours, block.data(), g.FineOffset(row, x, 0, 0));
      }
    }
  };
  call.threads.ParallelFor(g.Pixels(), int64_t{g.Subpixels()} * (12 + 2 * g.channels), run);
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const ConvexUpsample& op, const CpuCall& call) {
  const ConvexGeometry g = op.geometry;
  const int subpixels = g.Subpixels(), channels = g.channels;
  const float factor = g.factor;
  const float* mask = call.inputs[1].as();
  float* out = call.outputs[0].as();
  const auto body = [=](int pixel, const Neighbours& neighbours, float* block, int fine) {
    ForEachVector(subpixels, [&](int s, auto load, auto store) {
      Vec powers[kNeighbours];
      const Vec scale =
          factor * Softmax(mask + pixel * kNeighbours * subpixels + s, subpixels, load, powers);
      for (int64_t c = 0; c < channels; ++c) {
        store(block + c * subpixels + s,
              scale * SumOverNeighbours([&](int k) { return powers[k] * neighbours[k][c]; }));
      }
    });
    Exchange<true>(g, block, out + fine);
  };
  ForEachPixel(g, call, body);
}

template <>
void RunCpu<kTarget>(const ConvexUpsampleGrad& op, const CpuCall& call) {
  const ConvexGeometry g = op.geometry;
  const int subpixels = g.Subpixels();
  const float *mask = call.inputs[1].as(), *gradient = call.inputs[2].as();
  float *flow_gradient = call.outputs[0].as(), *mask_gradient = call.outputs[1].as();
  float* shares = static_cast<float*>(call.scratch);
  const auto body = [=](int pixel, const Neighbours& neighbours, float* block, int fine) {
    Exchange<false>(g, block, gradient + fine);
    ForEachVector(subpixels, [&](int s, auto load, auto store) {
      const int at = pixel * kNeighbours * subpixels + s;
      Vec weights[kNeighbours], pulls[kNeighbours] = {};
      const Vec inverse = Softmax(mask + at, subpixels, load, weights);
      FLOWOPS_UNROLL for (Vec& weight : weights) weight *= inverse;
      for (int64_t c = 0; c < g.channels; ++c) {
        const Vec incoming = load(block + c * subpixels + s);
        FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k) {
          pulls[k] += incoming * neighbours[k][c];
        }
        if (!flow_gradient) continue;
        float* share = shares + (pixel * g.channels + c) * kNeighbours;
        FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k) {
          share[k] = (s ? share[k] : 0) + Sum(weights[k] * incoming);
        }
      }
      if (!mask_gradient) return;
      // Where one weight is nearly 1, its pull cancels, and a second round restores the precision.
      for (int round = 0; round < 2; ++round) {
        Vec mean_pull{};
        FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k) mean_pull += weights[k] * pulls[k];
        FLOWOPS_UNROLL for (Vec& pull : pulls) pull -= mean_pull;
      }
      FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k) {
        store(mask_gradient + at + k * subpixels, float(g.factor) * weights[k] * pulls[k]);
      }
    });
  };
  ForEachPixel(g, call, body);
  call.threads.ParallelFor(call.outputs[0].elements, 50, [&](int64_t begin, int64_t end) {
    for (int i = begin; i < end; ++i) flow_gradient[i] = g.CollectShares(shares, i);
  });
}

}  // namespace flowops

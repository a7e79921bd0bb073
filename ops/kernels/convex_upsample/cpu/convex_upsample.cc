// Vectors run across the fine pixels of one coarse pixel, as the mask does.
#include "kernels/convex_upsample/convex_upsample.h"

#include <algorithm>

#include "core/exp.h"
#include "cpu/simd.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

template <class Loader>
FLOWOPS_INLINE void Softmax(const float* logits, int step, Loader load,
                            Vec (&weights)[kNeighbours]) {
  Vec largest = load(logits), total{};
  FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k) {
    weights[k] = load(logits + k * step);
    largest = weights[k] > largest ? weights[k] : largest;
  }
  float powers[kNeighbours * kLanes];
  FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k)
      Store(powers + k * kLanes, weights[k] - largest);
  for (float& power : powers) power = Exp(power);
  FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k) total += weights[k] =
      Load(powers + k * kLanes);
  const Vec inverse = 1 / total;
  FLOWOPS_UNROLL for (Vec& weight : weights) weight *= inverse;
}

// Calls `body(pixel, neighbours [C, 9], block [C, f * f], for_each_fine)` for each coarse pixel.
// The neighbours are scaled by f, and the block is the body's to use. `for_each_fine(copy)` calls
// `copy(index in the fine tensor, index in the block)`.
template <class Body>
void ForEachPixel(const ConvexGeometry g, const CpuCall& call, Body body) {
  const float* flow = call.inputs[0].as();
  const auto run = [&](int64_t begin, int64_t end) {
    const Floats neighbours(int64_t{g.channels} * kNeighbours), block(g.channels * g.Subpixels());
    for (int pixel = begin; pixel < end; ++pixel) {
      const int row = pixel / g.width, x = pixel % g.width, y = row % g.height;
      FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k) {
        const int from = g.Neighbour(pixel, y, x, k);
        for (int64_t c = 0; c < g.channels; ++c) {
          neighbours.data()[c * kNeighbours + k] =
              from < 0 ? 0 : g.factor * flow[from * g.channels + c];
        }
      }
      body(pixel, neighbours.data(), block.data(), [&](auto copy) {
        const int factor = g.factor, channels = g.channels, subpixels = g.Subpixels();
        for (int i = 0; i < factor; ++i) {
          const int64_t fine = g.FineOffset(row, x, i, 0), own = i * factor;
          int64_t j = 0;
          for (; channels == 2 && j + 4 <= factor; j += 4) {
            FLOWOPS_UNROLL for (int k = 0; k < 8; ++k) {
              copy(fine + 2 * j + k, own + j + k / 2 + k % 2 * subpixels);
            }
          }
          for (; j < factor; ++j) {
            for (int c = 0; c < channels; ++c)
              copy(fine + j * channels + c, own + j + c * subpixels);
          }
        }
      });
    }
  };
  call.threads.ParallelFor(g.Pixels(), int64_t{g.Subpixels()} * (12 + 2 * g.channels), run);
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const ConvexUpsample& op, const CpuCall& call) {
  const int subpixels = op.geometry.Subpixels(), channels = op.geometry.channels;
  const float* mask = call.inputs[1].as();
  float* out = call.outputs[0].as();
  const auto body = [=](int pixel, const float* neighbours, float* block, auto for_each_fine) {
    ForEachVector(subpixels, [&](int s, auto load, auto store) {
      Vec weights[kNeighbours];
      Softmax(mask + pixel * kNeighbours * subpixels + s, subpixels, load, weights);
      for (int64_t c = 0; c < channels; ++c) {
        Vec mean{};
        FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k) {
          mean += weights[k] * neighbours[c * kNeighbours + k];
        }
        store(block + c * subpixels + s, mean);
      }
    });
    for_each_fine([&](int64_t fine, int64_t own) { out[fine] = block[own]; });
  };
  ForEachPixel(op.geometry, call, body);
}

template <>
void RunCpu<kTarget>(const ConvexUpsampleGrad& op, const CpuCall& call) {
  const ConvexGeometry g = op.geometry;
  const int subpixels = g.Subpixels();
  const float *mask = call.inputs[1].as(), *gradient = call.inputs[2].as();
  float *flow_gradient = call.outputs[0].as(), *mask_gradient = call.outputs[1].as();
  float* shares = static_cast<float*>(call.scratch);
  const auto body = [=](int pixel, const float* neighbours, float* block, auto for_each_fine) {
    for_each_fine([&](int64_t fine, int64_t own) { block[own] = gradient[fine]; });
    ForEachVector(subpixels, [&](int s, auto load, auto store) {
      const int at = pixel * kNeighbours * subpixels + s;
      Vec weights[kNeighbours], pulls[kNeighbours] = {};
      Softmax(mask + at, subpixels, load, weights);
      for (int64_t c = 0; c < g.channels; ++c) {
        const Vec incoming = load(block + c * subpixels + s);
        FLOWOPS_UNROLL for (int k = 0; k < kNeighbours; ++k) {
          pulls[k] += incoming * neighbours[c * kNeighbours + k];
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
        store(mask_gradient + at + k * subpixels, weights[k] * pulls[k]);
      }
    });
  };
  ForEachPixel(g, call, body);
  call.threads.ParallelFor(call.outputs[0].elements, 50, [&](int64_t begin, int64_t end) {
    for (int i = begin; i < end; ++i) flow_gradient[i] = g.CollectShares(shares, i);
  });
}

}  // namespace flowops

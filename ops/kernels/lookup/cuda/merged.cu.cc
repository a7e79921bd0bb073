// The maps' gradients for many reads. A pixel's windows mostly overlap, so their weights are summed
// first, and multiplied once. A block owns 8 x 8 pixels of the first map at one level, and visits
// each 8 x 8 square of the level that their windows reach. A warp owns 32 channels of one product:
//
//   first's gradient  += weights   x the level's square     added to memory at the end
//   second's gradient += weights^T x the first map's square  added after each square
#include "core/kernel_choice.h"
#include "cuda/split_products.h"
#include "kernels/lookup/cuda/launches.h"
#include "kernels/lookup/cuda/merged_weights.h"

namespace flowops {
namespace {

constexpr int kWarpChannels = 32, kMostWarps = 16, kFewestWarps = 4;
constexpr int kStrips = kSquare / kWarpRows;
static_assert(kChannelMultiple % kWarpChannels == 0);

// 8 x 8 pixels of one plane of a packed map.
struct Square {
  // The last row and column stand in for any after them.
  __device__ __forceinline__ int Offset(int y, int x) const {
    return first + (min(y, last_y) * width + min(x, last_x)) * kChunkChannels;
  }

  int first, width, last_y, last_x, plane;  // `plane` leads to the next chunk of channels
};

__device__ __forceinline__ Square SquareAt(const PyramidGeometry& g, const Level& level, int n,
                                           int channel, Corner corner) {
  return {g.Offset(n, level.Pixel(corner.top, corner.left), channel), level.width,
          level.height - 1 - corner.top, level.width - 1 - corner.left, g.pixels * kChunkChannels};
}

// A warp's sums for a square. Column g of product j is channel j of a quad of channels. The quads
// are so ordered that the lanes of a pixel end up with a whole chunk.
template <class T>
struct SquareSums {
  // The weight of input pixel k in output pixel i is weights[i * output_step + k * input_step].
  __device__ __forceinline__ void Add(const float* weights, int output_step, int input_step,
                                      const T* map, const Square& input) {
    const MmaLane lane;
    weights += lane.g * output_step + lane.t * input_step;
    map += lane.g % 2 * input.plane + lane.g / 2 * 4;
    const auto fetch = [&](int y, int half) {
      return *reinterpret_cast<const Pack<T, 4>*>(map + input.Offset(y, lane.t + 4 * half));
    };
    Pack<T, 4> next[2] = {fetch(0, 0), fetch(0, 1)};
#pragma unroll 1
    for (int y = 0; y < kSide; ++y, weights += kSide * input_step) {
      SplitWords<float, 2> b[4][1];
#pragma unroll
      for (int i = 0; i < 8; ++i)
        b[i / 2][0].Set(i % 2, __float_as_uint(float(next[i % 2][i / 2])));
      next[0] = fetch(y + 1, 0), next[1] = fetch(y + 1, 1);
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        SplitWords<float, 4> a[1][1];
        uint32_t any = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int output = strip * kWarpRows + i % 2 * 8;
          const uint32_t word =
              __float_as_uint(weights[output * output_step + i / 2 * 4 * input_step]);
          a[0][0].Set(i, word, true);
          any |= word;
        }
        if (!__any_sync(kWholeWarp, any != 0)) continue;
        touched |= 1 << strip;
        if constexpr (std::is_same_v<T, float>) {
          AddProducts(values + strip, a, b);
        } else {  // TF32 holds a half exactly, and the weights as well as a half would
#pragma unroll
          for (int j = 0; j < 4; ++j)
            PortableMma<float>(values[strip][j], a[0][0].high, b[j][0].high);
        }
      }
    }
  }

  // Adds the sums to memory, and starts again from 0.
  __device__ __forceinline__ void Flush(float* sums, const Square& output) {
    const MmaLane lane;
#pragma unroll
    for (int i = 0; i < 4 * kStrips; ++i) {
      const int strip = i / 4, k = i % 4, y = 2 * strip + k / 2;
      float quad[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) quad[j] = values[strip][j][k], values[strip][j][k] = 0;
      if ((touched >> strip & 1) && y <= output.last_y && lane.g <= output.last_x) {
        AtomicAddVector<4>(sums + (output.Offset(y, lane.g) + k % 2 * output.plane + 4 * lane.t),
                           quad);
      }
    }
    touched = 0;
  }

  float values[kStrips][4][4] = {};
  int touched = 0;  // a bit for each strip
};

// The finest level takes longest, so its blocks come first.
template <class T>
__global__ void __launch_bounds__(kMostWarps* kWarp, 1)
    MergedKernel(LookupGeometry g, Reads<T> reads, int slices, const T* __restrict__ first,
                 const T* __restrict__ second, float* first_sums, float* second_sums) {
  __shared__ MergedWeights<T> merged;
  unsigned index = blockIdx.x;
  const int warp = WarpInBlock(), pairs = blockDim.x / kWarp / 2;
  const int channel = (TakeCoordinate(index, slices) * pairs + warp % pairs) * kWarpChannels;
  Corner source;
  source.left = kSide * TakeCoordinate(index, CeilDiv(g.first.width, kSide));
  source.top = kSide * TakeCoordinate(index, CeilDiv(g.first.height, kSide));
  const int n = TakeCoordinate(index, g.first.batch);
  const Level level = g.second.LevelAt(index);
  const bool of_second = warp >= pairs;
  const bool works = channel < g.first.padded_channels && (of_second ? second_sums : first_sums);
  const auto in_first = [&] { return SquareAt(g.first, g.first.LevelAt(0), n, channel, source); };
  const int first_cost = n * g.first.pixels * g.PixelCosts() + index * g.LevelCosts();

  merged.Locate(g, reads, level, n, source);
  if (merged.origin.top == merged.kNone) return;
  const int across = CeilDiv(level.width, kSide);
  SquareSums<T> sums;
  for (int square = -1;
       (square = merged.Next(g, reads.count, level, square, across)) != merged.kNone;) {
    const Corner target{merged.origin.top + square / across * kSide,
                        merged.origin.left + square % across * kSide};
    merged.Sum(g, reads.count, level, first_cost, source, target);
    if (!works) continue;
    const Square in_second = SquareAt(g.second, level, n, channel, target);
    sums.Add(merged.weights, of_second ? 1 : merged.kPitch, of_second ? merged.kPitch : 1,
             of_second ? first : second, of_second ? in_first() : in_second);
    if (of_second) sums.Flush(second_sums, in_second);
  }
  if (works && !of_second) sums.Flush(first_sums, in_first());
}

template <class T>
void MergeWindows(const MergedLookupGrad& op, const GpuCall& call, float* const (&sums)[2]) {
  const LookupGeometry& g = op.geometry;
  Reads<T> reads{op.reads};
  for (int read = 0; read < op.reads; ++read) {
    reads.coords[read] = call.inputs[op.kFirstCoords + read].as();
    reads.gradients[read] = call.inputs[op.kFirstCoords + op.reads + read].template as<T>();
  }
  const int wanted = 2 * g.first.padded_channels / kWarpChannels,
            slices = CeilDiv(wanted, kMostWarps);
  const int warps = std::max(kFewestWarps, 2 * CeilDiv(wanted / 2, slices));
  const int64_t squares =
      g.first.batch * CeilDiv(g.first.height, kSide) * CeilDiv(g.first.width, kSide);
  Launch(call, MergedKernel<T>, squares * slices * g.second.levels, warps * kWarp, 0, g, reads,
         slices, call.inputs[0].as<T>(), call.inputs[1].as<T>(), sums[0], sums[1]);
}

template <class T>
__global__ void AccumulateKernel(const T* __restrict__ terms, float* __restrict__ sums, int count) {
  if (GlobalThread() < count) sums[GlobalThread()] += float(terms[GlobalThread()]);
}

template <class T>
void AddEachRead(const MergedLookupGrad& op, const GpuCall& call, float* const (&sums)[2]) {
  char* maps = static_cast<char*>(call.scratch) + op.SumBytes(call.inputs[0].type);
  for (int read = 0; read < op.reads; ++read) {
    GpuCall own = op.CallForRead(call, read, maps);
    own.scratch = maps + op.MapElements() * sizeof(T);
    LaunchMapGradients(op.one_read, own);
    for (const int map : {0, 1}) {
      const Buffer& terms = own.outputs[map];
      LaunchThreads(call, AccumulateKernel<T>, terms.elements, terms.as<T>(), sums[map],
                    terms.elements);
    }
  }
}

}  // namespace

template <>
void RunGpu(const MergedLookupGrad& op, const GpuCall& call) {
  const std::vector<Buffer>& out = call.outputs;
  float* scratch = static_cast<float*>(call.scratch);
  float* const sums[2] = {BeginSums(call, out[0], scratch),
                          BeginSums(call, out[1], scratch ? scratch + out[0].elements : nullptr)};
  WithFloatType(call.inputs[0].type, [&](auto zero) {
    using T = decltype(zero);
    ChooseKernel({
        {"lookup/merged_reads", !op.deterministic, true, [&] { MergeWindows<T>(op, call, sums); }},
        {"lookup/read_by_read", true, true, [&] { AddEachRead<T>(op, call, sums); }},
    });
  });
  for (const int map : {0, 1}) FinishSums(call, out[map], sums[map]);
}

}  // namespace flowops

// Forward, a thread owns a run of output pixels: it reads their samples, and multiplies them with
// the kernel. Backward, the pixels go in batches. Threads first own runs of a batch, for its
// samples and their gradients. Then they own channels, of the image's or the kernel's gradient.
#include "kernels/deform_conv/deform_conv.h"

#include "cpu/simd_quads.h"
#include "kernels/deform_conv/cpu/product.h"
#include "kernels/deform_conv/cpu/samples.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

constexpr int kRunPixels = 8 * kProductRows;
constexpr int kBatchFloats = 1 << 20;           // of samples held at once, and of their gradients
constexpr int kKernelRows = 16 * kProductRows;  // of its gradient, that a thread owns

// A stretch of the window that meets successive rows of the kernel. Without groups it is all of it.
struct Span {
  static int CountIn(const Convolution& conv) {
    return conv.groups == 1 ? 1 : conv.Taps() * conv.groups;
  }
  static int LengthIn(const Convolution& conv) {
    return conv.groups == 1 ? conv.Taps() * conv.channels : conv.GroupChannels();
  }

  Span(const Convolution& conv, int index)
      : length(LengthIn(conv)),
        place(index * length),
        filter(index % conv.groups * conv.GroupFilters()),
        weight(index / conv.groups * length * conv.filters + filter) {}

  int length;
  int place, filter, weight;  // the first in the window, of the filters, and in the kernel
};

// Fills a row of `windows` for each of `count` pixels.
template <class V>
void ReadWindows(const Sampler& sampler, int first, int count, float* windows) {
  const int channels = sampler.shared_channels;
  sampler.ForEach(first, count, 0, sampler.slots, [&](int row, const Samples& samples) {
    float* window = windows + row * sampler.pitch;
    const int* places = sampler.Places(samples);
    sampler.Read(samples, [&](int64_t i, const float* const* from) {
      float* to = window + places[i];
      const std::array weights = samples.WeightsOf(i);
      ForEachVector<V>(channels, [&](int c, auto load, auto store) {
        store(to + c, (weights[0] * load(from[0] + c) + weights[1] * load(from[1] + c)) +
                          (weights[2] * load(from[2] + c) + weights[3] * load(from[3] + c)));
      });
    });
  });
}

void Convolve(const DeformConv2D& op, const CpuCall& call) {
  const Sampler sampler(op, call);
  const Convolution& conv = op.conv;
  const int pixels = conv.Outputs();
  const int run = std::clamp<int64_t>(kBatchFloats / sampler.pitch, 1, kRunPixels);
  const float *kernel = call.inputs[2].as(), *bias = call.inputs[4].as();
  const auto convolve = [&](int64_t begin, int64_t end) {
    const Floats windows(std::min(pixels, run) * sampler.pitch);
    for (int64_t first = begin * run; first < end * run; first += run) {
      const int count = std::min<int>(run, pixels - first);
      float* outputs = call.outputs[0].as() + first * conv.filters;
      for (float* to = outputs; to < outputs + count * conv.filters; to += conv.filters) {
        bias ? std::copy_n(bias, conv.filters, to) : std::fill_n(to, conv.filters, 0);
      }
      sampler.WithVector(
          [&](auto v) { ReadWindows<decltype(v)>(sampler, first, count, windows.data()); });
      for (int index = 0; index < Span::CountIn(conv); ++index) {
        const Span span(conv, index);
        Product{count,
                conv.GroupFilters(),
                span.length,
                {windows.data() + span.place, sampler.pitch},
                {kernel + span.weight, conv.filters},
                {outputs + span.filter, conv.filters}}
            .Add();
      }
    }
  };
  call.threads.ParallelFor(CeilDiv(pixels, run), run * sampler.CyclesPerPixel(), convolve);
}

// Enough to keep the threads busy and no more, since fresh memory is slow. A batch is whole blocks
// of the product's depth, or else as large as may be, so that no thread count changes a sum.
int64_t BatchPixels(int64_t pitch, int64_t threads) {
  const int64_t most = std::max<int64_t>(kBatchFloats / pitch, 1);
  const int64_t enough = std::clamp(4 * kRunPixels * threads, most / 4, most);
  return most < kProductDepth ? most : enough / kProductDepth * kProductDepth;
}

class Gradients {
 public:
  Gradients(const DeformConv2DGrad& op, const CpuCall& call)
      : call_(call),
        conv_(op.conv),
        sampler_(op, call),
        image_(call.outputs[0].as()),
        offsets_(call.outputs[1].as()),
        kernel_(call.outputs[2].as()),
        mask_(call.outputs[3].as()),
        pitch_(sampler_.pitch),
        batch_(std::min(BatchPixels(pitch_, call.threads.count), conv_.Outputs())),
        transposed_(conv_.GroupFilters() * pitch_),
        windows_(batch_ * pitch_),
        pulls_(batch_ * pitch_) {
    for (int index = 0; index < Span::CountIn(conv_); ++index) {
      const Span span(conv_, index);
      for (int row = 0; row < span.length; ++row) {
        const float* from = call.inputs[2].as() + span.weight + row * conv_.filters;
        for (int filter = 0; filter < conv_.GroupFilters(); ++filter) {
          transposed_.data()[filter * pitch_ + span.place + row] = from[filter];
        }
      }
    }
  }

  void Run() {
    for (const int sums : {0, 2})
      std::fill_n(call_.outputs[sums].as(), call_.outputs[sums].elements, 0);
    const int kernel_tasks = kernel_ ? Span::CountIn(conv_) * KernelBlocks() : 0;
    for (first_ = 0; first_ < conv_.Outputs(); first_ += count_) {
      count_ = std::min<int64_t>(batch_, conv_.Outputs() - first_);
      ForEachTask(CeilDiv(count_, kRunPixels), [&](int run) { PullRun(run); });
      // Threads that share a pixel's cache lines slow each other, so few take the image.
      const int images = (first_ + count_ - 1) / ImagePixels() - first_ / ImagePixels() + 1;
      const int blocks = std::min(CeilDiv(call_.threads.count, (kernel_ ? 2 : 1) * images),
                                  CeilDiv(conv_.channels, kLineFloats));
      const int image_tasks = image_ ? images * blocks : 0;
      ForEachTask(image_tasks + kernel_tasks, [&](int task) {
        if (task >= image_tasks) return AddToKernel(task - image_tasks);
        sampler_.WithVector(
            [&](auto v) { AddToImage<decltype(v)>(task / blocks, task % blocks, blocks); });
      });
    }
  }

 private:
  int KernelBlocks() const { return CeilDiv(Span::LengthIn(conv_), kKernelRows); }
  int ImagePixels() const { return conv_.y.outputs * conv_.x.outputs; }
  const float* Incoming(int row) const {
    return call_.inputs[4].as() + (first_ + row) * conv_.filters;
  }

  void ForEachTask(int tasks, const std::function<void(int)>& task) const {
    const int64_t cycles = count_ * sampler_.CyclesPerPixel() / std::max(tasks, 1) + 1;
    call_.threads.ParallelFor(tasks, cycles, [&](int64_t begin, int64_t end) {
      for (int index = begin; index < end; ++index) task(index);
      FinishStreams();
    });
  }

  void PullRun(int run) const {
    const int row = run * kRunPixels, count = std::min(kRunPixels, count_ - row);
    for (int index = 0; index < Span::CountIn(conv_) && (image_ || offsets_ || mask_); ++index) {
      const Span span(conv_, index);
      Product{count,
              span.length,
              conv_.GroupFilters(),
              {Incoming(row) + span.filter, conv_.filters},
              {transposed_.data() + span.place, pitch_},
              {pulls_.data() + row * pitch_ + span.place, pitch_}}
          .Set();
    }
    sampler_.WithVector([&](auto v) {
      if (offsets_ || mask_) return FindSlopes<decltype(v)>(row, count);
      if (!kernel_) return;
      ReadWindows<decltype(v)>(sampler_, first_ + row, count, windows_.data() + row * pitch_);
    });
  }

  // Also keeps the samples, for the kernel's gradient.
  template <class V>
  void FindSlopes(int first_row, int count) const {
    const int channels = sampler_.shared_channels;
    // Sums are left as Quads, so that those of a vector of samples are finished at once.
    alignas(64) float parts[3][4 * kSlotsAtOnce] = {};
    const auto find = [&](int row, const Samples& samples) {
      const int64_t start = (first_row + row) * pitch_;
      const float* all_pulls = pulls_.data() + start;
      float* window = windows_.data() + start;
      const int* places = sampler_.Places(samples);
      sampler_.Read(samples, [&](int64_t i, const float* const* from) {
        const float *pulls = all_pulls + places[i], mask = samples.mask[i];
        const float x = samples.fraction_x[i], y = samples.fraction_y[i];
        float* to = window + places[i];
        V along_x{}, along_y{}, along_mask{};
        ForEachVector<V>(channels, [&](int c, auto load, auto store) {
          const V taps[4] = {load(from[0] + c), load(from[1] + c), load(from[2] + c),
                             load(from[3] + c)};
          const V upper = (1 - x) * taps[0] + x * taps[1], lower = (1 - x) * taps[2] + x * taps[3];
          const V pull = load(pulls + c), value = (1 - y) * upper + y * lower;
          along_x += pull * SlopeX(taps, y);
          along_y += pull * SlopeY(taps, x);
          along_mask += pull * value;
          store(to + c, mask * value);
        });
        Store(parts[0] + 4 * i, SumToQuad(along_x));
        Store(parts[1] + 4 * i, SumToQuad(along_y));
        Store(parts[2] + 4 * i, SumToQuad(along_mask));
      });
      WriteSlopes(samples, parts);
    };
    sampler_.ForEach(first_ + first_row, count, 0, sampler_.slots, find);
  }

  __attribute__((noinline)) void WriteSlopes(const Samples& samples,
                                             const float (&parts)[3][4 * kSlotsAtOnce]) const {
    alignas(64) float offsets[2 * kSlotsAtOnce], masks[kSlotsAtOnce];
    for (int i = 0; i < samples.count; i += kLanes) {
      const auto sum = [&](int which) {
        const float* at = parts[which] + 4 * i;
        return SumQuads(
            {Load(at), Load(at + kLanes), Load(at + 2 * kLanes), Load(at + 3 * kLanes)});
      };
      const Vec mask = Load(samples.mask + i);
      StorePairs(offsets + 2 * i, mask * sum(0), mask * sum(1));
      Store(masks + i, sum(2));
    }
    if (offsets_) WriteOut(offsets, 2 * samples.count, call_.outputs[1], 2 * samples.first);
    if (mask_) WriteOut(masks, samples.count, call_.outputs[3], samples.first);
  }

  void AddToKernel(int task) const {
    const Span span(conv_, task / KernelBlocks());
    const int row = task % KernelBlocks() * kKernelRows;
    Product{std::min(kKernelRows, span.length - row),
            conv_.GroupFilters(),
            count_,
            {windows_.data() + span.place + row, 1, pitch_},
            {Incoming(0) + span.filter, conv_.filters},
            {kernel_ + span.weight + row * conv_.filters, conv_.filters}}
        .Add();
  }

  // Adds one of `blocks` blocks of channels, for one of the batch's images.
  template <class V>
  void AddToImage(int image, int block, int blocks) const {
    const int n = first_ / ImagePixels() + image, shared = sampler_.shared_channels;
    const int first = std::max(first_, n * ImagePixels());
    const int end = std::min(first_ + count_, (n + 1) * ImagePixels());
    const auto edge = [&](int64_t index) -> int {
      const int64_t line = CeilDiv(conv_.channels, kLineFloats) * index / blocks;
      return std::min<int64_t>(line * kLineFloats, conv_.channels);
    };
    const int low = edge(block), high = edge(block + 1);
    const auto add = [&](int row, const Samples& samples) {
      const float* all_pulls = pulls_.data() + (first - first_ + row) * pitch_;
      const int *places = sampler_.Places(samples), *channels = sampler_.FirstChannels(samples);
      float* const sums = image_;
      for (int64_t i = 0, count = samples.count; i < count; ++i) {
        const int skipped = std::max(low - channels[i], 0);
        const float* pulls = all_pulls + places[i] + skipped;
        const std::array weights = samples.WeightsOf(i);
        int64_t pixels[4];
        FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) pixels[k] = samples.pixels[k][i];
        const auto add_vector = [&](int c, auto load, auto store) {
          Prefetch(pulls + c, pitch_ * sizeof(float));
          const V pull = load(pulls + c);
          FLOWOPS_UNROLL for (int k = 0; k < 4; ++k) {
            if (__builtin_expect(pixels[k] < 0, false)) continue;
            float* to = sums + skipped + c + pixels[k];
            store(to, load(to) + weights[k] * pull);
          }
        };
        ForEachVector<V>(std::min(high - channels[i], shared) - skipped, add_vector);
      }
    };
    sampler_.ForEach(first, end - first, low / shared * conv_.Taps(),
                     CeilDiv(high, shared) * conv_.Taps(), add);
  }

  const CpuCall& call_;
  const Convolution conv_;
  const Sampler sampler_;
  float *const image_, *const offsets_, *const kernel_, *const mask_;  // the gradients, or null
  const int64_t pitch_;
  const int batch_;
  const Floats transposed_;       // the kernel, as a window for each of a group's filters
  const Floats windows_, pulls_;  // a row for each pixel; a pull is a sample's gradient
  int first_ = 0, count_ = 0;     // the pixels of the batch under way
};

}  // namespace
}  // namespace FLOWOPS_TARGET

template <>
void RunCpu<kTarget>(const DeformConv2D& op, const CpuCall& call) {
  FLOWOPS_TARGET::Convolve(op, call);
}

template <>
void RunCpu<kTarget>(const DeformConv2DGrad& op, const CpuCall& call) {
  FLOWOPS_TARGET::Gradients(op, call).Run();
}

}  // namespace flowops

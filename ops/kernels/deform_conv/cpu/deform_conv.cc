// Forward, a thread owns a run of output pixels: tap by tap it reads their samples, and multiplies
// them with the kernel. Backward, the pixels go in batches. Threads first own runs of a batch, for
// its samples and their gradients. Then they own channels, of the kernel's and the image's
// gradient.
#include "kernels/deform_conv/deform_conv.h"

#include "core/bilinear.h"
#include "kernels/deform_conv/cpu/product.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

constexpr int kRunPixels = 8 * kProductRows;
constexpr int kBatchFloats = 1 << 20;  // of samples in the backward pass, and of their gradients
constexpr int kKernelChannels = 8 * kProductRows, kImageChannels = 16;  // that a thread owns
constexpr int kCyclesPerSample = 40;

// What an output pixel reads at one tap, for one offset group.
struct Sample {
  int pixels[4];  // offsets in the image, or -1
  float fraction_x, fraction_y, mask;
  int index;  // in the mask, and half of that in the offsets
};

struct Sampler {
  Sampler(const DeformConvBase& op, const CpuCall& call)
      : conv(op.conv),
        offset_groups(op.offset_groups),
        shared_channels(conv.channels / offset_groups),
        image(call.inputs[0].as()),
        offsets(call.inputs[1].as()),
        mask(call.inputs[3].as()),
        zeros(shared_channels) {}

  // Calls `body(row, sample, its first channel)` for `count` pixels and a range of offset groups.
  template <class Body>
  FLOWOPS_INLINE void ForEachSample(int first, int count, int tap, int first_group, int end_group,
                                    Body body) const {
    const int tap_x = tap % conv.x.kernel * conv.x.dilation - conv.x.padding;
    const int tap_y = tap / conv.x.kernel * conv.y.dilation - conv.y.padding;
    const int width = conv.x.size, height = conv.y.size;
    int x = first % conv.x.outputs, y = first / conv.x.outputs % conv.y.outputs;
    int n = first / conv.x.outputs / conv.y.outputs;
    for (int row = 0; row < count; ++row) {
      for (int group = first_group; group < end_group; ++group) {
        const int index = ((first + row) * offset_groups + group) * conv.Taps() + tap;
        const Cell left = Locate(x * conv.x.stride + tap_x, offsets[2 * index]);
        const Cell top = Locate(y * conv.y.stride + tap_y, offsets[2 * index + 1]);
        Sample sample{{}, left.fraction, top.fraction, mask ? mask[index] : 1, index};
        FLOWOPS_UNROLL for (int i = 0; i < 4; ++i) {
          const int line = top.index + i / 2, column = left.index + i % 2;
          sample.pixels[i] = Inside(line, height) & Inside(column, width)
                                 ? ((n * height + line) * width + column) * conv.channels
                                 : -1;
        }
        body(row, sample, group * shared_channels);
      }
      if (++x == conv.x.outputs) x = 0, ++y;
      if (y == conv.y.outputs) y = 0, ++n;
    }
  }

  // Calls `body(channel, the four pixels' values, load, store)` for each vector of an offset group.
  template <class V, class Body>
  FLOWOPS_INLINE void ForEachVectorOf(const Sample& sample, int first_channel, Body body) const {
    const float* from[4];
    FLOWOPS_UNROLL for (int i = 0; i < 4; ++i) {
      from[i] = sample.pixels[i] < 0 ? zeros.data() : image + sample.pixels[i] + first_channel;
    }
    ForEachVector<V>(shared_channels, [&](int c, auto load, auto store) {
      const V taps[4] = {load(from[0] + c), load(from[1] + c), load(from[2] + c),
                         load(from[3] + c)};
      body(first_channel + c, taps, load, store);
    });
  }

  // Partial vectors of neighbouring groups would overlap, and wait for each other.
  bool PrefersQuads() const { return shared_channels < kLanes; }

  int64_t CyclesPerPixel() const {
    const int64_t products = int64_t{conv.GroupChannels()} * conv.filters;
    return conv.Taps() * (products / kLanes + int64_t{kCyclesPerSample} * offset_groups);
  }

  const Convolution conv;
  const int offset_groups, shared_channels;
  const float *image, *offsets, *mask;
  const std::vector<float> zeros;
};

// `samples` are [pixel][channel].
template <class V>
void ReadSamples(const Sampler& sampler, int first, int count, int tap, float* samples) {
  const auto read = [&](int row, const Sample& sample, int first_channel) {
    float* to = samples + int64_t{row} * sampler.conv.channels;
    sampler.ForEachVectorOf<V>(sample, first_channel, [&](int c, auto& taps, auto, auto store) {
      store(to + c, sample.mask * Blend(taps, sample.fraction_x, sample.fraction_y));
    });
  };
  sampler.ForEachSample(first, count, tap, 0, sampler.offset_groups, read);
}

void Convolve(const DeformConv2D& op, const CpuCall& call) {
  const Sampler sampler(op, call);
  const Convolution& conv = op.conv;
  const int pixels = conv.Outputs(), channels = conv.GroupChannels(), filters = conv.GroupFilters();
  const float *kernel = call.inputs[2].as(), *bias = call.inputs[4].as();
  const auto read_samples = sampler.PrefersQuads() ? ReadSamples<Quad> : ReadSamples<Vec>;
  const auto run = [&](int64_t begin, int64_t end) {
    const Floats samples(int64_t{std::min(pixels, kRunPixels)} * conv.channels);
    for (int64_t first = begin * kRunPixels; first < end * kRunPixels; first += kRunPixels) {
      const int count = std::min<int>(kRunPixels, pixels - first);
      float* outputs = call.outputs[0].as() + first * conv.filters;
      for (float* to = outputs; to < outputs + count * conv.filters; to += conv.filters) {
        bias ? std::copy_n(bias, conv.filters, to) : std::fill_n(to, conv.filters, 0);
      }
      for (int tap = 0; tap < conv.Taps(); ++tap) {
        read_samples(sampler, first, count, tap, samples.data());
        for (int group = 0; group < conv.groups; ++group) {
          const float* weights = kernel + tap * channels * conv.filters + group * filters;
          Product{count, filters, channels,     samples.data() + group * channels, conv.channels,
                  1,     weights, conv.filters, outputs + group * filters,         conv.filters}
              .Add();
        }
      }
    }
  };
  call.threads.ParallelFor(CeilDiv(pixels, kRunPixels), kRunPixels * sampler.CyclesPerPixel(), run);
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
        window_(int64_t{conv_.Taps()} * conv_.channels),
        batch_(std::clamp<int64_t>(kBatchFloats / window_, 1, conv_.Outputs())),
        transposed_(call.inputs[2].elements),
        samples_(batch_ * window_),
        pulls_(batch_ * window_) {
    const int channels = conv_.GroupChannels();
    const float* from = call.inputs[2].as();
    for (int row = 0; row < conv_.Taps() * channels; ++row) {
      float* to = transposed_.data() + row / channels * conv_.filters * channels + row % channels;
      for (int filter = 0; filter < conv_.filters; ++filter) to[filter * channels] = *from++;
    }
  }

  void Run() {
    for (const int sums : {0, 2})
      std::fill_n(call_.outputs[sums].as(), call_.outputs[sums].elements, 0);
    for (first_ = 0; first_ < conv_.Outputs(); first_ += count_) {
      count_ = std::min<int64_t>(batch_, conv_.Outputs() - first_);
      ForEachTask(CeilDiv(count_, kRunPixels), &Gradients::PullRun);
      const int blocks = conv_.Taps() * conv_.groups * KernelBlocks();
      if (kernel_) ForEachTask(blocks, &Gradients::AddToKernel);
      const int images = (first_ + count_ - 1) / ImagePixels() - first_ / ImagePixels() + 1;
      if (image_) ForEachTask(images * ImageBlocks(), &Gradients::AddToImage);
    }
  }

 private:
  int KernelBlocks() const { return CeilDiv(conv_.GroupChannels(), kKernelChannels); }
  int ImageBlocks() const { return CeilDiv(conv_.channels, kImageChannels); }
  int ImagePixels() const { return conv_.y.outputs * conv_.x.outputs; }
  const float* Incoming(int row) const {
    return call_.inputs[4].as() + (first_ + row) * conv_.filters;
  }
  float* At(const Floats& batch, int tap, int row) const {
    return batch.data() + (int64_t{tap} * batch_ + row) * conv_.channels;
  }

  void ForEachTask(int tasks, void (Gradients::*task)(int) const) const {
    const int64_t cycles = count_ * sampler_.CyclesPerPixel() / tasks + 1;
    call_.threads.ParallelFor(tasks, cycles, [&](int64_t begin, int64_t end) {
      for (int index = begin; index < end; ++index) (this->*task)(index);
    });
  }

  void PullRun(int run) const {
    const int row = run * kRunPixels, count = std::min(kRunPixels, count_ - row);
    const int channels = conv_.GroupChannels(), filters = conv_.GroupFilters();
    for (int tap = 0; tap < conv_.Taps(); ++tap) {
      float* pulls = At(pulls_, tap, row);
      std::fill_n(pulls, int64_t{count} * conv_.channels, 0);
      for (int group = 0; group < conv_.groups && (image_ || offsets_ || mask_); ++group) {
        const float* weights =
            transposed_.data() + (tap * conv_.groups + group) * filters * channels;
        Product{count, channels, filters,  Incoming(row) + group * filters, conv_.filters,
                1,     weights,  channels, pulls + group * channels,        conv_.channels}
            .Add();
      }
      sampler_.PrefersQuads() ? FindSlopes<Quad>(row, count, tap)
                              : FindSlopes<Vec>(row, count, tap);
    }
  }

  // Also keeps the samples, for the kernel's gradient.
  template <class V>
  void FindSlopes(int first_row, int count, int tap) const {
    const auto find = [&](int row, const Sample& sample, int first_channel) {
      const float* pulls = At(pulls_, tap, first_row + row);
      float* samples = At(samples_, tap, first_row + row);
      const float fx = sample.fraction_x, fy = sample.fraction_y;
      V along_x{}, along_y{}, along_mask{};
      sampler_.ForEachVectorOf<V>(sample, first_channel,
                                  [&](int c, auto& taps, auto load, auto store) {
                                    const V pull = load(pulls + c), value = Blend(taps, fx, fy);
                                    along_x += pull * SlopeX(taps, fy);
                                    along_y += pull * SlopeY(taps, fx);
                                    along_mask += pull * value;
                                    store(samples + c, sample.mask * value);
                                  });
      if (mask_) mask_[sample.index] = Sum(along_mask);
      if (!offsets_) return;
      offsets_[2 * sample.index] = sample.mask * Sum(along_x);
      offsets_[2 * sample.index + 1] = sample.mask * Sum(along_y);
    };
    sampler_.ForEachSample(first_ + first_row, count, tap, 0, sampler_.offset_groups, find);
  }

  void AddToKernel(int task) const {
    const int channels = conv_.GroupChannels(), filters = conv_.GroupFilters();
    const int channel = task % KernelBlocks() * kKernelChannels;
    const int group = task / KernelBlocks() % conv_.groups,
              tap = task / KernelBlocks() / conv_.groups;
    float* sums = kernel_ + (tap * channels + channel) * conv_.filters + group * filters;
    Product{std::min(kKernelChannels, channels - channel),
            filters,
            count_,
            At(samples_, tap, 0) + group * channels + channel,
            1,
            conv_.channels,
            Incoming(0) + group * filters,
            conv_.filters,
            sums,
            conv_.filters}
        .Add();
  }

  void AddToImage(int task) const {
    const int n = first_ / ImagePixels() + task / ImageBlocks(), shared = sampler_.shared_channels;
    const int end = std::min(first_ + count_, (n + 1) * ImagePixels());
    const int low = task % ImageBlocks() * kImageChannels;
    const int high = low + std::min(kImageChannels, conv_.channels - low);
    for (int64_t first = std::max(first_, n * ImagePixels()); first < end; first += kRunPixels) {
      for (int tap = 0; tap < conv_.Taps(); ++tap) {
        const auto add = [&](int row, const Sample& sample, int first_channel) {
          const int channel = std::max(low, first_channel);
          const int count = std::min(high, first_channel + shared) - channel;
          const float* pulls = At(pulls_, tap, first - first_ + row) + channel;
          count == kImageChannels ? AddShares<Vec>(sample, pulls, channel, kImageChannels)
                                  : AddShares<Quad>(sample, pulls, channel, count);
        };
        sampler_.ForEachSample(first, std::min<int>(kRunPixels, end - first), tap, low / shared,
                               CeilDiv(high, shared), add);
      }
    }
  }

  template <class V>
  FLOWOPS_INLINE void AddShares(const Sample& sample, const float* pulls, int channel,
                                int count) const {
    ForEachVector<V>(count, [&](int c, auto load, auto store) {
      const V share = sample.mask * load(pulls + c);
      FLOWOPS_UNROLL for (int i = 0; i < 4; ++i) {
        if (sample.pixels[i] < 0) continue;
        float* to = image_ + sample.pixels[i] + channel + c;
        store(to, load(to) + TapWeight(i, sample.fraction_x, sample.fraction_y) * share);
      }
    });
  }

  const CpuCall& call_;
  const Convolution conv_;
  const Sampler sampler_;
  float *const image_, *const offsets_, *const kernel_, *const mask_;  // the gradients, or null
  const int64_t window_;
  const int batch_;
  const Floats transposed_;       // the kernel, as [tap][filter][channel]
  const Floats samples_, pulls_;  // [tap][pixel][channel]; a pull is a sample's gradient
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

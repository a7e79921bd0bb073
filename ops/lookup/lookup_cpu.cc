// A tile has one pixel in each lane of a vector. Every pass is a small matrix product of the tile
// with the box around its windows.
#include <algorithm>

#include "common/simd.h"
#include "lookup/lookup.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

constexpr int kTileColumns = kLanes > 4 ? 4 : 2, kTileRows = kLanes / kTileColumns;
constexpr int kSums = 8;  // independent sums that keep the multipliers busy

int TilesPerImage(const LookupGeometry& g) {
  return CeilDiv(g.first.height, kTileRows) * CeilDiv(g.first.width, kTileColumns);
}

int64_t CyclesPerTile(const LookupGeometry& g) {
  return int64_t{g.second.levels} * g.Cells() * (g.first.padded_channels + 2 * kLanes);
}

// One thread's view of a tile at a level, and the memory that it works in.
class Tile {
 public:
  Tile(const LookupGeometry& geometry, const CpuCall& call)
      : g(geometry),
        first_(call.inputs[0].as()),
        second_(call.inputs[1].as()),
        coords_(call.inputs[3].as()),
        pitch_(g.rows + 1),
        features_(int64_t{g.first.padded_channels} * kLanes),
        cells_(g.Cells() * kLanes),
        products_(MaxBoxArea() * kLanes),
        offsets_(MaxBoxArea()) {}

  void MoveTo(int index) {
    const int across = CeilDiv(g.first.width, kTileColumns), within = index % TilesPerImage(g);
    n_ = index / TilesPerImage(g);
    lanes_ = 0;
    for (int lane = 0; lane < kLanes; ++lane) {
      const int y = within / across * kTileRows + lane / kTileColumns;
      const int x = within % across * kTileColumns + lane % kTileColumns;
      if (y < g.first.height && x < g.first.width) pixels_[lanes_++] = y * g.first.width + x;
    }
    std::fill(pixels_ + lanes_, pixels_ + kLanes, pixels_[0]);
  }

  void SelectLevel(int index) {
    level_ = g.second.LevelAt(index);
    level_costs_ = index * g.LevelCosts();
    for (int lane = 0; lane < lanes_; ++lane) {
      const float* xy = coords_ + 2 * BatchPixel(lane);
      windows_[lane] = g.WindowAt(level_, xy[0], xy[1]);
      inside_[lane] = g.Clip(level_, windows_[lane].top, windows_[lane].left);
    }
  }

  // Fills the features with the first map's, channel by channel.
  void ReadFeatures() {
    for (int c = 0; c < g.first.padded_channels; c += kLanes) {
      Vec block[kLanes];
      FLOWOPS_UNROLL for (int i = 0; i < kLanes; ++i) block[i] = Load(first_ + InFirst(i, c));
      Transpose(block);
      FLOWOPS_UNROLL for (int i = 0; i < kLanes; ++i) Store(Feature(c + i), block[i]);
    }
  }

  void ClearFeatures() { std::fill_n(Feature(0), g.first.padded_channels * kLanes, 0.0f); }

  void WriteFeatures(float* packed) {
    for (int c = 0; c < g.first.padded_channels; c += kLanes) {
      Vec block[kLanes];
      FLOWOPS_UNROLL for (int i = 0; i < kLanes; ++i) block[i] = Load(Feature(c + i));
      Transpose(block);
      for (int i = 0; i < lanes_; ++i) Store(packed + InFirst(i, c), block[i]);
    }
  }

  // Fills the cells with the products of the features and each window.
  void Multiply() {
    std::fill_n(cells_.data(), g.Cells() * kLanes, 0.0f);
    ForEachGroup([&](unsigned members, const PixelBox& box) {
      for (int i = 0; i < box.Area(); i += kSums) MultiplyPixels(i);
      ForEachCell(members, box, [](float& cell, float product) { cell = product; });
    });
  }

  void WriteCosts(float* costs) {
    for (int lane = 0; lane < lanes_; ++lane) {
      const float fx = windows_[lane].fraction_x, fy = windows_[lane].fraction_y, scale = g.scale;
      float* out = costs + InCosts(lane);
      ForEachCost(lane, [&](int cost, const Vec(&taps)[4], auto, auto store) {
        store(out + cost, scale * Blend(taps, fx, fy));
      });
    }
  }

  void AddCoordsGradient(const float* gradient, float* out) {
    for (int lane = 0; lane < lanes_; ++lane) {
      Vec along_x{}, along_y{};
      ForEachCost(lane, [&](int cost, const Vec(&taps)[4], auto load, auto) {
        const Vec incoming = load(gradient + InCosts(lane) + cost);
        along_x += incoming * SlopeX(taps, windows_[lane].fraction_y);
        along_y += incoming * SlopeY(taps, windows_[lane].fraction_x);
      });
      out[2 * BatchPixel(lane)] += g.scale * LevelScale(level_.shift_x) * Sum(along_x);
      out[2 * BatchPixel(lane) + 1] += g.scale * LevelScale(level_.shift_y) * Sum(along_y);
    }
  }

  // Adds the first map's gradient to the features.
  void AddFirstGradient(const float* gradient) {
    ForEachWeightedGroup(gradient, [&](int area) {
      for (int c = 0; c < g.first.padded_channels; c += kGathered) GatherChannels(c, area);
    });
  }

  void AddSecondGradient(const float* gradient, int begin, int end, float* packed) {
    ForEachWeightedGroup(gradient, [&](int area) {
      for (int c = begin; c < end; c += kLanes) ScatterChannels(c, area, packed);
    });
  }

 private:
  static constexpr int kGathered = kRegisters / 2;

  int MaxBoxArea() const {
    return kSums + std::min(g.rows + 1 + 2 * kGroupReach, g.first.height) *
                       std::min(g.columns + 1 + 2 * kGroupReach, g.first.width);
  }

  int BatchPixel(int lane) const { return n_ * g.first.pixels + pixels_[lane]; }
  int InFirst(int lane, int channel) const { return g.first.Offset(n_, pixels_[lane], channel); }
  int InCosts(int lane) const { return BatchPixel(lane) * g.PixelCosts() + level_costs_; }
  float* Feature(int channel) { return features_.data() + int64_t{channel} * kLanes; }
  float* Products(int pixel) { return products_.data() + pixel * kLanes; }
  float* Cells(int lane) { return cells_.data() + lane * g.Cells(); }  // column by column

  // Calls `body(lanes as bits, box)` for each group of windows, with the box's pixels in offsets_.
  template <class Body>
  void ForEachGroup(Body body) {
    unsigned pending = 0;
    for (int lane = 0; lane < lanes_; ++lane) pending |= !inside_[lane].IsEmpty() << lane;
    while (pending) {
      const int leader = __builtin_ctz(pending);
      unsigned members = 0;
      PixelBox box = inside_[leader];
      for (unsigned rest = pending; rest; rest &= rest - 1) {
        const int lane = __builtin_ctz(rest);
        const LookupWindow &own = windows_[lane], &lead = windows_[leader];
        if (!InOneGroup(own.top - lead.top, own.left - lead.left)) continue;
        box = box.Around(inside_[lane]);
        members |= 1 << lane;
      }
      int* offset = offsets_.data();
      for (int y = box.top; y < box.bottom; ++y) {
        for (int x = box.left; x < box.right; ++x) *offset++ = level_.Pixel(y, x) * kChunkChannels;
      }
      std::fill_n(offset, kSums, offset[-1]);
      body(members, box);
      pending &= ~members;
    }
  }

  // Calls `body(cell, its place among the products)` for the members' cells inside the level.
  template <class Body>
  void ForEachCell(unsigned members, const PixelBox& box, Body body) {
    const int row_step = box.Width() * kLanes;
    for (; members; members &= members - 1) {
      const int lane = __builtin_ctz(members);
      const PixelBox own = inside_[lane];
      const int rows = own.bottom - own.top;
      float* cell =
          Cells(lane) + (own.left - windows_[lane].left) * pitch_ + own.top - windows_[lane].top;
      float* product = Products((own.top - box.top) * box.Width() + own.left - box.left) + lane;
      for (int x = own.left; x < own.right; ++x, cell += pitch_, product += kLanes) {
#pragma GCC unroll 2
        for (int y = 0; y < rows; ++y) body(cell[y], product[y * row_step]);
      }
    }
  }

  // Calls `body(cost, taps, load, store)` for each vector of one pixel's costs at this level.
  template <class Body>
  FLOWOPS_INLINE void ForEachCost(int lane, Body body) {
    const int rows = g.rows, pitch = pitch_;
    const float* cells = Cells(lane);
    for (int x = 0, columns = g.columns; x < columns; ++x, cells += pitch) {
      ForEachVector(rows, [&](int y, auto load, auto store) {
        const Vec taps[4] = {load(cells + y), load(cells + y + pitch), load(cells + y + 1),
                             load(cells + y + pitch + 1)};
        body(x * rows + y, taps, load, store);
      });
    }
  }

  void MultiplyPixels(int begin) {
    const int64_t plane = int64_t{g.second.pixels} * kChunkChannels;
    const float* pixels[kSums];
    FLOWOPS_UNROLL for (int i = 0; i < kSums; ++i) {
      pixels[i] = second_ + g.second.Offset(n_, 0, 0) + offsets_[begin + i];
    }
    Vec sums[kSums] = {};
    const float *feature = Feature(0), *end = Feature(g.first.channels);
    for (; feature < end; feature += kChunkChannels * kLanes) {
      FLOWOPS_UNROLL for (int c = 0; c < kChunkChannels; ++c) {
        const Vec own = Load(feature + c * kLanes);
        FLOWOPS_UNROLL for (int i = 0; i < kSums; ++i) sums[i] += own * pixels[i][c];
      }
      FLOWOPS_UNROLL for (int i = 0; i < kSums; ++i) {
        pixels[i] += plane;
        __builtin_prefetch(pixels[i] + plane);
        asm("" : "+r"(pixels[i]));  // a shared index register would double the instructions
      }
    }
    FLOWOPS_UNROLL for (int i = 0; i < kSums; ++i) Store(Products(begin + i), sums[i]);
  }

  // The transpose of the blend: fills one pixel's cells with their gradients.
  void Spread(int lane, const float* incoming) {
    const float fx = windows_[lane].fraction_x, fy = windows_[lane].fraction_y, scale = g.scale;
    const int rows = g.rows, columns = g.columns;
    float* cells = Cells(lane);
    for (int y = 0; y <= rows; y += kLanes) {
      const int count = std::min(rows + 1 - y, kLanes);
      Vec previous{};
      for (int x = 0; x <= columns; ++x) {
        Vec column{};
        if (x < columns) {
          const float* from = incoming + x * rows + y;
          const Vec own = LoadFirst(from, std::min(rows - y, kLanes));
          const Vec above = y ? LoadFirst(from - 1, count) : ShiftUp(own);
          column = scale * (1 - fy) * own + scale * fy * above;
        }
        StoreFirst(cells + x * (rows + 1) + y, (1 - fx) * column + fx * previous, count);
        previous = column;
      }
    }
  }

  // Moves each value to the next lane, and 0 into the first.
  static FLOWOPS_INLINE Vec ShiftUp(Vec value) {
    Vec shifted{};
#ifdef __clang__
    FLOWOPS_UNROLL for (int i = 1; i < kLanes; ++i) shifted[i] = value[i - 1];
    return shifted;
#else
    IntVec pick{};
    FLOWOPS_UNROLL for (int i = 0; i < kLanes; ++i) pick[i] = kLanes - 1 + i;
    return __builtin_shuffle(shifted, value, pick);
#endif
  }

  // Calls `body(the box's area)` for each group, with the gradients of its products in place.
  template <class Body>
  void ForEachWeightedGroup(const float* gradient, Body body) {
    for (int lane = 0; lane < lanes_; ++lane) Spread(lane, gradient + InCosts(lane));
    ForEachGroup([&](unsigned members, const PixelBox& box) {
      std::fill_n(Products(0), (box.Area() + kSums) * kLanes, 0.0f);
      ForEachCell(members, box, [](float cell, float& product) { product = cell; });
      body(box.Area());
    });
  }

  void GatherChannels(int channel, int area) {
    const int64_t plane_size = int64_t{g.second.pixels} * kChunkChannels;
    const float *plane = second_ + g.second.Offset(n_, 0, channel), *weights = Products(0);
    Vec sums[kGathered] = {};
    for (int i = 0; i < area; ++i) {
      const float* pixel = plane + offsets_[i];
      asm("" : "+r"(pixel));
      __builtin_prefetch(pixel + plane_size);
      const Vec weight = Load(weights + i * kLanes);
      FLOWOPS_UNROLL for (int c = 0; c < kGathered; ++c) sums[c] += weight * pixel[c];
    }
    float* out = Feature(channel);
    FLOWOPS_UNROLL for (int c = 0; c < kGathered; ++c) {
      Store(out + c * kLanes, Load(out + c * kLanes) + sums[c]);
    }
  }

  void ScatterChannels(int channel, int area, float* packed) {
    Vec own[kLanes];
    FLOWOPS_UNROLL for (int i = 0; i < kLanes; ++i) own[i] = Load(first_ + InFirst(i, channel));
    constexpr int kPixels = kLanes > 8 ? kSums : kSums / 2;
    float* plane = packed + g.second.Offset(n_, 0, channel);
    const float* weights = Products(0);
    const int* offsets = offsets_.data();
    for (int begin = 0; begin < area; begin += kPixels, weights += kPixels * kLanes) {
      Vec sums[kPixels] = {};
      FLOWOPS_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
        FLOWOPS_UNROLL for (int i = 0; i < kPixels; ++i) {
          sums[i] += own[lane] * weights[i * kLanes + lane];
        }
      }
      FLOWOPS_UNROLL for (int i = 0; i < kPixels; ++i) {
        float* to = plane + offsets[begin + i];
        Store(to, Load(to) + sums[i]);
      }
    }
  }

  const LookupGeometry g;
  const float *first_, *second_, *coords_;
  const int pitch_;
  Floats features_, cells_, products_;
  std::vector<int> offsets_;
  int n_, lanes_, pixels_[kLanes], level_costs_;
  Level level_;
  LookupWindow windows_[kLanes];
  PixelBox inside_[kLanes];  // the part of each window that lies in the level
};

// For each tile calls `start`, then `body` at each level, then `finish`.
template <class Start, class Body, class Finish>
void ForEachTile(const LookupGeometry& g, const CpuCall& call, Start start, Body body,
                 Finish finish) {
  const auto run = [&](int64_t begin, int64_t end) {
    Tile tile(g, call);
    for (int index = begin; index < end; ++index) {
      tile.MoveTo(index);
      (tile.*start)();
      for (int level = 0; level < g.second.levels; ++level) {
        tile.SelectLevel(level);
        body(tile);
      }
      finish(tile);
    }
  };
  call.threads.ParallelFor(g.first.batch * TilesPerImage(g), CyclesPerTile(g), run);
}

template <class Body>
void ForEachProduct(const LookupGeometry& g, const CpuCall& call, Body body) {
  const auto multiply = [&](Tile& tile) {
    tile.Multiply();
    body(tile);
  };
  ForEachTile(g, call, &Tile::ReadFeatures, multiply, [](Tile&) {});
}

// A thread owns some channels of one level of one image, so the order of the sums is fixed.
void SecondGradient(const LookupGeometry& g, const CpuCall& call) {
  const int maps = g.second.batch * g.second.levels, chunks = g.second.Chunks();
  const int slices = std::min(chunks, CeilDiv(2 * call.threads.count, maps));
  float* out = call.outputs[1].as();
  const auto run = [&](int64_t begin, int64_t end) {
    Tile tile(g, call);
    for (int task = begin; task < end; ++task) {
      const int slice = task % slices, n = task / slices % g.second.batch;
      const int index = task / slices / g.second.batch;
      const int from = int64_t{chunks} * slice / slices * kChunkChannels;
      const int to = int64_t{chunks} * (slice + 1) / slices * kChunkChannels;
      const Level level = g.second.LevelAt(index);
      for (int c = from; c < to; c += kChunkChannels) {
        std::fill_n(out + g.second.Offset(n, level.start, c),
                    level.height * level.width * kChunkChannels, 0.0f);
      }
      for (int i = 0; i < TilesPerImage(g); ++i) {
        tile.MoveTo(n * TilesPerImage(g) + i);
        tile.SelectLevel(index);
        tile.AddSecondGradient(call.inputs[4].as(), from, to, out);
      }
    }
  };
  const int64_t cycles = CyclesPerTile(g) * TilesPerImage(g) / g.second.levels / slices;
  call.threads.ParallelFor(maps * slices, cycles, run);
}

}  // namespace
}  // namespace FLOWOPS_TARGET

using namespace FLOWOPS_TARGET;

template <>
void RunCpu<kTarget>(const CorrelationLookup& op, const CpuCall& call) {
  ForEachProduct(op.geometry, call, [&](Tile& tile) { tile.WriteCosts(call.outputs[0].as()); });
}

template <>
void RunCpu<kTarget>(const CorrelationLookupGrad& op, const CpuCall& call) {
  const LookupGeometry& g = op.geometry;
  const float* gradient = call.inputs[4].as();
  if (op.want_first) {
    ForEachTile(
        g, call, &Tile::ClearFeatures, [&](Tile& tile) { tile.AddFirstGradient(gradient); },
        [&](Tile& tile) { tile.WriteFeatures(call.outputs[0].as()); });
  }
  if (op.want_second) SecondGradient(g, call);
  if (op.want_coords) {
    float* out = call.outputs[2].as();
    std::fill_n(out, call.outputs[2].elements, 0.0f);
    ForEachProduct(g, call, [&](Tile& tile) { tile.AddCoordsGradient(gradient, out); });
  }
}

}  // namespace flowops

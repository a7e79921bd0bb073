// A tile is a few pixels of the first map whose windows lie together. Every pass is a small matrix
// product of a tile with the box around its windows, with a block of the result in registers.
#include "kernels/lookup/lookup.h"

#include <algorithm>
#include <numeric>

#include "kernels/lookup/cpu/quads.h"
#include "kernels/lookup/merged.h"
#include "kernels/lookup/volume.h"

namespace flowops {
namespace FLOWOPS_TARGET {
namespace {

// A larger tile would waste more products, and a smaller one would wait for its loads.
constexpr int kPixels = kRegisters / 4, kStripRows = 2;
constexpr int kTargets = kRegisters / 4;  // pixels of the box that are multiplied at once

int TilesPerImage(const LookupGeometry& g) { return CeilDiv(g.first.pixels, kPixels); }

// Each image's pixels, in the order of their windows' bins.
std::vector<int> SortWindows(const LookupGeometry& g, const CpuCall& call) {
  const WindowBins bins(g, kStripRows);
  const int pixels = g.first.pixels;
  std::vector<int> order(g.first.batch * pixels);
  call.threads.ParallelFor(g.first.batch, int64_t{40} * pixels, [&](int64_t begin, int64_t end) {
    for (int n = begin; n < end; ++n) {
      const float* xy = call.inputs[3].as() + 2 * n * pixels;
      const auto bin = [&](int pixel) { return bins.BinAround(xy[2 * pixel], xy[2 * pixel + 1]); };
      std::vector<int> starts(bins.Count() + 1);
      for (int pixel = 0; pixel < pixels; ++pixel) ++starts[bin(pixel) + 1];
      std::partial_sum(starts.begin(), starts.end(), starts.begin());
      for (int pixel = 0; pixel < pixels; ++pixel) order[n * pixels + starts[bin(pixel)]++] = pixel;
    }
  });
  return order;
}

int64_t CyclesPerTile(const LookupGeometry& g) {
  return int64_t{g.second.levels} * g.Cells() * (g.first.padded_channels + 16);
}

// One thread's view of a tile at a level, and the memory that it works in. The tile's pixels fill
// its first slots; in an image's last tile the rest repeat the first, and are given no weight.
class Tile {
 public:
  Tile(const LookupGeometry& geometry, const CpuCall& call, const int* order)
      : g(geometry),
        order_(order),
        first_(call.inputs[0].as()),
        second_(call.inputs[1].as()),
        coords_(call.inputs[3].as()),
        pitch_(g.rows + 1),
        max_area_(kTargets + std::min(g.rows + 1 + 2 * kGroupReach, g.second.height) *
                                 std::min(g.columns + 1 + 2 * kGroupReach, g.second.width)),
        features_(int64_t{g.first.padded_channels} * kPixels),
        cells_(g.Cells() * kPixels + kLanes),
        products_(max_area_ * kPixels + kLanes),
        offsets_(max_area_ + kLanes) {}

  void MoveTo(int index) {
    const int place = index % TilesPerImage(g) * kPixels;
    n_ = index / TilesPerImage(g);
    slots_ = std::min(kPixels, g.first.pixels - place);
    std::copy_n(order_ + n_ * g.first.pixels + place, slots_, pixels_);
    std::fill(pixels_ + slots_, pixels_ + kPixels, pixels_[0]);
  }

  void SelectLevel(int index) {
    level_ = g.second.LevelAt(index);
    level_costs_ = index * g.LevelCosts();
    for (int slot = 0; slot < slots_; ++slot) {
      const float* xy = coords_ + 2 * BatchPixel(slot);
      windows_[slot] = g.WindowAt(level_, xy[0], xy[1]);
      inside_[slot] = g.Clip(level_, windows_[slot].top, windows_[slot].left);
    }
  }

  // Interleaves the tile's features, four channels at a time.
  void ReadFeatures() {
    float* to = features_.data();
    for (int c = 0; c < g.first.padded_channels; c += kChunkChannels) {
      for (int slot = 0; slot < kPixels; ++slot) {
        const float* from = first_ + InFirst(slot, c);
        FLOWOPS_UNROLL for (int i = 0; i < kChunkChannels; i += 4) {
          Store(to + (c + i) * kPixels + 4 * slot, Load<Quad>(from + i));
        }
      }
    }
  }

  void Clear(float* packed) const {
    for (int c = 0; c < g.first.padded_channels; c += kLanes) {
      for (int slot = 0; slot < slots_; ++slot) Store(packed + InFirst(slot, c), Vec{});
    }
  }

  void WriteCosts(float* costs) {
    for (int slot = 0; slot < slots_; ++slot) {
      if (inside_[slot].IsEmpty()) std::fill_n(costs + InCosts(slot), g.LevelCosts(), 0.0f);
    }
    ForEachWindow([&](int slot, const float* cells, int pitch) {
      (g.rows <= 8 ? BlendColumns<Octet> : BlendColumns<Vec>)(g, windows_[slot], cells, pitch,
                                                              costs + InCosts(slot));
    });
  }

  // Reads up to a vector past the last cell.
  template <class V>
  static void BlendColumns(const LookupGeometry& g, const LookupWindow& window, const float* cells,
                           int pitch, float* costs) {
    const float fx = window.fraction_x, upper = g.scale * (1 - window.fraction_y),
                lower = g.scale * window.fraction_y;
    const int rows = g.rows, columns = g.columns;
    ForEachVector<V>(rows, [&](int y, auto, auto store) {
      const auto column = [&](int x) {
        return upper * Load<V>(cells + x * pitch + y) + lower * Load<V>(cells + x * pitch + y + 1);
      };
      V left = column(0);
      for (int x = 0; x < columns; ++x) {
        const V right = column(x + 1);
        store(costs + x * rows + y, (1 - fx) * left + fx * right);
        left = right;
      }
    });
  }

  void AddCoordsGradient(const float* gradient, float* out) {
    ForEachWindow([&](int slot, const float* cells, int pitch) {
      const float* incoming = gradient + InCosts(slot);
      Vec along_x{}, along_y{};
      for (int x = 0; x < g.columns; ++x, cells += pitch, incoming += g.rows) {
        ForEachVector(g.rows, [&](int y, auto load, auto) {
          const Vec taps[4] = {load(cells + y), load(cells + y + pitch), load(cells + y + 1),
                               load(cells + y + pitch + 1)};
          along_x += load(incoming + y) * SlopeX(taps, windows_[slot].fraction_y);
          along_y += load(incoming + y) * SlopeY(taps, windows_[slot].fraction_x);
        });
      }
      out[2 * BatchPixel(slot)] += g.scale * LevelScale(level_.shift_x) * Sum(along_x);
      out[2 * BatchPixel(slot) + 1] += g.scale * LevelScale(level_.shift_y) * Sum(along_y);
    });
  }

  void AddFirstGradient(const float* gradient, float* packed) {
    ForEachWeightedGroup(gradient, [&](int area) {
      for (int c = 0; c < g.first.padded_channels; c += 2 * kLanes) GatherChannels(c, area, packed);
    });
  }

  void AddSecondGradient(const float* gradient, int begin, int end, float* packed) {
    ForEachWeightedGroup(gradient, [&](int area) {
      for (int c = begin; c < end; c += 2 * kLanes) ScatterChannels(c, area, packed);
    });
  }

 private:
  static FLOWOPS_INLINE void Copy(float* to, const float* from, int count) {
    ForEachVector(count, [&](int i, auto load, auto store) { store(to + i, load(from + i)); });
  }

  int BatchPixel(int slot) const { return n_ * g.first.pixels + pixels_[slot]; }
  int InFirst(int slot, int channel) const { return g.first.Offset(n_, pixels_[slot], channel); }
  int InCosts(int slot) const { return BatchPixel(slot) * g.PixelCosts() + level_costs_; }
  // A window's cells and a box's products are both stored column by column, like the costs.
  float* Cells(int slot) { return cells_.data() + slot * g.Cells(); }
  float* Products(int slot) { return products_.data() + slot * max_area_; }

  // Calls `body(members as bits, box)` for each group of windows, with the box's pixels in
  // offsets_.
  template <class Body>
  void ForEachGroup(Body body) {
    unsigned pending = 0;
    for (int slot = 0; slot < slots_; ++slot) pending |= !inside_[slot].IsEmpty() << slot;
    while (pending) {
      const int leader = __builtin_ctz(pending);
      unsigned members = 0;
      PixelBox box = inside_[leader];
      for (unsigned rest = pending; rest; rest &= rest - 1) {
        const int slot = __builtin_ctz(rest);
        const LookupWindow &own = windows_[slot], &lead = windows_[leader];
        if (!WithinReach(own.top - lead.top, kGroupReach)) continue;
        if (!WithinReach(own.left - lead.left, kGroupReach)) continue;
        box = box.Around(inside_[slot]);
        members |= 1 << slot;
      }
      int* offset = offsets_.data();
      const int box_rows = box.bottom - box.top, step = level_.width * kChunkChannels;
      unsigned __attribute__((vector_size(sizeof(Vec)))) steps;  // its last lanes may wrap
      FLOWOPS_UNROLL for (int i = 0; i < kLanes; ++i) steps[i] = i;
      steps *= step;
      for (int x = box.left, top = level_.Pixel(box.top, x) * kChunkChannels; x < box.right;
           ++x, top += kChunkChannels, offset += box_rows) {
        for (int y = 0; y < box_rows; y += kLanes) {
          const auto column = steps + unsigned(top + y * step);
          std::memcpy(offset + y, &column, sizeof column);
        }
      }
      std::fill_n(offset, kTargets, offset[-1]);
      body(members, box);
      pending &= ~members;
    }
  }

  // Calls `body(cells, their products, count)` for each column of the members' windows.
  template <class Body>
  void ForEachColumn(unsigned members, const PixelBox& box, Body body) {
    const int box_rows = box.bottom - box.top, pitch = pitch_;
    for (; members; members &= members - 1) {
      const int slot = __builtin_ctz(members);
      const PixelBox own = inside_[slot];
      float* cells =
          Cells(slot) + (own.left - windows_[slot].left) * pitch + own.top - windows_[slot].top;
      float* products = Products(slot) + (own.left - box.left) * box_rows + own.top - box.top;
      for (int x = own.left; x < own.right; ++x, cells += pitch, products += box_rows) {
        body(cells, products, own.bottom - own.top);
      }
    }
  }

  // Calls `body(slot, its cells, their pitch)` for each window that meets the level.
  template <class Body>
  FLOWOPS_INLINE void ForEachWindow(Body body) {
    ForEachGroup([&](unsigned members, const PixelBox& box) {
      for (int i = 0; i < box.Area(); i += kTargets) MultiplyTargets(i);
      const int box_rows = box.bottom - box.top;
      for (; members; members &= members - 1) {
        const int slot = __builtin_ctz(members);
        const PixelBox own = inside_[slot];
        const bool whole = own.Area() == g.Cells();
        if (!whole) {
          std::fill_n(Cells(slot), g.Cells(), 0.0f);
          ForEachColumn(1 << slot, box, [](float* cells, float* products, int count) {
            Copy(cells, products, count);
          });
        }
        const float* in_box = Products(slot) + (own.left - box.left) * box_rows + own.top - box.top;
        body(slot, whole ? in_box : Cells(slot), whole ? box_rows : pitch_);
      }
    });
  }

  void MultiplyTargets(int begin) {
    constexpr int kVectors = kPixels / kQuads;
    const int64_t plane = int64_t{g.second.pixels} * kChunkChannels;
    const float* targets[kTargets];
    FLOWOPS_UNROLL for (int i = 0; i < kTargets; ++i) {
      targets[i] = second_ + g.second.Offset(n_, 0, 0) + offsets_[begin + i];
    }
    // With few channels, the pixels that the next tile will add.
    const int64_t ahead = g.first.channels > 64 ? 2 * plane : kPixels * kChunkChannels;
    Vec sums[kVectors][kTargets] = {};
    const float *own = features_.data(), *end = own + int64_t{g.first.channels} * kPixels;
    for (int64_t at = 0; own < end; own += kChunkChannels * kPixels, at += plane) {
      FLOWOPS_UNROLL for (int c = 0; c < kChunkChannels; c += 4) {
        FLOWOPS_UNROLL for (int i = 0; i < kTargets; ++i) {
          if (c == 0) __builtin_prefetch(targets[i] + at + ahead);
          const Vec target = RepeatQuad(targets[i] + at + c);
          FLOWOPS_UNROLL for (int v = 0; v < kVectors; ++v) {
            sums[v][i] += target * Load(own + c * kPixels + v * kLanes);
          }
        }
      }
    }
    FLOWOPS_UNROLL for (int v = 0; v < kVectors; ++v) {
      FLOWOPS_UNROLL for (int i = 0; i < kTargets; i += 4) {
        const Vec* four = sums[v] + i;
        StoreQuads(Products(v * kQuads) + begin + i, max_area_,
                   AddPairs(AddPairs(four[0], four[1]), AddPairs(four[2], four[3])));
      }
    }
  }

  // The transpose of the blend: fills one pixel's cells with their gradients.
  void Spread(int slot, const float* incoming) {
    const float fx = windows_[slot].fraction_x, fy = windows_[slot].fraction_y, scale = g.scale;
    const int rows = g.rows, columns = g.columns;
    float* cells = Cells(slot);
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
    for (int slot = 0; slot < slots_; ++slot) Spread(slot, gradient + InCosts(slot));
    ForEachGroup([&](unsigned members, const PixelBox& box) {
      for (int slot = 0; slot < kPixels; ++slot) std::fill_n(Products(slot), box.Area(), 0.0f);
      ForEachColumn(members, box,
                    [](float* cells, float* products, int count) { Copy(products, cells, count); });
      body(box.Area());
    });
  }

  // These two take two vectors of channels.
  void GatherChannels(int channel, int area, float* packed) {
    const float* planes[2] = {second_ + g.second.Offset(n_, 0, channel),
                              second_ + g.second.Offset(n_, 0, channel + kLanes)};
    const int64_t next_planes = int64_t{g.second.pixels} * std::max(2 * kLanes, kChunkChannels);
    Vec sums[kPixels][2] = {};
    for (int i = 0; i < area; ++i) {
      for (const float* plane : planes) __builtin_prefetch(plane + offsets_[i] + next_planes, 0, 2);
      const Vec target[2] = {Load(planes[0] + offsets_[i]), Load(planes[1] + offsets_[i])};
      FLOWOPS_UNROLL for (int k = 0; k < 2 * kPixels; ++k) {
        sums[k / 2][k % 2] += Products(k / 2)[i] * target[k % 2];
      }
    }
    FLOWOPS_UNROLL for (int k = 0; k < 2 * kPixels; ++k) {
      float* to = packed + InFirst(k / 2, channel + k % 2 * kLanes);
      Store(to, Load(to) + sums[k / 2][k % 2]);
    }
  }

  void ScatterChannels(int channel, int area, float* packed) {
    float* planes[2] = {packed + g.second.Offset(n_, 0, channel),
                        packed + g.second.Offset(n_, 0, channel + kLanes)};
    Vec own[kPixels][2];
    const float* weights[kPixels];
    FLOWOPS_UNROLL for (int k = 0; k < 2 * kPixels; ++k) {
      own[k / 2][k % 2] = Load(first_ + InFirst(k / 2, channel + k % 2 * kLanes));
      weights[k / 2] = Products(k / 2);
    }
    const int* offsets = offsets_.data();
    for (int i = 0; i < area; ++i) {
      float* to[2] = {planes[0] + offsets[i], planes[1] + offsets[i]};
      Vec sums[2] = {};
      FLOWOPS_UNROLL for (int k = 0; k < 2 * kPixels; ++k) {
        sums[k % 2] += weights[k / 2][i] * own[k / 2][k % 2];
      }
      Store(to[0], Load(to[0]) + sums[0]);
      Store(to[1], Load(to[1]) + sums[1]);
    }
  }

  const LookupGeometry g;
  const int* order_;
  const float *first_, *second_, *coords_;
  const int pitch_, max_area_;
  Floats features_, cells_, products_;
  std::vector<int> offsets_;
  int n_, slots_, pixels_[kPixels], level_costs_;
  Level level_;
  LookupWindow windows_[kPixels];
  PixelBox inside_[kPixels];  // the part of each window that lies in the level
};

// For each tile calls `start`, then `body` at each level.
template <class Start, class Body>
void ForEachTile(const LookupGeometry& g, const CpuCall& call, const int* order, Start start,
                 Body body) {
  const auto run = [&](int64_t begin, int64_t end) {
    Tile tile(g, call, order);
    for (int index = begin; index < end; ++index) {
      tile.MoveTo(index);
      start(tile);
      for (int level = 0; level < g.second.levels; ++level) {
        tile.SelectLevel(level);
        body(tile);
      }
    }
  };
  call.threads.ParallelFor(g.first.batch * TilesPerImage(g), CyclesPerTile(g), run);
}

// A thread owns some channels of one level of one image, so the order of the sums is fixed.
void SecondGradient(const LookupGeometry& g, const CpuCall& call, const int* order) {
  const int maps = g.second.batch * g.second.levels,
            runs = g.second.padded_channels / kChannelMultiple;
  const int slices = std::min(runs, CeilDiv(2 * call.threads.count, maps));
  float* out = call.outputs[1].as();
  const auto run = [&](int64_t begin, int64_t end) {
    Tile tile(g, call, order);
    for (int task = begin; task < end; ++task) {
      const int slice = task % slices, n = task / slices % g.second.batch;
      const int index = task / slices / g.second.batch;
      const int from = int64_t{runs} * slice / slices * kChannelMultiple;
      const int to = int64_t{runs} * (slice + 1) / slices * kChannelMultiple;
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
  ForEachTile(
      op.geometry, call, SortWindows(op.geometry, call).data(),
      [](Tile& tile) { tile.ReadFeatures(); },
      [&](Tile& tile) { tile.WriteCosts(call.outputs[0].as()); });
}

template <>
void RunCpu<kTarget>(const CorrelationLookupGrad& op, const CpuCall& call) {
  const LookupGeometry& g = op.geometry;
  const float* gradient = call.inputs[4].as();
  const std::vector<int> order = SortWindows(g, call);
  if (op.want_first) {
    float* out = call.outputs[0].as();
    ForEachTile(
        g, call, order.data(), [&](Tile& tile) { tile.Clear(out); },
        [&](Tile& tile) { tile.AddFirstGradient(gradient, out); });
  }
  if (op.want_second) SecondGradient(g, call, order.data());
  if (op.want_coords) {
    float* out = call.outputs[2].as();
    std::fill_n(out, call.outputs[2].elements, 0.0f);
    ForEachTile(
        g, call, order.data(), [](Tile& tile) { tile.ReadFeatures(); },
        [&](Tile& tile) { tile.AddCoordsGradient(gradient, out); });
  }
}

// Only a GPU gains by the next ops. These kernels run a graph that was traced for one.

template <>
void RunCpu<kTarget>(const MergedLookupGrad& op, const CpuCall& call) {
  for (const Buffer& sums : call.outputs) std::fill_n(sums.as(), sums.elements, 0.0f);
  for (int read = 0; read < op.reads; ++read) {
    RunCpu<kTarget>(op.one_read, op.CallForRead(call, read, call.scratch));
    const float* from = static_cast<const float*>(call.scratch);
    for (const Buffer& sums : call.outputs) {
      for (int64_t i = 0; i < sums.elements; i += kLanes, from += kLanes) {
        Store(sums.as() + i, Load(sums.as() + i) + Load(from));
      }
    }
  }
}

template <>
void RunCpu<kTarget>(const VolumeKeys& op, const CpuCall& call) {
  const PyramidGeometry& g = op.second.geometry;
  const int columns = op.order.columns, bands = op.order.bands;
  float* to = call.outputs[0].as();
  for (int key = 0; key < g.batch * bands * columns; ++key) {
    const int pixel = op.order.Pixel(g, key / columns % bands, key % columns);
    for (int c = 0; c < g.padded_channels; c += kLanes, to += kLanes) {
      Store(to, pixel < 0 ? Vec{}
                          : Load(call.inputs[0].as() + g.Offset(key / columns / bands, pixel, c)));
    }
  }
}

template <>
void RunCpu<kTarget>(const VolumeFactor& op, const CpuCall& call) {
  const int chunks = op.packed[1], pixels = op.packed[2], channels = chunks * kChunkChannels;
  std::fill_n(call.outputs[0].as(), call.outputs[0].elements, 0.0f);
  for (int run = 0; run < call.inputs[0].elements / kChunkChannels; ++run) {
    const int64_t row = run / pixels / chunks * VolumeSide(pixels) + run % pixels;
    const float* from = call.inputs[0].as() + run * kChunkChannels;
    float* to =
        call.outputs[0].as() + row * op.kTerms * channels + run / pixels % chunks * kChunkChannels;
    for (int term = 0; term < op.kTerms; ++term, to += channels) {
      for (int c = 0; c < kChunkChannels; ++c) to[c] = op.Part(from[c], term == op.low_term);
    }
  }
}

template <>
void RunCpu<kTarget>(const VolumeLookup& op, const CpuCall& call) {
  RunCpu<kTarget, CorrelationLookup>(op, call);
}

}  // namespace flowops

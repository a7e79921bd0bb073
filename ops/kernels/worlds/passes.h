// The four passes of rendering. Each item of a pass owns what it writes.
#pragma once

#include "kernels/worlds/labels.h"
#include "kernels/worlds/shading.h"
#include "kernels/worlds/worlds.h"

namespace flowops::worlds {

// Pixels are numbered patch by patch, so that a warp's rays meet the same solids.
constexpr int kPatchWidth = 8, kPatchHeight = 4;

struct Job {
  struct Pixel {
    int picture, x, y;
    bool exists;
    int64_t index;  // within its picture
  };

  FLOWOPS_INLINE int64_t Area() const { return int64_t{settings.height} * settings.width; }
  FLOWOPS_INLINE int PatchColumns() const { return CeilDiv(settings.width, kPatchWidth); }
  FLOWOPS_INLINE int PatchRows() const { return CeilDiv(settings.height, kPatchHeight); }
  FLOWOPS_INLINE int64_t ItemsOfPicture() const {
    return int64_t{PatchColumns()} * PatchRows() * kPatchWidth * kPatchHeight;
  }
  FLOWOPS_INLINE Pixel PixelOf(int64_t item) const {
    const int patch = item / (kPatchWidth * kPatchHeight), row = patch / PatchColumns();
    const int x = patch % PatchColumns() * kPatchWidth + item % kPatchWidth;
    const int y = row % PatchRows() * kPatchHeight + item / kPatchWidth % kPatchHeight;
    return {row / PatchRows(), x, y, x < settings.width && y < settings.height,
            int64_t{y} * settings.width + x};
  }

  Settings settings;
  Atlas atlas;
  int time_count;
  const int* seeds;
  const float* times;
  Stage* stages;  // for each scene and time, as are the next two
  Strips* strips;
  float* frames;
  float* flow;
  int* sight;
};

struct SetStages {
  static constexpr int kCycles = 10000;
  static FLOWOPS_INLINE void Run(const Job& job, int64_t item) {
    const int stage = item / kSolids;
    SetStage(job.seeds[stage / job.time_count], job.settings,
             job.times[stage % job.time_count] * job.settings.motion, item % kSolids,
             job.stages[stage]);
  }
};

struct FillStrips {
  static constexpr int kCycles = 300, kItemsOfStage = kAxes * kStrips * kWords;
  static FLOWOPS_INLINE void Run(const Job& job, int64_t item) {
    const int stage = item / kItemsOfStage, axis = item / (kStrips * kWords) % kAxes;
    const int strip = item / kWords % kStrips, word = item % kWords;
    job.strips[stage].words[axis][strip][word] =
        SolidsInStrip(job.stages[stage], axis, strip, word);
  }
};

struct ShadePixels {
  static constexpr int kCycles = 3000;
  static FLOWOPS_INLINE void Run(const Job& job, int64_t item) {
    const Job::Pixel pixel = job.PixelOf(item);
    if (!pixel.exists) return;
    const int stage = pixel.picture;
    const uint32_t salt = Floor(1024 * job.times[stage % job.time_count]);
    const Vec3 colour =
        Shader(job.stages[stage], job.strips[stage], job.atlas).Pixel(pixel.x, pixel.y, salt);
    float* rgb = job.frames + 3 * (stage * job.Area() + pixel.index);
    rgb[0] = colour.x, rgb[1] = colour.y, rgb[2] = colour.z;
  }
};

struct LabelPixels {
  static constexpr int kCycles = 600;
  static FLOWOPS_INLINE void Run(const Job& job, int64_t item) {
    const Job::Pixel pixel = job.PixelOf(item);
    if (!pixel.exists) return;
    const int scene = pixel.picture, first = scene * job.time_count;
    const Landmark landmark = LandmarkAt(job.stages[first], job.strips[first], pixel.x, pixel.y);
    for (int stage = first + 1; stage < first + job.time_count; ++stage) {
      const Label label = Follow(landmark, pixel.x, pixel.y, job.stages[stage], job.strips[stage]);
      const int64_t at = (stage - scene - 1) * job.Area() + pixel.index;
      job.flow[2 * at] = label.dx, job.flow[2 * at + 1] = label.dy;
      job.sight[at] = label.sight;
    }
  }
};

// `for_each(pass, job, items)` runs a pass on every item, and only then the next pass.
template <class ForEach>
void Render(const RenderWorlds& op, const Call& call, ForEach for_each) {
  const int64_t count = op.scenes * op.times;
  Stage* stages = static_cast<Stage*>(call.scratch);
  const int side = op.settings.tile_side;
  const Job job{op.settings,
                {call.inputs[0].as(), side, static_cast<int>(Atlas::TexelsOf(side))},
                static_cast<int>(op.times),
                call.inputs[1].as<int>(),
                call.inputs[2].as(),
                stages,
                reinterpret_cast<Strips*>(stages + count),
                call.outputs[0].as(),
                call.outputs[1].as(),
                call.outputs[2].as<int>()};
  for_each(SetStages{}, job, count * kSolids);
  for_each(FillStrips{}, job, count * FillStrips::kItemsOfStage);
  for_each(ShadePixels{}, job, count * job.ItemsOfPicture());
  if (op.times > 1) for_each(LabelPixels{}, job, op.scenes * job.ItemsOfPicture());
}

}  // namespace flowops::worlds

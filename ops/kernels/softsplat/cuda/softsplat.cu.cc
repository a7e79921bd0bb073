// The forward pass: chooses among the kernels.
#include "kernels/softsplat/softsplat.h"

#include "core/kernel_choice.h"
#include "cuda/splat.h"
#include "kernels/softsplat/cuda/tile_splat.h"

namespace flowops {

template <>
void RunGpu(const Softsplat& op, const GpuCall& call) {
  constexpr int kLeastPixelsForTiles = 900'000;  // they cost less for a pixel, but more to start
  ChooseKernel({
      {"softsplat/tiles", op.FitsTiles(), op.grid.Pixels() >= kLeastPixelsForTiles,
       [&] { SplatByTiles(call, op.grid, op.rule); }},
      {"softsplat/sorted_cells", true, true,
       [&] { SplatOnGpu(call, op.grid, op.sources, op.rule); }},
  });
}

}  // namespace flowops

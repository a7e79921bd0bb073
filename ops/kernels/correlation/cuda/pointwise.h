// What a GPU kernel of pointwise correlation (a kernel and stride of 1, no padding) is given.
#pragma once

#include "cuda/cuda.h"
#include "cuda/divisor.h"
#include "kernels/correlation/correlation.h"

namespace flowops {

// Rows are counted through all the images of the batch.
struct RowRange {
  FLOWOPS_INLINE int Count() const { return end - begin; }
  FLOWOPS_INLINE bool Holds(int row) const { return Inside(row - begin, Count()); }

  int begin, end;
};

template <class T>
struct CostTensors {
  const T *first, *second;
  T* costs;  // starts at rows.begin
  RowRange rows;
};

// The gradient of `first` is a weighted sum of its partners in `second`, and the other way round.
template <class T>
struct GradientTensors {
  FLOWOPS_INLINE int Sides() const { return !!first_gradient + !!second_gradient; }
  FLOWOPS_INLINE bool IsOfSecond(int side) const { return side == 1 || !first_gradient; }
  FLOWOPS_INLINE const T* Partners(bool of_second) const { return of_second ? first : second; }
  FLOWOPS_INLINE T* Output(bool of_second) const {
    return of_second ? second_gradient : first_gradient;
  }

  const T *first, *second;
  const T* weights;  // the gradient of the costs, from weights_top on
  T *first_gradient, *second_gradient;
  int weights_top;
  RowRange rows;  // of the outputs
};

// Where one side's gradient finds its partners and their weights. Displacement i of an axis leads
// from a pixel to the partner that is shift + i * step further on. The weights of `second` are
// stored with its partners, in reverse order. Offsets wrap around on the way to those that exist.
struct Side {
  __device__ __forceinline__ Side(const CorrelationGeometry& g, bool of_second, int weights_top)
      : shift_y(of_second ? g.y.MirroredShift() : g.y.shift),
        shift_x(of_second ? g.x.MirroredShift() : g.x.shift),
        per_x(g.OutputChannels()),
        per_y(g.x.size * per_x),
        per_j(of_second ? g.x.step * per_x - g.groups : g.groups),
        per_i(of_second ? g.y.step * per_y - g.x.patch * g.groups : g.x.patch * g.groups),
        origin((of_second ? shift_y * per_y + (shift_x + 1) * per_x - g.groups : 0) -
               weights_top * per_y) {}

  __device__ __forceinline__ unsigned Weight(int row, int x, int i, int j) const {
    return origin + row * per_y + x * per_x + i * per_i + j * per_j;
  }

  const int shift_y, shift_x;
  const unsigned per_x, per_y, per_j, per_i, origin;
};

}  // namespace flowops

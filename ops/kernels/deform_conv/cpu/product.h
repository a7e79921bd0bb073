// A small matrix product, whose sums have a fixed order.
#pragma once

#include <algorithm>

#include "cpu/simd.h"

namespace flowops::FLOWOPS_TARGET {
namespace {

constexpr int kProductRows = 6, kProductVectors = kRegisters / 8;
constexpr int kProductDepth = 128;  // keeps a block of the right operand in the L1 cache

template <class T>
struct Matrix {
  T* data;
  int64_t pitch, step = 1;  // the distances between rows, and between columns
};

// left[rows x depth] * right[depth x columns]. Only the left operand may have a step other than 1.
struct Product {
  void Add() const { Multiply(true); }
  void Set() const { Multiply(false); }

  __attribute__((noinline)) void Multiply(bool adds) const {
    for (int first = 0; first < depth; first += kProductDepth, adds = true) {
      int column = 0;
      for (; columns - column >= kProductVectors * kLanes; column += kProductVectors * kLanes) {
        AddColumns<kProductVectors>(
            first, column, adds, [](const float* from) { return Load(from); },
            [](float* to, Vec value) { Store(to, value); });
      }
      for (; column < columns; column += kLanes) {
        const int count = std::min(kLanes, columns - column);
        AddColumns<1>(
            first, column, adds, [count](const float* from) { return LoadFirst(from, count); },
            [count](float* to, Vec value) { StoreFirst(to, value, count); });
      }
    }
  }

  template <int kVectors, class Read, class Write>
  FLOWOPS_INLINE void AddColumns(int first, int column, bool adds, Read load, Write store) const {
    const int end = first + std::min(kProductDepth, depth - first);
    for (int row = 0; row < rows; row += kProductRows) {
      const float* from[kProductRows];
      FLOWOPS_UNROLL for (int i = 0; i < kProductRows; ++i) {
        from[i] = left.data + std::min(row + i, rows - 1) * left.pitch;
      }
      Vec totals[kProductRows][kVectors] = {};
      for (int k = first; k < end; ++k) {
        Vec factors[kVectors];
        FLOWOPS_UNROLL for (int j = 0; j < kVectors; ++j) {
          factors[j] = load(right.data + k * right.pitch + column + j * kLanes);
        }
        FLOWOPS_UNROLL for (int i = 0; i < kProductRows * kVectors; ++i) {
          totals[i / kVectors][i % kVectors] +=
              from[i / kVectors][k * left.step] * factors[i % kVectors];
        }
      }
      FLOWOPS_UNROLL for (int i = 0; i < kProductRows; ++i) {
        if (row + i >= rows) break;
        FLOWOPS_UNROLL for (int j = 0; j < kVectors; ++j) {
          float* to = sums.data + (row + i) * sums.pitch + column + j * kLanes;
          store(to, adds ? load(to) + totals[i][j] : totals[i][j]);
        }
      }
    }
  }

  int rows, columns, depth;
  Matrix<const float> left, right;
  Matrix<float> sums;
};

}  // namespace
}  // namespace flowops::FLOWOPS_TARGET

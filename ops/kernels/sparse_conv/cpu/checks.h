// The named errors for bad CSR arrays, which only a CPU kernel can raise.
#pragma once

#include "kernels/sparse_conv/sparse_conv.h"

namespace flowops::FLOWOPS_TARGET {

inline void CheckRow(const SparseRows& csr, int row) {
  const int begin = csr.starts[row], end = csr.starts[row + 1];
  if (!csr.HasSoundRange(row)) {
    Refuse("row_starts must rise from 0 to the ", csr.count, " stored values, but row ", row,
           " runs from ", begin, " to ", end);
  }
  if (begin == end) return;
  const int* columns = csr.columns;
  int faults = columns[begin] < 0 || columns[end - 1] >= csr.width;
  for (int i = begin + 1; i < end; ++i) faults |= columns[i - 1] >= columns[i];
  if (!faults) return;

  int i = begin;
  while (csr.HasSoundColumn(row, i)) ++i;
  if (!Inside(columns[i], csr.width)) {
    Refuse("columns must be between 0 and ", csr.width - 1, ", but row ", row, " has ", columns[i]);
  }
  Refuse("columns must ascend within a row, but row ", row, " has ", columns[i], " after ",
         columns[i - 1]);
}

}  // namespace flowops::FLOWOPS_TARGET

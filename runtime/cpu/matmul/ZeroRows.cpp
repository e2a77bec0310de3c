// A row that counts shows that in its first element, so a dense matrix costs one read for each.
#include "ZeroRows.h"

#include "partita/runtime/cpu/Loops.h"

#include <algorithm>

namespace partita::runtime::cpu {

bool isZero(Matrix<const float> matrix) {
  constexpr Index piece = 8 * vectorLength;
  for (Index row = 0; row < matrix.rows; ++row)
    for (Index first = 0; first < matrix.columns; first += piece) {
      const float *values = &matrix(row, first);
      const Index count = lesser(piece, matrix.columns - first);
      std::uint32_t bits = 0;
      for (Index i = 0; i < count; ++i)
        bits |= bitCast<std::uint32_t>(values[i]);
      // The sign does not count.
      if (bits << 1 != 0)
        return false;
    }
  return true;
}

Picks findLiveRows(Matrix<const float> matrix, Matrix<float> cleared) {
  constexpr Index leastShare = 32;
  thread_local MatrixBuffer buffer;
  Index *list = buffer.shape<Index>(1, matrix.rows).data;
  Index suspects = 0;
  for (Index row = 0; row < matrix.rows; ++row)
    suspects += matrix(row, 0) == 0 ? 1 : 0;
  if (suspects * leastShare < matrix.rows)
    return {matrix.rows};
  forRanges(matrix.rows, grainFor(matrix.columns + cleared.columns), [=](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      list[row] = isZero(matrix.rowRange(row, 1)) ? -1 : row;
      if (list[row] < 0 && cleared.rows > 0)
        std::fill_n(&cleared(row, 0), cleared.columns, 0.0F);
    }
  });
  return {std::remove(list, list + matrix.rows, -1) - list, list};
}

} // namespace partita::runtime::cpu

// Lets a product that cannot skip rows work on copies of those that count.
#pragma once

#include "TileMatmul.h"
#include "ZeroRows.h"

namespace partita::runtime::cpu {

/// oneDNN generates code for each size, so rows of zeros round the sizes up.
constexpr Index gatheredRows(Picks rows) {
  return rows.list ? roundUp(rows.count, 32) : rows.count;
}

template <class T>
Matrix<const T> gather(Matrix<const T> matrix, Picks rows, MatrixBuffer &buffer) {
  if (!rows.list)
    return matrix.rowRange(rows.first, rows.count);
  const Matrix<T> dense = buffer.shape<T>(gatheredRows(rows), matrix.columns);
  for (Index row = 0; row < rows.count; ++row)
    std::copy_n(&matrix(rows[row], 0), matrix.columns, &dense(row, 0));
  fill(dense.rowRange(rows.count, dense.rows - rows.count), T{});
  return dense;
}

/// As `multiplyPacked`, for any types whose sums are floats.
template <class T, class Result>
void multiplyGathered(Matrix<const T> a, Matrix<const T> b, Matrix<Result> c, Picks rows,
                      Picks depths, bool accumulate) {
  constexpr Index deepest = 1024;
  thread_local MatrixBuffer left, right, buffer;
  const Matrix<float> sums = buffer.shape(gatheredRows(rows), c.columns);
  for (const Range layer : Cuts(depths.count, deepest)) {
    const Picks own = depths.part(layer);
    const Matrix<const T> factors =
        rows.list ? gather(a.columnRange(own.first, own.count), rows, left)
                  : gather(a.rowRange(rows.first, rows.count).transposed(), own, left).transposed();
    multiplyToFloats(factors, gather(b, own, right), sums, layer.first > 0);
  }
  for (Index row = 0; row < rows.count; ++row)
    forEach(c.columns, [=, from = &sums(row, 0), to = &c(rows[row], 0)](Index i) {
      to[i] = Result(from[i] + (accumulate ? static_cast<float>(to[i]) : 0));
    });
}

} // namespace partita::runtime::cpu

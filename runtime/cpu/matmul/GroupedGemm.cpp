// Multiplies each row by its group's matrix. Rows are sorted by group and gathered into tiles of a
// bounded size, which threads claim as they become free, since groups differ in size.
#include "Staging.h"
#include "TileMatmul.h"
#include "cpu/common/Cuts.h"
#include "cpu/common/Operations.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <span>

namespace partita::runtime::cpu {
namespace {

constexpr Index tileRows = 512, tileSide = 768;

/// The rows of each group, in their own order.
class SortedRows {
public:
  SortedRows(const GroupedGemm &call, const Index *indices)
      : starts(call.workspace), rows(starts + call.groups + 1) {
    const auto hasGroup = [&](Index row) {
      return indices[row] >= 0 && indices[row] < call.groups;
    };
    std::fill_n(starts, call.groups + 1, 0);
    for (Index row = 0; row < call.rows; ++row)
      if (hasGroup(row))
        ++starts[indices[row]];
    std::partial_sum(starts, starts + call.groups + 1, starts);
    // Each group's end moves down to its start as it is filled.
    for (Index row = call.rows - 1; row >= 0; --row)
      if (hasGroup(row))
        rows[--starts[indices[row]]] = row;
  }

  [[nodiscard]] std::span<const Index> of(Index group) const {
    return {rows + starts[group], rows + starts[group + 1]};
  }

private:
  Index *starts, *rows;
};

/// Runs `walk(isMine)` on each thread. All must ask `isMine()` about the same tiles in the same
/// order, and one of them gets each.
template <class Walk> void shareTiles(const GroupedGemm &call, const Walk &walk) {
  std::atomic<Index> unclaimed = 0;
  const Index elements = (call.rows + call.groups) * call.n * call.k;
  forRanges(greater(elements / matmulsPerTask, 1), 1, [&](Index, Index) {
    Index tile = 0, claimed = -1;
    walk([&] {
      if (claimed < tile)
        claimed = unclaimed++;
      return tile++ == claimed;
    });
  });
}

/// Buffers take their largest size at once, so that no later step has to grow them.
template <class T>
Matrix<const T> gather(Matrix<const T> source, std::span<const Index> rows, MatrixBuffer &buffer) {
  const Index count = std::ssize(rows);
  // oneDNN generates code for each shape of a bfloat16 product, so there should be few.
  const Index padded = std::is_same_v<T, BFloat16> && count > fewRows ? roundUp(count, 32) : count;
  const Matrix<T> tile = buffer.shape<T>(tileRows, source.columns).rowRange(0, padded);
  for (Index row = 0; row < count; ++row)
    std::copy_n(&source(rows[row], 0), source.columns, &tile(row, 0));
  fill(tile.rowRange(count, padded - count), T{});
  return tile;
}

template <class T> Matrix<T> matrixOf(const GroupedGemm &call, T *b, Index group) {
  T *first = b + group * call.k * call.n;
  return call.transposed ? Matrix<T>{first, call.k, call.n, 1, call.k}
                         : Matrix<T>{first, call.k, call.n, call.n, 1};
}

thread_local MatrixBuffer leftBuffer, rightBuffer, sumBuffer;

template <class T, class Result>
void multiplyRows(Matrix<const T> a, std::span<const Index> rows, Matrix<const T> b,
                  Matrix<Result> c) {
  const Matrix<SumOf<T>> sums = sumBuffer.shape<SumOf<T>>(tileRows, c.columns);
  for (const auto [first, depth] : Cuts(a.columns, tileSide)) {
    const Matrix<const T> tile = gather(a.columnRange(first, depth), rows, leftBuffer);
    multiplyTile(tile, b.rowRange(first, depth), sums.rowRange(0, tile.rows), first > 0);
  }
  for (Index row = 0; row < std::ssize(rows); ++row)
    convert(&sums(row, 0), &c(rows[row], 0), c.columns);
}

/// Sums the outer products of some rows of `left` and `right`, and rounds once.
template <class T, class Result>
void sumOuterProducts(Matrix<const T> left, Matrix<const T> right, std::span<const Index> rows,
                      Matrix<Result> result, bool accumulate) {
  if (rows.empty()) {
    if (!accumulate)
      fill(result, Result{});
    return;
  }
  const auto addTo = [&](Matrix<SumOf<T>> sums) {
    for (const auto [first, count] : Cuts(std::ssize(rows), tileRows))
      multiplyTile(gather(left, rows.subspan(first, count), leftBuffer).transposed(),
                   gather(right, rows.subspan(first, count), rightBuffer), sums,
                   accumulate || first > 0);
  };
  if constexpr (isHalf<Result>) {
    const Matrix<float> sums = sumBuffer.shape(result.rows, result.columns);
    if (accumulate)
      copy(result, sums);
    addTo(sums);
    copy(sums, result);
  } else {
    addTo(result);
  }
}

} // namespace

void groupedGemm(const GroupedGemm &call, const void *a, const Index *indices, const void *b,
                 void *c) {
  const SortedRows sorted(call, indices);
  withMatmulTypes(call.operandType, call.resultType, [&]<class T, class Result>(T, Result) {
    const Matrix<const T> left{static_cast<const T *>(a), call.rows, call.k, call.k};
    const Matrix<Result> result{static_cast<Result *>(c), call.rows, call.n, call.n};
    for (Index row = 0; row < call.rows; ++row)
      if (indices[row] < 0 || indices[row] >= call.groups || call.k == 0)
        fill(result.rowRange(row, 1), Result{});
    if (call.k == 0)
      return;
    shareTiles(call, [&](const auto &isMine) {
      for (Index group = 0; group < call.groups; ++group)
        for (const auto [column, width] : Cuts(call.n, tileSide))
          for (const auto [first, count] : Cuts(std::ssize(sorted.of(group)), tileRows))
            if (isMine())
              multiplyRows(
                  left, sorted.of(group).subspan(first, count),
                  matrixOf(call, static_cast<const T *>(b), group).columnRange(column, width),
                  result.columnRange(column, width));
    });
  });
  checkMatmuls();
}

void groupedGemmGradient(const GroupedGemm &call, const void *a, const Index *indices,
                         const void *c, void *b, bool accumulate) {
  const SortedRows sorted(call, indices);
  withMatmulTypes(call.operandType, call.resultType, [&]<class T, class Result>(T, Result) {
    Matrix<const T> left{static_cast<const T *>(a), call.rows, call.k, call.k};
    Matrix<const T> right{static_cast<const T *>(c), call.rows, call.n, call.n};
    if (call.transposed)
      std::swap(left, right);
    shareTiles(call, [&](const auto &isMine) {
      for (Index group = 0; group < call.groups; ++group) {
        const Matrix<Result> result{static_cast<Result *>(b) + group * call.k * call.n,
                                    left.columns, right.columns, right.columns};
        for (const auto [row, height] : Cuts(result.rows, tileSide))
          for (const auto [column, width] : Cuts(result.columns, tileSide))
            if (isMine())
              sumOuterProducts(left.columnRange(row, height), right.columnRange(column, width),
                               sorted.of(group),
                               result.rowRange(row, height).columnRange(column, width), accumulate);
      }
    });
  });
  checkMatmuls();
}

} // namespace partita::runtime::cpu

// A piece of b stays in the first-level cache while it meets all rows of a, a tile at a time. Each
// tile asks for its share of the next piece, so that memory and arithmetic stay busy together.
#include "FewRows.h"

#include "cpu/common/Cuts.h"
#include "partita/runtime/cpu/Loops.h"

#include <algorithm>

namespace partita::runtime::cpu {
namespace {

/// A tile's sums take three quarters of the vector registers, or half of them if there are 16.
#ifdef __AVX512F__
constexpr Index lanes = 16, tileColumns = 6, tileVectors = 4;
#else
constexpr Index lanes = 8, tileColumns = 2, tileVectors = 2;
#endif
constexpr Index tileRows = 4, lineBytes = 64, longestDot = 768;
using Floats = Vector<float, lanes>;

template <class T> PARTITA_LOOP Floats load(const T *source) {
  Floats values;
  if constexpr (std::is_same_v<T, float>) {
    __builtin_memcpy(&values, source, sizeof(values));
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    Vector<std::uint16_t, lanes> bits;
    __builtin_memcpy(&bits, source, sizeof(bits));
    values = bitCast<Floats>(__builtin_convertvector(bits, Vector<std::uint32_t, lanes>) << 16);
  } else {
    PARTITA_UNROLLED
    for (Index lane = 0; lane < lanes; ++lane)
      values[lane] = static_cast<float>(source[lane]);
  }
  return values;
}

/// Fewer elements than a vector, and then zeros.
template <class T> Floats loadPart(const T *source, Index count) {
  T padded[lanes] = {};
  std::copy_n(source, count, padded);
  return load(padded);
}

/// Calls `body` with `count`, which is from 1 to `most`, as a constant.
template <Index most> PARTITA_SCALAR void withConstant(Index count, const auto &body) {
  if constexpr (most > 1)
    if (count < most)
      return withConstant<most - 1>(count, body);
  body(std::integral_constant<Index, most>());
}

/// Cache lines to ask for: `lines` of them at each step of a loop, from `next` on.
struct Lookahead {
  const char *next;
  Index lines;

  PARTITA_LOOP void advance() {
    for (Index line = 0; line < lines; ++line, next += lineBytes)
      __builtin_prefetch(next, 0, 2);
  }
};

// If b is column-major, each element of c is a dot product of two runs of memory.

template <Index rows, Index columns, class T>
void dotTile(Matrix<const float> a, Matrix<const T> b, Matrix<float> c, bool accumulate,
             Lookahead &upcoming) {
  Floats sums[rows][columns] = {};
  const auto add = [&](const auto &take) __attribute__((always_inline)) {
    Floats left[rows];
    PARTITA_UNROLLED
    for (Index row = 0; row < rows; ++row)
      left[row] = take(a.data + row * a.rowStride);
    PARTITA_UNROLLED
    for (Index column = 0; column < columns; ++column) {
      const Floats right = take(b.data + column * b.columnStride);
      PARTITA_UNROLLED
      for (Index row = 0; row < rows; ++row)
        sums[row][column] += left[row] * right;
    }
  };
  Lookahead ahead = upcoming;
  Index k = 0;
  for (; k + lanes <= a.columns; k += lanes) {
    ahead.advance();
    add([k](const auto *run) { return load(run + k); });
  }
  upcoming = ahead;
  if (k < a.columns)
    add([&](const auto *run) { return loadPart(run + k, a.columns - k); });
  PARTITA_UNROLLED
  for (Index row = 0; row < rows; ++row) {
    PARTITA_UNROLLED
    for (Index column = 0; column < columns; ++column) {
      float &target = c.data[row * c.rowStride + column];
      target = combineElements<Sum<float>>(sums[row][column]) + (accumulate ? target : 0);
    }
  }
}

template <class T>
void multiplyByDots(Matrix<const float> a, Matrix<const T> b, Matrix<float> c, bool accumulate) {
  const Index lines =
      divideUp(tileColumns * lanes * Index{sizeof(T)}, lineBytes * divideUp(a.rows, tileRows));
  const Cuts depths(a.columns, longestDot);
  for (Index column = 0; column < b.columns; column += tileColumns) {
    const Matrix<const T> piece = b.columnRange(column, lesser(tileColumns, b.columns - column));
    Lookahead upcoming{reinterpret_cast<const char *>(piece.data + tileColumns * b.columnStride),
                       column + tileColumns < b.columns ? lines : 0};
    for (const auto [first, depth] : depths)
      for (Index row = 0; row < a.rows; row += tileRows)
        withConstant<tileRows>(a.rows - row, [&](auto rows) {
          withConstant<tileColumns>(piece.columns, [&](auto columns) {
            dotTile<rows, columns>(a.rowRange(row, rows).columnRange(first, depth),
                                   piece.rowRange(first, depth),
                                   c.rowRange(row, rows).columnRange(column, columns),
                                   accumulate || first > 0, upcoming);
          });
        });
  }
}

// If b is row-major, each row of c is a weighted sum of its rows.

/// Memory is fastest in few runs at a time, and arithmetic in deep pieces.
constexpr Index streamDepth = 4, pieceDepth = 16, pieceColumns = tileVectors * lanes;

/// `b` has the columns of a whole piece, and so has `c`. Of the rows that lie `ahead` elements
/// further on, it asks for every `period`-th from `phase`.
template <Index rows, class T>
void sumTile(Matrix<const float> a, Matrix<const T> b, Matrix<float> c, bool accumulate,
             Index ahead, Index phase, Index period) {
  Floats sums[rows][tileVectors] = {};
  PARTITA_UNROLLED
  for (Index at = 0; at < rows * tileVectors; ++at)
    if (accumulate)
      sums[at / tileVectors][at % tileVectors] =
          load(c.data + at / tileVectors * c.rowStride + at % tileVectors * lanes);
  for (Index k = 0; k < b.rows; ++k) {
    const T *run = b.data + k * b.rowStride;
    if (k == phase) {
      phase += period;
      Lookahead{reinterpret_cast<const char *>(run + ahead),
                divideUp(pieceColumns * sizeof(T), lineBytes)}
          .advance();
    }
    PARTITA_UNROLLED
    for (Index vector = 0; vector < tileVectors; ++vector) {
      const Floats right = load(run + vector * lanes);
      PARTITA_UNROLLED
      for (Index row = 0; row < rows; ++row)
        sums[row][vector] += a.data[row * a.rowStride + k] * right;
    }
  }
  PARTITA_UNROLLED
  for (Index at = 0; at < rows * tileVectors; ++at)
    __builtin_memcpy(c.data + at / tileVectors * c.rowStride + at % tileVectors * lanes,
                     &sums[at / tileVectors][at % tileVectors], sizeof(Floats));
}

template <class T>
void sumPiece(Matrix<const float> a, Matrix<const T> b, Matrix<float> c, bool accumulate,
              Index ahead) {
  for (Index row = 0; row < a.rows; row += tileRows)
    withConstant<tileRows>(a.rows - row, [&](auto rows) {
      sumTile<rows>(a.rowRange(row, rows), b, c.rowRange(row, rows), accumulate, ahead,
                    row / tileRows, divideUp(a.rows, tileRows));
    });
}

/// A narrower piece is padded with zeros.
template <class T>
void sumEdge(Matrix<const float> a, Matrix<const T> b, Matrix<float> c, bool accumulate) {
  T right[pieceDepth][pieceColumns] = {};
  float sums[fewRows][pieceColumns];
  for (Index k = 0; k < b.rows; ++k)
    std::copy_n(&b(k, 0), b.columns, right[k]);
  for (Index row = 0; row < c.rows && accumulate; ++row)
    std::fill(std::copy_n(&c(row, 0), c.columns, sums[row]), std::end(sums[row]), 0);
  sumPiece<T>(a, {right[0], b.rows, pieceColumns, pieceColumns},
              {sums[0], c.rows, pieceColumns, pieceColumns}, accumulate, 0);
  for (Index row = 0; row < c.rows; ++row)
    std::copy_n(sums[row], c.columns, &c(row, 0));
}

template <class T>
void multiplyBySums(Matrix<const float> a, Matrix<const T> b, Matrix<float> c, bool accumulate) {
  const Index step = a.rows <= tileRows ? streamDepth : pieceDepth;
  for (Index first = 0; first < b.rows; first += step) {
    const Index depth = lesser(step, b.rows - first);
    const Index ahead = first + depth < b.rows ? depth * b.rowStride : 0;
    for (Index column = 0; column < b.columns; column += pieceColumns) {
      const Index width = lesser(pieceColumns, b.columns - column);
      const Matrix<const T> piece = b.rowRange(first, depth).columnRange(column, width);
      if (width == pieceColumns)
        sumPiece(a.columnRange(first, depth), piece, c.columnRange(column, width),
                 accumulate || first > 0, ahead);
      else
        sumEdge(a.columnRange(first, depth), piece, c.columnRange(column, width),
                accumulate || first > 0);
    }
  }
}

/// One tile of rows is bound by memory alone. Its factors stay in registers while b streams past,
/// without gaps, in whole vectors and `streamDepth` rows at a time.
template <Index rows, class T>
void multiplyByStreams(Matrix<const float> a, Matrix<const T> b, Matrix<float> c, bool accumulate) {
  for (Index first = 0; first < b.rows; first += streamDepth) {
    float factors[rows][streamDepth];
    for (Index row = 0; row < rows; ++row)
      std::copy_n(&a(row, first), streamDepth, factors[row]);
    const T *runs = &b(first, 0);
    Lookahead ahead{reinterpret_cast<const char *>(runs + streamDepth * b.rowStride),
                    streamDepth * lanes * sizeof(T) / lineBytes};
    for (Index column = 0; column < b.columns; column += lanes) {
      ahead.advance();
      PARTITA_UNROLLED
      for (Index row = 0; row < rows; ++row) {
        float *target = c.data + row * c.rowStride + column;
        Floats sum = accumulate || first > 0 ? load(target) : Floats{};
        PARTITA_UNROLLED
        for (Index k = 0; k < streamDepth; ++k)
          sum += factors[row][k] * load(runs + k * b.rowStride + column);
        __builtin_memcpy(target, &sum, sizeof(sum));
      }
    }
  }
}

} // namespace

template <class T>
void multiplyFewRows(Matrix<const float> a, Matrix<const T> b, Matrix<float> c, bool accumulate) {
  if (b.rowStride == 1)
    multiplyByDots(a, b, c, accumulate);
  else if (a.rows <= tileRows && b.rowStride == b.columns && b.columns % lanes == 0 &&
           b.rows % streamDepth == 0)
    withConstant<tileRows>(a.rows,
                           [&](auto rows) { multiplyByStreams<rows>(a, b, c, accumulate); });
  else
    multiplyBySums(a, b, c, accumulate);
}

template void multiplyFewRows(Matrix<const float>, Matrix<const float>, Matrix<float>, bool);
template void multiplyFewRows(Matrix<const float>, Matrix<const Half>, Matrix<float>, bool);
template void multiplyFewRows(Matrix<const float>, Matrix<const BFloat16>, Matrix<float>, bool);

} // namespace partita::runtime::cpu

// Cuts a batched matrix product into tiles for the threads.
#include "GatheredMatmul.h"
#include "cpu/common/LoopNest.h"
#include "cpu/common/Operations.h"
#include "partita/runtime/cpu/Math.h"

#include <numeric>

namespace partita::runtime::cpu {
namespace {

struct Tile {
  Index rows, columns;
};

/// Halves the result's longer side until the tiles can go round. Each tile packs its operands anew,
/// so small ones are made only when they are few, and none once `threads` can share them evenly. 0
/// stands for any number of threads. The longest side bounds the packing buffers.
Tile chooseTile(const Gemm &call, Index threads) {
  Tile tile{call.m, call.n};
  for (Index count = pointCount(call.batch);; count *= 2) {
    Index &longer = tile.rows > tile.columns ? tile.rows : tile.columns;
    const Index limit = count < 2 ? 64 : count < 8 ? 383 : count < 32 ? 768 : 1536;
    const bool isSmall = tile.rows * tile.columns * call.k < 2 * matmulsPerTask;
    const bool isShared = threads > 0 && count % threads == 0;
    if (longer <= limit || ((isSmall || isShared) && longer <= 1536))
      return tile;
    longer = roundUp(divideUp(longer, 2), vectorLength);
  }
}

/// Few rows are bound by memory, so every thread reads its share of b, however small.
Tile shareColumns(const Gemm &call) {
  constexpr Index widest = 1536;
  const Index count =
      roundUp(divideUp(call.n, widest), divideUp(threadCount(), pointCount(call.batch)));
  return {call.m, roundUp(divideUp(call.n, count), (call.b.row == 1 ? 1 : 4) * vectorLength)};
}

/// Calls `body(point, rows, columns)` for each tile of each product of the batch.
template <class Body> void forTiles(const Gemm &call, Tile tile, const Body &body) {
  const Index down = divideUp(call.m, tile.rows), across = divideUp(call.n, tile.columns);
  const Index grain =
      divideUp(matmulsPerTask, greater(tile.rows, fewRows) * tile.columns * greater(call.k, 1));
  forRanges(pointCount(call.batch) * down * across, grain, [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Index row = task % down * tile.rows, column = task / down % across * tile.columns;
      body(task / (down * across), Range{row, lesser(tile.rows, call.m - row)},
           Range{column, lesser(tile.columns, call.n - column)});
    }
  });
}

/// One product of a batch.
template <class A, class B, class Result> struct Product {
  Product(const Gemm &call, const A *left, const B *right, Result *result, Index point)
      : a{left + offsetOf(call.batch, point, call.a.batch), call.m, call.k, call.a.row,
          call.a.column},
        b{right + offsetOf(call.batch, point, call.b.batch), call.k, call.n, call.b.row,
          call.b.column},
        c{result + offsetOf(call.batch, point, call.c.batch), call.m, call.n, call.c.row} {}

  Matrix<const A> a;
  Matrix<const B> b;
  Matrix<Result> c;
};

template <class A, class B, class Result, class Multiply>
void multiplyBatch(const Gemm &call, const A *a, const B *b, Result *c, Tile tile,
                   const Multiply &multiplyOne) {
  forTiles(call, tile, [&](Index point, Range rows, Range columns) {
    const Product own(call, a, b, c, point);
    multiplyOne(own.a.rowRange(rows.first, rows.count),
                own.b.columnRange(columns.first, columns.count),
                own.c.rowRange(rows.first, rows.count).columnRange(columns.first, columns.count));
  });
}

/// Rows of zeros take no work.
template <class T, class Result>
void multiplyLive(const Gemm &call, const T *a, const T *b, Result *c, bool accumulate) {
  LiveTerms live{{call.m}, {call.k}};
  if (const Product only(call, a, b, c, 0); pointCount(call.batch) == 1) {
    live = findLiveTerms(only.a, only.b);
    if (!accumulate)
      clearDeadRows(only.c, live);
  }
  Gemm rest = call;
  rest.m = live.rows.count, rest.k = live.depths.count;
  if (rest.m == 0 || rest.k == 0)
    return;
  const auto multiplyTiles = [&](Index threads, const auto &multiplyOne) {
    forTiles(rest, chooseTile(rest, threads), [&](Index point, Range band, Range columns) {
      const Product own(call, a, b, c, point);
      multiplyOne(own.a, own.b.columnRange(columns.first, columns.count),
                  own.c.columnRange(columns.first, columns.count), live.rows.part(band),
                  live.depths, accumulate);
    });
  };
#ifdef PARTITA_PACKED_PRODUCT
  if constexpr (std::is_same_v<T, float>)
    if (!live.areAll() || beatsOneDnn(call.b.column))
      return multiplyTiles(threadCount(), [](auto... parts) { multiplyPacked(parts...); });
#endif
  if (live.areAll())
    multiplyBatch(call, a, b, c, chooseTile(call, 0),
                  [&](auto... tiles) { multiplyTile<T, Result>(tiles..., accumulate); });
  else
    multiplyTiles(0, multiplyGathered<T, Result>);
}

/// Only a program that was planned for GPUs has one. The product has been rounded by now.
template <class T> void applyEpilogue(const Gemm &call, T *c) {
  const auto *bias = static_cast<const T *>(call.epilogue.bias);
  auto *saved = static_cast<T *>(call.epilogue.preActivation);
  const EpilogueFunction activation = call.epilogue.activation;
  const auto tanh = [](float x) { return math::tanh(x); };
  forRanges(call.m, grainFor(call.n), [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row)
      for (Index column = 0, at = row * call.c.row; column < call.n; ++column, ++at) {
        const float sum = static_cast<float>(c[at]) + (bias ? static_cast<float>(bias[column]) : 0);
        if (activation == EpilogueFunction::GeluGradient) {
          c[at] = T(sum * geluSlope(static_cast<float>(saved[at]), tanh));
          continue;
        }
        if (saved)
          saved[at] = T(sum);
        c[at] = T(activation == EpilogueFunction::Gelu ? gelu(sum, tanh) : sum);
      }
  });
}

/// A float holds the product of two fp8 numbers exactly, and the scales are powers of two, so
/// nothing rounds but the sums.
template <class A, class B, class Result>
void multiplyFp8(const Gemm &call, const void *a, const void *b, void *c, bool accumulate) {
  const float scale = *call.fp8.aScale * *call.fp8.bScale;
  multiplyBatch(call, static_cast<const A *>(a), static_cast<const B *>(b),
                static_cast<Result *>(c), chooseTile(call, 0),
                [&](Matrix<const A> left, Matrix<const B> right, Matrix<Result> result) {
                  thread_local MatrixBuffer buffer;
                  const Matrix<float> sums = accumulate ? widen(result, buffer)
                                                        : buffer.shape(result.rows, result.columns);
                  multiplyWidened(left, right, sums, accumulate, scale);
                  copy(sums, result);
                });
}

void multiplyFp8(const Gemm &call, const void *a, const void *b, void *c, bool accumulate) {
  using enum ElementType;
  withStorageType<BF16, F32>("an fp8 product", call.resultType, [&]<class Result>(Result) {
    if (call.operandType == E5M2)
      multiplyFp8<Float8E5M2, Float8E4M3, Result>(call, a, b, c, accumulate);
    else if (call.fp8.bType == E5M2)
      multiplyFp8<Float8E4M3, Float8E5M2, Result>(call, a, b, c, accumulate);
    else
      multiplyFp8<Float8E4M3, Float8E4M3, Result>(call, a, b, c, accumulate);
  });
  checkMatmuls();
}

/// Threads that shared the columns of a row-major b would each read short runs of it. So very few
/// rows are multiplied with bands of b, whose number follows from the shape, and then added up.
Index bandCountOf(const Gemm &call) {
  constexpr Index mostRows = 4, mostBands = 8, leastDepth = 32;
  const bool suits = call.m <= mostRows && call.b.row > 1 && pointCount(call.batch) == 1 &&
                     call.k >= mostBands * leastDepth;
  return suits ? std::gcd(call.k, mostBands) : 1;
}

template <class T, class Result>
void multiplyInBands(const Gemm &call, const T *a, const T *b, Result *c, bool accumulate) {
  const Index count = bandCountOf(call);
  thread_local MatrixBuffer buffer;
  const Matrix<float> terms = buffer.shape(count * call.m, call.n);
  Gemm bands = call;
  bands.k /= count;
  bands.batch = {1, {count}};
  bands.a.batch = {bands.k * call.a.column};
  bands.b.batch = {bands.k * call.b.row};
  bands.c = {{call.m * terms.rowStride}, terms.rowStride, 1};
  multiplyBatch(bands, a, b, terms.data,
                count >= threadCount() ? Tile{call.m, call.n} : shareColumns(bands),
                [](auto... tiles) { multiplyTile<T, float>(tiles..., false); });
  for (Index row = 0; row < call.m; ++row) {
    float *sums = &terms(row, 0);
    Result *target = c + row * call.c.row;
    for (Index band = 1; band < count; ++band)
      forEach(call.n, [=, term = &terms(band * call.m + row, 0)](Index i) { sums[i] += term[i]; });
    forEach(call.n, [=](Index i) {
      target[i] = Result(sums[i] + (accumulate ? static_cast<float>(target[i]) : 0));
    });
  }
}

void multiplyMatrices(const Gemm &call, const void *a, const void *b, void *c, bool accumulate) {
  if (call.m == 0 || call.n == 0)
    return;
  if (isFp8(call.operandType))
    return multiplyFp8(call, a, b, c, accumulate);
  // Only our own products can have tiles that follow the number of threads, and keep their result.
  const bool hasFewRows = call.m <= fewRows && call.operandType != ElementType::F64;
  withMatmulTypes(call.operandType, call.resultType, [&]<class T, class Result>(T, Result) {
    const auto *left = static_cast<const T *>(a), *right = static_cast<const T *>(b);
    auto *result = static_cast<Result *>(c);
    if constexpr (!std::is_same_v<T, double>) {
      if (!hasFewRows && call.k > 0 && isWorthPacking(call.m, call.n))
        return multiplyLive(call, left, right, result, accumulate);
      if (bandCountOf(call) > 1)
        return multiplyInBands(call, left, right, result, accumulate);
    }
    multiplyBatch(call, left, right, result, hasFewRows ? shareColumns(call) : chooseTile(call, 0),
                  [&](auto... tiles) { multiplyTile<T, Result>(tiles..., accumulate); });
  });
  checkMatmuls();
}

} // namespace

void gemm(const Gemm &call, const void *a, const void *b, void *c, bool accumulate) {
  using enum ElementType;
  multiplyMatrices(call, a, b, c, accumulate);
  if (call.epilogue.bias || call.epilogue.activation != EpilogueFunction::None)
    withStorageType<F32, F16, BF16>("an epilogue", call.resultType,
                                    [&]<class T>(T) { applyEpilogue(call, static_cast<T *>(c)); });
}

} // namespace partita::runtime::cpu

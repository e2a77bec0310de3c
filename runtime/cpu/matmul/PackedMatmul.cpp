// A block of b is copied into panels, which stay in the second-level cache. A strip of a stays in
// the first while it meets each panel, and their product stays in registers.
#include "PackedMatmul.h"

#ifdef PARTITA_PACKED_PRODUCT

#include "Prefetcher.h"

#include <immintrin.h>

#include <algorithm>

namespace partita::runtime::cpu {
namespace {

/// A strip's sums take three quarters of the vector registers, and a block 3/8 of the smallest
/// second-level cache among such processors.
#ifdef __AVX512F__
constexpr Index lanes = 16, panelVectors = 4, blockElements = Index{96} << 10;
PARTITA_SCALAR __m512 multiplyAdd(__m512 a, __m512 b, __m512 c) { return _mm512_fmadd_ps(a, b, c); }
PARTITA_SCALAR __m512 splat(float value) { return _mm512_set1_ps(value); }
#else
constexpr Index lanes = 8, panelVectors = 2, blockElements = Index{48} << 10;
PARTITA_SCALAR __m256 multiplyAdd(__m256 a, __m256 b, __m256 c) { return _mm256_fmadd_ps(a, b, c); }
PARTITA_SCALAR __m256 splat(float value) { return _mm256_set1_ps(value); }
#endif
using Floats = Vector<float, lanes>;
constexpr Index stripRows = 6, panelColumns = panelVectors * lanes;
constexpr Index blockRows = 128 * stripRows, blockDepth = 256, blockColumns = 512;
/// Operands are packed with vectors of AVX.
constexpr Index packingLanes = 8;

PARTITA_SCALAR Floats load(const float *source) {
  Floats values;
  __builtin_memcpy(&values, source, sizeof(values));
  return values;
}

/// Selects the first `count` lanes.
__m256i firstLanes(Index count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/// Four columns of eight rows become a part of four rows of a panel.
void transposeFour(const float *source, Index stride, float *target) {
  __m256 rows[4];
  PARTITA_UNROLLED
  for (Index i = 0; i < 4; ++i)
    rows[i] = _mm256_loadu2_m128(source + (i + 4) * stride, source + i * stride);
  const __m256 low[] = {_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3])};
  const __m256 high[] = {_mm256_unpackhi_ps(rows[0], rows[1]),
                         _mm256_unpackhi_ps(rows[2], rows[3])};
  _mm256_store_ps(target, _mm256_shuffle_ps(low[0], low[1], 0x44));
  _mm256_store_ps(target + panelColumns, _mm256_shuffle_ps(low[0], low[1], 0xEE));
  _mm256_store_ps(target + 2 * panelColumns, _mm256_shuffle_ps(high[0], high[1], 0x44));
  _mm256_store_ps(target + 3 * panelColumns, _mm256_shuffle_ps(high[0], high[1], 0xEE));
}

/// A block of b in whole panels, each of which is row-major.
struct Panels {
  const float *data;
  Index panelStride, rowStride;
};

/// Zeros fill the last vector.
Panels packPanels(Matrix<const float> b, Picks depths) {
  // A block with few gaps suits the cache as it is.
  if (!depths.list && b.columnStride == 1 && b.columns % lanes == 0 &&
      depths.count * b.rowStride <= blockElements / 2)
    return {&b(depths.first, 0), panelColumns, b.rowStride};
  thread_local MatrixBuffer buffer;
  buffer.reserve(blockElements + blockColumns);
  // The extra line keeps the panels from competing for the same places in the cache.
  const Matrix<float> panels =
      buffer.shape(divideUp(b.columns, panelColumns), depths.count * panelColumns + vectorLength);
  const auto at = [&](Index k, Index column) {
    return &panels(column / panelColumns, k * panelColumns + column % panelColumns);
  };
  const Index fastColumns = b.columns / lanes * lanes;
  const Index fastDepth = b.columnStride == 1 ? depths.count : depths.count / 4 * 4;
  if (b.columnStride == 1) {
    for (Index k = 0; k < fastDepth; ++k) {
      const float *source = &b(depths[k], 0);
      for (Index column = 0; column < fastColumns; column += lanes)
        __builtin_memcpy(at(k, column), source + column, sizeof(Floats));
    }
  } else {
    for (Index column = 0; column < fastColumns; column += packingLanes) {
      const float *source = &b(depths.first, column);
      float *target = at(0, column);
      for (Index k = 0; k < fastDepth; k += 4)
        transposeFour(source + k, b.columnStride, target + k * panelColumns);
    }
  }
  for (Index k = fastColumns == b.columns ? fastDepth : 0; k < depths.count; ++k)
    for (Index column = k < fastDepth ? fastColumns : 0; column < roundUp(b.columns, lanes);
         ++column)
      *at(k, column) = column < b.columns ? b(depths[k], column) : 0;
  return {panels.data, panels.rowStride, panelColumns};
}

/// Each row of the result is a column-major strip of `a`, which is column-major too.
Matrix<const float> packStrips(Matrix<const float> a, Picks depths) {
  thread_local MatrixBuffer buffer;
  buffer.reserve(blockRows * blockDepth + blockRows / stripRows * vectorLength);
  const Matrix<float> strips =
      buffer.shape(divideUp(a.rows, stripRows), depths.count * stripRows + packingLanes);
  // Eight columns fill three cache lines. Each store's last two lanes are overwritten by the next.
  for (Index first = 0; first < depths.count; first += 8) {
    const Index count = lesser(8, depths.count - first);
    const float *columns[8];
    for (Index k = 0; k < count; ++k)
      columns[k] = &a(0, depths[first + k]);
    for (Index strip = 0; strip < strips.rows; ++strip) {
      const Index row = strip * stripRows;
      float *target = &strips(strip, first * stripRows);
      if (row + packingLanes <= a.rows)
        for (Index k = 0; k < count; ++k)
          _mm256_storeu_ps(target + k * stripRows, _mm256_loadu_ps(columns[k] + row));
      else
        for (Index k = 0; k < count; ++k)
          _mm256_storeu_ps(target + k * stripRows,
                           _mm256_maskload_ps(columns[k] + row, firstLanes(a.rows - row)));
    }
  }
  return strips;
}

struct Update {
  bool accumulate;
  float scale;
};

/// Where some rows of a and of c start.
struct Strip {
  const float *a[stripRows];
  float *c[stripRows];
  Index depth;
};

/// Keeps the compiler from deriving one address from another, which takes more instructions.
PARTITA_SCALAR void keepInRegister(const float *&address) { asm("" : "+r"(address)); }

/// Writes whole vectors of c, from `column` on.
template <int rows, int vectors, bool isPacked>
PARTITA_SCALAR void multiplyPanel(const Strip &strip, Index column, const float *panel,
                                  Index panelStride, Update update) {
  Floats sums[rows][vectors] = {};
  const float *factors[rows];
  PARTITA_UNROLLED
  for (int row = 0; row < rows; ++row) {
    PARTITA_UNROLLED
    for (Index last = vectors * lanes - 1; last >= 0; last -= vectorLength)
      __builtin_prefetch(strip.c[row] + column + last, 1);
    factors[row] = isPacked ? strip.a[0] + row : strip.a[row];
    if constexpr (!isPacked)
      keepInRegister(factors[row]);
  }
#pragma GCC unroll 4
  for (Index k = 0; k < strip.depth; ++k) {
    Floats right[vectors];
    PARTITA_UNROLLED
    for (int vector = 0; vector < vectors; ++vector)
      right[vector] = load(panel + k * panelStride + vector * lanes);
    PARTITA_UNROLLED
    for (int row = 0; row < rows; ++row) {
      const Floats factor = splat(factors[row][isPacked ? k * stripRows : k]);
      PARTITA_UNROLLED
      for (int vector = 0; vector < vectors; ++vector)
        sums[row][vector] = multiplyAdd(factor, right[vector], sums[row][vector]);
    }
  }
  PARTITA_UNROLLED
  for (int at = 0; at < rows * vectors; ++at) {
    float *target = strip.c[at / vectors] + column + at % vectors * lanes;
    const Floats sum = multiplyAdd(sums[at / vectors][at % vectors], splat(update.scale),
                                   update.accumulate ? load(target) : Floats{});
    __builtin_memcpy(target, &sum, sizeof(sum));
  }
}

/// For the last `width` columns, which are fewer than a panel's.
template <int rows, bool isPacked, int vectors = panelVectors>
void multiplyEdge(const Strip &strip, Index column, Index width, const float *panel,
                  Index panelStride, Update update) {
  if constexpr (vectors > 1)
    if (width <= (vectors - 1) * lanes)
      return multiplyEdge<rows, isPacked, vectors - 1>(strip, column, width, panel, panelStride,
                                                       update);
  // Masked stores are slow on some processors, so a ragged part of c is copied.
  const bool isRagged = width < vectors * lanes;
  float edge[rows][vectors * lanes];
  Strip staged = strip;
  for (int row = 0; row < rows && isRagged; ++row) {
    staged.c[row] = edge[row];
    std::fill(edge[row], std::end(edge[row]), 0.0F);
    if (update.accumulate)
      std::copy_n(strip.c[row] + column, width, edge[row]);
  }
  multiplyPanel<rows, vectors, isPacked>(staged, isRagged ? 0 : column, panel, panelStride, update);
  for (int row = 0; row < rows && isRagged; ++row)
    std::copy_n(edge[row], width, strip.c[row] + column);
}

/// What the products after this strip's will read.
struct Upcoming {
  Prefetcher strip, block;
};

template <bool isPacked, int rows = stripRows>
__attribute__((noinline)) void multiplyStrip(const Strip &strip, Index height, Index width,
                                             Panels panels, Update update, Upcoming &upcoming) {
  if constexpr (rows > 1)
    if (height < rows)
      return multiplyStrip<isPacked, rows - 1>(strip, height, width, panels, update, upcoming);
  const float *panel = panels.data;
  Index first = 0;
  for (; first + panelColumns <= width; first += panelColumns, panel += panels.panelStride) {
    upcoming.strip.advance();
    upcoming.block.advance();
    // A constant stride saves an instruction in twenty.
    if (panels.rowStride == panelColumns)
      multiplyPanel<rows, panelVectors, isPacked>(strip, first, panel, panelColumns, update);
    else
      multiplyPanel<rows, panelVectors, isPacked>(strip, first, panel, panels.rowStride, update);
  }
  if (first < width)
    multiplyEdge<rows, isPacked>(strip, first, width - first, panel, panels.rowStride, update);
}

/// As much of the product as a block's depth holds.
struct Layer {
  Matrix<const float> a;
  /// A column-major `a`, packed.
  Matrix<const float> strips;
  Picks rows, depths;
  Update update;
};

/// The part of a matrix from its first picked row on, which mostly holds the others.
Matrix<const float> around(Matrix<const float> matrix, Picks rows, Range range) {
  const Index count = lesser(range.count, rows.count - range.first);
  return count > 0 ? matrix.rowRange(rows[range.first], count) : matrix.rowRange(0, 0);
}

/// `next` is the block of b that will follow this one.
void multiplyBlock(const Layer &layer, Matrix<const float> b, Matrix<float> c,
                   Matrix<const float> next) {
  const auto &[a, strips, rows, depths, update] = layer;
  const Panels panels = packPanels(b, depths);
  const Index panelCount = divideUp(b.columns, panelColumns);
  // A small `a` is taken to be in the cache.
  const bool isFar = rows.count * depths.count > blockElements / 3;
  Upcoming upcoming{{}, {next, divideUp(rows.count, stripRows) * panelCount}};
  for (Index first = 0; first < rows.count; first += stripRows) {
    const Index height = lesser(stripRows, rows.count - first);
    Strip strip{.depth = depths.count};
    for (Index row = 0; row < height; ++row) {
      strip.a[row] =
          strips.data ? &strips(first / stripRows, 0) : &a(rows[first + row], depths.first);
      strip.c[row] = &c(rows[first + row], 0);
    }
    if (strips.data) {
      multiplyStrip<true>(strip, height, c.columns, panels, update, upcoming);
      continue;
    }
    if (isFar)
      upcoming.strip = {
          around(a.columnRange(depths.first, depths.count), rows, {first + height, stripRows}),
          panelCount};
    multiplyStrip<false>(strip, height, c.columns, panels, update, upcoming);
  }
}

/// `next` is the layer of b that will follow this one.
void multiplyLayer(Layer layer, Matrix<const float> b, Matrix<float> c, Matrix<const float> next) {
  if (layer.a.columnStride != 1)
    layer.strips = packStrips(layer.a.rowRange(layer.rows.first, layer.rows.count), layer.depths);
  const Matrix<const float> present = around(b, layer.depths, {0, layer.depths.count});
  const Index widest = lesser(blockElements / layer.depths.count, blockColumns) / panelColumns;
  const Index panelCount = divideUp(b.columns, panelColumns);
  const Index width = divideUp(panelCount, divideUp(panelCount, widest)) * panelColumns;
  for (Index first = 0; first < b.columns; first += width) {
    const Index own = lesser(width, b.columns - first), following = (first + own) % b.columns;
    multiplyBlock(layer, b.columnRange(first, own), c.columnRange(first, own),
                  (following == 0 ? next : present)
                      .columnRange(following, lesser(width, b.columns - following)));
  }
}

} // namespace

void multiplyPacked(Matrix<const float> a, Matrix<const float> b, Matrix<float> c, Picks rows,
                    Picks depths, bool accumulate, float scale) {
  // Only a column-major a is packed, and so needs a bound on its rows.
  for (const Range band : Cuts(rows.count, a.columnStride == 1 ? rows.count : blockRows))
    for (const auto [first, depth] : Cuts(depths.count, blockDepth))
      multiplyLayer(
          {a, {}, rows.part(band), depths.part({first, depth}), {accumulate || first > 0, scale}},
          b, c, around(b, depths, {first + depth, depth}));
}

} // namespace partita::runtime::cpu

#endif

// The float product for processors with AVX2 or AVX-512. oneDNN's sgemm often reads its operands
// where they lie, which halves its speed when rows are a multiple of 4 KiB apart, and it cannot
// skip rows.
#pragma once

#include "Matrix.h"
#include "cpu/common/Cuts.h"

#if defined(__AVX2__) && defined(__FMA__)
#define PARTITA_PACKED_PRODUCT
#endif

namespace partita::runtime::cpu {

/// Packing does not pay for a result that is nearly a vector.
constexpr bool isWorthPacking(Index rows, Index columns) { return lesser(rows, columns) > 8; }

/// With AVX-512, oneDNN is a little faster on whole operands, unless it has to transpose b.
constexpr bool beatsOneDnn([[maybe_unused]] Index bColumnStride) {
#ifdef __AVX512F__
  return bColumnStride != 1;
#else
  return true;
#endif
}

/// Some places along a dimension: `count` of a list, or else a run of them, from `first` on.
struct Picks {
  Index count;
  const Index *list = nullptr;
  Index first = 0;

  Index operator[](Index i) const { return list ? list[first + i] : first + i; }
  [[nodiscard]] Picks part(Range range) const { return {range.count, list, first + range.first}; }
};

/// As `multiply`, for some `rows` of a and c, and summing over some `depths`. A list of rows needs
/// a row-major a, and one of depths a column-major a and a row-major b. An element's sum does not
/// depend on which others are computed with it. Defined only with PARTITA_PACKED_PRODUCT.
void multiplyPacked(Matrix<const float> a, Matrix<const float> b, Matrix<float> c, Picks rows,
                    Picks depths, bool accumulate, float scale = 1);

} // namespace partita::runtime::cpu

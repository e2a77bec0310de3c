// Hands matrix products to oneDNN, unless the packed product is faster. For float, oneDNN's sgemm
// beats its matmul primitive on plain layouts.
#include "Matrix.h"

#include "PackedMatmul.h"
#include "partita/runtime/Error.h"
#include "partita/runtime/cpu/Loops.h"

#include <dnnl.hpp>

#include <atomic>

namespace partita::runtime::cpu {
namespace {

/// Products run where nothing may throw.
std::atomic<bool> hasFailed = false;

struct BlasLayout {
  char transposition;
  Index leadingDimension;
};

/// A dimension of size 1 may come with any stride.
template <class T> BlasLayout layoutOf(const Matrix<T> &matrix) {
  if (matrix.isRowMajor())
    return {'N', matrix.rowStride};
  if (matrix.transposed().isRowMajor())
    return {'T', matrix.columnStride};
  return matrix.rows == 1 ? BlasLayout{'N', matrix.columns} : BlasLayout{'T', matrix.rows};
}

template <class T>
dnnl::memory wrap(const Matrix<T> &matrix, dnnl::memory::data_type type,
                  const dnnl::engine &engine) {
  using Dims = dnnl::memory::dims;
  const auto [transposition, leading] = layoutOf(matrix);
  const Dims strides = transposition == 'N' ? Dims{leading, 1} : Dims{1, leading};
  return {{{matrix.rows, matrix.columns}, type, strides},
          engine,
          const_cast<std::remove_const_t<T> *>(matrix.data)};
}

bool hasBFloat16Matmuls() {
  constexpr unsigned needed = dnnl_cpu_isa_avx512_core_bf16;
  return (dnnl_get_effective_cpu_isa() & needed) == needed;
}

} // namespace

void *MatrixBuffer::grow(Index lineCount) {
  if (lineCount > std::ssize(lines))
    lines = std::vector<CacheLine>(lineCount);
  return lines.data();
}

void multiply(Matrix<const float> a, Matrix<const float> b, Matrix<float> c, bool accumulate,
              float scale) {
#ifdef PARTITA_PACKED_PRODUCT
  if (isWorthPacking(c.rows, c.columns) && beatsOneDnn(b.columnStride))
    return multiplyPacked(a, b, c, {a.rows}, {a.columns}, accumulate, scale);
#endif
  const BlasLayout left = layoutOf(a), right = layoutOf(b);
  if (dnnl_sgemm(left.transposition, right.transposition, c.rows, c.columns, a.columns, scale,
                 a.data, left.leadingDimension, b.data, right.leadingDimension, accumulate ? 1 : 0,
                 c.data, greater(c.rowStride, c.columns)) != dnnl_success)
    hasFailed = true;
}

/// oneDNN has no double product for CPUs. This one copies b a panel at a time into the first-level
/// cache, and keeps a row of the panel's sums in registers.
void multiply(Matrix<const double> a, Matrix<const double> b, Matrix<double> c, bool accumulate) {
  constexpr Index panelDepth = 128, panelWidth = 32;
  alignas(64) double panel[panelDepth][panelWidth] = {};
  for (Index first = 0; first < c.columns; first += panelWidth) {
    const Index width = lesser(panelWidth, c.columns - first);
    for (Index done = 0; done < a.columns; done += panelDepth) {
      const Index depth = lesser(panelDepth, a.columns - done);
      for (Index k = 0; k < depth; ++k)
        forEach(width, [&](Index j) { panel[k][j] = b(done + k, first + j); });
      for (Index row = 0; row < c.rows; ++row) {
        double sums[panelWidth] = {};
        for (Index k = 0; k < depth; ++k)
          forEach(panelWidth, [&](Index j) { sums[j] += a(row, done + k) * panel[k][j]; });
        double *target = &c(row, first);
        const bool adds = accumulate || done > 0;
        forEach(width, [&](Index j) { target[j] = adds ? target[j] + sums[j] : sums[j]; });
      }
    }
  }
}

bool tryMultiply(Matrix<const BFloat16> a, Matrix<const BFloat16> b, Matrix<float> c,
                 bool accumulate) {
  if (!hasBFloat16Matmuls())
    return false;
  try {
    using Type = dnnl::memory::data_type;
    static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    const dnnl::memory left = wrap(a, Type::bf16, engine), right = wrap(b, Type::bf16, engine),
                       result = wrap(c, Type::f32, engine);
    dnnl::post_ops afterwards;
    if (accumulate)
      afterwards.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(afterwards);
    // oneDNN caches the code that it generates for a description.
    const dnnl::matmul::primitive_desc description(engine, left.get_desc(), right.get_desc(),
                                                   result.get_desc(), attributes,
                                                   /*allow_empty=*/true);
    if (!description)
      return false;
    dnnl::stream stream(engine);
    dnnl::matmul(description)
        .execute(stream, {{DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}, {DNNL_ARG_DST, result}});
    stream.wait();
  } catch (const dnnl::error &) {
    hasFailed = true;
  }
  return true;
}

void checkMatmuls() {
  if (hasFailed.exchange(false))
    throw failure("oneDNN could not multiply two matrices",
                  "the machine may be out of memory; ONEDNN_VERBOSE=error gives the reason");
}

} // namespace partita::runtime::cpu

// One thread's product of two matrices, for each pair of operand and result types that calls name.
#pragma once

#include "FewRows.h"
#include "Staging.h"

#include <type_traits>

namespace partita::runtime::cpu {

/// Fewer multiplications than this pay for neither a thread nor a oneDNN primitive.
constexpr Index matmulsPerTask = Index{1} << 20;

/// What products of T are summed in.
template <class T> using SumOf = std::conditional_t<isHalf<T>, float, T>;

/// Calls `body(T{}, Result{})`.
template <class Body>
void withMatmulTypes(ElementType operandType, ElementType resultType, const Body &body) {
  using enum ElementType;
  withStorageType<F32, F64, F16, BF16>("a matrix product", operandType, [&]<class T>(T) {
    if (resultType == operandType)
      body(T{}, T{});
    else
      body(T{}, SumOf<T>{});
  });
}

template <class T> Matrix<float> widen(Matrix<T> source, MatrixBuffer &buffer) {
  if (source.columnStride != 1)
    return widen(source.transposed(), buffer).transposed();
  const Matrix<float> wide = buffer.shape(source.rows, source.columns);
  copy(source, wide);
  return wide;
}

template <class A, class B>
void multiplyWidened(Matrix<const A> a, Matrix<const B> b, Matrix<float> c, bool accumulate,
                     float scale = 1) {
  constexpr Index panelDepth = 256;
  thread_local MatrixBuffer left, right;
  for (Index done = 0; done < a.columns; done += panelDepth) {
    const Index depth = lesser(panelDepth, a.columns - done);
    multiply(widen(a.columnRange(done, depth), left), widen(b.rowRange(done, depth), right), c,
             accumulate || done > 0, scale);
  }
}

template <class T>
void multiplyToFloats(Matrix<const T> a, Matrix<const T> b, Matrix<float> c, bool accumulate) {
  thread_local MatrixBuffer buffer;
  if (c.rows <= fewRows)
    return multiplyFewRows(readFloats(a, buffer), b, c, accumulate);
  if constexpr (std::is_same_v<T, BFloat16>)
    if (c.rows * c.columns * a.columns >= matmulsPerTask && tryMultiply(a, b, c, accumulate))
      return;
  if constexpr (isHalf<T>)
    multiplyWidened(a, b, c, accumulate);
  else
    multiply(a, b, c, accumulate);
}

/// c = a b, or c += a b. c is not empty, and its columns are adjacent.
template <class T, class Result>
void multiplyTile(Matrix<const T> a, Matrix<const T> b, Matrix<Result> c, bool accumulate) {
  if (a.columns == 0) {
    if (!accumulate)
      fill(c, Result{});
  } else if constexpr (isHalf<Result>) {
    // Sums are rounded once, at the end.
    thread_local MatrixBuffer buffer;
    const Matrix<float> sums = accumulate ? widen(c, buffer) : buffer.shape(c.rows, c.columns);
    multiplyToFloats(a, b, sums, accumulate);
    copy(sums, c);
  } else if constexpr (std::is_same_v<Result, float>) {
    multiplyToFloats(a, b, c, accumulate);
  } else {
    multiply(a, b, c, accumulate);
  }
}

} // namespace partita::runtime::cpu

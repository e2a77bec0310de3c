// Compares matrix products of each type and layout with plain loops.
#include "Samples.h"
#include "cpu/common/Operations.h"
#include "partita/runtime/cpu/Threads.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

namespace partita::runtime::cpu {
namespace {

struct Sizes {
  Index m, n, k;
};

/// A batch of 2 x 3, where a repeats along the inner loop and b along the outer. Rows have gaps.
Gemm describe(ElementType operands, ElementType result, Sizes sizes, int transposition) {
  const auto [m, n, k] = sizes;
  const Index aSize = (m + 1) * (k + 1), bSize = (k + 1) * (n + 1), cSize = m * (n + 1);
  using Strides = MatrixStrides;
  const Strides a = transposition & 1 ? Strides{{aSize, 0}, 1, m} : Strides{{aSize, 0}, k + 1, 1};
  const Strides b = transposition & 2 ? Strides{{0, bSize}, 1, k + 1} : Strides{{0, bSize}, n, 1};
  return {operands, result, m, n, k, {2, {2, 3}}, a, b, {{3 * cSize, cSize}, n + 1, 1}};
}

template <class T, class Result>
void checkMatmul(const Gemm &call, bool accumulate, double resultUlp, double sumUlp) {
  const auto a = samples<T>(2 * call.a.batch[0], 1), b = samples<T>(3 * call.b.batch[1], 2);
  const auto before = accumulate ? samples<Result>(2 * call.c.batch[0], 3)
                                 : std::vector(2 * call.c.batch[0], Result(notANumber<float>));
  auto c = before, threaded = before;
  setThreadCount(1);
  gemm(call, a.data(), b.data(), c.data(), accumulate);
  setThreadCount(4);
  gemm(call, a.data(), b.data(), threaded.data(), accumulate);
  ASSERT_EQ(std::memcmp(c.data(), threaded.data(), c.size() * sizeof(Result)), 0);

  for (Index row = 0; row < pointCount(call.batch) * call.m; ++row) {
    const Index point = row / call.m, start = row * call.c.row;
    const T *left = &a[point / 3 * call.a.batch[0] + row % call.m * call.a.row];
    const T *right = &b[point % 3 * call.b.batch[1]];
    for (Index column = 0; column < call.n; ++column) {
      double sum = accumulate ? valueOf(before[start + column]) : 0;
      for (Index k = 0; k < call.k; ++k)
        sum += valueOf(left[k * call.a.column]) *
               valueOf(right[k * call.b.row + column * call.b.column]);
      ASSERT_NEAR(valueOf(c[start + column]), sum, resultUlp * std::abs(sum) + sumUlp * call.k);
    }
    ASSERT_EQ(std::memcmp(&c[start + call.n], &before[start + call.n], sizeof(Result)), 0);
  }
}

template <class T, class Result>
void checkAll(ElementType operands, ElementType result, double resultUlp, double sumUlp) {
  for (const Sizes sizes : {Sizes{1, 1, 1},
                            {1, 7, 5},
                            {7, 1, 5},
                            {5, 7, 1},
                            {4, 3, 0},
                            {65, 70, 300},
                            {12, 32, 9},
                            {800, 9, 10},
                            {130, 133, 140},
                            {17, 530, 21},
                            {3, 1700, 9},
                            {1, 48, 12},
                            {4, 64, 8},
                            {16, 200, 100},
                            {31, 77, 35},
                            {1600, 2, 3}})
    for (int variant = 0; variant < 8; ++variant) {
      SCOPED_TRACE(testing::Message()
                   << sizes.m << "x" << sizes.n << "x" << sizes.k << " #" << variant);
      checkMatmul<T, Result>(describe(operands, result, sizes, variant), variant & 4, resultUlp,
                             sumUlp);
    }
  // A single product of very few rows is cut along k.
  for (const Sizes sizes : {Sizes{3, 150, 264}, {2, 160, 288}})
    for (const bool accumulate : {false, true}) {
      Gemm single = describe(operands, result, sizes, 0);
      single.batch = {};
      checkMatmul<T, Result>(single, accumulate, resultUlp, sumUlp);
    }
}

using enum ElementType;

TEST(Gemm, Float) { checkAll<float, float>(F32, F32, 0x1p-23, 0x1p-23); }

/// With whole numbers, every order of the terms gives the same sum.
template <class T> void checkRowsOfZeros(ElementType type, Index size) {
  for (const Index period : {1, 3, 1000})
    for (int variant = 0; variant < 8; ++variant) {
      Gemm call{type, F32, size, size, size, {}, {{}, size, 1}, {{}, size, 1}, {{}, size, 1}};
      if (variant & 1)
        std::swap(call.a.row, call.a.column);
      std::vector<T> a(size * size), b(a.size());
      std::vector<float> c(a.size(), 7);
      for (Index at = 0; at < size * size; ++at) {
        // Some rows have nothing but their last element.
        const bool isDead = at / size % period < 2 && (at / size % 4 < 3 || at % size < size - 1);
        a[at] = T(isDead && !(variant & 2) ? -0.0F : static_cast<float>(at % 5 + 1));
        b[at] = T(isDead && (variant & 2) ? 0 : static_cast<float>(at % 7 + 1));
      }
      gemm(call, a.data(), b.data(), c.data(), variant & 4);
      for (Index at = 0; at < size * size; ++at) {
        double sum = variant & 4 ? 7 : 0;
        for (Index k = 0; k < size; ++k)
          sum += valueOf(a[at / size * call.a.row + k * call.a.column]) *
                 valueOf(b[k * size + at % size]);
        ASSERT_EQ(c[at], sum) << period << " #" << variant;
      }
    }
}

TEST(Gemm, RowsOfZerosChangeNoResult) {
  checkRowsOfZeros<float>(F32, 300);
  checkRowsOfZeros<BFloat16>(BF16, 200);
  checkRowsOfZeros<Half>(F16, 70);
}

TEST(Gemm, Double) { checkAll<double, double>(F64, F64, 0x1p-52, 0x1p-52); }
TEST(Gemm, Half) { checkAll<Half, Half>(F16, F16, 0x1p-11, 0x1p-23); }
TEST(Gemm, HalfToFloat) { checkAll<Half, float>(F16, F32, 0x1p-23, 0x1p-23); }
TEST(Gemm, BFloat16) { checkAll<BFloat16, BFloat16>(BF16, BF16, 0x1p-8, 0x1p-23); }
TEST(Gemm, BFloat16ToFloat) { checkAll<BFloat16, float>(BF16, F32, 0x1p-23, 0x1p-23); }

} // namespace
} // namespace partita::runtime::cpu

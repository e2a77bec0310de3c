// The product of a few rows and a large matrix, as in decoding. Packing the matrix would take as
// long as the product, so it is read once, where it lies, and in its own type.
#pragma once

#include "Matrix.h"

namespace partita::runtime::cpu {

constexpr Index fewRows = 32;

/// c = a b, or c += a b, for float, Half or BFloat16. No size is 0, and `a` and `c` are row-major.
/// An element's sum does not depend on which others are computed with it.
template <class T>
void multiplyFewRows(Matrix<const float> a, Matrix<const T> b, Matrix<float> c, bool accumulate);

} // namespace partita::runtime::cpu

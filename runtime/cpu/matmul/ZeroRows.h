// Finds the terms of a product that are not zero, such as the rows that are no padding.
#pragma once

#include "PackedMatmul.h"

namespace partita::runtime::cpu {

/// Of a row-major matrix.
bool isZero(Matrix<const float> matrix);

/// The rows of a row-major matrix that hold more than zeros, or all if that leaves out few. The
/// list lasts until the next call. The other rows of `cleared`, if it has any, become zeros.
Picks findLiveRows(Matrix<const float> matrix, Matrix<float> cleared = {});

} // namespace partita::runtime::cpu

// Rounds moments to fewer bits. A moment changes by less than one level in most steps, so rounding
// goes up or down at random, with the true value as its mean. `noise` is uniform in [0, 1).
#pragma once

#include "dialects/Graph/Builder.h"

namespace partita {

mlir::Value roundToBf16(Builder &b, mlir::Value value, mlir::Value noise);

/// The int8 codes for shares of a block's largest magnitude. They lie closer together near zero.
struct Levels {
  [[nodiscard]] mlir::Value shareOf(mlir::Value code) const;
  [[nodiscard]] mlir::Value codeOf(mlir::Value share, mlir::Value noise) const;

  Builder &b;
  /// A mean square has no sign and twice the range. It divides, so it is never rounded to zero.
  bool isSquare;
};

} // namespace partita

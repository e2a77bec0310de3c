// Cuts a stored axis of a weight into blocks that share a scale. They depend on the stored shape
// alone, so every plan and every file agrees on them.
#pragma once

#include "dialects/Graph/Builder.h"

namespace partita::graph {

/// The largest multiple of `unit` up to 64 that divides `size`. There is none below 8, where the
/// scales would take what the codes save.
std::optional<int64_t> blockSizeFor(int64_t size, int64_t unit = 1);

/// A state's shape with the elements of one block as a dimension. It keeps what it can of the
/// state's factors, so that shardings pass through a reshape between the two.
struct Blocks {
  Blocks(StateOp state, unsigned storedAxis, int64_t size);

  /// That of one number for each block.
  [[nodiscard]] Shape outerShape() const;
  /// Repeats such numbers along their blocks.
  [[nodiscard]] mlir::Value spread(Builder &b, mlir::Value numbers) const;

  Shape shape;
  unsigned dimension = 0;
};

/// Repeats a tensor along a new dimension.
mlir::Value repeat(Builder &b, mlir::Value input, unsigned dimension, int64_t times);

} // namespace partita::graph

// A copy of a value through which no gradient passes. It lasts from import to `differentiate`.
#pragma once

#include "dialects/Graph/Graph.h"

namespace partita::graph {

constexpr llvm::StringLiteral stopGradientName = "graph.stop_gradient";

/// `copysign(x, x)` is x in every bit, and unlike other identities it is never folded away.
inline mlir::Value stopGradient(mlir::OpBuilder &builder, mlir::Location location,
                                mlir::Value value) {
  auto copy = mlir::math::CopySignOp::create(builder, location, value, value);
  copy->setAttr(stopGradientName, builder.getUnitAttr());
  return copy;
}

inline bool isStopGradient(mlir::Operation *op) {
  return llvm::isa<mlir::math::CopySignOp>(op) && op->hasAttr(stopGradientName);
}

} // namespace partita::graph

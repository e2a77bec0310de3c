// How the ops in a kernel's body move as its loops count.
#pragma once

#include "dialects/Exec/Exec.h"

namespace partita::exec {

/// The strides of an op's view, or of the index that it counts. Nothing for plain arithmetic.
inline std::optional<Layout> walkOf(mlir::Operation *op) {
  if (auto index = llvm::dyn_cast<IndexOp>(op))
    return Layout{graph::Shape(llvm::cast<KernelOp>(op->getParentOp()).getLoops()),
                  graph::Shape(index.getStrides())};
  for (const mlir::Value operand : op->getOperands())
    if (llvm::isa<mlir::MemRefType>(operand.getType()))
      return Layout::of(operand);
  return std::nullopt;
}

/// Whether the walk ever leaves its first element.
inline bool moves(const Layout &walk) {
  return llvm::any_of(walk.collapsed().strides, [](int64_t stride) { return stride != 0; });
}

} // namespace partita::exec

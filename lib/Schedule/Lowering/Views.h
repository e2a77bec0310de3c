// Where each tensor of a function will lie: in a buffer, as a view of one, or nowhere at all.
#pragma once

#include "dialects/Exec/Exec.h"

namespace partita {

/// A tensor as strides over the dense buffer of `root`, which is no view.
struct Located {
  mlir::Value root;
  exec::Layout layout;
};

Located locate(mlir::Value value);
/// The strides that show the same elements in another shape, if there are any.
std::optional<exec::Layout> reshaped(const exec::Layout &layout, llvm::ArrayRef<int64_t> shape);

/// Where an operand lies within its concatenation, if that is dense.
exec::Layout partOf(graph::ConcatOp concat, unsigned operand);
/// The layout in which a matmul writes its result: dense, or as long runs of rows within the
/// concatenation that takes it.
exec::Layout resultLayoutOf(graph::ContractOp matmul);
bool writesIntoConcat(graph::ContractOp matmul);

/// Whether the op is a sum of matmuls, each of which can add itself to the one before.
bool sumsInPlace(mlir::Operation *op);
/// Whether the op runs inside a generated kernel.
bool isFusible(mlir::Operation *op);

/// Values so cheap that each kernel computes them for itself: constants, sequences, and arithmetic
/// on those and on the scalars that a step shares. Masks and random numbers are thus never stored,
/// and an update's coefficients need no kernel of their own.
class InlinedValues {
public:
  InlinedValues(mlir::func::FuncOp function, const mlir::SymbolTable &symbols);
  [[nodiscard]] bool contains(mlir::Value value) const { return values.contains(value); }
  /// Whether the function also writes the state, so that it matters when it is read.
  [[nodiscard]] bool isOverwritten(graph::LoadOp load) const {
    return writtenStates.contains(load.getStateAttr());
  }

private:
  llvm::DenseSet<mlir::Attribute> writtenStates;
  llvm::DenseSet<mlir::Value> values;
};

} // namespace partita

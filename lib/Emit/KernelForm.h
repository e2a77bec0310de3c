// Decides how a kernel runs: along its rows or across them, and in runs of which length.
#pragma once

#include "Runs.h"

namespace partita::emit {

class KernelForm {
public:
  /// In a batch, a sum is always shared among blocks.
  KernelForm(exec::KernelOp kernel, bool isBatched);

  /// The loops of a walk that pick a row, and those that run along it.
  [[nodiscard]] exec::Layout rowsOf(const exec::Layout &walk) const { return walk.part(0, outer); }
  [[nodiscard]] exec::Layout lineOf(const exec::Layout &walk) const {
    return walk.part(outer, walk.shape.size() - outer);
  }

  /// Whether the op is done for each element, and not once a row.
  [[nodiscard]] bool isAlongRow(mlir::Operation *op) const { return alongRow.contains(op); }
  /// Whether the op reads or writes a whole run at once.
  [[nodiscard]] bool isInRun(mlir::Operation *op) const;
  /// Whether counters and offsets stay so far below 2^31 that a grid's overhang does too.
  [[nodiscard]] bool fits32Bits() const;

  llvm::SmallVector<exec::CombineOp> combines;
  llvm::SmallVector<exec::WriteOp> elementWrites, rowWrites;
  /// If set, each of the kernel's rows is a column of the skeleton that runs it.
  bool byColumns = false;
  /// As the skeleton counts them.
  int64_t rows, columns;
  Runs runs;

private:
  [[nodiscard]] bool movesAlongRow(mlir::Operation *op) const;
  [[nodiscard]] bool readsAcrossRows() const;
  [[nodiscard]] std::optional<Walk> accessOf(mlir::Operation *op) const;

  mlir::Block &body;
  size_t outer;
  llvm::DenseSet<mlir::Operation *> alongRow;
};

} // namespace partita::emit

// Finds the dimensions of the forward pass's values that count samples.
#pragma once

#include "dialects/Graph/Graph.h"
#include "llvm/ADT/SetVector.h"

namespace partita {

class SampleDimensions {
public:
  /// The model may be flat, or a chain of calls. Where a file's fixed batch is repeated,
  /// `outermostOnly` follows just the copies.
  SampleDimensions(mlir::func::FuncOp model, const mlir::SymbolTable &symbols,
                   bool outermostOnly = false);

  /// Given that the value's dimensions are called a, b, c.
  [[nodiscard]] std::string lettersOf(mlir::Value value) const;
  /// The functions that the forward pass calls.
  [[nodiscard]] llvm::ArrayRef<mlir::func::FuncOp> blocks() const { return called.getArrayRef(); }

private:
  void follow(mlir::Operation *op);
  void followCall(graph::CallOp call);
  void followFactors(mlir::Operation *op);
  void pass(mlir::ValueRange from, mlir::ValueRange to);

  const mlir::SymbolTable &symbols;
  bool outermostOnly;
  llvm::SetVector<mlir::func::FuncOp> called;
  llvm::DenseSet<std::pair<mlir::Value, unsigned>> samples;
};

} // namespace partita

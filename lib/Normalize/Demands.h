// Which elements of each tensor can reach a result of the program.
#pragma once

#include "dialects/Graph/Builder.h"

namespace partita {

/// The elements at which a mask is true. Its dimension i is the tensor's `dimensions[i]`.
struct Rows {
  mlir::Value mask;
  graph::Shape dimensions;

  bool operator==(const Rows &) const = default;
};

/// A union of such sets, or else the whole tensor. Any finite number will do for the rest.
struct Demand {
  bool isWhole = false;
  llvm::SmallVector<Rows, 2> parts;

  static Demand whole() { return {true, {}}; }
  void add(const Demand &more);
};

/// Masks follow from the integer inputs alone. Those that it makes lie at the end of the function.
llvm::DenseMap<mlir::Value, Demand> findDemands(mlir::func::FuncOp function,
                                                const mlir::SymbolTable &symbols);

} // namespace partita

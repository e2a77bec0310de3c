// Which of a model's inputs each value of its chain depends on.
#pragma once

#include "dialects/Graph/Graph.h"

namespace partita::generation {

/// A value that depends on several has the last.
enum class Origin : uint8_t { Weights, Context, Tokens };

class Origins {
public:
  explicit Origins(const mlir::SymbolTable &symbols);

  [[nodiscard]] Origin of(mlir::Value value) const { return origins.lookup(value); }

private:
  void follow(mlir::func::FuncOp function, const mlir::SymbolTable &symbols);
  void raise(mlir::Value value, Origin origin);

  llvm::DenseMap<mlir::Value, Origin> origins;
  bool hasChanged = true;
};

} // namespace partita::generation

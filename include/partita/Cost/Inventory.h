// What a scheduled program runs in a step, counted and not timed.
#pragma once

#include "dialects/Exec/Exec.h"

namespace partita {

/// The calls for one node of the model, in all its instances, that have one implementation.
struct HeavyOp {
  std::string node;
  /// "matmul", "grouped matmul", "convolution" or "attention".
  llvm::StringRef kind;
  /// Null on a CPU.
  exec::ImplementationAttr implementation;
  double flops = 0;
};

/// The sum over one rank of each pipeline stage.
struct Inventory {
  explicit Inventory(mlir::ModuleOp scheduled);

  /// In the order of their first calls.
  std::vector<HeavyOp> heavyOps;
  /// Kernels and library calls. A batch of kernels counts once.
  double launches = 0;
  /// What they read and write, if each fetches an operand once.
  double bytes = 0;

  [[nodiscard]] double flops() const;
  [[nodiscard]] double tensorCoreShare() const;
};

/// One for each group of ranks that a pipeline rank is in, and one for a pipeline's messages.
int64_t communicatorCountOf(mlir::ModuleOp scheduled, int64_t pipelineRank);

} // namespace partita

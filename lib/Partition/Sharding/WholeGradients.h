// Spends spare memory on gradients that ZeRO would otherwise reduce in every micro-batch.
#pragma once

#include "dialects/Graph/Graph.h"

namespace partita {

/// The gradients to sum whole and reduce once a step, which together take at most `bytes`. Those
/// whose reduction has the least work to hide behind, such as an embedding's, come first.
llvm::DenseSet<mlir::Operation *> chooseWholeGradients(mlir::ModuleOp module, int64_t bytes);

} // namespace partita

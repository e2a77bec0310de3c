// Finds out whether a loss on one of a model's outputs would train what the user means.
#pragma once

#include "dialects/Graph/Graph.h"

#include "llvm/ADT/SetVector.h"

namespace partita {

/// A value of a flat model, and all that it is computed from.
llvm::SetVector<mlir::Value> sourcesOf(mlir::Value value);

/// Whether `other` looks like an answer of its own beside `trained`: it is of the same type, or
/// depends on a weight that would otherwise not learn.
bool isRival(mlir::Value other, mlir::Value trained, const mlir::SymbolTable &symbols);

/// For the loss of each copy of a fixed batch. Whether their mean is surely the loss of all samples
/// together, as it is for a plain mean, and not for a sum or a masked mean.
bool isPlainMean(mlir::Value losses);

} // namespace partita

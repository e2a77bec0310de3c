// The passes that turn a model into a training step, on whole-model shapes.
#pragma once

#include "dialects/Graph/Graph.h"
#include "mlir/Pass/Pass.h"
#include "partita/Plan/Job.h"

namespace partita {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "partita/Train/Passes.h.inc"

/// Copies a flat model that infers into one whose loss loads `reference`. They share inputs by
/// name. A teacher's tensors get `prefix`. Without one it is the same model, whose frozen tensors
/// are shared, and whose trained ones are held as they start.
mlir::LogicalResult attachReference(mlir::ModuleOp module, mlir::ModuleOp frozen,
                                    llvm::StringRef prefix);

/// Whether a flat model, with its loss if it has one, gives the same results for any order of a
/// batch's samples, up to rounding.
bool areSamplesInterchangeable(mlir::ModuleOp module);

} // namespace partita

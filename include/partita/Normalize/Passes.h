// The passes that bring an imported graph into the form that later phases rely on.
#pragma once

#include "dialects/Graph/Graph.h"
#include "mlir/Pass/Pass.h"

namespace partita {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "partita/Normalize/Passes.h.inc"

/// What the experts of all layers can be divided by, at most. 0 if a flat model has none.
int64_t expertCountOf(mlir::ModuleOp module);

/// These two take a model at its longest, and the same model at a shorter length. The first, on
/// flat models, has each element draw the random number that it would at the longest.
mlir::LogicalResult shareRandomNumbers(mlir::ModuleOp module, mlir::ModuleOp shorter);
/// The second, on whole steps, adds an entry that reads the start of each input, and pads its
/// outputs with zeros.
mlir::LogicalResult addShorterEntry(mlir::ModuleOp module, mlir::ModuleOp shorter, int64_t length);

/// What holds of every attention of a module, if it has any.
struct AttentionPattern {
  /// Whether no position sees a later one.
  bool isCausal = false;
  /// Whether a position sees only its own segment, and segments follow from the input
  /// `position_ids`.
  bool separatesRecords = false;
};
/// For a flat model, after `raise-attention`.
AttentionPattern attentionPatternOf(mlir::ModuleOp module);

} // namespace partita

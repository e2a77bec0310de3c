// Finds the samples and heads among the loops of an attention.
#pragma once

#include "dialects/Exec/Exec.h"

namespace partita {

/// Gives the call a batch of [samples, key heads] and rows of [heads of a group, positions], such
/// that query heads lie evenly apart and the log-sum-exp is dense. Fails if there is no such view.
mlir::LogicalResult restateAsHeads(exec::AttentionOp op);

} // namespace partita

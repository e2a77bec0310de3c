// Applies a checkpoint's adapters and masks to the weights that they belong to.
#pragma once

#include "Checkpoint.h"

namespace partita::exporter {

/// Whether the checkpoint has an adapter or a mask for the weight.
bool isAdapted(const Checkpoint &checkpoint, const std::string &weight);
/// Whether the checkpoint's `addition` has a shape that suits a weight of this one.
bool suitsWeight(const Checkpoint &checkpoint, const std::string &addition, model::Sizes shape);
/// Merges the adapter into `floats`, and then masks them.
llvm::Error applyAdditions(const Checkpoint &checkpoint, const std::string &weight,
                           std::string &floats);

} // namespace partita::exporter

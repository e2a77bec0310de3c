// Unequal devices take unequal numbers of a step's micro-batches. Every sum over samples stays the
// same, since it only has its terms in other places.
#pragma once

#include "partita/Plan/Job.h"
#include "partita/Search/Platform.h"

namespace partita::search {

/// Whether the plan lets replicas work apart until they sum their gradients, and has enough
/// micro-batches to move some.
bool allowsShares(const Strategy &strategy, const Job &job);
/// The same question for what the model itself does between replicas.
bool allowsShares(mlir::ModuleOp sharded);

/// The shares with which the last replica is done soonest, given what a micro-batch takes on each.
/// They are at least 1, and their mean is `each`.
std::vector<int64_t> dealShares(llvm::ArrayRef<double> seconds, int64_t each);

/// The time of the micro-batches under such shares over that under equal ones, from devices' rates.
double estimateShareGain(const Strategy &strategy, const Job &job, const CostModel &costs);

} // namespace partita::search

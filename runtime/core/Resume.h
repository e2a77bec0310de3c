// Takes a run up again from its checkpoints, under any plan.
#pragma once

#include "InitialWeights.h"
#include "Manifest.h"

namespace partita::runtime {

/// Collective. Loads the newest sound checkpoint, if the run has any, and sets damaged newer ones
/// aside. Throws, having changed nothing, if none is sound or the run is another job's.
/// `identity` takes the origin that the checkpoint records.
std::optional<RunPosition> resume(const Job &job, RunIdentity &identity,
                                  const InitialWeights &initial);

} // namespace partita::runtime

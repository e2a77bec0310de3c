// What a run is of: its model, data and flags. A checkpoint records that, so that only the same run
// resumes from it.
#pragma once

#include "Dataset.h"
#include "InitialWeights.h"
#include "Manifest.h"

namespace partita::runtime {

RunIdentity identify(const Job &job, const InitialWeights &initial, Dataset &data);

/// Throws unless the run `own` may go on from the checkpoint at `path`.
void checkIdentity(const std::string &path, const RunIdentity &saved, const RunIdentity &own);

/// Warns of each flag whose value has changed.
void reportChanges(const Job &job, const RunIdentity &saved, const RunIdentity &own);

} // namespace partita::runtime

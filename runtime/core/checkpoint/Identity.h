// What a run is of: its model, data and flags. A checkpoint records that, so that only the same run
// resumes from it.
#pragma once

#include "InitialWeights.h"
#include "core/data/Samples.h"
#include "formats/Manifest.h"

namespace partita::runtime {

/// Collective. Leaves `lastStep` to the caller. A live program has no `data`.
RunIdentity identify(const RunningJob &job, const InitialWeights &initial, Samples *data);

/// Collective.
std::uint64_t digestOf(const RunningJob &job, const Samples &data);

bool hasSameData(const RunIdentity &saved, const RunIdentity &own);

/// Throws unless the run `own` may go on from the checkpoint at `path`.
void checkIdentity(const RunningJob &job, const std::string &path, const RunIdentity &saved,
                   const RunIdentity &own);

/// Throws if the run has become longer than the decay of its learning rate was laid out for.
void checkLength(const RunningJob &job, const RunIdentity &saved, const RunIdentity &own);

/// Tells which flags the run keeps, and which have changed.
void reportChanges(const RunningJob &job, const RunIdentity &saved, const RunIdentity &own);

} // namespace partita::runtime

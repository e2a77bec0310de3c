// Whether a job may have several lengths.
#pragma once

#include "Labels.h"

namespace partita::driver {

/// Fails unless padding at the end of a row changes none of the job's results, so that an entry may
/// leave it out. `hasPenalty` says that the model adds a term of its own to the loss.
llvm::Error checkLengths(const model::Model &model, mlir::ModuleOp normalized, ProgramLabels labels,
                         const Job &job, bool hasPenalty);

} // namespace partita::driver

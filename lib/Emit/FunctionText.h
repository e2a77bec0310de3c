// Prints the code of a program.
#pragma once

#include "Numbering.h"

namespace partita::emit {

/// Kernels and their constants, then blocks, and then the entry functions.
mlir::FailureOr<std::string> printFunctions(mlir::ModuleOp module, const Numbering &numbering);

} // namespace partita::emit

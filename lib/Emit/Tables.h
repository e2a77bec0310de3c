// Prints the constants that describe a program to the runtime.
#pragma once

#include "Numbering.h"
#include "partita/Emit/Source.h"

namespace partita::emit {

/// Defines the names that functions know slots by.
std::string printSlots(const Numbering &numbering);
/// Defines `program`, which refers to the functions.
std::string printProgram(mlir::ModuleOp module, const Numbering &numbering,
                         const ProgramLabels &labels);

} // namespace partita::emit

// Prints the statements that ask the device for a library call.
#pragma once

#include "Spelling.h"

namespace partita::emit {

/// Gives the expression for a view or a host scalar.
using Spell = llvm::function_ref<std::string(mlir::Value)>;
/// Gives the expression for the rank's place along a mesh axis.
using SpellCoordinate = llvm::function_ref<std::string(llvm::StringRef)>;

/// Null for an op that is no library call.
std::optional<std::string> printLibraryCall(mlir::Operation *op, Spell spell,
                                            SpellCoordinate coordinate);

} // namespace partita::emit

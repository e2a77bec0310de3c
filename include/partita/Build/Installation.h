// Finds what was built or installed with the running tool. cmake/Install.cmake has the layout.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <string>

namespace partita {

/// What to do about a file of the installation that is missing or damaged.
constexpr llvm::StringLiteral reinstallAdvice = "build or install Partita again";

std::string toolPath();
/// lib/partita, beside the tool's folder.
std::string homeFolder();
/// The environment from which the tool has loaded LLVM.
std::string toolchainFolder();

} // namespace partita

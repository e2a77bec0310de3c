// What cmake/Install.cmake records of how programs are built.
#pragma once

#include "partita/Plan/Target.h"

#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace partita {

/// The compiler and its arguments, among which are the words `<source>` and `<output>`.
llvm::Expected<std::vector<std::string>> findBuildCommand(Target target);

/// `sources` is the runtime's CMake project. `cli11`, `json` and `cudnn_frontend` hold the headers
/// of those libraries.
llvm::Expected<std::string> findRuntimeFolder(llvm::StringLiteral name);

/// The name of the generated source file.
inline llvm::StringRef sourceFileName(Target target) {
  return target == Target::Cpu ? "model.cpp" : "model.cu";
}

} // namespace partita

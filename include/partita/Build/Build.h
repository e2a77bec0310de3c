// Turns a generated source text into an executable, or into a CMake project that builds one.
#pragma once

#include "partita/Plan/Target.h"

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>

namespace partita {

/// Fails, saying what to install, if `buildExecutable` has no runtime for `target`. It is cheap, so
/// a driver can ask before it does any work.
llvm::Error checkTargetIsBuilt(Target target);

/// Fails unless `processor` is empty, for this machine's, or one that programs can be built for.
llvm::Error checkProcessor(llvm::StringRef processor, Target target);

/// What a program has to run on.
struct Hardware {
  /// As -march takes it. Empty for this machine's.
  llvm::StringRef processor;
  /// Ten times the compute capability of the oldest GPU. Any from 8.0 on is served by default.
  int64_t oldestGpu = defaultOldestGpu;

  static constexpr int64_t defaultOldestGpu = 80;
};

/// Compiles `source` and links it against the prebuilt runtime, or builds both for another
/// processor. `outputPath` is replaced atomically, or left as it was.
llvm::Error buildExecutable(llvm::StringRef source, Target target, llvm::StringRef outputPath,
                            const Hardware &hardware = {});

/// `programName` with underscores for the characters that CMake might misread.
std::string projectProgramName(llvm::StringRef programName);

/// Writes `source`, the runtime's sources and headers, and a CMakeLists.txt. In an existing
/// `folder` they replace an earlier project's, and nothing else. The project builds an executable
/// called `projectProgramName(programName)`, and puts `folder`'s file of that name + ".weights"
/// beside it.
llvm::Error writeProject(llvm::StringRef source, Target target, int64_t ranks,
                         llvm::StringRef programName, llvm::StringRef folder,
                         const Hardware &hardware = {});

} // namespace partita

// Runs a target's compiler on a generated source text.
#include "Descriptions.h"
#include "partita/Build/Build.h"
#include "partita/Build/Installation.h"
#include "partita/Files/Writing.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Threading.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"
#include "llvm/TargetParser/X86TargetParser.h"

using namespace llvm;

namespace partita {
namespace {

/// The first errors are the ones that matter.
std::string startOfLog(StringRef path) {
  constexpr size_t mostBytes = 4000;
  const ErrorOr<std::unique_ptr<MemoryBuffer>> log = MemoryBuffer::getFile(path);
  return log ? (*log)->getBuffer().take_front(mostBytes).rtrim().str() : "";
}

Error runCompiler(ArrayRef<StringRef> command, StringRef logPath) {
  const std::optional<StringRef> redirects[] = {StringRef(), logPath, logPath};
  std::string reason;
  bool failedToStart = false;
  const int status =
      sys::ExecuteAndWait(command.front(), command, std::nullopt, redirects,
                          /*SecondsToWait=*/0, /*MemoryLimit=*/0, &reason, &failedToStart);
  if (failedToStart)
    return createStringError("cannot run " + command.front() + ": " + reason + "\n" +
                             reinstallAdvice);
  if (status != 0)
    return createStringError(sys::path::filename(command.front()) +
                             " could not build the generated program: " + reason + "\n" +
                             startOfLog(logPath) + "\n--emit source writes what it was given");
  return Error::success();
}

/// Both of these leave `program` in the folder `staging`.
Error buildWithPrebuiltRuntime(StringRef source, Target target, StringRef staging) {
  Expected<std::vector<std::string>> command = findBuildCommand(target);
  if (!command)
    return command.takeError();
  const std::string sourcePath = (staging + "/" + sourceFileName(target)).str();
  const std::string builtPath = (staging + "/program").str();
  SmallVector<StringRef> words(command->begin(), command->end());
  replace(words, StringRef("<source>"), StringRef(sourcePath));
  replace(words, StringRef("<output>"), StringRef(builtPath));
  if (Error error = writeFile(sourcePath, source))
    return error;
  return runCompiler(words, (staging + "/log").str());
}

/// The prebuilt runtime has this machine's instructions, so another is built from its sources.
Error buildWithOwnRuntime(StringRef source, StringRef processor, StringRef staging) {
  Expected<std::vector<std::string>> command = findBuildCommand(Target::Cpu);
  if (!command)
    return command.takeError();
  const std::string toolchain = toolchainFolder(), project = (staging + "/project").str();
  ErrorOr<std::string> cmake = sys::findProgramByName("cmake", {toolchain + "/bin"});
  if (!cmake && !(cmake = sys::findProgramByName("cmake")))
    return createStringError("--cpu needs cmake, which is not on PATH\n"
                             "install it, or use --emit source and build that elsewhere");
  // Two ranks make the project insist on MPI, which all executables have.
  if (Error error = writeProject(source, Target::Cpu, 2, "program", project, processor))
    return error;
  const std::string log = (staging + "/log").str();
  if (Error error = runCompiler({*cmake, "--log-level=ERROR", "-S", project, "-B", staging,
                                 "-DCMAKE_CXX_COMPILER=" + command->front(),
                                 "-DCMAKE_PREFIX_PATH=" + toolchain},
                                log))
    return error;
  const unsigned jobs = hardware_concurrency().compute_thread_count();
  return runCompiler({*cmake, "--build", staging, "--parallel", std::to_string(jobs)}, log);
}

} // namespace

Error checkProcessor(StringRef processor, Target target) {
  if (processor.empty())
    return Error::success();
  if (target != Target::Cpu)
    return createStringError("--cpu is for --target cpu, and the target is " + nameOf(target));
  const Triple machine(sys::getProcessTriple());
  SmallVector<StringRef> known;
  X86::fillValidCPUArchList(known, /*Only64Bit=*/true);
  const auto isPlain = [](char c) { return isAlnum(c) || StringRef("_.+-").contains(c); };
  if (machine.isX86() ? is_contained(known, processor) : all_of(processor, isPlain))
    return Error::success();
  return createStringError("--cpu: '" + processor +
                           "' is no processor\ngive a name that -march takes, such as "
                           "x86-64-v3 (AVX2), x86-64-v4 (AVX-512), znver4 or sapphirerapids");
}

Error buildExecutable(StringRef source, Target target, StringRef outputPath, StringRef processor) {
  if (sys::fs::exists(outputPath) && !sys::fs::is_regular_file(outputPath))
    return createStringError(outputPath + " exists, and is not a regular file\n"
                                          "give -o the name of the executable");

  return withStagingFolder(sys::path::parent_path(outputPath), [&](StringRef staging) -> Error {
    if (Error error = processor.empty() ? buildWithPrebuiltRuntime(source, target, staging)
                                        : buildWithOwnRuntime(source, processor, staging))
      return error;
    return checkWrite(outputPath, sys::fs::rename(staging + "/program", outputPath));
  });
}

} // namespace partita

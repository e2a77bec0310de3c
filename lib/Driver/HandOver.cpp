// Commands that another program carries out. It takes this process over, and so keeps its signals,
// its exit status and its place in an MPI job.
#include "Commands.h"
#include "Flags/Messages.h"
#include "partita/Build/Installation.h"

#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"

#include <cstdlib>
#include <unistd.h>

namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

namespace partita::driver {

namespace {
std::string besideTool(llvm::StringRef name) {
  return (path::parent_path(toolPath()) + "/" + name).str();
}

std::string findPython(const std::string &scripts) {
  if (const auto chosen = llvm::sys::Process::GetEnv("PARTITA_PYTHON"); chosen && !chosen->empty())
    return *chosen;
  // pip leaves the package with the environment's own interpreter, and not beside the script.
  const std::string own = besideTool("python3");
  return !fs::exists(scripts + "/partita") && fs::exists(own) ? own : "python3";
}

Status become(std::vector<std::string> command, llvm::StringRef advice) {
  std::vector<char *> words;
  words.reserve(command.size() + 1);
  for (std::string &word : command)
    words.push_back(word.data());
  words.push_back(nullptr);
  llvm::outs().flush();
  execvp(words.front(), words.data());
  const std::string reason = llvm::sys::StrError();
  printError("cannot run " + command.front() + ": " + reason + "\n" + advice);
  return Status::Failed;
}
} // namespace

Status runCalibrate(const Options &options) {
  const bool isCpu = options.target == Target::Cpu;
  const std::string program = "partita-calibrate" + (isCpu ? "" : "-" + nameOf(options.target));
  return become({besideTool(program), options.output, std::to_string(options.loadSeconds)},
                isCpu ? reinstallAdvice
                      : "build Partita where the CUDA toolkit, NCCL and cuDNN are");
}

Status runPython(const std::vector<std::string> &words) {
  const std::string scripts = homeFolder() + "/python", script = scripts + "/run_partita.py";
  if (!fs::exists(script)) {
    printError(script + " is missing\n" + reinstallAdvice);
    return Status::Failed;
  }
  std::vector<std::string> command{findPython(scripts), script};
  llvm::append_range(command, words);
  setenv("PARTITA_TOOL", toolPath().c_str(), /*replace=*/1);
  setenv("PARTITA_TOOLCHAIN", toolchainFolder().c_str(), /*replace=*/1);
  return become(std::move(command),
                "partita " + words.front() + " needs Python: set PARTITA_PYTHON to an interpreter");
}

} // namespace partita::driver

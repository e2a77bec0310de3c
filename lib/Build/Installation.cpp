// Every folder follows from where the tool and its libraries were loaded from.
#include "partita/Build/Installation.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <dlfcn.h>
#include <filesystem>

using namespace llvm;

namespace partita {

std::string toolPath() { return sys::fs::getMainExecutable("", nullptr); }

std::string homeFolder() {
  return sys::path::parent_path(sys::path::parent_path(toolPath())).str() + "/lib/partita";
}

std::string toolchainFolder() {
  Dl_info library{};
  dladdr(reinterpret_cast<void *>(&sys::fs::getMainExecutable), &library);
  return std::filesystem::path(library.dli_fname).lexically_normal().parent_path().parent_path();
}

} // namespace partita

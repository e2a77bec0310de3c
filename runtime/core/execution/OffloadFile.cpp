// The mapping gives the addresses. Only kernels that run on the host go through it.
#include "OffloadFile.h"

#include "partita/runtime/Error.h"

#include <sys/mman.h>

#include <format>

namespace partita::runtime {

OffloadFile::OffloadFile(const std::string &folder, Index bytes) try
    : file(folder, File::Mode::Temporary) {
  file.reserve(bytes);
  mapping = {file.map(bytes), static_cast<std::size_t>(bytes)};
} catch (const Error &error) {
  const std::string_view message = error.what();
  throw failure(std::string(message.substr(0, message.find('\n'))),
                std::format("offload=disk needs {} MiB there for this rank: make room, or give "
                            "another --offload-dir",
                            (bytes >> 20) + 1));
}

OffloadFile::~OffloadFile() { munmap(mapping.data(), mapping.size()); }

} // namespace partita::runtime

// The host's arena under offload=disk: a file that has no name, and so goes with its process.
#pragma once

#include "formats/File.h"

#include <span>

namespace partita::runtime {

/// Its bytes have addresses, like those of any arena. These methods reach them without bringing
/// them into the process's memory.
class OffloadFile {
public:
  /// Claims all of its space at once. It starts as zeros.
  OffloadFile(const std::string &folder, Index bytes);
  ~OffloadFile();
  OffloadFile(const OffloadFile &) = delete;
  OffloadFile &operator=(const OffloadFile &) = delete;

  [[nodiscard]] std::span<std::byte> addresses() const { return mapping; }

  void prefetch(const void *source, Index bytes) const { file.prefetch(offsetOf(source), bytes); }
  void read(void *target, const void *source, Index bytes) const {
    file.read(offsetOf(source), target, bytes);
  }
  void write(void *target, const void *source, Index bytes) const {
    file.write(offsetOf(target), source, bytes);
  }

private:
  [[nodiscard]] Index offsetOf(const void *address) const {
    return static_cast<const std::byte *>(address) - mapping.data();
  }

  File file;
  std::span<std::byte> mapping;
};

} // namespace partita::runtime

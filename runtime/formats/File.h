// Files read and written by offset, so that they add nothing to a rank's memory.
#pragma once

#include "partita/runtime/Types.h"

#include <cstdint>
#include <string>
#include <string_view>

namespace partita::runtime {

/// Every failure throws an `Error` that names the file.
class File {
public:
  /// A temporary file has no name, and lies in the folder that `path` gives.
  enum class Mode : std::uint8_t { Read, Update, UpdateOrCreate, Replace, Temporary };

  File(std::string path, Mode mode);
  ~File();
  File(const File &) = delete;
  File &operator=(const File &) = delete;

  [[nodiscard]] const std::string &path() const { return name; }
  [[nodiscard]] Index size() const;

  /// Tells this state of this file from any other, as far as its times can.
  struct Stamp {
    std::uint64_t value;
    /// Whether it last changed so long ago that another change would give another time.
    bool isSettled;
  };
  [[nodiscard]] Stamp stamp() const;

  void read(Index offset, void *target, Index bytes) const;
  [[nodiscard]] std::string readText(Index offset, Index bytes) const;
  template <class T> [[nodiscard]] T readValue(Index offset) const {
    T value{};
    read(offset, &value, sizeof(T));
    return value;
  }
  /// Has the system fetch a range in the background.
  void prefetch(Index offset, Index bytes) const;

  void write(Index offset, const void *source, Index bytes) const;
  void writeText(Index offset, std::string_view text) const;
  void truncate(Index bytes) const;
  /// Grows the file, and claims its blocks where the file system can: a full disk shows at once.
  void reserve(Index bytes) const;
  /// Gives its first bytes addresses, until `munmap`.
  [[nodiscard]] std::byte *map(Index bytes) const;
  /// Returns when the contents would survive a power cut. Works on folders too.
  void sync() const;
  /// Lets other machines see what was overwritten, which asks less of a disk than `sync`.
  void syncData() const;

  enum class Lock : std::uint8_t { Taken, HeldElsewhere, Unsupported };
  /// The lock ends with the file, or with the process however that ends.
  [[nodiscard]] Lock tryLock() const;

private:
  std::string name;
  int descriptor;
};

/// Renames a file or a folder, atomically and durably.
void commitRename(const std::string &from, const std::string &to);
/// Readers see the old text or the new, never a part.
void replaceFile(const std::string &path, std::string_view text);

} // namespace partita::runtime

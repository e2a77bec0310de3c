// POSIX calls, with their short counts, interruptions and errors handled in one place.
#include "formats/File.h"

#include "partita/runtime/Error.h"
#include "partita/runtime/Hash.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <system_error>

namespace partita::runtime {
namespace {

static_assert(std::endian::native == std::endian::little, "stored numbers are read as they lie");

std::string cannot(const char *verb, const std::string &path) {
  const std::string cause = std::generic_category().message(errno);
  return path + ": cannot " + verb + " it: " + cause;
}

Error writeFailure(const std::string &path) {
  const bool isFull = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  return failure(cannot("write", path), isFull ? "make room and run the same command again" : "");
}

int openAs(File::Mode mode, const std::string &path) {
  using enum File::Mode;
  if (mode == Temporary) {
    std::string name = path + "/.partita-XXXXXX";
    const int descriptor = ::mkostemp(name.data(), O_CLOEXEC);
    if (descriptor >= 0)
      ::unlink(name.c_str());
    return descriptor;
  }
  const int flags = mode == Read
                        ? O_RDONLY
                        : O_RDWR | (mode == Update ? 0 : O_CREAT) | (mode == Replace ? O_TRUNC : 0);
  return ::open(path.c_str(), flags | O_CLOEXEC, 0666);
}

} // namespace

File::File(std::string path, Mode mode) : name(std::move(path)), descriptor(openAs(mode, name)) {
  if (descriptor < 0)
    throw mode == Mode::Read ? badInput(cannot("open", name)) : writeFailure(name);
}

File::~File() { ::close(descriptor); }

Index File::size() const {
  struct stat status{};
  if (::fstat(descriptor, &status) != 0)
    throw failure(cannot("measure", name));
  return status.st_size;
}

File::Stamp File::stamp() const {
  constexpr std::time_t coarsestClockSeconds = 2;
  struct stat status{};
  if (::fstat(descriptor, &status) != 0)
    throw failure(cannot("measure", name));
  // Unlike the time of modification, that of the last change cannot be set back.
  Hash hash = Hash().add(status.st_ino).add(status.st_size);
  for (const timespec &time : {status.st_mtim, status.st_ctim})
    hash.add(time.tv_sec).add(time.tv_nsec);
  return {hash.value(), std::time(nullptr) >= status.st_ctim.tv_sec + coarsestClockSeconds};
}

void File::read(Index offset, void *target, Index bytes) const {
  for (Index done = 0; done < bytes;) {
    const Index count =
        ::pread(descriptor, static_cast<char *>(target) + done, bytes - done, offset + done);
    if (count > 0)
      done += count;
    else if (count == 0)
      throw badInput(name + ": the file is cut short, before byte " +
                     std::to_string(offset + bytes));
    else if (errno != EINTR)
      throw failure(cannot("read", name));
  }
}

std::string File::readText(Index offset, Index bytes) const {
  std::string text(bytes, '\0');
  read(offset, text.data(), bytes);
  return text;
}

void File::prefetch(Index offset, Index bytes) const {
  if (bytes > 0) // Zero would mean the rest of the file.
    ::posix_fadvise(descriptor, offset, bytes, POSIX_FADV_WILLNEED);
}

void File::write(Index offset, const void *source, Index bytes) const {
  for (Index done = 0; done < bytes;) {
    const Index count =
        ::pwrite(descriptor, static_cast<const char *>(source) + done, bytes - done, offset + done);
    if (count >= 0)
      done += count;
    else if (errno != EINTR)
      throw writeFailure(name);
  }
}

void File::writeText(Index offset, std::string_view text) const {
  write(offset, text.data(), std::ssize(text));
}

void File::truncate(Index bytes) const {
  if (::ftruncate(descriptor, bytes) != 0)
    throw writeFailure(name);
}

void File::reserve(Index bytes) const {
  // Not posix_fallocate, which falls back on writing to every block.
  if (::fallocate(descriptor, 0, 0, bytes) != 0 && (errno == ENOSPC || errno == EDQUOT))
    throw writeFailure(name);
  truncate(bytes);
}

std::byte *File::map(Index bytes) const {
  void *start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (start == MAP_FAILED)
    throw failure(cannot("map", name));
  return static_cast<std::byte *>(start);
}

void File::sync() const {
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(descriptor) != 0 && errno != EINVAL)
    throw writeFailure(name);
}

void File::syncData() const {
  if (::fdatasync(descriptor) != 0 && errno != EINVAL)
    throw writeFailure(name);
}

File::Lock File::tryLock() const {
  if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0)
    return Lock::Taken;
  return errno == EWOULDBLOCK ? Lock::HeldElsewhere : Lock::Unsupported;
}

void commitRename(const std::string &from, const std::string &to) {
  if (std::rename(from.c_str(), to.c_str()) != 0)
    throw writeFailure(to);
  File(std::filesystem::absolute(to).parent_path(), File::Mode::Read).sync();
}

void replaceFile(const std::string &path, std::string_view text) {
  const File draft(path + ".partial", File::Mode::Replace);
  draft.writeText(0, text);
  draft.sync();
  commitRename(draft.path(), path);
}

} // namespace partita::runtime

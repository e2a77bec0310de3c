// The digests of a large file are remembered under its stamp: in the user's cache, for other runs,
// and in the run's folder, for a restart in a fresh container. Losing them only costs time.
#include "Digests.h"

#include "core/comm/Agreement.h"
#include "formats/Checksums.h"
#include "partita/runtime/Hash.h"

#include <cstdlib>
#include <filesystem>
#include <format>
#include <fstream>

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

constexpr const char *operation = "the input files to be read";
constexpr Index smallestRemembered = Index{64} << 20;
constexpr Index elementsAtOnce = Index{1} << 17;

class Memory {
public:
  Memory(const RunningJob &job, std::span<const StoredTensor *const> tensors) {
    if (job.program.optimizer)
      folders.push_back(fs::path(job.options.out) / ".digests");
    if (const char *cache = std::getenv("XDG_CACHE_HOME"); cache && *cache)
      folders.push_back(fs::path(cache) / "partita-digests");
    else if (const char *home = std::getenv("HOME"); home && *home)
      folders.push_back(fs::path(home) / ".cache/partita-digests");
    for (const StoredTensor *tensor : tensors)
      if (const File *file = tensor->file.get();
          file->size() >= smallestRemembered && !records.contains(file))
        records[file] = read(file->stamp().value);
  }

  /// 0 for a digest that is not known.
  [[nodiscard]] std::uint64_t recall(const StoredTensor &tensor) const {
    const auto record = records.find(tensor.file.get());
    if (record == records.end() || tensor.compute ||
        !record->second.digests.contains(keyOf(tensor)))
      return 0;
    return record->second.digests.at(keyOf(tensor));
  }

  void remember(const StoredTensor &tensor, std::uint64_t digest) {
    if (const auto record = records.find(tensor.file.get());
        record != records.end() && !tensor.compute)
      record->second.digests[keyOf(tensor)] = digest;
  }

  void write() const {
    for (const auto &[file, record] : records) {
      if (const File::Stamp now = file->stamp(); now.value != record.stamp || !now.isSettled)
        continue;
      std::string text;
      for (const auto &[key, digest] : record.digests)
        text += std::format("{} {} {}\n", key, digest, Hash().add(key).add(digest).value());
      for (const fs::path &folder : folders) {
        std::error_code ignored;
        fs::create_directories(folder, ignored);
        std::ofstream(folder / nameOf(record.stamp)) << text;
      }
    }
  }

private:
  struct Record {
    std::uint64_t stamp = 0;
    std::map<std::uint64_t, std::uint64_t> digests;
  };

  static std::string nameOf(std::uint64_t stamp) { return std::format("{:016x}", stamp); }

  static std::uint64_t keyOf(const StoredTensor &tensor) {
    const auto type = static_cast<std::uint64_t>(tensor.type);
    return Hash().add(tensor.offset).add(elementCount(tensor.shape)).add(type).value();
  }

  /// Each line checks itself, since another job may be writing the file.
  [[nodiscard]] Record read(std::uint64_t stamp) const {
    Record record{stamp, {}};
    for (const fs::path &folder : folders) {
      std::ifstream lines(folder / nameOf(stamp));
      for (std::uint64_t key = 0, digest = 0, check = 0; lines >> key >> digest >> check;)
        if (check == Hash().add(key).add(digest).value())
          record.digests[key] = digest;
    }
    return record;
  }

  std::vector<fs::path> folders;
  std::map<const File *, Record> records;
};

std::uint64_t ownTermOf(World &world, const StoredTensor &tensor, std::vector<std::byte> &buffer) {
  const Index elements = elementCount(tensor.shape);
  const Index share = (elements + world.rankCount() - 1) / world.rankCount();
  const Index end = std::min(share * (world.rank() + 1), elements);
  std::uint64_t sum = 0;
  for (Index first = share * world.rank(); first < end; first += elementsAtOnce) {
    sum += digestOf(tensor, first, std::min(elementsAtOnce, end - first), buffer);
    world.reportProgress();
  }
  return sum;
}

} // namespace

std::vector<std::uint64_t> digestsOf(const RunningJob &job,
                                     std::span<const StoredTensor *const> tensors) {
  std::optional<Memory> memory;
  std::vector<std::uint64_t> digests(tensors.size());
  onLeader(job.world, operation, [&] {
    memory.emplace(job, tensors);
    for (std::size_t index = 0; index < tensors.size(); ++index)
      digests[index] = memory->recall(*tensors[index]);
  });
  sumOverRanks(job.world, operation, digests);

  together(job.world, operation, [&] {
    std::vector<std::byte> buffer;
    for (std::size_t index = 0; index < tensors.size(); ++index)
      if (digests[index] == 0)
        digests[index] = ownTermOf(job.world, *tensors[index], buffer);
      else if (!job.isLeader())
        digests[index] = 0;
  });
  sumOverRanks(job.world, operation, digests);

  onLeader(job.world, operation, [&] {
    for (std::size_t index = 0; index < tensors.size(); ++index)
      memory->remember(*tensors[index], digests[index]);
    memory->write();
  });
  return digests;
}

} // namespace partita::runtime

// A safetensors file is the length of a JSON header, that header, and the tensors' bytes.
#include "formats/Safetensors.h"

#include "formats/Json.h"
#include "partita/runtime/Error.h"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <set>

namespace partita::runtime {
namespace {

constexpr Index lengthBytes = 8;
constexpr Index longestHeader = 100'000'000; // The format's own limit.
constexpr const char *metadataKey = "__metadata__";
constexpr const char *formatVersion = "1";

Error notSafetensors(const std::string &path, const std::string &reason) {
  return badInput(path + ": not a safetensors file: " + reason);
}

/// Says what a file is, if it is something that people often mistake for safetensors.
std::string explainBadStart(const File &file) {
  const std::string start = file.readText(0, std::min<Index>(file.size(), 32));
  if (start.starts_with("version https://git-lfs"))
    return "it is a Git LFS pointer; fetch the contents with git lfs pull";
  if (start.starts_with("PK"))
    return "it is a zip archive, such as torch.save and numpy.savez write";
  if (start.starts_with("\x93NUMPY"))
    return "it is a .npy file; give the folder that holds it";
  return start.empty() ? "it is empty" : "it has no header, or is cut short";
}

/// Tensors of a type that we do not know are left out: a file may hold more than a program reads.
void addTensor(Safetensors &result, const std::shared_ptr<const File> &file, Index dataStart,
               const std::string &name, const Json &entry) {
  const auto type = parseStoredType(entry.at("dtype").get<std::string>());
  if (!type)
    return;
  const auto [begin, end] = entry.at("data_offsets").get<std::array<Index, 2>>();
  if (begin < 0 || end < begin || begin > std::numeric_limits<Index>::max() - dataStart)
    throw notSafetensors(file->path(), "'" + name + "' has impossible offsets");
  StoredTensor tensor{.name = name,
                      .file = file,
                      .offset = dataStart + begin,
                      .type = *type,
                      .shape = entry.at("shape").get<std::vector<Index>>()};
  if (tensor.checkExtent() != end - begin)
    throw notSafetensors(file->path(), "the offsets of '" + name + "' do not match its shape");
  result.tensors.emplace(name, std::move(tensor));
}

/// A tensor that is stored as parts, one after the other, takes the place of those.
void joinParts(Safetensors &file, const Json &wholes) {
  for (const auto &[name, entry] : wholes.get_ref<const Json::object_t &>()) {
    std::optional<StoredTensor> whole;
    Index bytes = 0;
    for (const std::string &part : entry.at("parts").get<std::vector<std::string>>()) {
      const auto found = file.tensors.extract(part);
      if (!found || (whole && (found.mapped().offset != whole->offset + bytes ||
                               found.mapped().type != whole->type)))
        throw badInput(file.path + ": the parts of '" + name + "' do not lie as its metadata says");
      whole = whole.value_or(found.mapped());
      bytes += found.mapped().checkExtent();
    }
    if (!whole)
      continue;
    whole->name = name;
    entry.at("shape").get_to(whole->shape);
    if (whole->checkExtent() != bytes)
      throw badInput(file.path + ": the parts of '" + name + "' do not make up its shape");
    file.tensors[name] = *whole;
  }
}

} // namespace

void Safetensors::requireFormat(const std::string &format) const {
  const auto valueOf = [&](const char *key) {
    return metadata.contains(key) ? metadata.at(key) : "";
  };
  if (valueOf("format") != format)
    throw badInput(path + ": its metadata does not give the format '" + format + "'");
  if (valueOf("version") != formatVersion)
    throw badInput(path + ": it has format version '" + valueOf("version") +
                       "', and this program reads version " + formatVersion,
                   "compile the program with the Partita that wrote the file");
}

Safetensors readSafetensors(const std::string &path) {
  const auto file = std::make_shared<const File>(path, File::Mode::Read);
  const Index length = file->size() < lengthBytes ? 0 : file->readValue<Index>(0);
  if (length <= 0 || length > std::min(longestHeader, file->size() - lengthBytes))
    throw notSafetensors(path, explainBadStart(*file));

  Safetensors result{.path = path, .tensors = {}, .metadata = {}};
  try {
    const Json header = Json::parse(file->readText(lengthBytes, length));
    for (const auto &[name, entry] : header.get_ref<const Json::object_t &>()) {
      if (name != metadataKey)
        addTensor(result, file, lengthBytes + length, name, entry);
      else if (!entry.is_null())
        entry.get_to(result.metadata);
    }
    if (result.metadata.contains(wholesKey))
      joinParts(result, Json::parse(result.metadata[wholesKey]));
  } catch (const Json::exception &error) {
    throw notSafetensors(path, std::string("its header is malformed: ") + error.what());
  }
  return result;
}

Safetensors readShardedSafetensors(const std::string &indexPath) {
  const File index(indexPath, File::Mode::Read);
  std::set<std::filesystem::path> shards;
  try {
    const Json listing = Json::parse(index.readText(0, std::min(index.size(), longestHeader)));
    for (const Json &shard : listing.at("weight_map"))
      shards.insert(shard.get<std::string>());
  } catch (const Json::exception &error) {
    throw badInput(indexPath + ": not an index of safetensors files: " + error.what());
  }
  Safetensors all{.path = indexPath, .tensors = {}, .metadata = {}};
  for (const std::filesystem::path &shard : shards) {
    if (shard != shard.filename())
      throw badInput(indexPath + ": '" + shard.string() + "' is not a file beside it");
    all.tensors.merge(
        readSafetensors(std::filesystem::path(indexPath).replace_filename(shard)).tensors);
  }
  return all;
}

SafetensorsLayout SafetensorsLayout::ofFormat(const std::string &format,
                                              std::vector<Entry> entries) {
  std::ranges::sort(entries, {}, &Entry::name);
  return {std::move(entries), {{"format", format}, {"version", formatVersion}}};
}

SafetensorsLayout::SafetensorsLayout(std::vector<Entry> entries,
                                     const std::map<std::string, std::string> &metadata) {
  // Widest first keeps every tensor aligned with no gaps, which the format forbids.
  std::ranges::stable_sort(entries, {}, [](const Entry &entry) { return -bytesOf(entry.type); });
  Json json = {{metadataKey, metadata}};
  for (const Entry &entry : entries) {
    if (json.contains(entry.name))
      throw failure("a safetensors file cannot hold another entry called '" + entry.name + "'");
    const Index end = dataBytes + elementCount(entry.shape) * bytesOf(entry.type);
    json[entry.name] = {
        {"dtype", nameOf(entry.type)}, {"shape", entry.shape}, {"data_offsets", {dataBytes, end}}};
    dataOffsets[entry.name] = std::exchange(dataBytes, end);
  }
  header = print(json);
  header.resize((header.size() + lengthBytes - 1) / lengthBytes * lengthBytes, ' ');
  const auto length = std::bit_cast<std::array<char, lengthBytes>>(std::ssize(header));
  header.insert(0, length.data(), lengthBytes);
}

void SafetensorsLayout::create(const std::string &path) const {
  const File file(path, File::Mode::Replace);
  file.reserve(std::ssize(header) + dataBytes);
  file.writeText(0, header);
  file.sync();
}

Index SafetensorsLayout::offsetOf(std::string_view name) const {
  return std::ssize(header) + dataOffsets.find(name)->second;
}

} // namespace partita::runtime

// Samples run across sequence boundaries, so the index serves only for the element type and to
// check that the two files belong together.
#include "formats/data/TokenFile.h"

#include "partita/runtime/Error.h"

#include <utility>

namespace partita::runtime {
namespace {

constexpr std::string_view magic("MMIDIDX\0\0", 9);
constexpr Index versionAt = 9, typeAt = 17, sequenceCountAt = 18, lengthsAt = 34;
constexpr Index lengthBytes = 4, offsetBytes = 8;

StoredType readType(const File &index) {
  using enum StoredType;
  const std::map<int, StoredType> types{{1, U8}, {2, I8}, {3, I16}, {4, I32}, {5, I64}, {8, U16}};
  const int code = index.readValue<std::uint8_t>(typeAt);
  if (!types.contains(code))
    throw badInput(index.path() + ": type code " + std::to_string(code) +
                   " is not an integer type, which tokens need");
  return types.at(code);
}

/// Where the last sequence ends in the token file.
std::uint64_t readEnd(const File &index, StoredType type) {
  const auto sequences = index.readValue<Index>(sequenceCountAt);
  if (sequences < 0 || sequences > (index.size() - lengthsAt) / (lengthBytes + offsetBytes))
    throw badInput(index.path() + ": the file is cut short, and cannot hold " +
                   std::to_string(sequences) + " sequences");
  if (sequences == 0)
    return 0;
  const Index offsetsAt = lengthsAt + sequences * lengthBytes;
  return index.readValue<std::uint64_t>(offsetsAt + (sequences - 1) * offsetBytes) +
         index.readValue<std::uint32_t>(offsetsAt - lengthBytes) * bytesOf(type);
}

} // namespace

StoredTensor readTokenFile(const std::string &prefix) {
  const auto tokens = std::make_shared<const File>(prefix + ".bin", File::Mode::Read);
  const File index(prefix + ".idx", File::Mode::Read);
  if (index.size() < lengthsAt || index.readText(0, magic.size()) != magic)
    throw badInput(index.path() + ": not the index of a Megatron token file");
  if (const auto version = index.readValue<std::uint64_t>(versionAt); version != 1)
    throw badInput(index.path() + ": it has version " + std::to_string(version) +
                   ", and this program reads version 1");
  const StoredType type = readType(index);
  if (const std::uint64_t end = readEnd(index, type); std::cmp_not_equal(end, tokens->size()))
    throw badInput(tokens->path() + ": it has " + std::to_string(tokens->size()) + " bytes, and " +
                       index.path() + " describes " + std::to_string(end),
                   "copy or write both files again");
  return {
      .name = "tokens", .file = tokens, .type = type, .shape = {tokens->size() / bytesOf(type)}};
}

} // namespace partita::runtime

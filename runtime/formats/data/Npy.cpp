// A .npy header is a Python literal with three keys, such as
// {'descr': '<u2', 'fortran_order': False, 'shape': (32, 16), }.
#include "formats/data/Npy.h"

#include "partita/runtime/Error.h"

#include <charconv>

namespace partita::runtime {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

Error notNpy(const std::string &path, const std::string &reason) {
  return badInput(path + ": not a .npy file: " + reason, "write it with numpy.save");
}

void skip(std::string_view &text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

/// The rest of the header, from the value of `key` on.
std::string_view valueOf(std::string_view header, const std::string &key, const std::string &path) {
  const std::size_t start = header.find(key);
  if (start == std::string_view::npos)
    throw notNpy(path, "its header has no '" + key + "'");
  header.remove_prefix(start + key.size());
  skip(header, "'\": ");
  return header;
}

/// Takes a byte order, a kind and a width in bytes, such as "<u2".
std::optional<StoredType> parseType(std::string_view text) {
  if (text.size() != 3)
    return std::nullopt;
  if (text.substr(1) == "b1")
    return StoredType::Bool;
  const auto kind = static_cast<char>(text[1] - 'a' + 'A');
  return parseStoredType(kind + std::to_string((text[2] - '0') * 8));
}

std::vector<Index> parseShape(std::string_view text, const std::string &path) {
  std::vector<Index> shape;
  // Python 2 wrote an L after long integers.
  for (skip(text, "( "); !text.starts_with(')'); skip(text, "L, ")) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), shape.emplace_back());
    if (error != std::errc())
      throw notNpy(path, "its shape is malformed");
    text.remove_prefix(end - text.begin());
  }
  return shape;
}

} // namespace

StoredTensor readNpy(const std::string &path, const std::string &name) {
  const auto file = std::make_shared<const File>(path, File::Mode::Read);
  constexpr Index versionAt = magic.size(), lengthAt = versionAt + 2;
  if (file->size() < lengthAt || file->readText(0, versionAt) != magic)
    throw notNpy(path, "it does not start like one");
  const bool isVersion1 = file->readValue<std::uint8_t>(versionAt) == 1;
  const Index headerAt = lengthAt + (isVersion1 ? 2 : 4);
  const Index length = isVersion1 ? file->readValue<std::uint16_t>(lengthAt)
                                  : file->readValue<std::uint32_t>(lengthAt);
  if (length > file->size() - headerAt)
    throw notNpy(path, "its header is cut short");
  const std::string header = file->readText(headerAt, length);

  std::string_view description = valueOf(header, "descr", path);
  description = description.starts_with('[')
                    ? "record"
                    : description.substr(0, description.find_first_of("'\""));
  const auto type = parseType(description);
  if (!type)
    throw badInput(path + ": its elements are of the type '" + std::string(description) + "'",
                   "save an array of plain numbers, with samples of one shape");
  StoredTensor tensor{.name = name,
                      .file = file,
                      .offset = headerAt + length,
                      .type = *type,
                      .shape = parseShape(valueOf(header, "shape", path), path),
                      .isColumnMajor = valueOf(header, "fortran_order", path).starts_with("True"),
                      .isBigEndian = description.starts_with('>')};
  tensor.checkExtent();
  return tensor;
}

} // namespace partita::runtime

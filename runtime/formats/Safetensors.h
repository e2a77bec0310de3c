// Reads the header of a safetensors file, and lays out a new one for several ranks to fill in.
#pragma once

#include "formats/StoredTensor.h"

namespace partita::runtime {

/// In the metadata: JSON that gives, by name, the "shape" and the "parts" of tensors that are
/// stored in parts or under another name.
constexpr const char *wholesKey = "partita.wholes";

struct Safetensors {
  std::string path;
  StoredTensors tensors;
  std::map<std::string, std::string> metadata;

  /// Throws unless the metadata names this one of Partita's formats, in a version that we read.
  void requireFormat(const std::string &format) const;
};

Safetensors readSafetensors(const std::string &path);
/// The tensors of all files that an index such as model.safetensors.index.json lists.
Safetensors readShardedSafetensors(const std::string &indexPath);

/// Where each tensor of a new file lies. One rank creates the file, and any may then write
/// elements.
class SafetensorsLayout {
public:
  struct Entry {
    std::string name;
    StoredType type;
    std::vector<Index> shape;
  };

  /// Tensors of one width lie in the given order.
  SafetensorsLayout(std::vector<Entry> entries, const std::map<std::string, std::string> &metadata);
  /// A file in one of Partita's formats, which is the same whatever the order of `entries`.
  static SafetensorsLayout ofFormat(const std::string &format, std::vector<Entry> entries);

  /// Writes the header, and gives the file its full size.
  void create(const std::string &path) const;
  [[nodiscard]] Index offsetOf(std::string_view name) const;

  /// All that comes before the first tensor.
  std::string header;

private:
  std::map<std::string, Index, std::less<>> dataOffsets;
  Index dataBytes = 0;
};

} // namespace partita::runtime

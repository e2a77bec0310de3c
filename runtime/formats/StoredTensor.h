// A dense tensor in a file, whatever the file's format, and a way to read it piece by piece.
#pragma once

#include "formats/Elements.h"
#include "formats/File.h"

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

namespace partita::runtime {

Index elementCount(std::span<const Index> shape);
/// Such as "[8, 128]".
std::string printShape(std::span<const Index> shape);

/// Positions count elements in row-major order, however the file is laid out.
struct StoredTensor {
  std::string name;
  std::shared_ptr<const File> file;
  Index offset = 0;
  StoredType type = StoredType::F32;
  std::vector<Index> shape;
  bool isColumnMajor = false;
  bool isBigEndian = false;
  /// Whether messages should call the first dimension samples.
  bool holdsSamples = false;
  /// Takes the place of `read` for a tensor that is worked out from another.
  std::function<void(Index first, Index count, std::byte *target)> compute = {};

  /// Throws unless the shape is valid and the file is long enough. Returns the size in bytes.
  Index checkExtent() const;
  void read(Index first, Index count, std::byte *target) const;
  void prefetch(Index first, Index count) const;
  /// The start of a message: the file, the tensor, the value and where it lies.
  [[nodiscard]] std::string describeValue(const std::string &value, Index position) const;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

/// Reads elements as another type, through a buffer of a fixed size.
class ElementReader {
public:
  static constexpr Index mostElements = Index{1} << 17;

  /// Returns the same elements as they are stored, until the next call.
  const std::byte *read(const StoredTensor &tensor, Index first, Index count, ElementType type,
                        std::byte *target);

private:
  std::vector<std::byte> buffer = std::vector<std::byte>(mostElements * sizeof(double));
};

} // namespace partita::runtime

// Gives the tensors of an encoded weight from its values, piece by piece as they are read.
#pragma once

#include "formats/StoredTensor.h"
#include "partita/runtime/Encoding.h"

namespace partita::runtime {

/// A weight is known by its middle elements. A file keeps those of an encoded one under this
/// suffix.
constexpr Index sampleElements = 64;
constexpr std::string_view sampleSuffix = "#sample";

std::string encodedName(std::string_view weight, const Encoding &encoding);
StoredTensor sampleOf(const StoredTensor &weight);

/// The tensors of one encoder share a buffer, so only one may be read at a time.
class Encoder {
public:
  Encoder();
  [[nodiscard]] StoredTensor encode(const StoredTensor &weight, const Encoding &encoding) const;

private:
  class Chunk;
  std::shared_ptr<Chunk> chunk;
};

} // namespace partita::runtime

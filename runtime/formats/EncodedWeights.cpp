// A band is one block along the encoded axis, with all of the axes after it. Bands are contiguous
// in the weight and in both of its tensors, and are encoded a chunk of them at a time.
#include "formats/EncodedWeights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace partita::runtime {
namespace {

/// The nearest level, and the lower of two, as in bitsandbytes.
int nf4CodeOf(float share) {
  int code = 0;
  for (int level = 0; level < 15; ++level)
    code += share > (nf4(level) + nf4(level + 1)) / 2 ? 1 : 0;
  return code;
}

StoredType typeOf(const Encoding &encoding) {
  return encoding.isScales                   ? StoredType::F32
         : encoding.storage == Storage::Bf16 ? StoredType::BF16
                                             : StoredType::I8;
}

} // namespace

/// The bands that were encoded last.
class Encoder::Chunk {
public:
  /// The bytes of a tensor from `first` to the end of the chunk that this is in.
  std::span<const std::byte> from(const StoredTensor &weight, const Encoding &wanted, Index first) {
    const Index inner = elementCount(std::span(weight.shape).subspan(wanted.axis + 1));
    const Index band = wanted.block * inner, width = bytesOf(typeOf(wanted));
    const Index length = std::max<Index>(ElementReader::mostElements / band, 1) * band;
    const Index begin = first / width * wanted.span() / length * length;
    if (std::tie(name, encoding, start) != std::tie(weight.name, wanted, begin)) {
      name.clear();
      encoding = wanted;
      read(weight, begin, std::min(length, elementCount(weight.shape) - begin));
      encode(inner);
      name = weight.name;
      start = begin;
    }
    return std::span(bytes).subspan(first - begin / wanted.span() * width);
  }

private:
  void read(const StoredTensor &weight, Index first, Index count) {
    values.resize(count);
    for (Index done = 0; done < count; done += ElementReader::mostElements)
      reader.read(weight, first + done, std::min(count - done, ElementReader::mostElements),
                  ElementType::F32, reinterpret_cast<std::byte *>(&values[done]));
  }

  void encode(Index inner) {
    bytes.resize(std::ssize(values) / encoding.span() * bytesOf(typeOf(encoding)));
    if (encoding.storage == Storage::Bf16)
      return (void)convertElements(StoredType::F32, values.data(), ElementType::BF16, bytes.data(),
                                   std::ssize(values));
    findScales(inner);
    if (encoding.isScales)
      return (void)std::memcpy(bytes.data(), scales.data(), bytes.size());
    if (encoding.storage == Storage::Int8)
      return (void)std::ranges::transform(values, bytes.begin(), [](float share) {
        return static_cast<std::byte>(std::lrint(share * int8Levels));
      });
    const Index half = encoding.block / 2 * inner;
    for (Index band = 0; band < std::ssize(bytes); band += half)
      for (Index at = band; at < band + half; ++at)
        bytes[at] = static_cast<std::byte>(nf4CodeOf(values[band + at]) |
                                           nf4CodeOf(values[band + half + at]) << 4);
  }

  /// Leaves each value as its share of its scale.
  void findScales(Index inner) {
    scales.assign(values.size() / encoding.block, 0);
    const auto forEach = [&](auto visit) {
      for (Index band = 0; band < std::ssize(scales); band += inner)
        for (Index row = 0; row < encoding.block; ++row)
          for (Index column = 0; column < inner; ++column)
            visit(values[band * encoding.block + row * inner + column], scales[band + column]);
    };
    forEach([](float value, float &scale) { scale = maximum(scale, std::abs(value)); });
    if (!encoding.isScales)
      forEach([](float &value, float scale) { value = scale > 0 ? value * (1 / scale) : 0; });
  }

  std::string name;
  Encoding encoding;
  Index start = 0;
  std::vector<std::byte> bytes;
  std::vector<float> values, scales;
  ElementReader reader;
};

std::string encodedName(std::string_view weight, const Encoding &encoding) {
  return std::string(weight) + "#" + encoding.suffix();
}

StoredTensor sampleOf(const StoredTensor &weight) {
  const Index elements = elementCount(weight.shape), length = std::min(elements, sampleElements);
  return {.name = weight.name + std::string(sampleSuffix),
          .file = weight.file,
          .type = weight.type,
          .shape = {length},
          .compute = [=](Index first, Index count, std::byte *target) {
            weight.read((elements - length) / 2 + first, count, target);
          }};
}

Encoder::Encoder() : chunk(std::make_shared<Chunk>()) {}

StoredTensor Encoder::encode(const StoredTensor &weight, const Encoding &encoding) const {
  StoredTensor encoded{.name = encodedName(weight.name, encoding),
                       .file = weight.file,
                       .type = typeOf(encoding),
                       .shape = weight.shape};
  encoded.shape[encoding.axis] /= encoding.span();
  encoded.compute = [=, chunk = chunk, width = bytesOf(encoded.type)](Index first, Index count,
                                                                      std::byte *target) {
    for (Index done = 0; done < count * width;) {
      const std::span<const std::byte> ready = chunk->from(weight, encoding, first * width + done);
      const Index taken = std::min(std::ssize(ready), count * width - done);
      std::copy_n(ready.begin(), taken, target + done);
      done += taken;
    }
  };
  return encoded;
}

} // namespace partita::runtime

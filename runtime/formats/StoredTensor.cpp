// Hides byte order, element order and element type from whoever reads a tensor.
#include "formats/StoredTensor.h"

#include "partita/runtime/Error.h"

#include <algorithm>
#include <format>

namespace partita::runtime {
namespace {

Index columnMajorPosition(std::span<const Index> shape, Index position) {
  Index reversed = 0;
  for (std::size_t dimension = shape.size(); dimension-- > 0;) {
    reversed = reversed * shape[dimension] + position % shape[dimension];
    position /= shape[dimension];
  }
  return reversed;
}

} // namespace

Index elementCount(std::span<const Index> shape) {
  Index count = 1;
  for (const Index size : shape)
    count *= size;
  return count;
}

std::string printShape(std::span<const Index> shape) {
  std::string text;
  for (const Index size : shape)
    text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

Index StoredTensor::checkExtent() const {
  Index bytes = bytesOf(type);
  for (const Index size : shape)
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      throw badInput(std::format("{}: '{}' has the impossible shape {}", file->path(), name,
                                 printShape(shape)));
  if (const Index fileBytes = file->size(); bytes > fileBytes - offset)
    throw badInput(std::format("{}: the file is cut short: '{}' needs {} bytes from byte {}, and "
                               "the file has {} in all",
                               file->path(), name, bytes, offset, fileBytes),
                   "copy or write the file again");
  return bytes;
}

void StoredTensor::read(Index first, Index count, std::byte *target) const {
  if (compute)
    return compute(first, count, target);
  const Index width = bytesOf(type);
  if (isColumnMajor)
    for (Index element = 0; element < count; ++element)
      file->read(offset + columnMajorPosition(shape, first + element) * width,
                 target + element * width, width);
  else
    file->read(offset + first * width, target, count * width);
  if (isBigEndian)
    for (Index element = 0; element < count; ++element)
      std::reverse(target + element * width, target + (element + 1) * width);
}

void StoredTensor::prefetch(Index first, Index count) const {
  if (!isColumnMajor)
    file->prefetch(offset + first * bytesOf(type), count * bytesOf(type));
}

std::string StoredTensor::describeValue(const std::string &value, Index position) const {
  std::vector<Index> coordinates(shape.size());
  for (std::size_t dimension = shape.size(); dimension-- > 0;) {
    coordinates[dimension] = position % shape[dimension];
    position /= shape[dimension];
  }
  const std::string sample = holdsSamples ? std::format("sample {} of ", coordinates[0]) : "";
  return std::format("{}: {}'{}' holds {} at {}", file->path(), sample, name, value,
                     printShape(coordinates));
}

const std::byte *ElementReader::read(const StoredTensor &tensor, Index first, Index count,
                                     ElementType type, std::byte *target) {
  // Truth values take the long way, which makes each a 0 or a 1.
  if (tensor.type == storedTypeOf(type) && type != ElementType::Bool) {
    tensor.read(first, count, target);
    return target;
  }
  tensor.read(first, count, buffer.data());
  if (const auto misfit = convertElements(tensor.type, buffer.data(), type, target, count)) {
    const std::string value = printElement(tensor.type, &buffer[*misfit * bytesOf(tensor.type)]);
    throw badInput(std::format("{}, which does not fit the model's type {}",
                               tensor.describeValue(value, first + *misfit),
                               nameOf(storedTypeOf(type))));
  }
  return buffer.data();
}

} // namespace partita::runtime

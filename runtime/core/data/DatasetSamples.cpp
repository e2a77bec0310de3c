// Reads the samples of a `Dataset`, and checks their values. Nothing here allocates.
#include "Dataset.h"

#include "partita/runtime/Error.h"
#include "partita/runtime/Hash.h"

#include <algorithm>
#include <array>
#include <format>

namespace partita::runtime {
namespace {

constexpr Index ignoredLabel = -100;

/// `where` gives the position in `tensor` that an element came from.
template <class Where>
void checkIndices(const StoredTensor &tensor, const Port &input, const std::byte *values,
                  Index count, Where where) {
  const Index lowest = input.isLabel || input.isNonNegative ? 0 : -input.indexLimit;
  const auto refuse = [&](Index element) {
    const StoredType type = storedTypeOf(input.type);
    return badInput(
        std::format("{}, which is out of range",
                    tensor.describeValue(printElement(type, values + element * bytesOf(type)),
                                         where(element))),
        std::format("the model takes {} from 0 to {}{}", input.isLabel ? "labels" : "indices",
                    input.indexLimit - 1,
                    input.isLabel ? ", or -100 for none"
                                  : "; check that the tokenizer is its own"));
  };
  std::array<Index, 256> block{};
  for (Index first = 0; input.indexLimit > 0 && first < count; first += std::ssize(block)) {
    const Index size = std::min(count - first, std::ssize(block));
    if (const auto misfit =
            convertElements(storedTypeOf(input.type), values + first * bytesOf(input.type),
                            ElementType::I64, block.data(), size))
      throw refuse(first + *misfit);
    for (Index element = 0; element < size; ++element)
      if (const Index value = block[element]; (value < lowest || value >= input.indexLimit) &&
                                              (!input.isLabel || value != ignoredLabel))
        throw refuse(first + element);
  }
}

void put(const Port &input, Index value, std::byte *target, Index element) {
  if (convertElements(StoredType::I64, &value, input.type, target + element * bytesOf(input.type),
                      1))
    throw badInput(std::format("the input '{}' cannot hold {}", input.name, value));
}

} // namespace

Dataset::Row Dataset::rowOf(Index sample) {
  const Padding::Extent extent = padding.find(sample, reader);
  checkRow(sample, extent);
  const Index shift = takesMask ? 0 : extent.begin;
  return {shift, extent.end - shift};
}

Index Dataset::lengthOf(Index sample) {
  if (rowWidth() == 0)
    return Program::unbounded;
  const auto [shift, end] = rowOf(sample);
  const auto labels = std::ranges::find_if(
      inputs, [](const Port &input) { return input.isLabel && input.isRow(); });
  if (labels == inputs.end())
    return end;
  readRow(sources[labels - inputs.begin()].tensor, sample, row, reader);
  const bool labelsTokens = labels->fallback || sequence.isCausal;
  Index labelled = labelsTokens ? end : rowWidth();
  while (labelled > 0 && row[(labelled - 1 + shift) % rowWidth()] == ignoredLabel)
    --labelled;
  // In a causal model, no label depends on the tokens after it.
  return sequence.isCausal ? labelled : std::max(labelled, end);
}

void Dataset::checkRow(Index sample, const Padding::Extent &extent) {
  const bool isUnseen = sequence.isCausal
                            ? !extent.hasHoles
                            : !extent.hasHoles && extent.end - extent.begin == rowWidth();
  if (const auto &marks = padding.stored(); marks && !takesMask && !isUnseen)
    throw badInput(
        std::format("{}: sample {} has padding that its tokens would see, as the model "
                    "takes no attention_mask",
                    marks->file->path(), sample),
        "export the model with that input; --ignore-data attention_mask lets them see it");
  for (const auto &[tensor, filler, isRow] : implied) {
    readRow(tensor, sample, row, reader);
    for (Index position = extent.begin; position < extent.end; ++position) {
      const double counted = row[extent.begin] + static_cast<double>(position - extent.begin);
      if (row[position] != (filler == Filler::Positions ? counted : 0))
        throw badInput(std::format("{}: the '{}' of sample {} are not {}, and the model does not "
                                   "take them",
                                   tensor.file->path(), tensor.name, sample,
                                   filler == Filler::Positions ? "consecutive" : "all zeros"),
                       std::format("import it with {}, or add --ignore-data {}",
                                   filler == Filler::Positions ? "--packed" : "--token-types",
                                   tensor.name));
    }
  }
}

void Dataset::read(std::size_t input, Index sample, Index first, Index count, std::byte *target) {
  const Port &port = inputs[input];
  const auto &[tensor, filler, isRow] = sources[input];
  if (isRow)
    return readRowOf(input, sample, first, count, target);
  const Index position = sample * elementCount(port.shape) + first;
  if (filler == Filler::None)
    reader.read(tensor, position, count, port.type, target);
  for (Index element = 0; filler != Filler::None && element < count; ++element)
    put(port, filler == Filler::Positions ? first + element : Index{filler != Filler::Zeros},
        target, element);
  checkIndices(tensor, port, target, count, [&](Index element) { return position + element; });
}

/// What a causal model gives at one position is about the label at the next.
void Dataset::readRowOf(std::size_t input, Index sample, Index first, Index count,
                        std::byte *target) {
  const Port &port = inputs[input];
  if (!port.onlyCounts() || !sequence.isCausal || sources[input].filler != Filler::None)
    return readRowAsStored(input, sample, first, count, target);
  const bool endsRow = first + count == port.shape[0];
  readRowAsStored(input, sample, first + 1, count - (endsRow ? 1 : 0), target);
  if (endsRow)
    put(port, ignoredLabel, target, count - 1);
}

void Dataset::readRowAsStored(std::size_t input, Index sample, Index first, Index count,
                              std::byte *target) {
  const Port &port = inputs[input];
  const auto &[tensor, filler, isRow] = sources[input];
  const Index width = rowWidth(), shift = rowOf(sample).shift;
  const auto placeOf = [&](Index element) { return (first + element + shift) % width; };

  const Index stored = std::clamp<Index>(width - first, 0, count);
  for (Index done = 0; filler == Filler::None && done < stored;) {
    const Index run = std::min(stored - done, width - placeOf(done));
    reader.read(tensor, sample * width + placeOf(done), run, port.type,
                target + done * bytesOf(port.type));
    done += run;
  }
  // Other labels may belong to another sequence, such as a decoder's, of the same length.
  const bool labelsTokens =
      port.isLabel && (port.fallback || sequence.isCausal || filler != Filler::None);
  for (Index element = 0; element < count; ++element) {
    const Index place = placeOf(element);
    const bool isAdded = element >= stored, isToken = !isAdded && padding.isToken(place);
    // Nothing comes before a first token that could predict it.
    const bool followsPadding = port.fallback && place > 0 && !padding.isToken(place - 1);
    if (port.isLabel && (isAdded || (labelsTokens && (!isToken || followsPadding))))
      put(port, ignoredLabel, target, element);
    else if (filler == Filler::Positions)
      put(port, first + element, target, element);
    else if (filler != Filler::None)
      put(port, filler == Filler::Mask ? isToken : filler == Filler::Ones, target, element);
    else if (isAdded)
      put(port, &port == tokens ? std::max<Index>(sequence.padToken, 0) : 0, target, element);
  }
  checkIndices(tensor, port, target, count,
               [&](Index element) { return sample * width + placeOf(element); });
}

void Dataset::prefetch(std::size_t input, Index sample) const {
  const StoredTensor &tensor = sources[input].tensor;
  const Index elements = elementCount(tensor.shape) / samples;
  tensor.prefetch(sample * elements, elements);
}

std::uint64_t Dataset::fingerprint() {
  constexpr Index mostSamples = 64;
  std::array<float, 256> values{};
  Hash hash;
  hash.add(samples);
  const Index probes = std::min(samples, mostSamples);
  for (const Source &source : sources) {
    const Index elements = elementCount(source.tensor.shape) / samples;
    const Index count = std::min(elements, std::ssize(values));
    const auto bytes = std::as_writable_bytes(std::span(values).first(count));
    hash.add(elements);
    for (Index probe = 0; probe < probes; ++probe) {
      // Alternately a sample's start and its middle, since images often have blank borders.
      const Index first = probe * samples / probes * elements + probe % 2 * (elements - count) / 2;
      reader.read(source.tensor, first, count, ElementType::F32, bytes.data());
      hash.addBytes(bytes);
    }
  }
  return hash.value();
}

} // namespace partita::runtime

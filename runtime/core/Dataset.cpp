// Whatever the format, an input ends up bound to one stored tensor with samples first.
#include "Dataset.h"

#include "Error.h"
#include "formats/Npy.h"
#include "formats/Safetensors.h"
#include "formats/TokenFile.h"
#include "partita/runtime/Hash.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <format>

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

constexpr Index ignoredLabel = -100;

std::optional<std::string> tokenFilePrefix(fs::path path) {
  if (fs::is_directory(path))
    return std::nullopt;
  if (path.extension() == ".bin" || path.extension() == ".idx")
    return path.replace_extension();
  if (!fs::exists(path) && fs::exists(path.string() + ".idx"))
    return path;
  return std::nullopt;
}

/// Matches the folder's entries to inputs, and never the reverse: a name must not become a path.
/// Files that no input reads are listed, for messages, but not opened.
StoredTensors readNpyFolder(const fs::path &folder, std::span<const Port> inputs) {
  StoredTensors tensors;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder)) {
    const fs::path &file = entry.path();
    if (file.extension() != ".npy")
      continue;
    const std::string name = file.stem();
    const bool isRead = std::ranges::any_of(inputs, [&](const Port &input) {
      return name == input.name || (input.fallback && name == input.fallback);
    });
    tensors[name] = isRead ? readNpy(file, name) : StoredTensor();
  }
  return tensors;
}

/// Packed records are kept apart by their positions alone, and any mask lets them mix.
StoredTensors readSamples(const std::string &path, std::span<const Port> inputs) {
  Safetensors file = readSafetensors(path);
  const auto takes = [&](std::string_view name) {
    return std::ranges::any_of(inputs, [&](const Port &input) { return name == input.name; });
  };
  if (file.metadata["packed"] == "true" && (!takes("position_ids") || takes("attention_mask")))
    throw badInput(
        path + ": its rows are packed, and this model would let their records see one another",
        "import the model with 'partita import --packed', or prepare the data without --pack");
  return std::move(file.tensors);
}

std::string listNames(const StoredTensors &tensors) {
  constexpr std::size_t longest = 200;
  std::string text;
  for (const auto &[name, tensor] : tensors) {
    if (text.size() > longest)
      return text + ", and more";
    text += std::format("{}'{}'", text.empty() ? "" : ", ", name);
  }
  return text.empty() ? "no tensors" : text;
}

/// Dimensions of size 1 do not count: labels come as [N] and as [N, 1].
void checkShape(const StoredTensor &tensor, const Port &input) {
  const auto squeezed = [](std::span<const Index> shape) {
    std::vector<Index> sizes(shape.begin(), shape.end());
    std::erase(sizes, 1);
    return sizes;
  };
  if (!tensor.shape.empty() &&
      squeezed(std::span(tensor.shape).subspan(1)) == squeezed(input.shape))
    return;
  // Labels that may be left out are tokens, whose classes the user did not lay out.
  const std::string advice =
      input.isLabel && !input.fallback
          ? std::format("cross-entropy takes class numbers, not one-hot rows, with samples first. "
                        "The classes are the output's last dimension, here of size {}; if the "
                        "model has them elsewhere, make it move them last",
                        input.indexLimit)
          : "put samples first, or compile again with the --dim sizes of this data";
  throw badInput(
      std::format("{}: '{}' has the shape {}, and the program takes samples of the shape {}",
                  tensor.file->path(), tensor.name, printShape(tensor.shape),
                  printShape(input.shape)),
      advice);
}

void checkIndices(const StoredTensor &tensor, const Port &input, Index position, Index count,
                  const std::byte *values) {
  const Index lowest = input.isLabel ? 0 : -input.indexLimit;
  const auto refuse = [&](Index element) {
    const StoredType type = storedTypeOf(input.type);
    return badInput(
        std::format("{}, which is out of range",
                    tensor.describeValue(printElement(type, values + element * bytesOf(type)),
                                         position + element)),
        std::format("the model takes {} from 0 to {}{}", input.isLabel ? "labels" : "indices",
                    input.indexLimit - 1,
                    input.isLabel ? ", or -100 for none"
                                  : "; check that the tokenizer is its own"));
  };
  std::array<Index, 256> block{};
  for (Index first = 0; first < count; first += std::ssize(block)) {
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

} // namespace

Dataset::Dataset(const std::string &path, std::span<const Port> inputs) : inputs(inputs) {
  if (const auto prefix = tokenFilePrefix(path))
    bindTokens(*prefix);
  else if (fs::is_directory(path))
    bindTensors(path, readNpyFolder(path, inputs));
  else
    bindTensors(path, readSamples(path, inputs));
  countSamples(path);
}

Dataset::Filler Dataset::fillerFor(std::string_view inputName) {
  if (inputName == "attention_mask" || inputName == "decoder_attention_mask")
    return Filler::Ones;
  if (inputName == "position_ids")
    return Filler::Positions;
  return inputName == "token_type_ids" ? Filler::Zeros : Filler::None;
}

void Dataset::bindTokens(const std::string &prefix) {
  StoredTensor tokens = readTokenFile(prefix);
  const Port *tokenInput = nullptr;
  for (const Port &input : inputs) {
    const Filler filler = fillerFor(input.name);
    const bool isSequence = input.shape.size() == 1 && input.shape[0] > 0;
    if (!tokenInput && filler == Filler::None)
      tokenInput = &input;
    if (!isSequence || (filler == Filler::None && &input != tokenInput && !input.fallback))
      throw badInput(std::format("{}: a token file cannot supply the input '{}', of the shape {}",
                                 tokens.file->path(), input.name, printShape(input.shape)),
                     "use a safetensors file or a folder of .npy files, or --loss causal-lm");
    sources.push_back({tokens, filler});
    if (tokens.shape[0] < input.shape[0])
      throw badInput(std::format("{}: it has {} tokens, and one sample takes {}",
                                 tokens.file->path(), tokens.shape[0], input.shape[0]));
    sources.back().tensor.shape = {tokens.shape[0] / input.shape[0], input.shape[0]};
  }
}

/// The data of an input of integers that has one for each element of `companion`.
const StoredTensor *Dataset::findTokens(const Port &companion, const StoredTensors &tensors) const {
  for (const Port &input : inputs) {
    const auto found = tensors.find(input.name);
    if (found != tensors.end() && fillerFor(input.name) == Filler::None && !input.isLabel &&
        storedTypeOf(input.type) < StoredType::F16 && input.shape.size() == 1 &&
        std::ranges::equal(input.shape, companion.shape)) {
      checkShape(found->second, input);
      return &found->second;
    }
  }
  return nullptr;
}

void Dataset::bindTensors(const std::string &path, const StoredTensors &tensors) {
  for (const Port &input : inputs) {
    auto found = tensors.find(input.name);
    if (found == tensors.end() && input.fallback)
      found = tensors.find(input.fallback);
    const Filler filler = found == tensors.end() ? fillerFor(input.name) : Filler::None;
    if (const StoredTensor *tokens =
            filler == Filler::None ? nullptr : findTokens(input, tensors)) {
      sources.push_back({*tokens, filler});
      continue;
    }
    if (found == tensors.end())
      throw badInput(std::format("{}: it has no tensor '{}', which the program needs with samples "
                                 "of the shape {}",
                                 path, input.name, printShape(input.shape)),
                     "it holds " + listNames(tensors));
    checkShape(found->second, input);
    sources.push_back({found->second});
  }
}

void Dataset::countSamples(const std::string &path) {
  if (sources.empty())
    throw badInput(path + ": the program has no input to read it into");
  const StoredTensor &first = sources.front().tensor;
  samples = first.shape[0];
  for (Source &source : sources) {
    source.tensor.holdsSamples = true;
    if (source.tensor.shape[0] != samples)
      throw badInput(std::format("{}: '{}' has {} samples, and '{}' has {}", path, first.name,
                                 samples, source.tensor.name, source.tensor.shape[0]));
  }
  if (samples == 0)
    throw badInput(path + ": it holds no samples");
}

std::optional<std::string> Dataset::describeMadeUp() const {
  constexpr std::array inOrderOfFiller = {"", "all zeros", "all ones", "0, 1, 2 and so on"};
  std::string text;
  for (std::size_t input = 0; input < inputs.size(); ++input)
    if (const Filler filler = sources[input].filler; filler != Filler::None)
      text += std::format("{}the data has no '{}', so it is {}", text.empty() ? "" : "; ",
                          inputs[input].name, inOrderOfFiller.at(static_cast<std::size_t>(filler)));
  return text.empty() ? std::nullopt : std::optional(text);
}

void Dataset::read(std::size_t input, Index sample, Index first, Index count, std::byte *target) {
  const Port &port = inputs[input];
  const auto &[tensor, filler] = sources[input];
  const Index position = sample * elementCount(port.shape) + first;
  if (filler == Filler::None)
    reader.read(tensor, position, count, port.type, target);
  for (Index element = 0; filler != Filler::None && element < count; ++element) {
    const Index value =
        filler == Filler::Positions ? first + element : Index{filler == Filler::Ones};
    if (convertElements(StoredType::I64, &value, port.type, target + element * bytesOf(port.type),
                        1))
      throw badInput(std::format("the input '{}' cannot hold {}", port.name, value));
  }
  if (port.indexLimit > 0)
    checkIndices(tensor, port, position, count, target);
}

void Dataset::prefetch(std::size_t input, Index sample) const {
  const Index elements = elementCount(inputs[input].shape);
  sources[input].tensor.prefetch(sample * elements, elements);
}

std::uint64_t Dataset::fingerprint() {
  constexpr Index mostSamples = 64;
  std::array<float, 256> values{};
  Hash hash;
  hash.add(samples);
  const Index probes = std::min(samples, mostSamples);
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const Index elements = elementCount(inputs[input].shape);
    const Index count = std::min(elements, std::ssize(values));
    const auto bytes = std::as_writable_bytes(std::span(values).first(count));
    hash.add(elements);
    for (Index probe = 0; probe < probes; ++probe) {
      // Alternately a sample's start and its middle, since images often have blank borders.
      const Index first = probe * samples / probes * elements + probe % 2 * (elements - count) / 2;
      reader.read(sources[input].tensor, first, count, ElementType::F32, bytes.data());
      hash.addBytes(bytes);
    }
  }
  return hash.value();
}

} // namespace partita::runtime

// Whatever the format, an input ends up bound to one stored tensor with samples first.
#include "Dataset.h"

#include "partita/runtime/Error.h"
#include "partita/runtime/Glob.h"

#include <algorithm>
#include <format>

namespace partita::runtime {
namespace {

constexpr std::string_view maskName = "attention_mask";

std::string listNames(const StoredTensors &tensors) {
  constexpr std::size_t longest = 200;
  std::string text;
  for (const auto &[name, tensor] : tensors) {
    if (text.size() > longest)
      return text + ", and more";
    text += std::format("{}'{}'", text.empty() ? "" : ", ", tensor.name);
  }
  return text.empty() ? "no tensors" : text;
}

/// Dimensions of size 1 do not count: labels come as [N] and as [N, 1].
bool hasSamplesOf(const StoredTensor &tensor, std::span<const Index> shape) {
  const auto squeezed = [](std::span<const Index> all) {
    std::vector<Index> sizes(all.begin(), all.end());
    std::erase(sizes, 1);
    return sizes;
  };
  return !tensor.shape.empty() && squeezed(std::span(tensor.shape).subspan(1)) == squeezed(shape);
}

bool holdsIntegers(const Port &input) { return input.type < ElementType::F16; }

std::string adviceOnShape(const Port &input) {
  // Labels that may be left out are tokens, whose classes the user did not lay out.
  if (input.isLabel && !input.fallback)
    return std::format("cross-entropy takes class numbers, not one-hot rows, with samples first. "
                       "The classes are the output's last dimension, here of size {}; if the "
                       "model has them elsewhere, make it move them last",
                       input.indexLimit);
  return input.hasNamedSize
             ? "put samples first, or compile again with the --dim sizes of this data"
             : "put samples first, and give them these sizes, which the model's file fixes; for "
               "others, export it again, or import it with --image-size";
}

} // namespace

Dataset::Dataset(const std::string &path, std::span<const Port> inputs, const Sequence &sequence,
                 const DataOptions &options, std::string_view side)
    : inputs(inputs), sequence(sequence), side(side) {
  for (const Port &input : inputs) {
    takesMask |= input.name == maskName;
    if (!tokens && input.isRow() && holdsIntegers(input) && !input.isLabel &&
        fillerFor(input.name) == Filler::None)
      tokens = &input;
  }
  DataFile file = openData(path, [&](std::string_view name) {
    return name.starts_with(side) && takes(name.substr(side.size()));
  });
  checkOrigin(path, file, sequence, options);
  if (file.isTokenFile && side.empty()) {
    bindTokenFile(file.tensors.begin()->second);
    countSamples(path);
    return;
  }
  std::erase_if(file.tensors, [&](const auto &entry) {
    return matchesAny(options.ignored, entry.first.c_str());
  });
  if (!side.empty())
    keepOwnSide(file.tensors);
  bindTensors(path, file.tensors);
  countSamples(path);
  if (tokens)
    findPadding(path, file, options);
  checkUnread(path, file.tensors, options);
}

ElementReader &Dataset::sharedReader() {
  static ElementReader reader;
  return reader;
}

Dataset::Filler Dataset::fillerFor(std::string_view inputName) {
  if (inputName == maskName)
    return Filler::Mask;
  if (inputName == "decoder_attention_mask")
    return Filler::Ones;
  if (inputName == "position_ids")
    return Filler::Positions;
  return inputName == "token_type_ids" ? Filler::Zeros : Filler::None;
}

bool Dataset::takes(std::string_view name) const {
  return std::ranges::any_of(inputs, [&](const Port &input) {
    return name == input.name || (input.fallback && name == input.fallback);
  });
}

/// Tensors of no side stay, under names that no input has, so that they count as unread.
void Dataset::keepOwnSide(StoredTensors &tensors) const {
  StoredTensors own;
  for (const auto &[name, tensor] : tensors)
    if (name.starts_with(side))
      own.emplace(name.substr(side.size()), tensor);
    else if (std::ranges::none_of(sequence.sides,
                                  [&](Name other) { return name.starts_with(other); }))
      own.emplace("/" + name, tensor);
  tensors = std::move(own);
}

Index padTokenOf(const Sequence &sequence, const DataOptions &options) {
  return options.padToken.value_or(sequence.isPadAmbiguous ? -1 : sequence.padToken);
}

void checkOrigin(const std::string &path, const DataFile &file, const Sequence &sequence,
                 const DataOptions &options) {
  if (file.isPacked && !sequence.separatesRecords)
    throw badInput(
        path + ": its rows are packed, and this model would let their records see one another",
        "import the model with 'partita import --packed', or prepare the data without --pack");
  if (sequence.tokenizer && !file.tokenizer.empty() && file.tokenizer != sequence.tokenizer &&
      !options.ignoresTokenizer)
    throw badInput(path + ": it was made with another tokenizer than the model's",
                   "prepare it again with the model's own as --tokenizer; if the model is to learn "
                   "a new vocabulary, give --ignore-tokenizer");
}

void Dataset::bindTokenFile(const StoredTensor &stream) {
  const Port *tokenInput = nullptr;
  for (const Port &input : inputs) {
    const Filler filler = input.onlyCounts() ? Filler::Zeros : fillerFor(input.name);
    const bool isSequence = input.shape.size() == 1 && input.shape[0] > 0;
    if (!tokenInput && filler == Filler::None)
      tokenInput = &input;
    if (!isSequence || (filler == Filler::None && &input != tokenInput && !input.fallback))
      throw badInput(std::format("{}: a token file cannot supply the input '{}', of the shape {}",
                                 stream.file->path(), input.name, printShape(input.shape)),
                     "use a safetensors file or a folder of .npy files, or --loss causal-lm");
    sources.push_back({stream, filler});
    if (stream.shape[0] < input.shape[0])
      throw badInput(std::format("{}: it has {} tokens, and one sample takes {}",
                                 stream.file->path(), stream.shape[0], input.shape[0]));
    sources.back().tensor.shape = {stream.shape[0] / input.shape[0], input.shape[0]};
  }
}

/// The data of an input of integers that has one for each element of `companion`.
const StoredTensor *Dataset::findTokens(const Port &companion, const StoredTensors &tensors) const {
  for (const Port &input : inputs) {
    const auto found = tensors.find(input.name);
    if (found != tensors.end() && fillerFor(input.name) == Filler::None && !input.isLabel &&
        holdsIntegers(input) && input.shape.size() == 1 &&
        std::ranges::equal(input.shape, companion.shape)) {
      checkShape(found->second, input);
      return &found->second;
    }
  }
  return nullptr;
}

void Dataset::checkShape(const StoredTensor &tensor, const Port &input) const {
  const Index width = rowWidth();
  const bool isRow = width > 0 && input.isRow();
  if (hasSamplesOf(tensor, isRow ? std::span(&width, 1) : input.shape))
    return;
  const bool isShort = isRow && width != input.shape[0];
  throw badInput(std::format("{}: '{}' has the shape {}, and {} samples of the shape {}",
                             tensor.file->path(), tensor.name, printShape(tensor.shape),
                             isShort ? "the tokens have" : "the program takes",
                             printShape(isShort ? std::span(&width, 1) : input.shape)),
                 isShort ? "" : adviceOnShape(input));
}

void Dataset::bindTensors(const std::string &path, const StoredTensors &tensors) {
  if (const auto found = tokens ? tensors.find(tokens->name) : tensors.end();
      found != tensors.end()) {
    // More padding is unseen, and unlearned, only if we know what every input is to hold there.
    const bool canPad =
        (takesMask || sequence.isCausal) && std::ranges::all_of(inputs, [&](const Port &input) {
          return !input.isPerPosition ||
                 (input.shape.size() == 1 &&
                  (&input == tokens || input.isLabel || fillerFor(input.name) != Filler::None));
        });
    const std::vector<Index> &shape = found->second.shape;
    const bool isShort = canPad && shape.size() == 2 && shape[1] > 0 && shape[1] < tokens->shape[0];
    padding = Padding(isShort ? shape[1] : tokens->shape[0]);
    row.resize(rowWidth());
  }
  for (const Port &input : inputs) {
    const bool isRow = tokens && input.isRow();
    auto found = tensors.find(input.name);
    if (found == tensors.end() && input.fallback)
      found = tensors.find(input.fallback);
    if (found == tensors.end() && input.onlyCounts()) {
      sources.push_back({sources.front().tensor, Filler::Zeros, isRow});
      continue;
    }
    const Filler filler = found == tensors.end() ? fillerFor(input.name) : Filler::None;
    if (const StoredTensor *like = filler == Filler::None ? nullptr : findTokens(input, tensors)) {
      sources.push_back({*like, filler, isRow});
      continue;
    }
    if (found == tensors.end())
      throw badInput(
          std::format("{}: it has no tensor '{}{}', which the program needs with samples "
                      "of the shape {}",
                      path, side, input.name, printShape(input.shape)),
          "it holds " + listNames(tensors));
    checkShape(found->second, input);
    sources.push_back({found->second, Filler::None, isRow});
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

void Dataset::findPadding(const std::string &path, const DataFile &file,
                          const DataOptions &options) {
  const Index width = rowWidth();
  const auto mask = file.tensors.find(maskName);
  const bool hasMask = mask != file.tensors.end();
  const Index padToken = padTokenOf(sequence, options);
  if (options.padToken >= 0)
    sequence.padToken = padToken;
  if (hasMask && hasSamplesOf(mask->second, {&width, 1}) && mask->second.shape[0] == samples)
    padding = Padding(mask->second, width, std::nullopt);
  else if (hasMask && !takesMask)
    throw badInput(std::format("{}: '{}' has the shape {}, which is not that of the tokens", path,
                               maskName, printShape(mask->second.shape)));
  else if (hasMask || file.isPacked)
    return;
  else if (padToken >= 0 && (takesMask || sequence.isCausal || options.padToken))
    padding = Padding(sources[tokens - inputs.data()].tensor, width, padToken);
  else if (takesMask && !sequence.isCausal && !options.padToken)
    throw badInput(std::format("{}: it has no '{}', and the model does not say which token is "
                               "padding",
                               path, maskName),
                   "add the mask, or give --pad-token N, or --pad-token none if no row is padded");
}

void Dataset::checkUnread(const std::string &path, const StoredTensors &tensors,
                          const DataOptions &options) {
  const Index width = rowWidth();
  for (const auto &[name, tensor] : tensors) {
    if (takes(name) || tensor.shape.empty() || tensor.shape[0] != samples ||
        (tokens && name == maskName))
      continue;
    const Filler filler = fillerFor(name);
    if (tokens && (filler == Filler::Zeros || filler == Filler::Positions) &&
        hasSamplesOf(tensor, {&width, 1}))
      implied.push_back({tensor, filler});
    else if (options.mustAllBeRead)
      throw badInput(std::format("{}: nothing would read its '{}'", path, tensor.name),
                     "if the model or the loss should, give it the name of their input; if not, "
                     "add --ignore-data GLOB");
  }
}

std::optional<std::string> Dataset::describeMadeUp() const {
  const std::array inOrderOfFiller = {"", "all zeros",
                                      padding.stored() ? "0 at the padding token" : "all ones",
                                      "all ones", "0, 1, 2 and so on"};
  std::string text;
  for (std::size_t input = 0; input < inputs.size(); ++input)
    if (const Filler filler = sources[input].filler;
        filler != Filler::None && !inputs[input].isLabel)
      text += std::format("{}the data has no '{}{}', so it is {}", text.empty() ? "" : "; ", side,
                          inputs[input].name, inOrderOfFiller.at(static_cast<std::size_t>(filler)));
  return text.empty() ? std::nullopt : std::optional(text);
}

std::vector<const StoredTensor *> Dataset::storedTensors() const {
  std::vector<const StoredTensor *> tensors;
  const auto add = [&](const StoredTensor &tensor) {
    if (std::ranges::find(tensors, tensor.name, &StoredTensor::name) == tensors.end())
      tensors.push_back(&tensor);
  };
  for (const Source &source : sources)
    add(source.tensor);
  if (const std::optional<StoredTensor> &marks = padding.stored())
    add(*marks);
  return tensors;
}

} // namespace partita::runtime

// A mask may leave out tokens anywhere, so padding on either side gives the same prompt.
#include "TokenRows.h"

#include "partita/runtime/Error.h"

#include <format>

namespace partita::runtime {

TokenRows::TokenRows(const std::string &path, const StoredTensors &tensors, const char *input,
                     const std::string &maskName, Index padToken) {
  const auto found = tensors.find(input), mask = tensors.find(maskName);
  if (found == tensors.end() || found->second.shape.size() != 2 || found->second.shape[0] == 0)
    throw badInput(std::format("{}: it needs a tensor '{}', with a row of tokens for each sample",
                               path, input));
  tensor = found->second;
  tensor.holdsSamples = true;
  const Index width = tensor.shape[1];
  if (mask != tensors.end() && mask->second.shape != tensor.shape)
    throw badInput(std::format("{}: '{}' has the shape {}, which is not that of the tokens", path,
                               maskName, printShape(mask->second.shape)));
  padding = mask != tensors.end() ? Padding(mask->second, width, std::nullopt)
            : padToken >= 0       ? Padding(tensor, width, padToken)
                                  : Padding(width);
  row.resize(width);
}

void TokenRows::read(Index sample, std::vector<Index> &tokens) {
  const Index width = std::ssize(row);
  for (Index done = 0; done < width; done += ElementReader::mostElements)
    reader.read(tensor, sample * width + done, std::min(width - done, ElementReader::mostElements),
                ElementType::I64, reinterpret_cast<std::byte *>(&row[done]));
  const Padding::Extent extent = padding.find(sample, reader);
  tokens.clear();
  for (Index position = extent.begin; position < extent.end; ++position)
    if (padding.isToken(position))
      tokens.push_back(row[position]);
}

void TokenRows::check(Index mostTokens, const std::string &why, Index vocabulary) {
  std::vector<Index> tokens;
  for (Index sample = 0; sample < sampleCount(); ++sample) {
    read(sample, tokens);
    const auto refuse = [&](const std::string &fault, const std::string &advice) {
      return badInput(std::format("{}: the '{}' of sample {} {}", tensor.file->path(), tensor.name,
                                  sample, fault),
                      advice);
    };
    if (tokens.empty())
      throw refuse("are empty", "a prompt needs at least one token that is no padding");
    if (std::ssize(tokens) > mostTokens)
      throw refuse(std::format("are {} tokens long, and {}", tokens.size(), why),
                   "shorten the prompt, or compile with a larger --dim");
    for (const Index token : tokens)
      if (token < 0 || (vocabulary > 0 && token >= vocabulary))
        throw refuse(std::format("hold {}, which is out of range", token),
                     std::format("the model has {} tokens; check that the tokenizer is its own",
                                 vocabulary));
  }
}

} // namespace partita::runtime

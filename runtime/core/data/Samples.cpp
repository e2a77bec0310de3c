// Generation's ports are filled from prompts, and are no part of the data.
#include "Samples.h"

#include "partita/runtime/Error.h"
#include "partita/runtime/Hash.h"

#include <format>

namespace partita::runtime {

Samples::Samples(const std::string &path, const Program &program, const DataOptions &options) {
  static constexpr std::array<Name, 1> only{""};
  const std::span<const Name> prefixes = program.sequence.sides;
  for (const std::string_view prefix : prefixes.empty() ? only : prefixes) {
    Side &side = sides.emplace_back();
    for (Port input : program.inputs) {
      if (input.role || !std::string_view(input.name).starts_with(prefix))
        continue;
      input.name += prefix.size();
      input.fallback = input.fallback ? input.fallback + prefix.size() : nullptr;
      side.inputs.push_back(input);
    }
    if (const Index own =
            side.opened.emplace(path, side.inputs, program.sequence, options, prefix).sampleCount();
        own != count())
      throw badInput(std::format("{}: its '{}' tensors have {} samples, and its '{}' tensors {}",
                                 path, prefixes[0], count(), prefix, own));
  }
}

std::optional<std::string> Samples::describeMadeUp() const {
  for (const Side &side : sides)
    if (auto text = side.data().describeMadeUp())
      return text;
  return std::nullopt;
}

Index Samples::lengthOf(Index sample) {
  Index longest = 0;
  for (Side &side : sides)
    longest = std::max(longest, side.data().lengthOf(sample));
  return longest;
}

std::uint64_t Samples::fingerprint() {
  std::uint64_t all = sides.front().data().fingerprint();
  for (Side &side : sides | std::views::drop(1))
    all = Hash().add(all).add(side.data().fingerprint()).value();
  return all;
}

std::vector<const StoredTensor *> Samples::storedTensors() const {
  std::vector<const StoredTensor *> all;
  for (const Side &side : sides)
    std::ranges::copy(side.data().storedTensors(), std::back_inserter(all));
  return all;
}

} // namespace partita::runtime

// Generation's ports are filled from prompts, and are no part of the data.
#include "Samples.h"

#include "formats/data/Mixture.h"
#include "partita/runtime/Error.h"
#include "partita/runtime/Hash.h"

#include <cmath>
#include <format>

namespace partita::runtime {
namespace {

std::span<const Name> prefixesOf(const Program &program) {
  static constexpr std::array<Name, 1> only{""};
  return program.sequence.sides.empty() ? only : program.sequence.sides;
}

/// Gives each source its share of an epoch, which has as many places as there are samples.
void sharePlaces(std::span<const DataSource> sources, std::span<Stratum> strata, Index places) {
  double all = 0, passed = 0;
  for (const DataSource &source : sources)
    all += source.weight;
  Index given = 0;
  for (auto stratum = strata.begin(); const DataSource &source : sources) {
    passed += source.weight;
    stratum->places = std::llround(passed / all * static_cast<double>(places)) - given;
    if (stratum->places == 0)
      throw badInput(std::format("{}: its weight gives it none of the {} samples of an epoch",
                                 source.shards.front(), places));
    given += stratum++->places;
  }
}

} // namespace

Samples::Samples(const std::string &path, const Program &program, const DataOptions &options)
    : name(path) {
  for (const std::string_view prefix : prefixesOf(program)) {
    Side &side = sides.emplace_back();
    for (Port input : program.inputs) {
      if (input.role || !std::string_view(input.name).starts_with(prefix))
        continue;
      input.name += prefix.size();
      input.fallback = input.fallback ? input.fallback + prefix.size() : nullptr;
      side.inputs.push_back(input);
    }
  }
  const std::vector<DataSource> sources = findSources(path);
  for (const DataSource &source : sources) {
    const Index first = ends.empty() ? 0 : count();
    for (const std::string &shard : source.shards)
      addShard(shard, program, options);
    if (sources.size() > 1)
      mixed.push_back({first, count() - first, 0});
  }
  if (!mixed.empty())
    sharePlaces(sources, mixed, count());
}

void Samples::addShard(const std::string &path, const Program &program,
                       const DataOptions &options) {
  const std::span<const Name> prefixes = prefixesOf(program);
  for (auto side = sides.begin(); const std::string_view prefix : prefixes) {
    const Index own =
        side->shards.emplace_back(path, side->inputs, program.sequence, options, prefix)
            .sampleCount();
    if (const Index first = sides.front().shards.back().sampleCount(); own != first)
      throw badInput(std::format("{}: its '{}' tensors have {} samples, and its '{}' tensors {}",
                                 path, prefixes[0], first, prefix, own));
    ++side;
  }
  ends.push_back((ends.empty() ? 0 : count()) + sides.front().shards.back().sampleCount());
}

std::pair<std::size_t, Index> Samples::locate(Index sample) const {
  const auto shard =
      static_cast<std::size_t>(std::ranges::upper_bound(ends, sample) - ends.begin());
  return {shard, sample - (shard == 0 ? 0 : ends[shard - 1])};
}

Dataset &Samples::only() {
  if (ends.size() > 1)
    throw badInput(std::format("{}: it has {} shards, and inference takes one", name, ends.size()),
                   "run each with an --out of its own");
  return sides.front().shards.front();
}

std::optional<std::string> Samples::describeMadeUp() const {
  for (const Side &side : sides)
    for (const Dataset &shard : side.shards)
      if (auto text = shard.describeMadeUp())
        return text;
  return std::nullopt;
}

Index Samples::lengthOf(Index sample) {
  const auto [shard, own] = locate(sample);
  Index longest = 0;
  for (Side &side : sides)
    longest = std::max(longest, side.shards[shard].lengthOf(own));
  return longest;
}

std::uint64_t Samples::fingerprint() {
  std::optional<std::uint64_t> all;
  const auto add = [&](std::uint64_t part) {
    all = all ? Hash().add(*all).add(part).value() : part;
  };
  for (Side &side : sides)
    for (Dataset &shard : side.shards)
      add(shard.fingerprint());
  for (const Stratum &stratum : mixed)
    add(stratum.places);
  return all.value_or(0);
}

std::vector<const StoredTensor *> Samples::storedTensors() const {
  std::vector<const StoredTensor *> all;
  for (const Side &side : sides)
    for (const Dataset &shard : side.shards)
      std::ranges::copy(shard.storedTensors(), std::back_inserter(all));
  return all;
}

} // namespace partita::runtime

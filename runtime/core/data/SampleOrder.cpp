// Shuffles with a keyed permutation instead of a table, so that a billion samples need no memory
// and a job resumes anywhere at no cost.
#include "SampleOrder.h"

#include "partita/runtime/Hash.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace partita::runtime {
namespace {

/// A Feistel network permutes [0, 4^halfBits). Applying it until the result falls below `count`
/// permutes [0, count).
std::uint64_t permute(std::uint64_t value, std::uint64_t count, Hash key) {
  // Narrow networks mix slowly, so small data sets borrow a wider one.
  constexpr int rounds = 8, leastHalfBits = 3;
  const int halfBits = std::max(leastHalfBits, static_cast<int>(std::bit_width(count - 1) + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << halfBits) - 1;
  do {
    std::uint64_t left = value >> halfBits, right = value & mask;
    for (int round = 0; round < rounds; ++round)
      left = std::exchange(right, left ^ (Hash(key).add(round).add(right).value() & mask));
    value = (left << halfBits) | right;
  } while (value >= count);
  return value;
}

} // namespace

Index SampleOrder::sampleAt(Index position) const {
  if (kind == Kind::Once)
    return std::min(position, sampleCount - 1);
  const auto shuffled = [&](Index place, Index count, Hash key) {
    return kind == Kind::Repeated ? place : static_cast<Index>(permute(place, count, key));
  };
  const Index epoch = position / sampleCount;
  Index place = shuffled(position % sampleCount, sampleCount, Hash().add(seed).add(epoch));
  // A source has epochs of its own, so all of its samples are taken equally often.
  for (const auto &[first, count, places] : strata) {
    if (const Index taken = epoch * places + place; place < places)
      return first + shuffled(taken % count, count, Hash().add(seed).add(taken / count).add(first));
    place -= places;
  }
  return place;
}

} // namespace partita::runtime

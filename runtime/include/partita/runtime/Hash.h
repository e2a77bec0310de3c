// The hash behind shuffling, random keys and fingerprints. Checkpoints depend on its exact values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace partita::runtime {

/// Folds values in with SplitMix64's step. It guards against accidents, not against malice.
class Hash {
public:
  Hash &add(std::uint64_t value) {
    state = (state ^ value) + 0x9E3779B97F4A7C15;
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9;
    state = (state ^ (state >> 27)) * 0x94D049BB133111EB;
    state ^= state >> 31;
    return *this;
  }

  Hash &addBytes(std::span<const std::byte> bytes) {
    add(bytes.size());
    for (const std::byte byte : bytes)
      add(std::to_integer<std::uint64_t>(byte));
    return *this;
  }

  Hash &addText(std::string_view text) { return addBytes(std::as_bytes(std::span(text))); }

  [[nodiscard]] std::uint64_t value() const { return state; }

private:
  std::uint64_t state = 0;
};

} // namespace partita::runtime

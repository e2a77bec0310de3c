// The order in which a job visits samples: a function of the seed and a position, and of no plan.
#pragma once

#include "partita/runtime/Types.h"

#include <cstdint>
#include <span>

namespace partita::runtime {

/// One source of a mixture: some of the samples, which fill some of the places of each epoch.
struct Stratum {
  Index first, count, places;
};

struct SampleOrder {
  enum class Kind : std::uint8_t {
    /// Epoch after epoch, each in an order of its own.
    Shuffled,
    /// Epoch after epoch, as stored.
    Repeated,
    /// As stored. Positions past the end, which fill a ragged batch, repeat the last sample.
    Once,
  };

  Kind kind;
  Index sampleCount;
  std::uint64_t seed;
  /// Empty unless the data is a mixture.
  std::span<const Stratum> strata = {};

  [[nodiscard]] Index sampleAt(Index position) const;
};

} // namespace partita::runtime

// Scores plans, and keeps those that went through the real phases in the order of their scores.
#pragma once

#include "partita/Search/Search.h"

namespace partita::search {

/// The lower, the better. Plans that fit come first, and the others by how far they are from it.
struct Score {
  /// Memory over its limit, or 0 if it fits.
  double overflow = 0;
  /// Seconds, with a little added for memory.
  double cost = 0;

  auto operator<=>(const Score &) const = default;
};

class Ranking {
public:
  Ranking(const Platform &platform, const Job &job);

  [[nodiscard]] Score scoreOf(const Strategy &strategy, double seconds, double bytes,
                              double pressure) const;

  /// Keeps the best attempt at each candidate. Returns whether this one is the best of all so far.
  bool record(Realization real);

  /// Null until something has been recorded.
  [[nodiscard]] const Realization *leader() const { return best ? &*best : nullptr; }
  [[nodiscard]] const Score &leadingScore() const { return bestScore; }
  [[nodiscard]] int64_t finalistCount() const { return std::ssize(finalists); }

  /// Empty if nothing has been recorded.
  std::optional<Outcome> finish(int64_t candidates) &&;

private:
  [[nodiscard]] Score scoreOf(const Finalist &finalist) const;

  bool limitsMemory;
  /// What a micro-batch costs beyond its prediction, as a number of samples.
  double samplesPerMicroBatch;
  std::vector<Finalist> finalists;
  std::optional<Realization> best;
  Score bestScore;
};

} // namespace partita::search

// What the compiler's refusal of one strategy says about the others.
#pragma once

#include "Steps.h"

namespace partita::search {

class Refusals {
public:
  Refusals(Steps &steps, int64_t granularity)
      : steps(steps), granularity(granularity), job(steps.subject.job) {}

  /// The strategy could not be sharded.
  void noteUnsharded(const Strategy &strategy);
  /// The strategy failed in any of the real phases, perhaps for a reason that is all its own.
  void noteUnrealized(const Strategy &strategy);

  [[nodiscard]] bool rulesOut(const Strategy &strategy) const;
  /// Whether there have been so many that no strategy is likely to work.
  [[nodiscard]] bool areTooMany() const { return count >= mostRefusals; }

private:
  static constexpr int64_t mostRefusals = 12;
  using Split = std::tuple<int64_t, int64_t, bool, int64_t, int64_t>;
  static Split splitOf(const Strategy &strategy) {
    return {strategy.tp, strategy.cp, strategy.sp, strategy.dp, strategy.ep};
  }
  [[nodiscard]] bool forbidsMicroBatches(const Strategy &strategy) const;

  Steps &steps;
  int64_t granularity;
  const Job &job;
  int64_t count = 0;
  /// Unknown until a strategy with micro-batches has been refused.
  std::optional<bool> mixesSamples;
  std::set<Split> unsharded;
};

} // namespace partita::search

// Scores the weights on --eval-data, and keeps track of whether they still improve.
#pragma once

#include "core/execution/Batches.h"
#include "core/execution/Executor.h"
#include "formats/RunPosition.h"

#include <array>
#include <functional>
#include <optional>

namespace partita::runtime {

class Evaluator {
public:
  Evaluator(const RunningJob &job, Samples &data);

  /// Collective. Gives nothing if `isWanted`, which is collective too, fails before some batch.
  /// Where replicas train locally, it scores their mean.
  std::optional<Score> score(const Averaging &averaging, const std::function<bool()> &isWanted);

private:
  /// The weighted loss, its weight, the correct answers and the judged ones.
  using Totals = std::array<double, 4>;
  Totals totalsFrom(Index position);
  std::optional<Score> scoreArena(const std::function<bool()> &isWanted);

  const RunningJob &job;
  Index sampleCount;
  Batches batches;
  Executor executor;
};

/// Adds the evaluation of the position's step. Only one that `--eval-every` asks for uses up
/// patience, so that a run which ends at another step, and is then taken further, goes on as an
/// unbroken one would.
void addScore(RunPosition &position, const Score &score, const Options &options);

} // namespace partita::runtime

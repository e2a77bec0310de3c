// A ragged last batch is filled with copies of the last sample. One more batch, of nothing but that
// sample, tells what the copies added. This needs no mask, and so works for a loss that the model's
// own graph computes.
#include "Evaluation.h"

#include "Drift.h"
#include "core/comm/Agreement.h"

namespace partita::runtime {

Evaluator::Evaluator(const RunningJob &job, Samples &data)
    : job(job), sampleCount(data.count()),
      batches(job, data, {SampleOrder::Kind::Once, sampleCount, 0}, EntryKind::Evaluate),
      executor(job, /*isTraining=*/false) {}

Evaluator::Totals Evaluator::totalsFrom(Index position) {
  const Entry &entry = batches.load(position);
  executor.writeSettings(0, 0);
  executor.run(entry);
  const double weight = executor.metricShare(Role::EvalWeight);
  Totals totals = {executor.metricShare(Role::EvalLoss) * weight, weight,
                   executor.metricShare(Role::EvalCorrect), executor.metricShare(Role::EvalJudged)};
  sumOverRanks(job.world, "the end of an evaluation's batch", totals);
  return totals;
}

std::optional<Score> Evaluator::score(const Averaging &averaging,
                                      const std::function<bool()> &isWanted) {
  if (averaging.localSteps == 0)
    return scoreArena(isWanted);
  const DriftSetAside drift(job);
  try {
    const std::optional<Score> found = scoreArena(isWanted);
    drift.restore();
    return found;
  } catch (const SharedError &) {
    drift.restore(); // The run is saved after a bad sample.
    throw;
  }
}

std::optional<Score> Evaluator::scoreArena(const std::function<bool()> &isWanted) {
  const Index batchSize = job.program.batchSize;
  Totals sums{};
  const auto add = [&](const Totals &totals, Index samples) {
    for (std::size_t index = 0; index < sums.size(); ++index)
      sums[index] += totals[index] / static_cast<double>(batchSize) * static_cast<double>(samples);
  };
  Index position = 0;
  for (; position < sampleCount; position += batchSize) {
    if (!isWanted())
      return std::nullopt;
    add(totalsFrom(position), batchSize);
  }
  if (position > sampleCount)
    add(totalsFrom(sampleCount), sampleCount - position);

  const auto [loss, weight, correct, judged] = sums;
  return Score{loss / weight, executor.hasMetric(Role::EvalCorrect)
                                  ? std::optional(correct / judged)
                                  : std::nullopt};
}

void addScore(RunPosition &position, const Score &score, const Options &options) {
  EvaluationHistory &history = position.history;
  const Index step = position.step;
  history.step = step;
  history.score = score;
  if (options.keepsBest && score.loss < history.bestLoss) {
    history.bestLoss = score.loss;
    history.bestStep = step;
  }
  if (!options.evaluatesAt(step))
    return;
  if (score.loss < history.lossToBeat - options.leastGain) {
    history.lossToBeat = score.loss;
    history.staleEvaluations = history.staleAtThisLr = 0;
    return;
  }
  ++history.staleEvaluations;
  if (options.lr.schedule == LearningRate::Schedule::Plateau &&
      ++history.staleAtThisLr >= options.lr.plateauPatience) {
    history.lrFactor *= options.lr.plateauFactor;
    history.staleAtThisLr = 0;
  }
}

} // namespace partita::runtime

// The training loop. Every rank runs all of it, and every branch that leads to a collective depends
// only on values that the ranks have agreed on.
#include "Agreement.h"
#include "Checkpoints.h"
#include "Corruption.h"
#include "Evaluation.h"
#include "Identity.h"
#include "Phases.h"
#include "Resume.h"
#include "RunLog.h"
#include "Signals.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <utility>

namespace partita::runtime {
namespace {

/// The same on every rank.
struct StepOutcome {
  StepMetrics metrics;
  bool isAnyoneFlushing;
};

Index lastStepOf(const Job &job, const RunPosition &position, Index sampleCount) {
  if (job.options.steps)
    return *job.options.steps;
  // Counted from the position, since the batch size may have changed on the way.
  constexpr double mostSteps = 1e12;
  const double wanted =
      std::round(job.options.epochs.value_or(1) * static_cast<double>(sampleCount));
  const double left = std::max(wanted, 1.0) - static_cast<double>(position.samples);
  const double steps = std::ceil(left / static_cast<double>(job.program.batchSize));
  return position.step + static_cast<Index>(std::clamp(steps, 0.0, mostSteps));
}

SampleOrder orderOf(const Options &options, const Dataset &data) {
  return {options.shuffle ? SampleOrder::Kind::Shuffled : SampleOrder::Kind::Repeated,
          data.sampleCount(), options.seed};
}

/// --eval-data.
struct HeldOut {
  Dataset data;
  std::uint64_t fingerprint = data.fingerprint();
};

class Trainer {
public:
  /// The arena holds the state at `resumed`, or the initial one.
  Trainer(const Job &job, const OutputFolder &folder, Dataset &data, HeldOut *heldOut,
          const RunIdentity &identity, const std::optional<RunPosition> &resumed,
          Stopwatch sinceLaunch)
      : job(job), folder(folder),
        executor(job, data, orderOf(job.options, data), Executor::Work::Train),
        checkpoints(job, identity), position(resumed.value_or(RunPosition())),
        isSaved(resumed.has_value()), lastStep(lastStepOf(job, position, data.sampleCount())),
        sinceLaunch(sinceLaunch),
        progress("step", position.step, lastStep, job.program.tokensPerSample) {
    if (heldOut) {
      evaluator.emplace(job, heldOut->data);
      heldOutFingerprint = heldOut->fingerprint;
    }
  }

  void run() {
    begin();
    while (true) {
      // An evaluation that a stop cuts short is made when the run resumes.
      if (isEvaluationDue() && !stopReason)
        evaluate();
      if (stopReason || isTrained())
        break;
      if (Options::isMultiple(position.step, job.options.saveEvery))
        save();
      const StepOutcome outcome = takeStep();
      record(outcome.metrics);
      if (!outcome.isAnyoneFlushing)
        checkpoints.commit();
      watch(outcome.metrics);
    }
    save();
    checkpoints.commit();
    job.trace.finish();
    conclude();
  }

  /// Not collective, and best effort: the disk may be what failed.
  void recordFailure(const std::exception &error) const {
    try {
      if (job.isLeader())
        setStatus("failed", error.what());
    } catch (const Error &second) {
      job.warn(second.what());
    }
  }

private:
  void begin() {
    onLeader(job.world, "the log to be opened", [&] {
      log.emplace(folder, position);
      setStatus("running", "");
    });
    if (!job.program.sync.trainsLocally())
      position.averaging = {};
    reviewHistory();
    if (isSaved && position.step >= lastStep)
      job.note(std::format("the run is at step {} already; --steps or --epochs takes it further",
                           position.step));
  }

  /// Drops what no longer holds of the evaluations that the run was resumed with.
  void reviewHistory() {
    EvaluationHistory &history = position.history;
    const std::string best = checkpointPath(job.options.out, history.bestStep);
    if (history.bestStep >= 0 && !checkpoints.exists(history.bestStep)) {
      job.warn(best + " had the best weights, and is gone; the best is now chosen among later "
                      "evaluations");
      history.bestStep = -1;
      history.bestLoss = EvaluationHistory().bestLoss;
    }
    if (evaluator && history.dataFingerprint != heldOutFingerprint) {
      std::string message = "--eval-data has changed, so earlier evaluations no longer count";
      if (history.bestStep >= 0)
        message += std::format("; the best of them, {}, is kept until you remove the link {}", best,
                               checkpoints.keepFormerBest(history.bestStep));
      if (history.step >= 0)
        job.warn(message);
      EvaluationHistory fresh;
      fresh.dataFingerprint = heldOutFingerprint;
      fresh.rateFactor = history.rateFactor;
      history = fresh;
    }
    checkpoints.markBest(history.bestStep);
  }

  void conclude() {
    const bool isFinished = isTrained() && !isEvaluationDue();
    const bool isEarly = isFinished && position.step < lastStep;
    onLeader(job.world, "the status to be written", [&] {
      setStatus(isFinished ? "finished" : "stopped",
                isFinished ? (isEarly ? "early-stop" : "") : stopReason);
    });
    if (!isFinished)
      job.note(std::format("stopped at step {} ({}); the same command goes on from there",
                           position.step, stopReason));
    if (isEarly)
      job.note(std::format("finished early at step {}, after {} evaluations without a gain",
                           position.step, position.history.staleEvaluations));
    if (const Index pending = position.averaging.localSteps; isFinished && pending > 0)
      job.warn(
          std::format("the run ends between two averagings, so its evaluation and its export "
                      "have the weights of step {}, and not of step {}; end it on an averaging",
                      position.step - pending, position.step));
    if (isFinished && position.history.bestStep >= 0)
      job.note(std::format("the best weights are in {}, with an evaluation loss of {:.4f}",
                           checkpointPath(job.options.out, position.history.bestStep),
                           position.history.bestLoss));
  }

  [[nodiscard]] bool isTrained() const {
    return position.step >= lastStep ||
           (job.options.earlyStop && position.history.staleEvaluations >= *job.options.earlyStop);
  }

  [[nodiscard]] bool isEvaluationDue() const {
    return evaluator && position.history.step != position.step &&
           (job.options.evaluatesAt(position.step) || position.step >= lastStep);
  }

  [[nodiscard]] double currentRate() const {
    const LearningRate &rate = job.options.rate;
    return rate.at(position.updates, lastStep) *
           (rate.schedule == LearningRate::Schedule::Plateau ? position.history.rateFactor : 1);
  }

  /// Collective. One exchange carries the sums to all ranks, and with them each one's wish to stop.
  template <std::size_t Count> std::array<double, Count> agree(std::array<double, Count> sums) {
    std::array<double, Count + 2> all{};
    std::ranges::copy(sums, all.begin());
    all[Count] = hasStopSignal() ? 1 : 0;
    all[Count + 1] = job.options.maxSeconds && sinceLaunch.seconds() >= *job.options.maxSeconds;
    job.trace.time("end of the step", Activity::Idle,
                   [&] { sumOverRanks(job.world, "the end of a step", all); });
    const char *timeReason = all[Count + 1] > 0 ? "max-time" : nullptr;
    stopReason = all[Count] > 0 ? "signal" : timeReason;
    std::copy_n(all.begin(), Count, sums.begin());
    return sums;
  }

  StepOutcome takeStep() {
    job.trace.beginStep();
    const Stopwatch stopwatch;
    const double rate = currentRate();
    savingOnError([&] { executor.loadBatch(position.samples); });
    executor.writeSettings(position.step + 1, rate,
                           phaseAfter(job.program.sync, job.options, position));
    job.world.takeSentBytes();
    executor.runSchedule();
    const auto [loss, gradientNorm, lossScale, sentBytes, flushing] = agree<5>(
        {executor.metricShare("loss"), executor.metricShare("grad_norm"),
         executor.metricShare("loss_scale"), static_cast<double>(job.world.takeSentBytes()),
         checkpoints.isFlushing() ? 1.0 : 0.0});
    const double seconds = stopwatch.seconds();

    const bool scalesLoss = executor.hasMetric("loss_scale");
    position.step += 1;
    position.updates += scalesLoss && !std::isfinite(gradientNorm) ? 0 : 1;
    position.samples += job.program.batchSize;
    countLocalStep(job.program.sync, job.options, loss, rate, position.averaging);
    isSaved = false;
    job.trace.endStep();
    return {.metrics = {position.step, loss, gradientNorm, rate, seconds,
                        scalesLoss ? std::optional(lossScale) : std::nullopt,
                        static_cast<Index>(sentBytes)},
            .isAnyoneFlushing = flushing > 0};
  }

  /// A bad sample may turn up days into a run. The steps before it are sound, and are saved.
  template <class Work> void savingOnError(Work work) {
    try {
      work();
    } catch (const SharedError &) {
      if (position.step > 0)
        save();
      checkpoints.commit();
      throw;
    }
  }

  /// Collective. The leader runs `work`.
  template <class Work> void toLog(Work work) {
    together(job.world, "the log to be written", [&] {
      if (log)
        work(*log);
    });
  }

  void record(const StepMetrics &metrics) {
    toLog([&](RunLog &own) {
      own.addStep(metrics);
      progress.advance(metrics.step, job.program.batchSize, metrics.loss);
    });
    const bool inspects = !job.options.inspected.empty() || !job.program.activations.empty();
    // A step that went wrong is the one most worth a look.
    if (inspects &&
        (metrics.step == 1 || Options::isMultiple(metrics.step, job.options.inspectEvery) ||
         (hasDiverged(metrics) && !isDiverged))) {
      const std::vector<Description> descriptions =
          inspect(job, executor.microBatchCount(), metrics.lossScale.value_or(1));
      toLog([&](RunLog &own) { own.addDescriptions(metrics.step, descriptions); });
    }
  }

  void watch(const StepMetrics &metrics) {
    if (isDiverged)
      return;
    if (const auto sign = checkGradient(metrics, position, job.options.largestJump))
      reportCorruption(*sign);
    isDiverged = hasDiverged(metrics);
    if (isDiverged)
      checkpoints.protectBefore(position.step);
    else if (Options::isMultiple(position.step, job.options.compareEvery))
      if (const auto sign = compareReplicas(job))
        reportCorruption(*sign);
  }

  /// Every rank has seen the same sign.
  void reportCorruption(const std::string &sign) {
    const std::string message = std::format("step {}: {}", position.step, sign);
    if (!job.options.stopsOnCorruption)
      return job.warn(message);
    checkpoints.commit();
    throw SharedError(failure(message, "this step is not saved. If the same command fails at the "
                                       "same step, the cause is the data or the flags, and not a "
                                       "machine; --on-corruption warn goes on"));
  }

  void evaluate() {
    std::optional<Score> score;
    savingOnError([&] {
      score = evaluator->score(position.averaging, [&] {
        agree<0>({});
        return !stopReason;
      });
    });
    if (!score)
      return;
    const EvaluationHistory &history = position.history;
    const double factor = history.rateFactor;
    addScore(position, *score, job.options);
    toLog([&](RunLog &own) {
      own.addScore(position.step, *score);
      printScore(position.step, *score);
    });
    if (history.rateFactor != factor)
      job.note(
          std::format("step {}: a plateau lowers the rate to {:g}", position.step, currentRate()));
    if (history.bestStep == position.step && isSaved)
      checkpoints.markBest(position.step);
    else if (history.bestStep == position.step)
      save();
  }

  void save() {
    if (std::exchange(isSaved, true))
      return;
    // The log reaches the disk first, so that no saved step is ever missing from it.
    onLeader(job.world, "the log to be written", [&] {
      if (log)
        log->sync();
    });
    checkpoints.save(position);
  }

  void setStatus(const std::string &state, const std::string &reason) const {
    writeStatus(folder.pathOf("status.json"), state, reason, position, lastStep);
  }

  const Job &job;
  const OutputFolder &folder;
  Executor executor;
  CheckpointWriter checkpoints;
  RunPosition position;
  bool isSaved;
  Index lastStep;
  Stopwatch sinceLaunch;
  ProgressLine progress;
  /// On the leader only.
  std::optional<RunLog> log;
  std::optional<Evaluator> evaluator;
  std::uint64_t heldOutFingerprint = 0;
  /// Why the job should stop early, or null.
  const char *stopReason = nullptr;
  bool isDiverged = false;
};

} // namespace

void train(const Job &job) {
  const Stopwatch sinceLaunch;
  const char *operation = "the input files to be opened";
  Dataset data = makeTogether(job.world, operation,
                              [&] { return Dataset(job.options.data, job.program.inputs); });
  if (const auto madeUp = data.describeMadeUp())
    job.note(*madeUp);
  const std::unique_ptr<HeldOut> heldOut = makeTogether(job.world, operation, [&] {
    const std::string &path = job.options.evalData;
    return std::unique_ptr<HeldOut>(path.empty() ? nullptr
                                                 : new HeldOut{Dataset(path, job.program.inputs)});
  });
  const InitialWeights initial =
      makeTogether(job.world, operation, [&] { return InitialWeights(job); });
  RunIdentity identity =
      makeTogether(job.world, operation, [&] { return identify(job, initial, data); });

  const OutputFolder folder(job);
  const std::optional<RunPosition> resumed = resume(job, identity, initial);
  if (!resumed)
    initial.load();

  Trainer trainer(job, folder, data, heldOut.get(), identity, resumed, sinceLaunch);
  try {
    trainer.run();
  } catch (const std::exception &error) {
    trainer.recordFailure(error);
    throw;
  }
}

} // namespace partita::runtime

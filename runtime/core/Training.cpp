// The training loop. Every rank runs all of it, and every branch that leads to a collective depends
// only on values that the ranks have agreed on.
#include "Caller.h"
#include "Evaluation.h"
#include "core/checkpoint/Checkpoints.h"
#include "core/checkpoint/Identity.h"
#include "core/checkpoint/OutputFolder.h"
#include "core/checkpoint/Resume.h"
#include "core/comm/Agreement.h"
#include "core/comm/Signals.h"
#include "core/execution/SyncModes.h"
#include "core/monitoring/Corruption.h"
#include "core/monitoring/Inspection.h"
#include "formats/logs/RunLog.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <utility>

namespace partita::runtime {
namespace {

/// Saving by the clock waits for this many times as long as the last save took.
constexpr double workPerSave = 30;

/// The same on every rank.
struct StepOutcome {
  StepMetrics metrics;
  bool isAnyoneFlushing, isSaveOverdue;
  /// Whether it diverged after an earlier update of the step had been made.
  bool isPartlyApplied = false;
};

Index lastStepOf(const RunningJob &job, const RunPosition &position, Index sampleCount) {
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

SampleOrder orderOf(const Options &options, const Samples &data) {
  return {options.shuffle ? SampleOrder::Kind::Shuffled : SampleOrder::Kind::Repeated, data.count(),
          options.seed, data.strata()};
}

/// An entry for shorter sequences counts for its share of the positions.
void addRates(const Program &program, const Entry &entry, StepMetrics &metrics) {
  const auto length = static_cast<double>(program.tokensPerSample);
  const double share = &entry == program.entryFor(entry.kind) || length == 0
                           ? 1
                           : static_cast<double>(entry.length) / length;
  metrics.samples = share * static_cast<double>(program.batchSize);
  metrics.tokensPerSecond = metrics.samples * length / metrics.seconds;
  metrics.mfu = share * program.idealStepSeconds / metrics.seconds;
}

/// --eval-data.
struct HeldOut {
  Samples data;
  std::uint64_t fingerprint = data.fingerprint(), digest = 0;
};

/// Collective. Gives `identity` what it inherits from the checkpoint, and returns where to go on.
RunPosition takeOver(const RunningJob &job, const Manifest &resumed, RunIdentity &identity) {
  const RunIdentity &saved = resumed.identity;
  RunPosition position = resumed.position;
  // Data that was only edited keeps its place in the epoch.
  if (!hasSameData(saved, identity) && saved.sampleCount != identity.sampleCount)
    position.samples = 0;
  identity.lastStep = lastStepOf(job, position, identity.sampleCount);
  together(job.world, "the flags to be checked", [&] { checkLength(job, saved, identity); });
  Digests digests = std::move(identity.origin.digests);
  identity.origin = saved.origin;
  identity.origin.digests.merge(digests);
  return position;
}

class Trainer {
public:
  /// The arena holds the state at `resumed`, or the initial one. Without `data`, a caller gives the
  /// batches.
  Trainer(const RunningJob &job, const OutputFolder &folder, Samples *data, HeldOut *heldOut,
          const RunIdentity &identity, const std::optional<RunPosition> &resumed,
          Stopwatch sinceLaunch)
      : job(job), folder(folder), executor(job, /*isTraining=*/true), checkpoints(job, identity),
        position(resumed.value_or(RunPosition())), isSaved(resumed.has_value()),
        lastStep(identity.lastStep), heldOut(heldOut), sinceLaunch(sinceLaunch),
        progress("step", position.step, lastStep, job.program.tokensPerSample) {
    if (heldOut)
      evaluator.emplace(job, heldOut->data);
    if (data)
      batches.emplace(job, *data, orderOf(job.options, *data), EntryKind::Train);
    else
      caller.emplace(job);
    for (const Scalar &metric : job.program.metrics)
      if (metric.role == Role::Figure)
        figures.push_back({metric.names[0], 0});
  }

  void run() {
    begin();
    try {
      loop();
    } catch (const SharedError &) {
      checkpoints.commit(); // A draft is of a state from before the error.
      throw;
    }
    checkpoints.commit();
    job.trace.finish();
    conclude();
    if (caller && !stopReason)
      caller->serve(position);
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
  void loop() {
    bool isSaveDue = false;
    while (true) {
      // An evaluation that a stop cuts short is made when the run resumes.
      if (isEvaluationDue() && !stopReason)
        evaluate();
      if (stopReason || isTrained())
        return save();
      if (Options::isMultiple(position.step, job.options.saveEvery))
        save();
      else if (isSaveDue)
        save(/*isInterim=*/true);
      if (caller && !caller->serve(position, std::bind_front(&Trainer::takeBatch, this))) {
        stopReason = "caller";
        continue;
      }
      const StepOutcome outcome = takeStep();
      record(outcome.metrics);
      if (hasDiverged(outcome.metrics))
        handleDivergence(outcome.metrics, outcome.isPartlyApplied);
      advance(outcome.metrics);
      if (!outcome.isAnyoneFlushing)
        checkpoints.commit();
      watch(outcome.metrics);
      isSaveDue = outcome.isSaveOverdue;
    }
  }

  /// Collective. Reads the batch once on trial, so that a bad one is the caller's error.
  void takeBatch(const Options &request) {
    together(job.world, "a batch to be opened", [&] {
      if (const Index count = given.emplace(request.data, job.program, request.reading).count();
          count != job.program.batchSize)
        throw badInput(std::format("a step takes {} samples, and has been given {}",
                                   job.program.batchSize, count));
    });
    batches
        .emplace(job, given.value(),
                 SampleOrder{SampleOrder::Kind::Repeated, job.program.batchSize, 0},
                 EntryKind::Train)
        .load(0);
  }

  void begin() {
    onLeader(job.world, "the log to be opened", [&] {
      log.emplace(job.options.out, position);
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
    // A checkpoint without digests knows the data by its fingerprint.
    if (heldOut && history.dataFingerprint == heldOut->fingerprint)
      history.dataFingerprint = heldOut->digest;
    if (heldOut && history.dataFingerprint != heldOut->digest) {
      std::string message = "--eval-data has changed, so earlier evaluations no longer count";
      if (history.bestStep >= 0)
        message += std::format("; the best of them, {}, is kept until you remove the link {}", best,
                               checkpoints.keepFormerBest(history.bestStep));
      if (history.step >= 0)
        job.warn(message);
      EvaluationHistory fresh;
      fresh.dataFingerprint = heldOut->digest;
      fresh.lrFactor = history.lrFactor;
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
           (job.options.evaluatesAt(position.step) || position.step >= lastStep ||
            (position.step == 0 && job.options.evaluatesFirst));
  }

  [[nodiscard]] double currentLearningRate() const {
    const LearningRate &lr = job.options.lr;
    return lr.at(position.updates, lastStep) *
           (lr.schedule == LearningRate::Schedule::Plateau ? position.history.lrFactor : 1);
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
    const double lr = currentLearningRate();
    const Entry *entry = nullptr;
    savingOnError([&] { entry = &batches.value().load(position.samples); });
    executor.writeSettings(position.step + 1, lr,
                           syncModeAfter(job.program.sync, job.options, position));
    job.world.takeSentBytes();
    // The log has the first update's loss and norm, or else those that ended the step.
    StepOutcome outcome = update(*entry);
    for (const Entry &next : std::span(entry + 1, std::to_address(job.program.entries.end()))) {
      if (next.kind != EntryKind::Train || next.length != entry->length ||
          hasDiverged(outcome.metrics))
        break;
      StepOutcome later = update(next);
      later.metrics.sentBytes = outcome.metrics.sentBytes += later.metrics.sentBytes;
      later.isPartlyApplied = true;
      if (hasDiverged(later.metrics))
        outcome = later;
    }
    outcome.metrics.lr = lr;
    outcome.metrics.figures = readFigures();
    outcome.metrics.seconds = stopwatch.seconds();
    addRates(job.program, *entry, outcome.metrics);
    job.trace.endStep();
    return outcome;
  }

  StepOutcome update(const Entry &entry) {
    executor.run(entry);
    const auto [loss, gradientNorm, lossScale, sentBytes, flushing, overdue] = agree<6>(
        {executor.metricShare(Role::Loss), executor.metricShare(Role::GradNorm),
         executor.metricShare(Role::UsedLossScale), static_cast<double>(job.world.takeSentBytes()),
         checkpoints.isFlushing() ? 1.0 : 0.0, job.isLeader() && isSaveOverdue() ? 1.0 : 0.0});
    return {.metrics = {.step = position.step + 1,
                        .loss = loss,
                        .gradientNorm = gradientNorm,
                        .lossScale = executor.hasMetric(Role::UsedLossScale)
                                         ? std::optional(lossScale)
                                         : std::nullopt,
                        .sentBytes = static_cast<Index>(sentBytes)},
            .isAnyoneFlushing = flushing > 0,
            .isSaveOverdue = overdue > 0};
  }

  /// Collective.
  std::span<const Figure> readFigures() {
    std::array<double, mostFigures> values{};
    for (double *value = values.data(); const Scalar &metric : job.program.metrics)
      if (metric.role == Role::Figure)
        *value++ = executor.shareOf(metric);
    if (!figures.empty())
      sumOverRanks(job.world, "the end of a step", std::span(values).first(figures.size()));
    for (const double *value = values.data(); Figure &figure : figures)
      figure.value = *value++;
    return figures;
  }

  void advance(const StepMetrics &metrics) {
    position.step += 1;
    position.updates += std::isfinite(metrics.gradientNorm) ? 1 : 0;
    position.samples += job.program.batchSize;
    countLocalStep(job.program.sync, job.options, metrics.loss, metrics.lr, position.averaging);
    isSaved = false;
  }

  /// The program has made no update, so the arena holds the last good state. Servers, though, do
  /// not see the loss, and a late one has gone on with an earlier gradient.
  void handleDivergence(const StepMetrics &metrics, bool isPartlyApplied) {
    const std::string message = std::format("step {}: the {} is not finite", metrics.step,
                                            std::isfinite(metrics.loss) ? "gradient" : "loss");
    if (!std::exchange(hasDivergedBefore, true))
      checkpoints.protectBefore(metrics.step);
    if (job.options.onCorruption == Options::OnCorruption::Warn)
      return job.warn(message + ", so it is skipped");
    const bool isIntact = !isPartlyApplied && !std::isfinite(metrics.gradientNorm) &&
                          job.program.sync.method != SyncMethod::AsyncServer;
    try {
      if (isIntact && position.step > 0)
        save();
    } catch (const SharedError &error) {
      job.warn(error.what());
    }
    const bool maySumOverflow =
        job.program.sync.method == SyncMethod::Fp16 && std::isfinite(metrics.loss);
    throw SharedError(failure(
        message,
        std::format("the newest checkpoint is the last good state. Go on from it {}; "
                    "--on-corruption warn skips such steps",
                    maySumOverflow
                        ? "under --sync bf16, since a sum in fp16 ends at 65504"
                        : "with a lower --lr or a --clip, or mend the samples of that step")));
  }

  /// A bad sample may turn up days into a run. The steps before it are sound, and are saved.
  template <class Work> void savingOnError(Work work) {
    try {
      work();
    } catch (const SharedError &) {
      if (position.step > 0)
        save();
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
      progress.advance(metrics.step, metrics.samples, metrics.loss, metrics.mfu);
    });
    const bool inspects = !job.options.inspected.empty() || !job.program.activations.empty();
    // A step that went wrong is the one most worth a look.
    if (inspects &&
        (metrics.step == 1 || Options::isMultiple(metrics.step, job.options.inspectEvery) ||
         (hasDiverged(metrics) && !hasDivergedBefore))) {
      const std::vector<Description> descriptions =
          inspect(job, job.microBatchCount(), metrics.lossScale.value_or(1));
      toLog([&](RunLog &own) { own.addDescriptions(metrics.step, descriptions); });
    }
  }

  void watch(const StepMetrics &metrics) {
    if (const auto jump = checkGradient(metrics, position, job.options.largestJump))
      reportCorruption(*jump, /*isCertain=*/false);
    if (Options::isMultiple(position.step, job.options.compareEvery))
      checkReplicas();
  }

  void checkReplicas() {
    if (job.options.compareEvery == 0 ||
        std::exchange(comparedStep, position.step) == position.step)
      return;
    // With atomics, ranks that repeat one another's work need not agree to the bit.
    if (const auto difference = compareReplicas(job))
      reportCorruption(*difference, /*isCertain=*/!job.options.gpu.allowsAtomics);
  }

  /// Every rank has seen the same sign.
  void reportCorruption(const std::string &sign, bool isCertain) {
    using enum Options::OnCorruption;
    const std::string message = std::format("step {}: {}", position.step, sign);
    if (job.options.onCorruption == Warn || (job.options.onCorruption == Default && !isCertain))
      return job.warn(message);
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
    const double factor = history.lrFactor;
    addScore(position, *score, job.options);
    toLog([&](RunLog &own) {
      own.addScore(position.step, *score);
      printScore(position.step, *score);
    });
    if (history.lrFactor != factor)
      job.note(std::format("step {}: a plateau lowers the rate to {:g}", position.step,
                           currentLearningRate()));
    if (history.bestStep == position.step && isSaved)
      checkpoints.markBest(position.step);
    else if (history.bestStep == position.step)
      save();
  }

  void save(bool isInterim = false) {
    if (std::exchange(isSaved, true))
      return;
    const Stopwatch stopwatch;
    checkReplicas();
    // The log reaches the disk first, so that no saved step is ever missing from it.
    onLeader(job.world, "the log to be written", [&] {
      folder.checkClaim();
      if (log)
        log->sync();
    });
    checkpoints.save(position, isInterim);
    secondsToSave = stopwatch.seconds();
    sinceSaved = {};
  }

  /// By this rank's clock.
  [[nodiscard]] bool isSaveOverdue() const {
    return job.options.saveSeconds > 0 &&
           sinceSaved.seconds() >= std::max(job.options.saveSeconds, workPerSave * secondsToSave);
  }

  void setStatus(const std::string &state, const std::string &reason) const {
    writeStatus(folder.pathOf("status.json"), state, reason, position, lastStep);
  }

  const RunningJob &job;
  const OutputFolder &folder;
  std::optional<Caller> caller;
  /// The caller's latest batch.
  std::optional<Samples> given;
  std::optional<Batches> batches;
  std::vector<Figure> figures;
  Executor executor;
  CheckpointWriter checkpoints;
  RunPosition position;
  bool isSaved;
  Index lastStep;
  const HeldOut *heldOut;
  Stopwatch sinceLaunch, sinceSaved;
  double secondsToSave = 0;
  ProgressLine progress;
  /// On the leader only.
  std::optional<RunLog> log;
  std::optional<Evaluator> evaluator;
  /// Why the job should stop early, or null.
  const char *stopReason = nullptr;
  Index comparedStep = -1;
  bool hasDivergedBefore = false;
};

} // namespace

void train(const RunningJob &job) {
  const Stopwatch sinceLaunch;
  const char *operation = "the input files to be opened";
  const auto open = [&](const std::string &path) {
    return Samples(path, job.program, job.options.reading);
  };
  std::unique_ptr<Samples> data;
  if (job.options.caller.empty())
    together(job.world, operation,
             [&] { data = std::make_unique<Samples>(open(job.options.data)); });
  if (const auto madeUp = data ? data->describeMadeUp() : std::nullopt)
    job.note(*madeUp);
  std::optional<HeldOut> heldOut;
  if (!job.options.evalData.empty())
    together(job.world, operation, [&] { heldOut.emplace(HeldOut{open(job.options.evalData)}); });
  const InitialWeights initial =
      makeTogether(job.world, operation, [&] { return InitialWeights(job); });

  const OutputFolder folder(job);
  RunIdentity identity = identify(job, initial, data.get());
  if (heldOut)
    heldOut->digest = digestOf(job, heldOut->data);
  std::optional<RunPosition> resumed;
  if (const std::optional<Manifest> manifest = resume(job, identity, initial)) {
    resumed = takeOver(job, *manifest, identity);
  } else {
    initial.load();
    identity.lastStep = lastStepOf(job, {}, identity.sampleCount);
  }

  Trainer trainer(job, folder, data.get(), heldOut ? &*heldOut : nullptr, identity, resumed,
                  sinceLaunch);
  try {
    trainer.run();
  } catch (const std::exception &error) {
    trainer.recordFailure(error);
    throw;
  }
}

} // namespace partita::runtime

// The n-th run of a function within an entry's schedule works on micro-batch n.
#include "Executor.h"

#include "core/comm/Agreement.h"
#include "core/reporting/TracedDevice.h"
#include "partita/runtime/Glob.h"
#include "partita/runtime/Hash.h"

#include <algorithm>
#include <cstring>
#include <format>

namespace partita::runtime {
namespace {

float factorOf(Role role, const char *weight, const Options &options) {
  if (role == Role::DecayScale)
    return matchesAny(options.undecayed, weight) ? 0 : 1;
  float factor = 1;
  for (const LrScale &scale : options.lrScales)
    factor = matches(scale.glob, weight) ? static_cast<float>(scale.factor) : factor;
  return factor;
}

Activity activityOf(Task task) {
  return task == Task::Epilogue  ? Activity::Optimizer
         : task == Task::Message ? Activity::Idle
                                 : Activity::Compute;
}

} // namespace

Executor::Executor(const RunningJob &job, bool isTraining)
    : job(job), isTraining(isTraining), runs(job.program.functions.size()),
      coordinates(job.world.coordinates().begin(), job.world.coordinates().end()) {
  if (isTraining)
    writeWeightFactors();
  if (!job.program.sync.pulls.empty())
    link.emplace(job);
}

template <class T> void Executor::writeScalar(int slot, T value) {
  if (job.arena.holds(slot))
    std::memcpy(job.arena.forWriting(job.arena.address(slot), sizeof(value)), &value,
                sizeof(value));
}

void Executor::writeWeightFactors() {
  for (const Scalar &setting : job.program.settings)
    for (int slot = setting.slot; const char *weight : setting.names)
      writeScalar(slot++, factorOf(setting.role, weight, job.options));
}

void Executor::writeSettings(Index step, double lr, int stepMode) {
  mode = stepMode;
  const Options &options = job.options;
  const std::pair<Role, double> numbers[] = {
      {Role::LearningRate, lr},   {Role::WeightDecay, options.weightDecay},
      {Role::Clip, options.clip}, {Role::DenseSteps, options.denseSteps},
      {Role::SyncMode, mode},     {Role::IsTraining, isTraining}};
  for (const Scalar &setting : job.program.settings) {
    if (setting.role == Role::RandomKey)
      writeScalar(setting.slot, Hash().addText("random_key").add(options.seed).add(step).value());
    else if (setting.role == Role::Hyperparameter)
      writeScalar(setting.slot, options.hyperparameters[setting.hyperparameter]);
    for (const auto &[role, value] : numbers)
      if (setting.role == role)
        writeScalar(setting.slot, value);
  }
}

void Executor::run(const Entry &entry) {
  if (const Entry *survey = job.program.entryFor(EntryKind::Survey);
      survey && (entry.kind == EntryKind::Train || entry.kind == EntryKind::Evaluate))
    run(*survey);
  Step step = job.arena.beginStep();
  step.coordinates = coordinates;
  step.microBatchCount = job.microBatchCount();
  step.isTraining = isTraining;
  step.syncMode = mode;
  if (link)
    link->beforeRun(step.isTraining, mode);
  std::optional<TracedDevice> traced;
  if (job.trace.isRecording() && step.device->sharesHostMemory())
    step.device = &traced.emplace(*step.device, job.trace, job.program);

  std::ranges::fill(runs, 0);
  job.program.scheduleOf(entry, job.world.coordinates()[0]).forEachRun([&](int function) {
    runFunction(function, step);
  });
  job.trace.time("wait", Activity::Idle, [&] { step.device->synchronize(); });
  if (link)
    link->afterRun(step.isTraining, mode);
  if (!job.program.indexChecks.empty())
    together(job.world, "the end of a step", [&] { checkIndices(); });
}

void Executor::checkIndices() {
  for (const IndexCheck &check : job.program.indexChecks)
    if (job.arena.holds(check.slot) && readScalar(check.slot) > 0)
      throw badInput(std::format("node '{}' has computed an index that is out of range for a size "
                                 "of {}",
                                 check.node, check.limit),
                     "the samples hold values, or have a length, that the model has no entry for");
}

void Executor::runFunction(int number, Step &step) {
  const Function &function = job.program.functions[number];
  step.round = step.microBatch = runs[number]++;
  if (!job.program.shares.empty() && function.task == Task::Compute) {
    if (step.microBatch >= step.microBatchCount)
      return;
    const Index piece = job.pieceOf(step.microBatch);
    step.round = piece / job.world.replicaCount();
    coordinates[1] = static_cast<int>(piece % job.world.replicaCount());
  }
  job.trace.time(function.name, activityOf(function.task), [&] {
    function.run(step);
    // A trace of a device with a queue would otherwise show only how long it takes to fill that.
    if (job.trace.isRecording() && !step.device->sharesHostMemory())
      step.device->synchronize();
  });
  if (link && function.task == Task::Prologue)
    link->afterPrologue();
  job.world.reportProgress();
}

bool Executor::hasMetric(Role role) const {
  return std::ranges::find(job.program.metrics, role, &Scalar::role) != job.program.metrics.end();
}

double Executor::metricShare(Role role) {
  const auto metric = std::ranges::find(job.program.metrics, role, &Scalar::role);
  return metric == job.program.metrics.end() ? 0 : shareOf(*metric);
}

double Executor::shareOf(const Scalar &metric) {
  const World &world = job.world;
  const bool isLast =
      world.rank() + 1 == (world.isServer() ? world.rankCount() : world.workerCount());
  return isLast && job.arena.holds(metric.slot) ? readScalar(metric.slot) : 0;
}

float Executor::readScalar(int slot) {
  float value = 0;
  const std::byte *source = job.arena.address(slot);
  std::memcpy(&value, job.arena.forReading(source, sizeof(value), source + sizeof(value)),
              sizeof(value));
  return value;
}

} // namespace partita::runtime

// Checks the planner's flags against each other and the model, and runs the search.
#include "Planning.h"

#include "Flags/Messages.h"
#include "partita/Plan/ShardPin.h"
#include "partita/runtime/Implementations.h"

using namespace mlir;

namespace partita::driver {

namespace {
constexpr int64_t assumedNodeSize = 8;

/// What a CUDA program is planned for if no cluster of GPUs is given.
std::string assumedGpuFor(const Job &job) {
  return job.precision == Precision::Fp8 ? "H100-80GB" : "A100-80GB";
}

llvm::Error checkPrecision(const Job &job, const Cluster &cluster) {
  for (const Node &node : cluster.nodes)
    if (const Device &device = node.device; job.precision == Precision::Fp8 && device.isGpu &&
                                            device.capability < runtime::oldestFp8Gpu)
      return refusal(
          llvm::formatv("--precision fp8 needs compute capability 8.9, and the {0} has {1}.{2}\n"
                        "give --precision bf16 or fp16, or a GPU such as the L40S or the H100",
                        device.name, device.capability / 10, device.capability % 10));
  return llvm::Error::success();
}

llvm::Expected<Platform> platformFor(const Options &options, int64_t ranks) {
  const int64_t cap = options.memoryBytes > 0 ? options.memoryBytes : Platform::unlimited;
  if (options.cluster && ranks > options.cluster->deviceCount())
    return refusal(llvm::formatv("the job needs {0} ranks, but --cluster has {1} devices", ranks,
                                 options.cluster->deviceCount()));
  if (options.cluster) {
    Platform platform{*options.cluster, true, cap};
    if (options.target != Target::Cpu && !platform.cluster.hasGpus())
      platform.assumedGpu =
          llvm::cantFail(readCluster("1x" + assumedGpuFor(options.job))).nodes[0].device;
    return platform;
  }
  // The emulator stands in for a GPU, so it must get the plan that a GPU would.
  if (options.target == Target::Cpu)
    return Platform{localCluster(ranks), false, cap};
  const auto devices = ranks <= assumedNodeSize ? ranks : llvm::alignTo(ranks, assumedNodeSize);
  llvm::Expected<Cluster> assumed =
      readCluster(std::to_string(devices) + "x" + assumedGpuFor(options.job));
  if (!assumed)
    return assumed.takeError();
  assumed->description += ", assumed for want of --cluster";
  return Platform{std::move(*assumed), false, cap};
}

/// The memory of each rank, if the ranks are to share this machine and no flag says what they have.
std::optional<int64_t> shareOfThisMachine(const Options &options, const Platform &platform) {
  if (options.cluster || options.memoryBytes > 0 || options.target != Target::Cpu)
    return std::nullopt;
  const int64_t ranks = platform.cluster.deviceCount() + options.job.sync.serverCount();
  return localCluster(ranks).nodes[0].device.memoryBytes;
}

llvm::Error checkShardPin(StringRef text, ArrayRef<StoredTensor> tensors) {
  llvm::Expected<ShardPin> pin = ShardPin::parse(text);
  if (!pin)
    return pin.takeError();
  bool matchesAny = false;
  for (const StoredTensor &tensor : tensors) {
    if (!pin->matches(tensor.name))
      continue;
    matchesAny = true;
    if (pin->dimension >= tensor.shape.size())
      return refusal(
          llvm::formatv("--shard '{0}': '{1}' has the shape [{2}]\ndimensions count from 0", text,
                        tensor.name, llvm::make_range(tensor.shape.begin(), tensor.shape.end())));
  }
  if (!matchesAny)
    return refusal("--shard '" + text + "' matches no weight\n'partita inspect' lists their names");
  return llvm::Error::success();
}

llvm::Error checkSaved(const Options &options, const Plan &plan, const Request &request,
                       const Subject &subject) {
  if (options.ranks > 0 && options.ranks != request.ranks)
    return refusal(llvm::formatv("{0} is for {1} ranks, but --ranks gives {2}", options.planFile,
                                 request.ranks, options.ranks));
  if (request.splitsWeights() && plan.strategy.tp == 1)
    return refusal(options.planFile + ": 'shard' splits a weight along tp, but tp is 1");
  return checkStrategy(plan.strategy, subject);
}
} // namespace

int64_t pinnedRanksOf(const Pins &pins) {
  return pins.values.rankCount() * (pins.has("dp") ? 1 : pins.values.ep);
}

int64_t ranksOf(const Options &options) {
  const Pins &pins = options.pins;
  const bool pinsMesh = pins.has("dp") && pins.has("tp") && pins.has("pp") && pins.has("cp");
  if (options.ranks > 0)
    return options.ranks;
  return options.cluster && !pinsMesh ? options.cluster->deviceCount() : pinnedRanksOf(pins);
}

FailureOr<Planned> planJob(const Options &options, const Subject &subject,
                           ArrayRef<StoredTensor> tensors, std::optional<Plan> saved,
                           const Observer &observer) {
  Request request{options.pins, saved ? saved->strategy.rankCount() : ranksOf(options),
                  saved ? saved->shardPins : options.shardPins};
  request.bucketBytes =
      options.bucketBytes.value_or(saved ? saved->bucketBytes : request.bucketBytes);
  if (request.ranks > mostRanks)
    return report(refusal(llvm::formatv("the job has {0} ranks, and a plan may have at most {1}",
                                        request.ranks, mostRanks)));
  for (const StringRef pin : request.shardPins)
    if (failed(report(checkShardPin(pin, tensors))))
      return failure();
  llvm::Expected<Platform> platform = platformFor(options, request.ranks);
  if (failed(report(platform.takeError())) ||
      failed(report(checkPrecision(subject.job, platform->cluster))) ||
      failed(report(saved ? checkSaved(options, *saved, request, subject)
                          : checkRequest(request, subject, *platform))))
    return failure();

  FailureOr<Outcome> outcome = saved ? Outcome() : findPlan(subject, *platform, request);
  // Most jobs fit this machine with ease, and then its size has no say in their plans.
  if (const std::optional<int64_t> share = shareOfThisMachine(options, *platform);
      share && succeeded(outcome)) {
    platform->memoryCap = *share;
    if (!saved && outcome->best.peakBytes() > *share)
      outcome = findPlan(subject, *platform, request);
    else
      for (Memory &memory : outcome->best.memory)
        memory.limit = *share;
  }
  if (failed(outcome))
    return failure();
  // An observer sees the phases of the winner alone, which therefore runs again.
  if (saved || observer) {
    Plan plan = saved.value_or(outcome->best.plan);
    plan.bucketBytes = request.bucketBytes;
    // The order of nodes changes no program, and means nothing without them.
    if (!options.cluster)
      plan.nodeOrder.clear();
    FailureOr<Realization> realization = realize(subject, *platform, std::move(plan), observer);
    if (failed(realization))
      return failure();
    outcome->best = std::move(*realization);
  }
  if (const Strategy &strategy = outcome->best.plan.strategy;
      subject.hasBatchStatistics() && strategy.microBatchCount(subject.job.batchSize) > 1)
    printWarning(llvm::formatv(
        "micro-batch={0} changes the result: BatchNorm sees {1} samples at a time, not all {2}",
        strategy.microBatchSize, strategy.microBatchSize * strategy.dp, subject.job.batchSize));
  return Planned{std::move(*platform), std::move(request), std::move(*outcome)};
}

std::optional<double> secondsInBf16(const Planned &planned, const Subject &subject) {
  if (!planned.platform.cluster.hasGpus() || subject.job.precision != Precision::Fp32)
    return std::nullopt;
  Subject halved = subject;
  halved.job.precision = Precision::Bf16;
  const ScopedDiagnosticHandler quiet(subject.normalized->getContext(),
                                      [](Diagnostic &) { return success(); });
  const FailureOr<Realization> real = realize(halved, planned.platform, planned.outcome.best.plan);
  return succeeded(real) ? std::optional(real->prediction.stepSeconds) : std::nullopt;
}

} // namespace partita::driver

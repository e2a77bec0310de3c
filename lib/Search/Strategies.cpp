// Which strategies can run a job, and what to tell a user whose pins cannot.
#include "Candidates.h"
#include "partita/Normalize/Passes.h"
#include "partita/Plan/Conflicts.h"
#include "partita/Plan/ShardPin.h"

#include "llvm/Support/FormatVariadic.h"

namespace partita {

namespace {
/// Micro-batches and then replicas each split the copies of a fixed batch or, once there is only
/// one, the batch itself.
bool splitsBatch(const Strategy &strategy, int64_t batchSize, int64_t fixedBatch) {
  if (strategy.dp % strategy.ep != 0 || batchSize % (strategy.dp * strategy.microBatchSize) != 0 ||
      batchSize % std::max<int64_t>(fixedBatch, 1) != 0)
    return false;
  int64_t copies = fixedBatch > 0 ? batchSize / fixedBatch : batchSize;
  for (const int64_t pieces :
       {strategy.microBatchCount(batchSize), strategy.dp / strategy.ep / strategy.fsdp(),
        strategy.fsdp(), strategy.ep}) {
    if (copies > 1 && copies % pieces != 0)
      return false;
    copies = std::max<int64_t>(copies / pieces, 1);
  }
  return true;
}

/// A pipeline's schedule is simulated pass by pass.
constexpr int64_t mostPipelinePasses = int64_t{1} << 18;

bool hasTooManyPasses(const Strategy &strategy, const Subject &subject) {
  return strategy.pp > 1 && strategy.microBatchCount(subject.job.batchSize) >
                                mostPipelinePasses / strategy.stageCount();
}

/// The nearest batch on either side that the strategy can split, where there is one. Apart from a
/// file's fixed batch, either all multiples of a round of micro-batches work, or none does.
std::vector<int64_t> nearestBatches(const Strategy &strategy, const Subject &subject) {
  const int64_t batchSize = subject.job.batchSize;
  const int64_t round = strategy.dp * strategy.microBatchSize;
  const int64_t below = batchSize / round * round;
  std::set<int64_t> sizes{subject.fixedBatch, below, below + round};
  std::erase_if(sizes, [&](int64_t size) {
    return size == 0 || !splitsBatch(strategy, size, subject.fixedBatch);
  });
  std::vector<int64_t> nearest;
  const auto above = sizes.upper_bound(batchSize);
  if (above != sizes.begin())
    nearest.push_back(*std::prev(above));
  if (above != sizes.end())
    nearest.push_back(*above);
  return nearest;
}

llvm::Error refuseBatch(const Strategy &strategy, const Subject &subject) {
  std::string message =
      llvm::formatv("--batch {0} cannot be split over dp={1} in micro-batches of {2}",
                    subject.job.batchSize, strategy.dp, strategy.microBatchSize);
  if (subject.fixedBatch > 1)
    message += llvm::formatv(", given the file's fixed batch of {0}", subject.fixedBatch);
  const std::vector<int64_t> nearest = nearestBatches(strategy, subject);
  if (!nearest.empty())
    message += llvm::formatv("\nthe nearest that can: --batch {0:$[ or ]}",
                             llvm::make_range(nearest.begin(), nearest.end()));
  if (nearest.empty() || nearest.back() < subject.job.batchSize)
    message += llvm::formatv("\nfor several copies of the fixed batch, make micro-batch a multiple "
                             "of {0}",
                             subject.fixedBatch);
  return refusal(message);
}

llvm::Error checkExperts(const Strategy &strategy, const Subject &subject) {
  if (strategy.ep == 1)
    return llvm::Error::success();
  const int64_t experts = expertCountOf(subject.normalized);
  if (experts == 0)
    return refusal(
        "--strategy: ep needs a mixture of experts, and the model has none\n"
        "a layer's experts must be one stacked weight, in a batched product or picked by index");
  if (experts % strategy.ep != 0 || strategy.dp % strategy.ep != 0)
    return refusal(
        llvm::formatv("--strategy: ep={0} must divide both dp={1} and the model's {2} experts",
                      strategy.ep, strategy.dp, experts));
  return llvm::Error::success();
}
} // namespace

bool search::splitsBatch(const Strategy &strategy, const Subject &subject) {
  return partita::splitsBatch(strategy, subject.job.batchSize, subject.fixedBatch) &&
         !hasTooManyPasses(strategy, subject);
}

Strategy search::conventionalStrategy(const Pins &pins, int64_t ranks, const Subject &subject) {
  Strategy strategy = pins.values;
  if (!pins.has("dp") && ranks % strategy.rankCount() == 0)
    strategy.dp = ranks / strategy.rankCount();
  if (!pins.has("schedule") && strategy.chunks > 1)
    strategy.schedule = ScheduleKind::Interleaved;
  if (!pins.has("micro-batch"))
    strategy.microBatchSize = std::max<int64_t>(
        subject.hasBatchStatistics() ? subject.job.batchSize / strategy.dp : subject.fixedBatch, 1);
  return strategy;
}

bool Subject::hasBatchStatistics() const {
  return !graph::statesOf(normalized, graph::StateKind::Statistic).empty();
}

bool Request::splitsWeights() const {
  return llvm::any_of(shardPins, [](llvm::StringRef text) {
    return cantFail(ShardPin::parse(text)).dimension.has_value();
  });
}

llvm::Error checkStrategy(const Strategy &strategy, const Subject &subject) {
  if (llvm::Error error = checkConflicts(subject.job, strategy))
    return error;
  if (llvm::Error error = checkExperts(strategy, subject))
    return error;
  if (strategy.zeroGroup > 0 && strategy.zeroSpan().size() != strategy.zeroGroup)
    return refusal(
        llvm::formatv("--strategy: zero-group={0} makes no groups of the dp={1} x cp={2} ranks\n"
                      "it must divide dp, or be cp times a number that does{3}",
                      strategy.zeroGroup, strategy.dp, strategy.cp,
                      strategy.ep > 1 ? ", and take all of ep or none" : ""));
  if ((strategy.offload.optimizer || strategy.offload.activations) && !subject.job.trains())
    return refusal(
        "--strategy: inference has neither optimizer state nor saved activations to offload");
  if (strategy.chunks > 1 && strategy.pp > 1 && strategy.schedule != ScheduleKind::Interleaved)
    return refusal("--strategy: chunks=" + llvm::Twine(strategy.chunks) +
                   " needs schedule=interleaved");
  if (!splitsBatch(strategy, subject.job.batchSize, subject.fixedBatch))
    return refuseBatch(strategy, subject);
  if (hasTooManyPasses(strategy, subject))
    return refusal(
        llvm::formatv("--strategy: {0} micro-batches through {1} stages are more than the "
                      "{2} passes that a step may have\nraise micro-batch or dp, or lower --batch",
                      strategy.microBatchCount(subject.job.batchSize), strategy.stageCount(),
                      mostPipelinePasses));
  return llvm::Error::success();
}

llvm::Error checkRequest(const Request &request, const Subject &subject, const Platform &platform) {
  if (const std::vector<Strategy> all = search::strategiesWithin(request, subject, platform);
      !all.empty())
    return checkStrategy(all.front(), subject);
  const Strategy strategy = search::conventionalStrategy(request.pins, request.ranks, subject);
  if (strategy.rankCount() != request.ranks)
    return refusal(llvm::formatv("--strategy needs {0} ranks, but the job has {1}\ndp, tp, pp and "
                                 "cp must multiply to --ranks, or to the devices of --cluster",
                                 strategy.rankCount(), request.ranks));
  if (llvm::Error error = checkStrategy(strategy, subject))
    return error;
  if (request.splitsWeights() && strategy.tp == 1)
    return refusal("--shard splits a weight along tp, but the ranks and --strategy leave tp=1\n"
                   "give more ranks, or pin tp=2 or more");
  return llvm::Error::success();
}

} // namespace partita

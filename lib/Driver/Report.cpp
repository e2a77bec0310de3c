// A plan for people, and as JSON.
#include "Report.h"

#include "Flags/ByteSizes.h"
#include "Flags/SyncFlags.h"
#include "Throughput.h"
#include "partita/Cost/Inventory.h"
#include "partita/Plan/PlanFile.h"
#include "partita/Target/Fp8.h"
#include "partita/Target/Selection.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

#include <numeric>

namespace json = llvm::json;

namespace partita::driver {

namespace {
/// A longer pipeline shows only its ends and its tightest rank.
constexpr size_t mostRanksShown = 8;
/// Steps that differ by less than this share take the same time.
constexpr double sameTime = 0.001;

/// Only a program that generates has a cache.
llvm::SmallVector<std::pair<llvm::StringRef, int64_t>> columnsOf(const Memory &memory,
                                                                 const Job &job) {
  llvm::SmallVector<std::pair<llvm::StringRef, int64_t>> columns{
      {"weights", memory.weights},
      {"gradients", memory.gradients},
      {"optimizer", memory.optimizer},
      {"activations", memory.activations},
      {"buffers", memory.buffers},
      {"total", memory.total()},
      {"live", memory.live}};
  if (job.generates)
    columns.insert(columns.begin() + 1, {"cache", memory.cache});
  return columns;
}

std::array<std::pair<llvm::StringRef, double>, 4> partsOf(const TimeBreakdown &time) {
  return {{{"compute", time.compute},
           {"communication", time.communication},
           {"idle", time.idle},
           {"optimizer", time.optimizer}}};
}

std::string whyItLost(const Finalist &loser, const Finalist &winner) {
  if (loser.excessBytes > 0)
    return formatBytes(loser.excessBytes) + " too large";
  // These are the allowances of the search's score.
  if (loser.stepSeconds < winner.stepSeconds * (1 - sameTime)) {
    if (loser.plan.strategy.offload && !winner.plan.strategy.offload)
      return "offload must gain 2%";
    return loser.peakBytes > winner.peakBytes ? "too little for its memory"
                                              : "slower on short texts";
  }
  if (loser.stepSeconds < winner.stepSeconds * (1 + sameTime))
    return loser.peakBytes > winner.peakBytes ? "as fast, but more memory" : "as fast";
  std::pair<double, llvm::StringRef> worst;
  for (const auto [own, theirs] : llvm::zip(partsOf(loser.time), partsOf(winner.time)))
    worst = std::max(worst, {own.second - theirs.second, own.first});
  return formatSeconds(worst.first) + " more " + worst.second.str();
}

/// As in "2 + 6 x 3 + 1".
std::string stageSizesOf(const Plan &plan) {
  std::vector<int64_t> sizes(plan.stageEnds.size());
  std::adjacent_difference(plan.stageEnds.begin(), plan.stageEnds.end(), sizes.begin());
  std::vector<std::string> terms;
  for (llvm::ArrayRef<int64_t> rest = sizes; !rest.empty();) {
    const size_t equal = rest.take_while([&](int64_t size) { return size == rest[0]; }).size();
    terms.push_back((equal > 1 ? std::to_string(equal) + " x " : "") + std::to_string(rest[0]));
    rest = rest.drop_front(equal);
  }
  return llvm::join(terms, " + ");
}

void printChoices(const Planned &planned, const Job &job, llvm::raw_ostream &out) {
  const Plan &plan = planned.outcome.best.plan;
  const Strategy &strategy = plan.strategy;
  out << "strategy   " << strategy.str() << "\n";
  out << "cluster    " << planned.platform.cluster.description << "\n";
  out << llvm::formatv("ranks      {0}, each with {1} x {2} samples a step\n", strategy.rankCount(),
                       strategy.microBatchCount(job.batchSize), strategy.microBatchSize);
  if (!plan.batchShares.empty())
    out << llvm::formatv("shares     the replicas take {0} of those micro-batches\n",
                         llvm::make_range(plan.batchShares.begin(), plan.batchShares.end()));
  out << "precision  " << runtime::enumName(job.precision) << "\n";
  if (job.sync.method != SyncMethod::Exact)
    out << "sync       " << describeSync(job.sync) << "\n";
  if (plan.stageEnds.size() > 1)
    out << llvm::formatv("stages     {0} of the model's {1} layers\n", stageSizesOf(plan),
                         plan.stageEnds.back());
  if (!plan.recomputeByLayer.empty())
    out << llvm::formatv("recompute  {0} layers in full and {1} selectively, of {2}\n",
                         llvm::count(plan.recomputeByLayer, Recompute::Full),
                         llvm::count(plan.recomputeByLayer, Recompute::Selective),
                         plan.recomputeByLayer.size());
  if (!plan.nodeOrder.empty())
    out << llvm::formatv("hosts      start the ranks on the cluster's nodes in the order {0}\n",
                         llvm::make_range(plan.nodeOrder.begin(), plan.nodeOrder.end()));
}

void printTime(const Planned &planned, llvm::raw_ostream &out) {
  const Prediction &prediction = planned.outcome.best.prediction;
  out << "\nstep       " << formatSeconds(prediction.stepSeconds) << ", predicted from "
      << (planned.platform.cluster.calibrated ? "calibrated rates"
                                              : "typical rates, not calibrated")
      << "\n";
  for (const auto &[name, seconds] : partsOf(prediction.mean()))
    if (seconds > 0)
      out << llvm::formatv("  {0,-14}{1,10}{2,6:P0}\n", name, formatSeconds(seconds),
                           seconds / prediction.stepSeconds);
}

void printThroughput(const Planned &planned, const Subject &subject, llvm::raw_ostream &out) {
  const auto [samples, tokens, mfu] = Throughput(Workload(subject), planned);
  out << llvm::formatv("throughput {0} {1} a second", formatCount(tokens.value_or(samples)),
                       tokens ? "tokens" : "samples");
  if (mfu)
    out << llvm::formatv(", at an MFU of {0:P1}", *mfu);
  out << "\n";
  if (subject.job.trains())
    out << "checkpoint " << formatBytes(checkpointBytesOf(planned.outcome.best)) << "\n";
}

void printMemory(const Realization &realization, const Job &job, llvm::raw_ostream &out) {
  const Memory &tightest = realization.tightest();
  const size_t ranks = realization.memory.size();
  out << llvm::formatv("\n{0,-14}", "memory a rank");
  for (const auto &[name, bytes] : columnsOf({}, job))
    out << llvm::formatv("{0,12}", name);
  for (const auto &[rank, memory] : llvm::enumerate(realization.memory)) {
    if (ranks > mostRanksShown && rank > 0 && rank + 1 < ranks && &memory != &tightest)
      continue;
    const bool isServer = realization.servers && rank + 1 == ranks;
    out << llvm::formatv("\n  {0,-12}", isServer ? "servers"
                                        : realization.plan.strategy.pp > 1
                                            ? "pp rank " + std::to_string(rank)
                                        : realization.servers ? "workers"
                                                              : "all ranks");
    for (const auto &[name, bytes] : columnsOf(memory, job))
      out << llvm::formatv("{0,12}", formatBytes(bytes));
  }
  out << "\n";
  if (tightest.host > 0)
    out << llvm::formatv("  and {0} of its host's\n", formatBytes(tightest.host));
  if (tightest.disk > 0)
    out << llvm::formatv("  and {0} on disk\n", formatBytes(tightest.disk));
  if (tightest.limit != Platform::unlimited)
    out << llvm::formatv("  {0} in {1}, by {2}\n", realization.fits() ? "fits" : "does not fit",
                         formatBytes(tightest.demand().second),
                         formatBytes(std::abs(realization.excessBytes())));
}

void printRunnersUp(const Outcome &outcome, llvm::raw_ostream &out) {
  if (outcome.finalists.size() < 2)
    return;
  const Finalist &winner = outcome.finalists.front();
  out << llvm::formatv("\n{0,-16}{1,10}{2,12}  {3,-30}{4}\n", "runners-up", "step", "memory",
                       "why it lost", "differs in");
  for (const Finalist &loser : llvm::drop_begin(outcome.finalists)) {
    const double slower = loser.stepSeconds / winner.stepSeconds - 1;
    out << llvm::formatv("  {0,-14}{1,10}{2,12}  {3,-30}{4}\n",
                         llvm::formatv("{0}{1:P1}", slower < 0 ? "" : "+", slower).str(),
                         formatSeconds(loser.stepSeconds), formatBytes(loser.peakBytes),
                         whyItLost(loser, winner), differencesOf(loser.plan, winner.plan));
  }
  out << llvm::formatv("  {0} of {1} candidates went through the compiler\n",
                       outcome.finalists.size(), outcome.candidates);
}

/// Under `--precision fp8`, why each heavy op that stays in bf16 does.
class Fp8Reasons {
public:
  explicit Fp8Reasons(const Subject &subject) : isFp8(subject.job.precision == Precision::Fp8) {
    if (isFp8)
      for (const auto [op, obstacle] : judgeForFp8(subject.normalized))
        if (obstacle != Fp8Obstacle::None)
          byNode.try_emplace(graph::nodeNameOf(op->getLoc()), obstacle);
  }

  /// Empty for an op in fp8, and for one whose being off the tensor cores says more.
  [[nodiscard]] llvm::StringRef of(const HeavyOp &op) const {
    if (!isFp8 || !op.implementation.usesTensorCores() ||
        op.implementation.getKind() == exec::ImplementationKind::CublasLtFp8)
      return "";
    // The optimizer's matmuls are no part of the model.
    return describe(op.implementation.getKind() != exec::ImplementationKind::CublasLt
                        ? Fp8Obstacle::NoKernel
                    : byNode.contains(op.node) ? byNode.at(op.node)
                                               : Fp8Obstacle::NoWeight);
  }

private:
  bool isFp8;
  llvm::StringMap<Fp8Obstacle> byNode;
};

void printImplementations(const Inventory &inventory, const Fp8Reasons &reasons,
                          llvm::raw_ostream &out) {
  out << llvm::formatv(
      "\nwork       {0:F0} launches that move {1}, and {2:P1} of the FLOPs on tensor cores\n",
      inventory.launches, formatBytes(std::llround(inventory.bytes)), inventory.tensorCoreShare());
  for (const HeavyOp &op : inventory.heavyOps) {
    out << llvm::formatv("  {0,6:P1}  {1,-16}{2,-19}{3}\n", op.flops / inventory.flops(), op.kind,
                         describe(op.implementation.getKind()), op.node);
    if (!op.implementation.usesTensorCores())
      out << llvm::formatv("{0,45}no tensor cores: {1}\n", "",
                           describe(op.implementation.getObstacle()));
    if (const llvm::StringRef reason = reasons.of(op); !reason.empty())
      out << llvm::formatv("{0,45}not in fp8: {1}\n", "", reason);
  }
}

json::Array implementationsOf(const Inventory &inventory, const Fp8Reasons &reasons) {
  json::Array all;
  for (const HeavyOp &op : inventory.heavyOps)
    if (op.implementation)
      all.push_back(json::Object{{"node", json::fixUTF8(op.node)},
                                 {"kind", op.kind},
                                 {"implementation", describe(op.implementation.getKind())},
                                 {"flops", op.flops},
                                 {"tensor_cores", op.implementation.usesTensorCores()},
                                 {"why_not", describe(op.implementation.getObstacle())},
                                 {"why_not_fp8", reasons.of(op)}});
  return all;
}

template <class Pairs> json::Object objectOf(const Pairs &pairs) {
  json::Object object;
  for (const auto &[name, value] : pairs)
    object[name] = value;
  return object;
}

json::Array runnersUpOf(const Outcome &outcome) {
  json::Array all;
  for (const Finalist &loser :
       llvm::drop_begin(outcome.finalists, outcome.finalists.empty() ? 0 : 1))
    all.push_back(json::Object{{"strategy", loser.plan.strategy.toJson()},
                               {"step_seconds", loser.stepSeconds},
                               {"peak_bytes", loser.peakBytes},
                               {"fits", loser.excessBytes <= 0},
                               {"differs_in", differencesOf(loser.plan, outcome.best.plan)},
                               {"why", whyItLost(loser, outcome.finalists.front())}});
  return all;
}
} // namespace

std::string formatSeconds(double seconds) {
  if (seconds >= 1)
    return llvm::formatv("{0:F2} s", seconds);
  return seconds >= 1e-3 ? llvm::formatv("{0:F1} ms", seconds * 1e3).str()
                         : llvm::formatv("{0:F0} us", seconds * 1e6).str();
}

std::string formatCount(double count) {
  llvm::StringRef suffixes = " kMBT";
  for (; count >= 999.5 && suffixes.size() > 1; count /= 1000)
    suffixes = suffixes.drop_front();
  std::string text;
  llvm::raw_string_ostream(text) << llvm::format(count < 999.5 ? "%.3g" : "%.0f", count);
  return text + suffixes.take_front().trim().str();
}

std::string differencesOf(const Plan &plan, const Plan &chosen) {
  const std::string own = plan.strategy.str();
  const std::string theirs = chosen.strategy.str();
  llvm::SmallVector<llvm::StringRef> keys;
  for (const llvm::StringRef key : llvm::split(own, ','))
    if (!llvm::is_contained(llvm::split(theirs, ','), key))
      keys.push_back(key);
  if (plan.nodeOrder != chosen.nodeOrder)
    keys.push_back("other node order");
  return llvm::join(keys, ",");
}

void printPlan(const Planned &planned, const Subject &subject, llvm::raw_ostream &out) {
  printChoices(planned, subject.job, out);
  printTime(planned, out);
  if (const std::optional<double> seconds = secondsInBf16(planned, subject))
    out << llvm::formatv("  with --precision bf16, this plan would take {0}\n",
                         formatSeconds(*seconds));
  printThroughput(planned, subject, out);
  printMemory(planned.outcome.best, subject.job, out);
  printRunnersUp(planned.outcome, out);
  if (planned.platform.cluster.hasGpus())
    printImplementations(Inventory(planned.outcome.best.scheduled.get()), Fp8Reasons(subject), out);
}

json::Object planReport(const Planned &planned, const Subject &subject) {
  const Realization &best = planned.outcome.best;
  json::Array ranks;
  for (const Memory &memory : best.memory) {
    json::Object kinds = objectOf(columnsOf(memory, subject.job));
    kinds["limit"] = memory.limit == Platform::unlimited ? json::Value(nullptr) : memory.limit;
    kinds["host"] = memory.host;
    kinds["disk"] = memory.disk;
    ranks.push_back(std::move(kinds));
  }
  json::Object report = choicesToJson(best.plan);
  report["fits"] = best.fits();
  report["step_seconds"] = best.prediction.stepSeconds;
  report["seconds"] = objectOf(partsOf(best.prediction.mean()));
  const Workload workload(subject);
  Throughput(workload, planned).addTo(report);
  report["model_flops"] = workload.flops;
  if (subject.job.generates)
    report["cache_bytes"] = std::ranges::max(best.memory, {}, &Memory::cache).cache;
  if (subject.job.onlyGenerates())
    report["token_seconds"] = best.prediction.stepSeconds;
  report["checkpoint_bytes"] =
      subject.job.trains() ? json::Value(checkpointBytesOf(best)) : nullptr;
  report["peak_bytes"] = best.peakBytes();
  report["memory"] = std::move(ranks);
  const Inventory inventory(best.scheduled.get());
  report["tensor_core_share"] = inventory.tensorCoreShare();
  report["implementations"] = implementationsOf(inventory, Fp8Reasons(subject));
  report["launches"] = std::llround(inventory.launches);
  report["bytes_moved"] = std::llround(inventory.bytes);
  report["ranks"] = best.rankCount();
  report["servers"] = best.serverCount;
  report["cluster"] = json::fixUTF8(planned.platform.cluster.description);
  report["calibrated"] = planned.platform.cluster.calibrated;
  report["candidates"] = planned.outcome.candidates;
  report["runners_up"] = runnersUpOf(planned.outcome);
  return report;
}

} // namespace partita::driver

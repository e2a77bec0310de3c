// Counts a model's own work on its whole shapes, before any plan has repeated or padded some of it.
#include "Throughput.h"

#include "partita/Target/Bands.h"

#include "llvm/ADT/StringMap.h"

using namespace mlir;
using namespace partita::graph;

namespace partita::driver {

namespace {
/// A model's tokens are its first input that has a row of integers for each sample.
int64_t tokensPerSampleOf(ModuleOp module) {
  for (StateOp input : statesOf(module, StateKind::Input))
    if (input.getStoredShape().size() == 2 && !input.getIsLabel() &&
        input.getTensorType().getElementType().isInteger())
      return input.getStoredShape()[1];
  return 0;
}

/// A bound on the keys that comes from the data is taken to be causal.
double visibleShareOf(AttentionOp attention) {
  const exec::BandAttr band = ScoreModifiers(attention).band;
  if (!band)
    return attention.getKeyEnd() ? 0.5 : 1;
  const int64_t rows = sequenceLengthOf(attention);
  const int64_t keys = sizeAlong(attention, AttentionFactors(equationOf(attention)).keys);
  double visible = 0;
  for (const int64_t row : llvm::seq(rows)) {
    const int64_t begin = std::max<int64_t>(row + band.getBegin().value_or(-row), 0);
    const int64_t end = std::min(row + band.getEnd().value_or(keys), keys);
    visible += static_cast<double>(std::max<int64_t>(end - begin, 0));
  }
  return visible / static_cast<double>(rows) / static_cast<double>(keys);
}

/// Each operand of a matmul that needs a gradient costs another matmul of the same size.
double flopsOf(Operation *heavy, const DenseSet<Value> &trained) {
  const auto gradients = static_cast<double>(llvm::count_if(
      heavy->getOperands(), [&](Value operand) { return trained.contains(operand); }));
  if (auto attention = dyn_cast<AttentionOp>(heavy))
    return 2 * multiplyAddsOf(heavy) * visibleShareOf(attention) * (gradients > 0 ? 3 : 1);
  return 2 * multiplyAddsOf(heavy) * (1 + gradients);
}

double flopsOf(const Subject &subject) {
  OwningOpRef<ModuleOp> raised = ModuleOp(subject.normalized).clone();
  if (failed(Pipeline(Job()).prepareForward().run(*raised)))
    return 0;
  const SymbolTable symbols(*raised);
  func::FuncOp model = bodyOf(symbols);
  const DenseSet<Value> trained =
      subject.job.trains() ? trainedValues(model, symbols) : DenseSet<Value>();
  double flops = 0;
  for (Operation &op : model.getOps())
    flops += isHeavy(&op) ? flopsOf(&op, trained) : 0;
  return flops;
}

bool isSaved(StateOp state) {
  return state.getIsAdded() ||
         llvm::is_contained({StateKind::Weight, StateKind::Statistic, StateKind::Optimizer},
                            state.getKind());
}

/// A sync method may give each replica, or each rank, a state of its own.
int64_t savedCopiesOf(StateOp state, const Strategy &strategy) {
  return dist::attr::perRank(state)      ? strategy.rankCount() / strategy.pp
         : dist::attr::perReplica(state) ? strategy.dp
                                         : 1;
}
} // namespace

Workload::Workload(const Subject &subject)
    : samples(subject.job.batchSize), tokensPerSample(tokensPerSampleOf(subject.normalized)),
      flops(flopsOf(subject)) {
  // A step of generation is one token for each sample, which takes its share of the whole model.
  if (subject.job.onlyGenerates()) {
    StateOp tokens = stateWith(subject.normalized, Role::Tokens);
    flops *=
        static_cast<double>(samples) / static_cast<double>(tokens.getTensorType().getNumElements());
    tokensPerSample = 1;
  }
}

double idealSecondsOf(const Workload &workload, const Cluster &cluster, int64_t devices) {
  double peak = 0;
  for (const Node &node : cluster.nodes) {
    const int64_t used = std::min(devices, node.devices);
    if (used > 0 && node.device.peakHalfFlops <= 0)
      return 0;
    peak += static_cast<double>(used) * node.device.peakHalfFlops;
    devices -= used;
  }
  return workload.flops / peak;
}

Throughput::Throughput(const Workload &workload, const Planned &planned) {
  const Realization &best = planned.outcome.best;
  const double seconds = best.prediction.stepSeconds;
  samplesPerSecond = static_cast<double>(workload.samples) / seconds;
  if (workload.tokensPerSample > 0)
    tokensPerSecond = samplesPerSecond * static_cast<double>(workload.tokensPerSample);
  if (const double ideal =
          idealSecondsOf(workload, planned.platform.cluster, best.plan.strategy.rankCount());
      ideal > 0)
    mfu = ideal / seconds;
}

void Throughput::addTo(llvm::json::Object &report) const {
  report["samples_per_second"] = samplesPerSecond;
  report["tokens_per_second"] = tokensPerSecond;
  report["mfu"] = mfu;
}

int64_t checkpointBytesOf(const Realization &realization) {
  // By name, since workers and servers both have the weights.
  llvm::StringMap<int64_t> tensors;
  for (ModuleOp module : {realization.scheduled.get(), realization.servers.get()}) {
    if (!module)
      continue;
    for (StateOp state : llvm::make_filter_range(module.getOps<StateOp>(), isSaved))
      for (const int64_t member : llvm::seq(state.getMemberCount()))
        tensors[state.getMemberName(member)] =
            bytesOf(state.getTensorType().clone(state.getStoredShape())) *
            savedCopiesOf(state, realization.plan.strategy);
  }
  int64_t bytes = 0;
  for (const auto &tensor : tensors)
    bytes += tensor.getValue();
  return bytes;
}

} // namespace partita::driver

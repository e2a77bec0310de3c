// Each further micro-batch goes to the replica that would finish it first.
#include "Shares.h"

#include <numeric>
#include <queue>

using namespace mlir;
using namespace partita::graph;

namespace partita::search {

namespace {
bool hasReplicas(ArrayAttr axes) {
  return axes && llvm::is_contained(axes.getAsValueRange<StringAttr>(), dist::dataAxis);
}

/// A sum that each replica computes whole would lack the terms of the micro-batches that it skips.
bool worksAlone(func::FuncOp function, const SymbolTable &symbols) {
  return !function || llvm::all_of(function.getOps(), [&](Operation &op) {
    if (auto call = dyn_cast<CallOp>(op))
      return worksAlone(symbols.lookup<func::FuncOp>(call.getCallee()), symbols);
    if (isa<AccumulateOp>(op))
      return stateOf(&op, symbols).getIndexLimit() ||
             hasReplicas(dist::attr::partial(stateOf(&op, symbols)));
    const std::optional<exec::Collective> collective = exec::Collective::of(&op);
    return !collective || !hasReplicas(collective->axes);
  });
}
} // namespace

bool allowsShares(const Strategy &strategy, const Job &job) {
  return strategy.dp > 1 && strategy.pp == 1 && strategy.ep == 1 && strategy.fsdp() == 1 &&
         strategy.zero < 2 && strategy.microBatchCount(job.batchSize) > 1 && !job.generates &&
         job.sync.method == Sync::Exact;
}

bool allowsShares(ModuleOp sharded) {
  const SymbolTable symbols(sharded);
  return statesOf(sharded, StateKind::Statistic).empty() &&
         llvm::all_of(sharded.getOps<EntryOp>(), [&](EntryOp entry) {
           return entry.getKind() != EntryKind::Survey &&
                  worksAlone(entry.getFunction(EntryPart::Count, symbols), symbols) &&
                  worksAlone(entry.getFunction(EntryPart::Body, symbols), symbols);
         });
}

std::vector<int64_t> dealShares(ArrayRef<double> seconds, int64_t each) {
  double speed = 0;
  for (const double own : seconds)
    speed += 1 / own;
  // What is due to each in proportion needs no dealing one by one.
  const int64_t spare = (each - 1) * std::ssize(seconds);
  std::vector<int64_t> shares;
  using Finish = std::pair<double, size_t>;
  std::priority_queue<Finish, std::vector<Finish>, std::greater<>> next;
  for (const auto [replica, own] : llvm::enumerate(seconds)) {
    shares.push_back(
        std::max<int64_t>(static_cast<int64_t>(static_cast<double>(spare) / own / speed), 1));
    next.emplace(own * static_cast<double>(shares.back() + 1), replica);
  }
  for (int64_t left = each * std::ssize(seconds) - std::reduce(shares.begin(), shares.end());
       left > 0; --left) {
    const auto [finish, replica] = next.top();
    next.pop();
    ++shares[replica];
    next.emplace(finish + seconds[replica], replica);
  }
  return shares;
}

double estimateShareGain(const Strategy &strategy, const Job &job, const CostModel &costs) {
  if (costs.unlikeReplicas().empty() || !allowsShares(strategy, job))
    return 1;
  const auto seconds = llvm::map_to_vector(costs.unlikeReplicas(), [&](const Device &device) {
    return 1 / (job.precision == Precision::Fp32 ? device.fp32Flops : device.fp16Flops);
  });
  const int64_t each = strategy.microBatchCount(job.batchSize);
  double last = 0;
  for (const auto [own, share] : llvm::zip(seconds, dealShares(seconds, each)))
    last = std::max(last, own * static_cast<double>(share));
  return last / (*llvm::max_element(seconds) * static_cast<double>(each));
}

} // namespace partita::search

// Builds unsharded steps, and answers questions about them.
#include "Steps.h"

#include <numeric>

using namespace mlir;
using namespace partita::graph;

namespace partita::search {

namespace {
auto chainOf(ModuleOp step) {
  return step.lookupSymbol<func::FuncOp>(modelFunction).getOps<CallOp>();
}
} // namespace

int64_t Steps::granularityOf(const Strategy &strategy) {
  // Recompute saves only what lies between links, so a model without blocks has to be cut for it.
  const bool needsLinks =
      strategy.recompute == Recompute::Full || strategy.recompute == Recompute::Auto;
  return std::max<int64_t>(strategy.stageCount(), needsLinks ? 2 : 1);
}

ModuleOp Steps::get(const Strategy &strategy, int64_t granularity) {
  const Variant variant{strategy.attention, strategy.ep};
  const auto [forward, isNewForward] = prepared.try_emplace(variant);
  if (isNewForward) {
    forward->second = ModuleOp(subject.normalized).clone();
    forward->second.get()->setAttr(exec::targetName, target);
    if (failed(prepareForward(*forward->second, subject.job, strategy)))
      forward->second = nullptr;
  }
  const auto [step, isNewStep] = built.try_emplace({variant, granularity});
  if (isNewStep && forward->second) {
    step->second = forward->second->clone();
    if (failed(buildStep(*step->second, subject.job, granularity)))
      step->second = nullptr;
  }
  return step->second.get();
}

int64_t linkCountOf(ModuleOp step) {
  return llvm::count_if(chainOf(step),
                        [](CallOp call) { return call.getPhase() == Phase::Forward; });
}

double workOf(ModuleOp step) {
  const SymbolTable symbols(step);
  double work = 0;
  for (CallOp call : chainOf(step))
    for (Operation &op : symbols.lookup<func::FuncOp>(call.getCallee()).getOps())
      work += isHeavy(&op) ? multiplyAddsOf(&op) : 0;
  return work;
}

std::vector<int64_t> tensorAxesFor(ModuleOp step, int64_t tp) {
  std::vector<int64_t> axes{tp};
  step.walk([&](AttentionOp attention) {
    const Equation equation = equationOf(attention);
    const AttentionFactors factors(equation);
    // Key heads follow the samples, and a group of query heads follows the positions.
    if (factors.batch.empty() || factors.rows.size() < 2)
      return;
    const int64_t outer = std::gcd(tp, sizeOf(attention, factors.batch.back()));
    if (outer > 1 && outer < tp && sizeOf(attention, factors.rows.back()) % (tp / outer) == 0)
      axes = {outer, tp / outer};
  });
  return axes;
}

} // namespace partita::search

// Builds unsharded steps, and answers questions about them.
#include "Steps.h"

#include "partita/Normalize/Passes.h"

#include <numeric>

using namespace mlir;
using namespace partita::graph;

namespace partita::search {

namespace {
auto chainOf(ModuleOp step) { return bodyOf(SymbolTable(step)).getOps<CallOp>(); }
} // namespace

Steps::Modules Steps::prepare(const Strategy &strategy) const {
  Modules modules;
  for (ModuleOp normalized :
       llvm::concat<const ModuleOp>(ArrayRef(subject.normalized), subject.shorter)) {
    const ModuleOp module = *modules.emplace_back(normalized.clone());
    exec::attr::target.set(module, target);
    if (failed(Pipeline(subject.job, {strategy}, observer).prepareForward().run(module)))
      return {};
  }
  return modules;
}

OwningOpRef<ModuleOp> Steps::build(const Modules &forward, const Strategy &strategy,
                                   int64_t granularity) const {
  OwningOpRef<ModuleOp> step;
  for (const auto [index, module] : llvm::enumerate(forward)) {
    OwningOpRef<ModuleOp> own = module.get().clone();
    Pipeline pipeline(subject.job, {strategy}, step ? Observer() : observer);
    if (failed(pipeline.buildStep(granularity).run(*own)) ||
        (step && failed(addShorterEntry(*step, *own, subject.job.shorterLengths[index - 1]))))
      return nullptr;
    if (!step)
      step = std::move(own);
  }
  return step;
}

ModuleOp Steps::get(const Strategy &strategy, int64_t granularity) {
  const Variant variant{strategy.attention, strategy.ep};
  const auto [forward, isNewForward] = prepared.try_emplace(variant);
  if (isNewForward)
    forward->second = prepare(strategy);
  const auto [step, isNewStep] =
      built.try_emplace({variant, granularity, subject.job.generates ? strategy.microBatchSize : 0,
                         lossMixesSamples && strategy.microBatchCount(subject.job.batchSize) > 1});
  if (isNewStep)
    step->second = build(forward->second, strategy, granularity);
  return step->second.get();
}

bool Steps::findsMixture(ModuleOp normalized) {
  return !bodyOf(SymbolTable(normalized)).getOps<AcrossSamplesOp>().empty();
}

int64_t layerCountOf(ModuleOp step) {
  return llvm::count_if(chainOf(step),
                        [](CallOp call) { return call.getKind() == CallKind::Forward; });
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
    const Equation &equation = equationOf(attention);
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

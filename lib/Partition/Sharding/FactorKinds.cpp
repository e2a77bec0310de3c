// Joins the dimensions of all values that depend on inputs into classes.
#include "FactorKinds.h"

#include "dialects/Dist/Dist.h"
#include "dialects/Graph/Capture.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

FactorKinds::FactorKinds(ModuleOp module) {
  const SymbolTable symbols(module);
  for (size_t known = SIZE_MAX; std::exchange(known, data.size()) != data.size();)
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      follow(function, symbols);
  module.walk([&](ReshapeOp reshape) { linkRegrouped(reshape); });
}

void FactorKinds::follow(func::FuncOp function, const SymbolTable &symbols) {
  for (Operation &op : function.getOps()) {
    if (auto call = dyn_cast<CallOp>(op)) {
      auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
      pass(call.getArguments(), callee.getArguments());
      pass(resultsOf(callee), call.getResults());
    } else if (auto load = dyn_cast<LoadOp>(op)) {
      if (StateOp state = stateOf(load, symbols); holdsSamples(state))
        seed(load, state);
    } else if (auto coordinate = dyn_cast<dist::CoordinateOp>(op)) {
      // Ranks that ZeRO shards over differ in these as they do in their inputs.
      for (const dist::AxisAttr axis : dist::attr::spanned.elements(function->getParentOp()))
        if (axis.getName() == coordinate.getAxis())
          data.insert(coordinate);
    } else if (op.getNumResults() > 0 &&
               llvm::any_of(op.getOperands(), [&](Value value) { return isData(value); })) {
      data.insert_range(op.getResults());
      linkFactors(&op);
    }
  }
}

/// Positions follow the samples in token ids, and in sequences of vectors.
void FactorKinds::seed(LoadOp load, StateOp input) {
  data.insert(load);
  const unsigned sampleRank = sampleRankOf(input);
  const ArrayRef<int64_t> shape = shapeOf(load);
  // Only the outermost dimension that still has several samples can be split.
  const auto *outermost = llvm::find_if(shape, [](int64_t size) { return size > 1; });
  const unsigned first = outermost - shape.begin();
  for (unsigned dimension = first; dimension < sampleRank; ++dimension)
    classes.unionSets(dimension == first ? samples : innerSamples, dimensionOf(load, dimension));
  if (input.getKind() == StateKind::Cache)
    return;
  const size_t storedRank = input.getStoredShape().size();
  if (const unsigned next = std::max(first, sampleRank);
      next < shape.size() && storedRank >= (isFloat(load) ? 3 : 2))
    classes.unionSets(positions, dimensionOf(load, next));
}

void FactorKinds::pass(ValueRange from, ValueRange to) {
  for (auto [source, target] : llvm::zip(from, to)) {
    if (!isData(source))
      continue;
    data.insert(target);
    for (const unsigned dimension : llvm::seq(rankOf(source)))
      classes.unionSets(dimensionOf(source, dimension), dimensionOf(target, dimension));
  }
}

void FactorKinds::linkFactors(Operation *op) {
  FactorRule rule = factorRuleOf(op);
  // A rank's piece of a dimension, which is a gather by a line of positions, keeps its kind.
  if (auto gather = dyn_cast<GatherOp>(op); gather && gather.getIndices().getDefiningOp<IotaOp>() &&
                                            rankOf(gather) == rankOf(gather.getTable()))
    rule.results[0] = rule.operands[0];
  // So does the start of an input, which an entry for shorter sequences takes.
  if (auto slice = dyn_cast<SliceOp>(op); slice && slice.getInput().getDefiningOp<LoadOp>() &&
                                          rankOf(slice) == rankOf(slice.getInput()))
    rule.results[0] = rule.operands[0];
  // Stacked tokens are the sequences of one sample.
  if (isa<ConcatOp>(op) && !isFloat(op->getResult(0)) &&
      llvm::none_of(rule.operands,
                    [&](const FactorList &own) { return own.size() == rule.results[0].size(); }))
    for (const auto [dimension, factor] : llvm::enumerate(rule.results[0]))
      if (!graph::dimensionOf(rule.operands[0], factor))
        classes.unionSets(innerSamples, dimensionOf(op->getResult(0), dimension));

  SmallVector<std::optional<Dimension>> members(rule.factors.size());
  for (auto [value, factors] :
       llvm::zip(llvm::concat<Value>(op->getOperands(), op->getResults()),
                 llvm::concat<const FactorList>(rule.operands, rule.results))) {
    if (!isData(value))
      continue;
    for (auto [index, factor] : llvm::enumerate(factors)) {
      const Dimension dimension = dimensionOf(value, index);
      classes.unionSets(members[factor].value_or(dimension), dimension);
      members[factor] = dimension;
    }
  }
}

/// Positions stay positions where a collective stacks or unstacks their pieces.
void FactorKinds::linkRegrouped(ReshapeOp reshape) {
  if (!isData(reshape))
    return;
  for (const ReshapeGroup &group : reshapeGroups(shapeOf(reshape.getInput()), shapeOf(reshape))) {
    if (kindOf(reshape, group.to[0]) == FactorKind::Sample)
      continue;
    for (const unsigned from : group.from)
      for (const unsigned to : group.to)
        classes.unionSets(dimensionOf(reshape.getInput(), from), dimensionOf(reshape, to));
  }
}

FactorKind FactorKinds::kindOf(Value value, unsigned dimension) const {
  const Dimension member = dimensionOf(value, dimension);
  if (classes.isEquivalent(member, samples))
    return FactorKind::Sample;
  if (classes.isEquivalent(member, innerSamples))
    return FactorKind::InnerSample;
  return classes.isEquivalent(member, positions) ? FactorKind::Position : FactorKind::Other;
}

SmallVector<FactorKind> FactorKinds::kindsOf(Operation *op, const FactorRule &rule) const {
  SmallVector<FactorKind> kinds(rule.factors.size(), FactorKind::Other);
  for (auto [value, factors] :
       llvm::zip(llvm::concat<Value>(op->getOperands(), op->getResults()),
                 llvm::concat<const FactorList>(rule.operands, rule.results)))
    for (auto [dimension, factor] : llvm::enumerate(factors))
      if (kinds[factor] == FactorKind::Other)
        kinds[factor] = kindOf(value, dimension);
  return kinds;
}

} // namespace partita

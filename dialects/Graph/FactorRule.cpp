// The factor rule of every graph op.
#include "dialects/Graph/MatmulFactors.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;

namespace partita::graph {

namespace {
/// Exceptions to the rule that a letter can be both split and refined.
struct Limits {
  std::string unsplittable;
  std::string unrefinable;
};

Limits atomic(const std::string &letters) { return {letters, letters}; }

FactorRule ruleOfEquation(Operation *op,
                          function_ref<Limits(const Equation &)> limitsOf = nullptr) {
  const Equation &equation = equationOf(op);
  const Limits limits = limitsOf ? limitsOf(equation) : Limits{};
  const std::string letters = equation.letters();
  FactorRule rule;
  for (const char name : letters)
    rule.add({1, !has(limits.unsplittable, name), !has(limits.unrefinable, name)});
  auto listOf = [&](StringRef names, Value value) {
    FactorList list;
    for (auto [name, size] : llvm::zip(names, shapeOf(value))) {
      list.push_back(letters.find(name));
      rule.factors[list.back()].size = size;
    }
    return list;
  };
  for (auto [names, value] : llvm::zip(equation.operands, op->getOperands()))
    rule.operands.push_back(listOf(names, value));
  for (auto [names, value] : llvm::zip(equation.results, op->getResults()))
    rule.results.push_back(listOf(names, value));
  return rule;
}

/// The letters that not every tensor has.
Limits unsharedLetters(const Equation &equation) {
  std::string shared = equation.results[0];
  for (const std::string &operand : equation.operands)
    shared = common(shared, operand);
  return atomic(without(equation.letters(), shared));
}

Limits attentionLimits(const Equation &equation) {
  const AttentionFactors factors(equation);
  return atomic(factors.keys + factors.headDim + factors.valueHeadDim);
}

Limits wholeAxes(const Equation &equation) { return {equation.axes, ""}; }

FactorRule ruleOfGrouped(Operation *op) {
  return ruleOfEquation(op, [&](const Equation &) { return Limits{"", GroupedFactors(op).group}; });
}

std::string indexedLetter(const Equation &equation) {
  return without(equation.operands[0], equation.results[0]);
}
} // namespace

bool FactorRule::reduces(unsigned factor) const {
  return llvm::any_of(results, [&](const FactorList &list) { return !dimensionOf(list, factor); });
}

std::optional<unsigned> dimensionOf(const FactorList &list, unsigned factor) {
  const auto *found = llvm::find(list, factor);
  return found == list.end() ? std::nullopt : std::optional<unsigned>(found - list.begin());
}

FactorRule ContractOp::getFactorRule() { return ruleOfEquation(*this); }
FactorRule ReduceOp::getFactorRule() { return ruleOfEquation(*this); }
FactorRule BroadcastOp::getFactorRule() { return ruleOfEquation(*this); }
FactorRule SliceOp::getFactorRule() { return ruleOfEquation(*this, unsharedLetters); }
FactorRule ConcatOp::getFactorRule() { return ruleOfEquation(*this, unsharedLetters); }
FactorRule SoftmaxOp::getFactorRule() { return ruleOfEquation(*this, wholeAxes); }
FactorRule NormOp::getFactorRule() { return ruleOfEquation(*this, wholeAxes); }
FactorRule AttentionOp::getFactorRule() { return ruleOfEquation(*this, attentionLimits); }
FactorRule AttentionGradientOp::getFactorRule() { return ruleOfEquation(*this, attentionLimits); }
FactorRule ConvolutionOp::getFactorRule() { return ruleOfEquation(*this, wholeAxes); }
FactorRule PoolOp::getFactorRule() { return ruleOfEquation(*this, wholeAxes); }
FactorRule PoolGradientOp::getFactorRule() { return ruleOfEquation(*this, wholeAxes); }
FactorRule GroupedContractOp::getFactorRule() { return ruleOfGrouped(*this); }
FactorRule GroupedContractGradientOp::getFactorRule() { return ruleOfGrouped(*this); }

FactorRule ScanOp::getFactorRule() {
  return ruleOfEquation(*this, [](const Equation &equation) { return atomic(equation.axes); });
}

FactorRule CrossEntropyOp::getFactorRule() {
  return ruleOfEquation(*this, [](const Equation &e) { return atomic(indexedLetter(e)); });
}

FactorRule GatherOp::getFactorRule() {
  return ruleOfEquation(*this, [](const Equation &e) { return Limits{"", indexedLetter(e)}; });
}

FactorRule ScatterOp::getFactorRule() {
  return ruleOfEquation(*this, [](const Equation &equation) {
    return Limits{"", without(equation.results[0], equation.operands[0])};
  });
}

FactorRule UpdateOp::getFactorRule() {
  FactorRule rule;
  const FactorList all =
      llvm::map_to_vector<6>(shapeOf(getValue()), [&](int64_t size) { return rule.add({size}); });
  rule.operands.assign(getNumOperands(), {all[0], all[1]});
  rule.operands[0] = all;
  return rule;
}

/// Within a group only the outermost dimensions correspond: equal pieces of either are the same
/// runs of elements.
FactorRule ReshapeOp::getFactorRule() {
  const ArrayRef<int64_t> from = shapeOf(getInput());
  const ArrayRef<int64_t> to = shapeOf(getResult());
  FactorRule rule;
  auto unrelated = [&](int64_t size) { return rule.add({size, false, false}); };
  rule.operands.push_back(llvm::map_to_vector<6>(from, unrelated));
  rule.results.push_back(llvm::map_to_vector<6>(to, unrelated));
  for (const ReshapeGroup &group : reshapeGroups(from, to)) {
    const unsigned factor = rule.operands[0][group.from[0]];
    const bool regrouped = group.from.size() > 1 || group.to.size() > 1;
    rule.factors[factor] = {std::gcd(from[group.from[0]], to[group.to[0]]), true, false, regrouped};
    rule.results[0][group.to[0]] = factor;
  }
  return rule;
}

FactorRule factorRuleOf(Operation *op) {
  if (auto factored = dyn_cast<FactoredOp>(op))
    return factored.getFactorRule();

  // Everything else works element by element. Only a sequence's offset has another shape.
  FactorRule rule;
  if (op->getNumResults() + op->getNumOperands() == 0)
    return rule;
  const Value sample = op->getNumResults() ? op->getResult(0) : op->getOperand(0);
  const bool isTable = isa<arith::ConstantOp>(op) && !splatValue(sample);
  FactorList all;
  for (const int64_t size : shapeOf(sample))
    all.push_back(rule.add({size, !isTable}));
  rule.operands.assign(op->getNumOperands(), isa<SequenceOp>(op) ? FactorList{} : all);
  rule.results.assign(op->getNumResults(), all);
  return rule;
}

double multiplyAddsOf(Operation *op) {
  double points = 1;
  for (const Factor &factor : factorRuleOf(op).factors)
    points *= static_cast<double>(factor.size);
  if (isa<ContractOp>(op))
    return points;
  auto per = [&](StringRef letters) {
    return points / static_cast<double>(sizeAlong(op, letters));
  };
  if (auto convolution = dyn_cast<ConvolutionOp>(op))
    return per(ConvolutionFactors(convolution).positions[0]);
  if (isMatmul(op))
    return per(GroupedFactors(op).group);
  // The forward pass has one product over each head dimension. The backward pass repeats the first.
  const auto headDim = static_cast<double>(shapeOf(op->getOperand(0)).back());
  const auto valueHeadDim = static_cast<double>(shapeOf(op->getOperand(2)).back());
  return points / (headDim * valueHeadDim) *
         (isa<AttentionOp>(op) ? headDim + valueHeadDim : 3 * headDim + 2 * valueHeadDim);
}

SmallVector<SmallVector<unsigned, 2>> linearOperandsOf(Operation *op) {
  using Sets = SmallVector<SmallVector<unsigned, 2>>;
  return TypeSwitch<Operation *, Sets>(op)
      .Case<arith::AddFOp, arith::SubFOp, ConcatOp>(
          [&](Operation *) { return Sets{llvm::to_vector<2>(llvm::seq(op->getNumOperands()))}; })
      .Case<arith::MulFOp, ContractOp, ConvolutionOp>([](Operation *) { return Sets{{0}, {1}}; })
      .Case<GroupedContractOp, GroupedContractGradientOp>(
          [](Operation *) { return Sets{{0}, {2}}; })
      .Case<arith::NegFOp, arith::DivFOp, arith::ExtFOp, BroadcastOp, SliceOp, ReshapeOp, GatherOp,
            ScatterOp, ScanOp, PoolGradientOp>([](Operation *) { return Sets{{0}}; })
      .Case([](arith::SelectOp) { return Sets{{1, 2}}; })
      .Case<ReduceOp, PoolOp>([](auto combining) {
        return combining.getCombiner() == Combiner::Add ? Sets{{0}} : Sets{};
      })
      .Default([](Operation *) { return Sets{}; });
}

SmallVector<ReshapeGroup> reshapeGroups(ArrayRef<int64_t> from, ArrayRef<int64_t> to) {
  SmallVector<ReshapeGroup> groups;
  unsigned i = 0;
  unsigned j = 0;
  auto advance = [](ArrayRef<int64_t> shape, unsigned &next, SmallVector<unsigned> &run) {
    while (shape[next] == 1)
      ++next;
    run.push_back(next);
    return shape[next++];
  };
  while (ShapedType::getNumElements(from.drop_front(i)) > 1) {
    ReshapeGroup &group = groups.emplace_back();
    int64_t left = advance(from, i, group.from);
    int64_t right = advance(to, j, group.to);
    while (left != right) {
      if (left < right)
        left *= advance(from, i, group.from);
      else
        right *= advance(to, j, group.to);
    }
  }
  return groups;
}

} // namespace partita::graph

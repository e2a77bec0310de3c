// What each mesh axis may split, as limits on what the solver may choose.
#include "Choices.h"

#include "partita/Target/Bands.h"

using namespace mlir;
using namespace partita::graph;
using partita::dist::Placement;

namespace partita {

namespace {
using Choice = ShardingProblem::Choice;

constexpr double costPerMultiplyAdd = 2e-5;
/// So low that elementwise work only breaks ties between equal amounts of communication.
constexpr double costPerElement = 4e-4;
/// Of equal plans, the one that completes its sums earliest wins.
constexpr double partialPenalty = 1.05;
/// ZeRO pads the first dimension, whose pieces are contiguous, by up to this much.
constexpr double tolerablePadding = 1.125;

Choice stored(Placement placement) { return {{placement}, {placement}}; }

/// The share of a factor that one rank holds.
double shareOf(int64_t size, int64_t ranks) {
  return static_cast<double>(llvm::divideCeilSigned(size, ranks)) / static_cast<double>(size);
}

double workOf(Operation *op) {
  if (isHeavy(op))
    return multiplyAddsOf(op) * costPerMultiplyAdd;
  double points = 1;
  for (const Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
    points = std::max(points, static_cast<double>(typeOf(value).getNumElements()));
  return 1 + points * costPerElement;
}

Choice splitting(Operation *op, const FactorRule &rule, unsigned factor) {
  // Only sums can stay partial. Lowering completes any other reduction at once.
  auto reduce = dyn_cast<ReduceOp>(op);
  const bool staysPartial = !reduce || reduce.getCombiner() == Combiner::Add;
  Choice choice;
  for (const FactorList &factors : rule.operands) {
    const std::optional<unsigned> dimension = dimensionOf(factors, factor);
    choice.operands.push_back(dimension ? Placement::split(*dimension) : Placement::replicated());
  }
  for (const FactorList &factors : rule.results) {
    const std::optional<unsigned> dimension = dimensionOf(factors, factor);
    choice.results.push_back(dimension      ? Placement::split(*dimension)
                             : staysPartial ? Placement::partial()
                                            : Placement::replicated());
  }
  return choice;
}
} // namespace

double Choices::replicaShareOf(ValueRange values) const {
  for (const Value value : values)
    for (const unsigned dimension : llvm::seq(rankOf(value)))
      if (kinds.kindOf(value, dimension) == FactorKind::Sample)
        return 1 / static_cast<double>(axis.replicas);
  return 1;
}

Choices::Allowed Choices::allowedFactors(ArrayRef<Factor> factors, ArrayRef<FactorKind> factorKinds,
                                         bool isData, bool mayUsePositions) const {
  auto having = [&](FactorKind kind) {
    return llvm::filter_to_vector(llvm::seq<unsigned>(factors.size()), [&](unsigned index) {
      const Factor &factor = factors[index];
      return factorKinds[index] == kind && factor.splittable && factor.size > 1 &&
             (!factor.exact || factor.size % axis.size == 0);
    });
  };
  // What depends on no input is made in whatever pieces its users want.
  if (!isData)
    return {having(FactorKind::Other)};
  if (axis.onlyStores)
    return {};
  if (!isTensorAxis()) {
    const SmallVector<unsigned> own =
        having(splitsSamples() ? FactorKind::Sample : FactorKind::Position);
    Allowed allowed{own, !own.empty()};
    if (isExpertAxis())
      allowed.factors.append(having(FactorKind::Expert));
    return allowed;
  }
  Allowed allowed{having(FactorKind::Other)};
  if (axis.sequenceParallel && mayUsePositions) {
    const SmallVector<unsigned> positions = having(FactorKind::Position);
    allowed.mustSplit = !allowed.factors.empty() && !positions.empty();
    allowed.factors.append(positions);
  }
  return allowed;
}

std::optional<Choices::Allowed> Choices::allowedByPins(Operation *op,
                                                       const FactorRule &rule) const {
  if (!isMatmul(op) && !isa<GatherOp>(op))
    return std::nullopt;
  for (auto [operand, factors] : llvm::zip(op->getOperands(), rule.operands)) {
    const WeightPins::Dimensions *dimensions = axis.pins.of(operand);
    if (!dimensions)
      continue;
    Allowed allowed;
    for (const unsigned dimension : *dimensions)
      if (rule.factors[factors[dimension]].splittable)
        allowed.factors.push_back(factors[dimension]);
    allowed.mustSplit = !allowed.factors.empty();
    return allowed;
  }
  return std::nullopt;
}

/// An expert's matmuls are where its weights are. The way there and back is the solver's choice.
Choices::Allowed Choices::allowedAmongExperts(Operation *op, const FactorRule &rule,
                                              Allowed allowed) const {
  allowed.mustSplit &= isHeavy(op);
  for (const unsigned factor : allowed.factors)
    if (isMatmul(op) && experts.counts(op, rule, factor) && !rule.reduces(factor) &&
        llvm::all_of(rule.operands,
                     [&](const FactorList &list) { return dimensionOf(list, factor); }))
      return {{factor}, true};
  return allowed;
}

Choices::Allowed Choices::allowedFactors(Operation *op, const FactorRule &rule, bool inBody) const {
  if (!inBody && !isTensorAxis() && !isExpertAxis() && axis.zero == 0)
    return {};
  if (std::optional<Allowed> pinned = allowedByPins(op, rule))
    return *pinned;
  const bool isData = kinds.isData(op->getResult(0));
  SmallVector<FactorKind> factorKinds = kinds.kindsOf(op, rule);
  for (auto [factor, kind] : llvm::enumerate(factorKinds))
    if (kind == FactorKind::Other && isData && experts.counts(op, rule, factor))
      kind = FactorKind::Expert;
  Allowed allowed = allowedFactors(rule.factors, factorKinds, isData, !isHeavy(op));
  if (isExpertAxis())
    return allowedAmongExperts(op, rule, allowed);
  if (!isTensorAxis() || !isData)
    return allowed;

  const bool hasWeight =
      !llvm::all_of(op->getOperands(), [&](Value value) { return kinds.isData(value); });
  if (isMatmul(op) && hasWeight)
    allowed.mustSplit = !allowed.factors.empty();
  // An embedding is split by vocabulary, as the head that may share its table is.
  if (auto gather = dyn_cast<GatherOp>(op);
      gather && isFloat(gather) && !kinds.isData(gather.getTable()))
    for (const unsigned factor : allowed.factors)
      if (rule.reduces(factor))
        return {{factor}, true};
  return allowed;
}

void Choices::keepKeysSpread(Operation *attention, const FactorRule &rule, unsigned rows,
                             Choice &choice) const {
  const std::string letters = equationOf(attention).letters();
  const StringRef keyLetters = equationOf(attention).operands[1];
  const std::string key = AttentionFactors(equationOf(attention)).keys;
  if (key.empty() || letters[rows] != rowOrderOf(attention).back() ||
      kinds.kindOf(attention->getOperand(1), keyLetters.find(key)) != FactorKind::Position)
    return;
  const unsigned keys = letters.find(key);
  // A bias for each score would have to travel with the rows and with the keys.
  const auto hasBoth = [&](const FactorList &own) {
    return dimensionOf(own, rows) && dimensionOf(own, keys);
  };
  if (llvm::any_of(llvm::concat<const FactorList>(rule.operands, rule.results), hasBoth) ||
      std::min(rule.factors[rows].size, rule.factors[keys].size) < 2 * axis.size)
    return;
  for (auto [placement, own] :
       llvm::zip(llvm::concat<Placement>(choice.operands, choice.results),
                 llvm::concat<const FactorList>(rule.operands, rule.results)))
    if (const std::optional<unsigned> dimension = dimensionOf(own, keys))
      placement = Placement::split(*dimension);
}

Choices::List Choices::ofOp(Operation *op, bool inBody) const {
  const FactorRule rule = factorRuleOf(op);
  const Allowed allowed = allowedFactors(op, rule, inBody);
  const double work =
      workOf(op) * std::min(replicaShareOf(op->getOperands()), replicaShareOf(op->getResults()));
  List choices;
  const Choice whole{{op->getNumOperands(), Placement()}, {op->getNumResults(), Placement()}, work};
  if (!allowed.mustSplit)
    choices.push_back(whole);
  // Partial sums are added before they are sent, also under sequence parallelism.
  const bool mayBePartial = !allowed.mustSplit || (isTensorAxis() && isa<arith::AddFOp>(op));
  if (mayBePartial && isFloat(op->getResult(0)) &&
      !(axis.onlyStores && kinds.isData(op->getResult(0)))) {
    for (const auto &linear : linearOperandsOf(op)) {
      Choice &partial = choices.emplace_back(
          Choice{whole.operands, {Placement::partial()}, work * partialPenalty});
      for (const unsigned operand : linear)
        partial.operands[operand] = Placement::partial();
    }
  }
  const ShardingProblem links{{}, {}, axis.size, axis.name != dist::microAxis};
  for (const unsigned factor : allowed.factors) {
    Choice &choice = choices.emplace_back(splitting(op, rule, factor));
    choice.cost = work * shareOf(rule.factors[factor].size, axis.size);
    if (axis.name == dist::contextAxis && isa<AttentionOp, AttentionGradientOp>(op))
      keepKeysSpread(op, rule, factor, choice);
    if (choice.results[0].isReplicated())
      choice.cost += links.reshardCost(Placement::partial(), {}, bytesOf(op->getResult(0)));
  }
  return choices;
}

Choices::List Choices::ofBoundary(Value value) const {
  SmallVector<Factor> factors;
  SmallVector<FactorKind> factorKinds;
  for (auto [dimension, size] : llvm::enumerate(shapeOf(value))) {
    factors.push_back({size});
    const FactorKind kind = kinds.kindOf(value, dimension);
    const bool isExpert =
        kind == FactorKind::Other && kinds.isData(value) && experts.counts(value, dimension);
    factorKinds.push_back(isExpert ? FactorKind::Expert : kind);
  }
  const Allowed allowed = allowedFactors(factors, factorKinds, kinds.isData(value), true);
  List choices;
  if (!allowed.mustSplit)
    choices.push_back(stored(Placement::replicated()));
  // A micro-batch cannot complete a sum, and so hands on its term.
  if (!allowed.mustSplit && axis.name == dist::microAxis && kinds.isData(value) && isFloat(value))
    choices.push_back(stored(Placement::partial()));
  for (const unsigned dimension : allowed.factors)
    choices.push_back(stored(Placement::split(dimension)));
  return choices;
}

Placement Choices::zeroPlacement(StateOp state, int64_t fromLevel) const {
  Shape shape(state.getTensorType().getShape());
  if (const std::optional<unsigned> reserved = experts.dimensionOf(state))
    shape[*reserved] = 1;
  if (axis.zero < fromLevel || ShapedType::getNumElements(shape) == 1 ||
      state.getKind() == StateKind::Statistic)
    return Placement::replicated();
  if (shareOf(shape[0], axis.size) * static_cast<double>(axis.size) <= tolerablePadding)
    return Placement::split(0);
  const auto *best = llvm::min_element(
      shape, [&](int64_t a, int64_t b) { return shareOf(a, axis.size) < shareOf(b, axis.size); });
  return Placement::split(best - shape.begin());
}

Choices::List Choices::ofAccumulator(StateOp state, bool inBody) const {
  const Choice summed{{Placement::partial()}, {Placement::replicated()}};
  if (axis.name == dist::microAxis)
    return {inBody ? summed : stored(Placement::replicated())};
  if (const Placement piece = zeroPlacement(state, 1); piece.isSplit())
    return {axis.zero == 1 || axis.wholeGradients.contains(state)
                ? Choice{{Placement::partial()}, {piece}}
                : stored(piece)};
  if (axis.onlyStores && inBody)
    return {summed};
  List choices{stored(Placement::replicated()), summed};
  const ShardingProblem links{{}, {}, axis.size};
  // Finalizing is cheaper than reducing in the body, since it is done once and in buckets.
  choices[1].cost = static_cast<double>(state.getMemberCount()) / 2 *
                    links.reshardCost(Placement::partial(), {},
                                      static_cast<double>(graph::bytesOf(state.getType())));
  return choices;
}

/// Its operands are those of an update. A cache of keys or values is split with its heads.
Choices::List Choices::ofCache(StateOp cache) const {
  const auto lying = [](Placement own, Placement indices) {
    return Choice{{own, indices, indices}, {own}};
  };
  if (splitsSamples())
    return {lying(Placement::split(0), Placement::split(0))};
  const ArrayRef<int64_t> shape = cache.getTensorType().getShape();
  List choices;
  for (const unsigned dimension :
       llvm::seq<unsigned>(2, shape.size() - (cache.getPerPosition() ? 2 : 0)))
    if (shape[dimension] > 1 && isTensorAxis())
      choices.push_back(lying(Placement::split(dimension), Placement::replicated()));
  if (choices.empty() || !cache.getPerPosition())
    choices.push_back(lying(Placement::replicated(), Placement::replicated()));
  return choices;
}

Choices::List Choices::ofState(StateOp state, bool inBody) const {
  if (state.getKind() == StateKind::Cache)
    return ofCache(state);
  const ArrayRef<int64_t> shape = state.getTensorType().getShape();
  if (holdsSamples(state)) {
    const auto *samples = llvm::find_if(shape, [](int64_t size) { return size > 1; });
    return {stored(splitsSamples() ? Placement::split(samples - shape.begin())
                                   : Placement::replicated())};
  }
  const std::optional<unsigned> expert = experts.dimensionOf(state);
  if (expert && isExpertAxis())
    return {stored(Placement::split(*expert))};
  const WeightPins::Dimensions *pinned = axis.pins.of(state);
  if (pinned && !pinned->empty())
    return llvm::map_to_vector<4>(
        *pinned, [](unsigned dimension) { return stored(Placement::split(dimension)); });
  List choices = state.getKind() == StateKind::Accumulator
                     ? ofAccumulator(state, inBody)
                     : List{stored(zeroPlacement(state, inBody ? 3 : 1))};
  if (isTensorAxis() && !pinned)
    for (auto [dimension, size] : llvm::enumerate(shape))
      if (size > 1 && dimension != expert)
        choices.push_back(stored(Placement::split(dimension)));
  return choices;
}

} // namespace partita

// Takes a demand back through each op's factor rule. A value that depends on the tokens is only
// ever asked for at its own token, which is the proof that the model is causal.
#include "TokenRewriter.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

using namespace mlir;
using namespace partita::graph;

namespace partita::generation {

namespace {
/// What a demand on one tensor of an op asks of another.
Demand carried(Demand demand, const FactorList &from, const FactorList &to) {
  const auto carry = [&](std::optional<unsigned> dimension) {
    return dimension ? dimensionOf(to, from[*dimension]) : std::nullopt;
  };
  return {carry(demand.sample), carry(demand.position)};
}

/// Whether the op works on each place along a dimension of its result by itself.
bool passes(OpResult result, std::optional<unsigned> dimension) {
  if (!dimension)
    return true;
  const FactorRule rule = factorRuleOf(result.getOwner());
  const Factor &factor = rule.factors[rule.results[result.getResultNumber()][*dimension]];
  return factor.splittable && !factor.exact;
}

std::string freshLetters(const Equation &equation) {
  return without(firstLetters(maxLetters), equation.letters()).substr(0, 2);
}

/// The log-sum-exp, which nothing reads, tells a kernel the order of its rows: positions last.
void orderRows(AttentionOp attention, char token) {
  Equation equation = equationOf(attention);
  const AttentionFactors factors(equation);
  const std::string &letters = equation.results[1];
  const std::string last = common(factors.rows, {&token, 1});
  const std::string order =
      common(letters, factors.batch) + without(common(letters, factors.rows), last) + last;
  Value statistics = attention.getLogSumExp();
  statistics.setType(typeOf(statistics).clone(sizesOf(order, letters, shapeOf(statistics))));
  equation.results[1] = order;
  attention.setEquation(equation);
}
} // namespace

TokenRewriter::TokenRewriter(func::FuncOp function, Tokens tokens, const Origins &origins,
                             Caches &caches)
    : b(Builder::atEnd(function)), function(function), tokens(tokens), origins(origins),
      caches(caches) {}

unsigned TokenRewriter::leadOf(Demand demand) const {
  if (demand.position || (demand.sample && tokens.kind == EntryKind::Decode))
    return 2;
  return demand.sample ? 1 : 0;
}

RankedTensorType TokenRewriter::typeFor(Value value, Demand demand) const {
  Shape shape{caches.groups, tokens.count};
  shape.truncate(leadOf(demand));
  shape.append(demand.keptOf(Shape(shapeOf(value))));
  return typeOf(value).clone(shape);
}

std::string TokenRewriter::lettersFor(const std::string &letters, Demand demand,
                                      StringRef lead) const {
  return lead.take_front(leadOf(demand)).str() + demand.keptOf(letters);
}

Value TokenRewriter::perToken(StateOp input) { return b.slice(b.load(input), 1, 0, tokens.count); }

Value TokenRewriter::rows() {
  const Shape shape{caches.groups, tokens.count};
  return tokens.kind == EntryKind::Decode ? b.iota(shape, 1)
                                          : b.broadcast(b.load(caches.row), shape, {0});
}

Value TokenRewriter::rewrite(Value value, Demand demand) {
  const std::pair key(value.getAsOpaquePointer(), demand);
  if (!rewritten.contains(key)) {
    const Location outer = b.getLoc();
    b.setLoc(value.getLoc());
    const Value result = compute(value, demand);
    b.setLoc(outer);
    rewritten[key] = result;
  }
  return rewritten.at(key);
}

Value TokenRewriter::compute(Value value, Demand demand) {
  const Origin origin = origins.of(value);
  Operation *op = value.getDefiningOp();
  // A cache holds the least of a context: what is behind its broadcasts.
  if (origin == Origin::Context && tokens.kind != EntryKind::Encode && demand.sample &&
      !isa_and_present<BroadcastOp>(op)) {
    if (!demand.position)
      return read(caches.of(value, demand));
    if (!op || !isElementwise(op))
      return pickPositions(value, demand);
  }
  if (!op) {
    arguments.emplace_back(cast<BlockArgument>(value).getArgNumber(), demand);
    return function.front().addArgument(typeFor(value, demand), value.getLoc());
  }
  const auto result = cast<OpResult>(value);
  if (op->getNumOperands() == 0 || isa<SequenceOp>(op))
    return computeLeaf(op, demand);
  if (!passes(result, demand.sample))
    return refuse(value, {std::nullopt, demand.position});
  if (passes(result, demand.position))
    return repeat(result, demand);
  return origin == Origin::Tokens ? refuse(value, {demand.sample}) : pickPositions(value, demand);
}

Value TokenRewriter::computeLeaf(Operation *op, Demand demand) {
  const Value value = op->getResult(0);
  const RankedTensorType type = typeFor(value, demand);
  if (const Origin origin = origins.of(value); origin == Origin::Tokens)
    return demand == Demand{0, 1} ? b.cast(perToken(caches.tokens), type.getElementType())
                                  : refuse(value, {demand.sample});
  else if (origin == Origin::Context)
    return demand == Demand{0} ? b.load(stateOf(op, caches.symbols)) : refuse(value, {});
  if (demand == Demand())
    return repeat(cast<OpResult>(value), demand);
  if (auto constant = dyn_cast<arith::ConstantOp>(op); constant && splatValue(value))
    return b.create<arith::ConstantOp>(
        cast<DenseElementsAttr>(constant.getValue()).resizeSplat(type));
  if (auto iota = dyn_cast<IotaOp>(op))
    return computeIota(iota, demand);
  return demand.sample ? refuse(value, {}) : pickPositions(value, demand);
}

Value TokenRewriter::computeIota(IotaOp iota, Demand demand) {
  const Shape strides(iota.getStrides());
  if (demand.sample && strides[*demand.sample] != 0)
    return refuse(iota, {});
  const Value offset = rewrite(iota.getOffset(), {});
  if (!offset)
    return {};
  Shape own(leadOf(demand), 0);
  own.append(demand.keptOf(strides));
  const Value rest = b.create<IotaOp>(typeFor(iota, demand), offset, own);
  if (!demand.position)
    return rest;
  const Value moved = b.multiply(perToken(caches.positions), b.index(strides[*demand.position]));
  return b.add(b.broadcast(moved, shapeOf(rest), {0, 1}), rest);
}

Value TokenRewriter::repeat(OpResult result, Demand demand) {
  Operation *op = result.getOwner();
  const FactorRule rule = factorRuleOf(op);
  const auto askedOf = [&](const FactorList &tensor) {
    return carried(demand, rule.results[result.getResultNumber()], tensor);
  };
  auto structured = dyn_cast<StructuredOp>(op);
  Equation equation = structured ? structured.getEquation() : Equation();
  const std::string lead = freshLetters(equation);
  for (auto [letters, tensor] :
       llvm::zip(llvm::concat<std::string>(equation.operands, equation.results),
                 llvm::concat<const FactorList>(rule.operands, rule.results)))
    letters = lettersFor(letters, askedOf(tensor), lead);

  SmallVector<Value> operands(op->getNumOperands());
  auto attention = dyn_cast<AttentionOp>(op);
  if (attention && demand.position && !askedOf(rule.operands[1]).position) {
    // The query comes first, so that no matmul stands between the updates and their reader.
    if (!rewrite(attention.getQuery(), askedOf(rule.operands[0])) ||
        failed(cacheKeys(attention, demand, lead, operands, equation)))
      return {};
  }
  for (auto [own, old, tensor] : llvm::zip(operands, op->getOperands(), rule.operands)) {
    const Demand asked = askedOf(tensor);
    const Origin origin = origins.of(old);
    if (!own && ((origin == Origin::Tokens && !asked.position) ||
                 (origin != Origin::Weights && !asked.sample)))
      return refuse(old, asked);
    own = own ? own : rewrite(old, asked);
    if (!own)
      return {};
  }

  SmallVector<Type> types;
  for (auto [old, tensor] : llvm::zip(op->getResults(), rule.results))
    types.push_back(typeFor(old, askedOf(tensor)));
  Operation *copy = mlir::clone(b, op, types, operands);
  if (structured)
    cast<StructuredOp>(copy).setEquation(equation);
  if (attention && demand.position)
    orderRows(cast<AttentionOp>(copy), lead[1]);
  if (structured)
    cast<StructuredOp>(copy).setEquation(equationOf(copy).canonical());
  return copy->getResult(result.getResultNumber());
}

Value TokenRewriter::pickPositions(Value value, Demand demand) {
  const Demand whole{demand.sample};
  const Value table = rewrite(value, whole);
  if (!table)
    return {};
  const std::string all = firstLetters(rankOf(value) + 2), letters = all.substr(2),
                    lead = all.substr(0, 2);
  return b.gather(
      Equation({lettersFor(letters, whole, lead), lead}, {lettersFor(letters, demand, lead)})
          .canonical(),
      table, perToken(caches.positions));
}

Value TokenRewriter::read(StateOp cache) {
  const Value all = b.load(cache);
  if (tokens.kind == EntryKind::Decode)
    return all;
  const std::string letters = firstLetters(rankOf(all));
  return b.gather({{letters, "a"}, {without(letters, "b")}}, all, b.load(caches.row));
}

LogicalResult TokenRewriter::cacheKeys(AttentionOp attention, Demand demand, StringRef lead,
                                       MutableArrayRef<Value> operands, Equation &equation) {
  const Equation &old = equationOf(attention);
  const std::string key = AttentionFactors(old).keys;
  const std::string position = old.results[0].substr(*demand.position, 1);
  const std::string sample = demand.sample ? old.results[0].substr(*demand.sample, 1) : "";
  SmallVector<std::pair<Value, Cache>> cached;
  SmallVector<unsigned> places;
  for (const unsigned place : {1, 2}) {
    const Value value = attention->getOperand(place);
    const std::string &letters = old.operands[place];
    if (origins.of(value) != Origin::Tokens)
      continue;
    if (!isCausal(attention) || old.operands[3] != position)
      return failure(!refuse(attention.getResult(), {demand.sample}));
    if (common(letters, sample).empty())
      return failure(!refuse(value, {}));
    const Demand asked{letters.find(sample), letters.find(key)};
    cached.emplace_back(value, Cache{caches.of(value, asked), asked});
    places.push_back(place);
    std::string &own = equation.operands[place];
    own = lead.take_front(leadOf({asked.sample})).str() + asked.keptOf(letters);
    own.insert(own.size() - 1, key);
  }
  if (failed(update(cached)))
    return failure();
  for (auto [place, entry] : llvm::zip(places, cached))
    operands[place] = read(entry.second.state);
  return success();
}

LogicalResult TokenRewriter::update(ArrayRef<std::pair<Value, Cache>> cached) {
  // All values come before all updates, which can then share a kernel.
  for (const auto &[value, cache] : cached)
    if (!rewrite(value, cache.demand))
      return failure();
  for (auto [value, cache] : cached) {
    if (!updated.insert(value).second)
      continue;
    Value own = rewrite(value, cache.demand);
    if (!cache.demand.position) {
      Shape shape(shapeOf(own));
      shape.insert(shape.begin() + 1, 1);
      own = b.reshape(own, shape);
    }
    const Value positions = cache.demand.position ? perToken(caches.positions) : Value();
    b.create<UpdateOp>(value.getLoc(), own, rows(), positions, cache.state.getSymName(), nullptr);
  }
  return success();
}

/// `demand` is all that could be asked of the value, and so lacks what it mixes.
Value TokenRewriter::refuse(Value value, Demand demand) {
  const Origin origin = origins.of(value);
  // What works element by element only passes the mixture on.
  for (Operation *op = value.getDefiningOp(); op && isElementwise(op); op = value.getDefiningOp()) {
    const auto operands = op->getOperands();
    value = *llvm::find_if(operands, [&](Value each) { return origins.of(each) == origin; });
  }
  const StringRef node = nodeNameOf(value.getLoc());
  InFlightDiagnostic error = emitError(value.getLoc());
  if (!demand.sample)
    error << "the model cannot generate: at node '" << node
          << "' a sample depends on the others, or on its place among them";
  else if (value.getDefiningOp<AttentionOp>())
    error << "the model is not causal: the attention at node '" << node
          << "' has no mask that keeps it from looking ahead";
  else
    error << "the model is not causal in a way that a cache can follow: node '" << node
          << "' mixes positions, and is no attention with a causal mask";
  error.attachNote() << "--generate needs a decoder, such as GPT-2, Llama or T5";
  return {};
}

} // namespace partita::generation

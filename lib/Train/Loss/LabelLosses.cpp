// The losses that compare an output with labels.
#include "LossBuilder.h"
#include "dialects/Graph/RandomSites.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
/// The operands whose elements the op only picks, reorders or converts.
OperandRange movedBy(Operation *op) {
  if (isView(op) || isa<GatherOp, arith::ExtFOp, arith::TruncFOp>(op))
    return op->getOperands().take_front();
  return op->getOperands().take_front(isa<ConcatOp>(op) ? op->getNumOperands() : 0);
}

/// Whether every element of the value is one that a sigmoid gave.
bool isSigmoid(Value value) {
  Operation *op = value.getDefiningOp();
  return op &&
         (isa<LogisticOp>(op) || (!movedBy(op).empty() && llvm::all_of(movedBy(op), isSigmoid)));
}

/// Whether a sigmoid gets to the value with no matmul in between.
bool followsSigmoid(Value value) {
  llvm::SetVector<Value> values;
  values.insert(value);
  for (size_t next = 0; next < values.size(); ++next) {
    Operation *op = values[next].getDefiningOp();
    if (isa_and_present<LogisticOp>(op))
      return true;
    if (op &&
        (!movedBy(op).empty() || isa<ReduceOp>(op) || isa<arith::ArithDialect>(op->getDialect())))
      values.insert_range(op->getOperands());
  }
  return false;
}

InFlightDiagnostic refuseSigmoid(StateOp output) {
  InFlightDiagnostic error = emitError(output.getLoc())
                             << "--loss bce: '" << output.getMemberName()
                             << "' is computed from a sigmoid, and may hold either "
                                "logits or probabilities";
  error.attachNote() << "for logits, give --loss bce-with-logits; for probabilities, end the "
                        "model in the sigmoid, or use --loss output:NAME";
  return error;
}
} // namespace

Value LossBuilder::meanSquaredError(Value prediction, Sizes perSample) {
  const Value error =
      b.subtract(prediction, b.load(declareInput("labels", perSample, elementTypeOf(prediction))));
  return mean(b.multiply(error, error));
}

/// Moves a sigmoid's operand as its result was moved.
Value LossBuilder::logitsOf(Value probabilities) {
  Operation *op = probabilities.getDefiningOp();
  if (auto sigmoid = dyn_cast<LogisticOp>(op))
    return sigmoid.getInput();
  IRMapping logits;
  for (const Value operand : movedBy(op))
    logits.map(operand, logitsOf(operand));
  return b.clone(*op, logits)->getResult(0);
}

FailureOr<Value> LossBuilder::binaryCrossEntropy(Loss loss, StateOp output, Value value,
                                                 Sizes perSample) {
  if (loss == Loss::BinaryCrossEntropy && isSigmoid(value))
    value = logitsOf(value);
  else if (loss == Loss::BinaryCrossEntropy && followsSigmoid(value))
    return refuseSigmoid(output);
  const Value x = perBatch(value, perSample);
  const Value y = b.load(declareInput("labels", perSample, elementTypeOf(x)));
  const Value isTrue = b.compare(Relation::Greater, y, 0.5);
  judge(b.compare(Relation::Equal, b.compare(Relation::Greater, x, 0), isTrue),
        b.compare(Relation::GreaterEqual, y, 0));
  return mean(b.subtract(softplus(x), b.multiply(x, y)));
}

Value LossBuilder::classWeightsFor(Value logits) {
  if (options.classWeights.empty())
    return b.splatLike(logits, 1);
  const Type element = elementTypeOf(logits);
  const Value table = b.create<arith::ConstantOp>(DenseElementsAttr::get(
      RankedTensorType::get(shapeOf(logits).back(), element),
      llvm::map_to_vector(options.classWeights, [&](double each) -> Attribute {
        return b.getFloatAttr(element, each);
      })));
  return b.broadcastTo(table, shapeOf(logits));
}

Value LossBuilder::crossEntropy(Value logits, Value labels) {
  const Value classes = b.iota(shapeOf(logits), rankOf(labels));
  const auto count = static_cast<double>(shapeOf(logits).back());
  // It is no gather, since stages may be cut at those, and a plan must mean the same with class
  // weights as without.
  const auto ofLabel = [&](Value perClass) {
    return reduceLast(
        Combiner::Add,
        b.select(b.compare(Relation::Equal, classes, spread(labels, logits)), perClass, 0));
  };
  const Value weights = options.classWeights.empty()
                            ? b.cast(isCounted(labels), elementTypeOf(logits))
                            : ofLabel(classWeightsFor(logits));
  const Value own = surprisal(logits, labels);
  Value losses = options.classWeights.empty() ? own : b.multiply(own, weights);
  if (const double smoothing = options.labelSmoothing; smoothing > 0) {
    const Value ofEach = b.subtract(spread(b.add(own, ofLabel(logits)), logits), logits);
    const Value ofAll = reduceLast(Combiner::Add, b.multiply(ofEach, classWeightsFor(logits)));
    losses = b.add(b.multiply(losses, 1 - smoothing),
                   b.select(isCounted(labels), b.multiply(ofAll, smoothing / count), 0));
  }

  // The answer is the first class with the largest logit, as `torch.argmax` picks it.
  const Value isLargest =
      b.compare(Relation::Equal, logits, spread(reduceLast(Combiner::Max, logits), logits));
  const Value answers = reduceLast(Combiner::Min, b.select(isLargest, classes, count));
  const Value isCorrect = b.compare(Relation::Equal, answers, labels);
  judge(b.apply<arith::AndIOp>(isCorrect, isCounted(labels)), isCounted(labels));
  return weightedMean(losses, weights);
}

/// As in BERT, a token that is asked for becomes the mask, or else any token, or stays.
Value LossBuilder::maskTokens(int64_t vocabulary) {
  constexpr double maskedShare = 0.8, replacedShare = 0.1;
  func::FuncOp model = bodyOf(symbols);
  const auto loads = llvm::filter_to_vector(
      model.getOps<LoadOp>(), [&](LoadOp load) { return stateOf(load, symbols) == firstInput; });
  Builder first(b.getLoc(), &model.front().front());
  const Value tokens = first.cast(first.load(firstInput), first.getI64Type());
  const Value choice = first.random(symbols, shapeOf(tokens), maskChoiceSite);
  const Value any = first.random(symbols, shapeOf(tokens), maskTokenSite);

  Value isAsked = first.compare(Relation::Less, choice, options.maskRatio);
  const auto exclude = [&](Value values, int64_t value) {
    isAsked = first.apply<arith::AndIOp>(
        isAsked, first.compare(Relation::NotEqual, values, static_cast<double>(value)));
  };
  for (const int64_t special : options.specialTokens)
    exclude(tokens, special);
  for (StateOp input : statesOf(cast<ModuleOp>(symbols.getOp()), StateKind::Input))
    if (input.getMemberName() == "attention_mask" &&
        input.getTensorType().getShape() == shapeOf(tokens))
      exclude(first.load(input), 0);

  const auto isBelow = [&](double share) {
    return first.compare(Relation::Less, choice, share * options.maskRatio);
  };
  const Value scaled =
      first.multiply(first.cast(any, first.getF64Type()), static_cast<double>(vocabulary));
  const Value shown =
      first.select(isBelow(maskedShare), first.index(options.maskToken, shapeOf(tokens)),
                   first.select(isBelow(maskedShare + replacedShare),
                                first.cast(scaled, first.getI64Type()), tokens));
  const Value masked =
      first.cast(first.select(isAsked, shown, tokens), firstInput.getTensorType().getElementType());
  for (LoadOp load : loads)
    load.replaceAllUsesWith(masked);
  return first.select(isAsked, tokens, ignoredLabel);
}

} // namespace partita

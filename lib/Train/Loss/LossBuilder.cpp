// Checks that an output suits its loss, and holds the arithmetic that several losses share.
#include "LossBuilder.h"

#include "OutputChecks.h"
#include "dialects/Graph/Capture.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

LossBuilder::LossBuilder(SymbolTable &symbols, const AddLossOptions &options)
    : b(Builder::atEnd(bodyOf(symbols))), symbols(symbols), options(options),
      firstInput(statesOf(cast<ModuleOp>(symbols.getOp()), StateKind::Input).front()),
      sampleShape(firstInput.getTensorType().getShape().take_front(sampleRankOf(firstInput))) {
  b.setLoc(NameLoc::get(b.getStringAttr("loss")));
}

FailureOr<Value> LossBuilder::build(Loss loss, StateOp output, Value value) {
  auto refuse = [&](const Twine &why) {
    return emitError(output.getLoc()) << "--loss: the output '" << output.getMemberName()
                                      << "' of shape [" << output.getStoredShape() << "] " << why;
  };
  if (!isFloat(value))
    return refuse("does not hold floats");
  const bool isPerCopy = sampleShape.size() > 1 &&
                         typeOf(value).getNumElements() == sampleShape[0] && rankOf(value) == 1;
  if (loss == Loss::Output && isPerCopy && !isPlainMean(value))
    return refuseCopies(output);
  if (loss == Loss::Output)
    return b.cast(mean(value), b.getF32Type());

  const Sizes stored = output.getStoredShape();
  const int64_t sequences = batchSize() * std::max<int64_t>(std::ssize(sidesOf(loss)), 1);
  if (stored.empty() || stored[0] % sequences != 0)
    return refuse(
        "does not have samples first; for a loss that the graph computes, use output:NAME");
  Shape perSample(stored.drop_front());
  if (stored[0] != sequences)
    perSample.insert(perSample.begin(), stored[0] / sequences);
  if (loss == Loss::MeanSquaredError)
    return meanSquaredError(perBatch(value, perSample), perSample);
  if (loss == Loss::BinaryCrossEntropy || loss == Loss::BinaryCrossEntropyWithLogits)
    return binaryCrossEntropy(loss, output, value, perSample);

  if (perSample.empty() || perSample.back() < 2)
    return refuse("has no classes in its last dimension");
  const int64_t classes = perSample.back();
  if (!options.classWeights.empty() && std::ssize(options.classWeights) != classes)
    return refuse("has " + Twine(classes) + " classes, and --class-weights gives " +
                  Twine(options.classWeights.size()));
  if (loss == Loss::Contrastive && (perSample.size() != 1 || batchSize() < 2))
    return refuse("is not one vector for each of two samples or more, as contrastive needs");
  if (loss == Loss::Contrastive)
    return contrastive(value, classes);
  if (loss == Loss::Distillation)
    return distillation(output, perBatch(value, perSample), perSample);
  if (loss == Loss::CrossEntropy)
    return crossEntropy(perBatch(value, perSample),
                        loadLabels("labels", Sizes(perSample).drop_back(), classes));

  if (perSample.size() != 2 || perSample[0] < 2)
    return refuse(Twine("is not batch x positions x vocabulary with two positions or more, as ") +
                  runtime::enumName(loss) + " needs");
  if (loss == Loss::Dpo)
    return dpo(output, value, perSample);
  const Value logits = perBatch(value, perSample);
  if (loss == Loss::Ctc && options.blankToken >= classes)
    return refuse("has no class for the --blank-token");
  if (loss == Loss::Ctc)
    return ctc(logits, perSample);
  if (loss == Loss::Grpo)
    return grpo(output, logits, perSample);
  if (loss == Loss::CausalLanguageModel)
    return crossEntropy(
        logits, shifted(loadLabels("labels", perSample[0], classes, firstInput.getMemberName())));
  if (firstInput.getTensorType().getShape() != shapeOf(logits).drop_back() ||
      !firstInput.getTensorType().getElementType().isInteger())
    return refuse("does not have a position for each token of '" + firstInput.getMemberName() +
                  "'");
  if (options.maskToken < 0 || options.maskToken >= classes)
    return emitError(output.getLoc(), "--loss masked-lm needs a --mask-token below ") << classes;
  return crossEntropy(logits, maskTokens(classes));
}

InFlightDiagnostic LossBuilder::refuseCopies(StateOp output) {
  InFlightDiagnostic error = emitError(output.getLoc())
                             << "--loss: the file has a fixed batch of " << sampleShape[1]
                             << ", and '" << output.getMemberName()
                             << "' is no plain mean, so the losses of " << sampleShape[0]
                             << " such batches do not give that of all their samples";
  error.attachNote() << "export the model with a dynamic batch axis, or with one loss for each "
                        "sample, or give --batch "
                     << sampleShape[1];
  return error;
}

void LossBuilder::addEvaluation() {
  SmallVector<std::pair<Role, StateOp>> sums{
      {Role::EvalLoss, stateWith(symbols.getOp(), Role::LossSum)}};
  for (auto [metric, count] : counts) {
    sums.emplace_back(
        metric, b.declare(symbols, Role::EvalSum, StateKind::Accumulator, elementTypeOf(count)));
    b.accumulate(count, sums.back().second);
  }
  func::FuncOp epilogue = declareFunction(symbols, b.getLoc(), "evaluation");
  epilogue.setPublic();
  EntryOp evaluation = declareEntry(symbols, EntryKind::Evaluate);
  evaluation.setFunction(EntryPart::Body, bodyOf(symbols));
  evaluation.setFunction(EntryPart::Epilogue, epilogue);
  Builder entry = Builder::atEnd(epilogue);
  for (const StateOp sum : llvm::make_second_range(sums))
    entry.finalize(sum);
  const func::FuncOp function = declareFunction(symbols, b.getLoc(), "report_evaluation");
  entry.call(function);
  Builder r = Builder::atEnd(function);
  const auto report = [&](Role metric, Value value) {
    r.store(r.cast(value, r.getF32Type()),
            r.declare(symbols, metric, StateKind::Metric, r.getF32Type()));
  };
  for (const auto &[metric, sum] : sums)
    report(metric, r.load(sum));
  if (!stateWith(symbols.getOp(), Role::EvalWeight))
    report(Role::EvalWeight, r.splat(RankedTensorType::get({}, r.getF32Type()), 1));
}

void LossBuilder::judge(Value isCorrect, Value isJudged) {
  counts.append({{Role::EvalCorrect, b.sumAll(b.cast(isCorrect, b.getF32Type()))},
                 {Role::EvalJudged, b.sumAll(b.cast(isJudged, b.getF32Type()))}});
}

Shape LossBuilder::batchShape(Sizes perSample) {
  return llvm::to_vector<6>(llvm::concat<const int64_t>(sampleShape, perSample));
}

Value LossBuilder::perBatch(Value value, Sizes perSample) {
  return b.reshape(value, batchShape(perSample));
}

StateOp LossBuilder::declareInput(const Twine &name, Sizes perSample, Type element) {
  StateOp input = Builder::declare(symbols, b.getLoc(), name.str(), StateKind::Input,
                                   RankedTensorType::get(batchShape(perSample), element));
  Shape stored{batchSize()};
  llvm::append_range(stored, perSample);
  input.setShape(stored);
  return input;
}

Value LossBuilder::loadLabels(const Twine &name, Sizes perSample, int64_t classes,
                              const Twine &tokens) {
  StateOp labels = declareInput(name, perSample, b.getI64Type());
  labels.setIndexLimit(classes);
  labels.setIsLabel(true);
  if (!tokens.isTriviallyEmpty())
    labels.setFallbackAttr(b.getStringAttr(tokens));
  return b.load(labels);
}

Value LossBuilder::shifted(Value labels) {
  const unsigned last = rankOf(labels) - 1;
  Shape one(shapeOf(labels));
  const int64_t length = std::exchange(one[last], 1);
  return b.concat(
      {b.slice(labels, last, 1, length - 1), b.splat(typeOf(labels).clone(one), ignoredLabel)},
      last);
}

Value LossBuilder::surprisal(Value logits, Value labels) {
  const std::string rows = firstLetters(rankOf(labels));
  const Type perLabel = typeOf(logits).clone(shapeOf(labels));
  const Equation equation{{firstLetters(rankOf(logits)), rows}, {rows, rows}};
  return b.select(
      isCounted(labels),
      b.create<CrossEntropyOp>(perLabel, perLabel, equation, logits, labels).getResult(), 0);
}

Value LossBuilder::spread(Value value, Value like) {
  return b.broadcast(value, firstLetters(rankOf(value)), firstLetters(rankOf(like)), shapeOf(like));
}

Value LossBuilder::reduceLast(Combiner combiner, Value value) {
  return b.reduce(combiner, value, Shape{rankOf(value) - 1});
}

/// Both branches have the slope 1/2 at 0, where DPO starts.
Value LossBuilder::softplus(Value x) {
  const Value isPositive = b.compare(Relation::Greater, x, 0);
  const Value tail = b.apply<math::ExpOp>(b.select(isPositive, b.negate(x), x));
  return b.add(b.select(isPositive, x, 0), b.apply<math::Log1pOp>(tail));
}

Value LossBuilder::mean(Value values) {
  return b.multiply(b.sumAll(values), 1 / static_cast<double>(typeOf(values).getNumElements()));
}

Value LossBuilder::weightedMean(Value values, Value weights) {
  const Value count = b.sumAll(b.cast(weights, b.getF64Type()));
  if (!llvm::is_contained(llvm::make_first_range(counts), Role::EvalWeight))
    counts.emplace_back(Role::EvalWeight, count);
  const Value share = b.divide(1, b.select(b.compare(Relation::Greater, count, 0), count, 1));
  return b.multiply(b.sumAll(values), b.cast(share, elementTypeOf(values)));
}

} // namespace partita

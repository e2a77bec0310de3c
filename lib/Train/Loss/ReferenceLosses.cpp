// The losses that compare the model with a frozen one: a teacher, or itself as it started.
#include "LossBuilder.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

Value LossBuilder::loadReference(StateOp output, Value like) {
  StateOp reference = Builder::declare(symbols, b.getLoc(), enumName(Role::Reference),
                                       StateKind::Scratch, typeOf(like), output.getNames());
  reference.setRole(Role::Reference);
  reference.setShape(output.getStoredShape());
  return b.load(reference);
}

Value LossBuilder::logSoftmax(Value logits) {
  const Value largest = b.create<StopGradientOp>(reduceLast(Combiner::Max, logits));
  const Value shifted = b.subtract(logits, spread(largest, logits));
  const Value sum = reduceLast(Combiner::Add, b.apply<math::ExpOp>(shifted));
  return b.subtract(shifted, spread(b.apply<math::LogOp>(sum), logits));
}

Value LossBuilder::distillation(StateOp output, Value logits, Sizes perSample) {
  const double temperature = options.temperature;
  const Value teacher = logSoftmax(b.multiply(loadReference(output, logits), 1 / temperature));
  const Value student = logSoftmax(b.multiply(logits, 1 / temperature));
  const Value share = b.apply<math::ExpOp>(teacher);
  // A class that the teacher rules out has the logit -inf.
  const Value gap =
      b.select(b.compare(Relation::Greater, share, 0), b.subtract(teacher, student), 0);
  const Value divergence = reduceLast(Combiner::Add, b.multiply(share, gap));

  StateOp labels = declareInput("labels", perSample.drop_back(), b.getI64Type());
  labels.setIsLabel(true);
  const Value counts = isCounted(b.load(labels));
  return b.multiply(weightedMean(b.select(counts, divergence, 0), counts),
                    temperature * temperature);
}

/// The logits have the two sides of each pair first.
Value LossBuilder::dpo(StateOp output, Value logits, Sizes perSample) {
  const std::vector<std::string> sides = sidesOf(Loss::Dpo);
  const StringRef tokens = firstInput.getMemberName().substr(sides[0].size());
  const Value labels = shifted(b.stack(llvm::map_to_vector(sides, [&](StringRef side) {
    return loadLabels(side + "labels", perSample[0], perSample[1], side + tokens);
  })));
  Shape shape(shapeOf(labels));
  shape.push_back(perSample[1]);
  logits = b.reshape(logits, shape);

  const Value before = surprisal(loadReference(output, logits), labels);
  const Value gains = reduceLast(Combiner::Add, b.subtract(before, surprisal(logits, labels)));
  const Value margin =
      b.multiply(b.subtract(b.take(gains, 0, 0), b.take(gains, 0, 1)), options.beta);
  const Value isRight = b.compare(Relation::Greater, margin, 0);
  judge(isRight, b.compare(Relation::Equal, margin, margin));
  figures.append({{"accuracy", mean(b.cast(isRight, b.getF32Type()))}, {"margin", mean(margin)}});
  return mean(softplus(b.negate(margin)));
}

/// The answers come from the very weights that are trained, so each ratio of probabilities is 1,
/// and is never clipped.
Value LossBuilder::grpo(StateOp output, Value logits, Sizes perSample) {
  const Value labels =
      shifted(loadLabels("labels", perSample[0], perSample[1], firstInput.getMemberName()));
  const Value advantages = b.load(declareInput("advantages", {}, elementTypeOf(logits)));
  const Value before =
      options.beta > 0 ? surprisal(loadReference(output, logits), labels) : Value();
  const Value own = surprisal(logits, labels), counts = isCounted(labels);
  const Value ratio = b.apply<math::ExpOp>(b.subtract(b.create<StopGradientOp>(own), own));
  const Value gains = b.select(counts, b.multiply(ratio, spread(advantages, own)), 0);
  const Value loss = b.negate(weightedMean(gains, counts));
  if (!before)
    return loss;
  const Value logRatio = b.subtract(own, before);
  const Value divergence =
      weightedMean(b.subtract(b.apply<math::ExpOp>(logRatio), b.add(logRatio, 1)), counts);
  figures.emplace_back("kl", divergence);
  return b.add(loss, b.multiply(divergence, options.beta));
}

} // namespace partita

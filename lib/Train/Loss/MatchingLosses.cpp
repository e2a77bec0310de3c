// The losses that match things up: each text with its partner, or frames with a transcript.
#include "LossBuilder.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
/// The logarithm of a probability of zero. It is finite, so that differences are too.
constexpr double impossible = -1e30;

Value logOfSum(Builder &b, Value x, Value y) {
  const Value isFirst = b.compare(Builder::Relation::Greater, x, y);
  const Value larger = b.select(isFirst, x, y), smaller = b.select(isFirst, y, x);
  return b.add(larger, b.apply<math::Log1pOp>(b.apply<math::ExpOp>(b.subtract(smaller, larger))));
}

/// Moves each row's elements one place on.
Value delayed(Builder &b, Value rows, double first) {
  const unsigned last = rankOf(rows) - 1;
  Shape one(shapeOf(rows));
  const int64_t length = std::exchange(one[last], 1);
  return b.concat({b.splat(typeOf(rows).clone(one), first), b.slice(rows, last, 0, length - 1)},
                  last);
}
} // namespace

/// Each anchor has to pick its own among all positives of the batch, by their cosines.
Value LossBuilder::contrastive(Value embeddings, int64_t width) {
  constexpr double epsilon = 1e-12;
  const Value units = b.norm(b.reshape(embeddings, {2, batchSize(), width}), 2, epsilon, false);
  const Value products = b.contract("ad,pd->ap", b.take(units, 0, 0), b.take(units, 0, 1));
  return mean(
      surprisal(b.multiply(products, 1 / (static_cast<double>(width) * options.temperature)),
                b.iota(batchSize())));
}

/// The forward recursion of Graves et al., a frame at a time. Place n of `blanks` has the paths
/// that wait before token n, and that of `tokens` those that are at it.
Value LossBuilder::ctc(Value logits, Sizes perSample) {
  const int64_t frames = perSample[0];
  const Value given = loadLabels("labels", frames, perSample[1]);
  const unsigned last = rankOf(given) - 1;
  const Value labels = b.pad(given, last, frames + 1);
  const Value count = reduceLast(Combiner::Add, b.cast(isCounted(given), b.getI64Type()));
  const Value isNew = b.compare(Relation::NotEqual, labels, delayed(b, labels, ignoredLabel));

  const Value scores = logSoftmax(logits);
  const std::string samples = firstLetters(last);
  const Value ofBlank = b.take(scores, last + 1, options.blankToken);
  const Value ofTokens =
      b.gather(Equation{{samples + "tv", samples + "n"}, {samples + "tn"}}, scores, labels);

  const Value places = b.iota(shapeOf(labels), last);
  Value tokens = b.splat(typeOf(scores).clone(shapeOf(labels)), impossible);
  Value blanks = b.select(b.compare(Relation::NotEqual, places, 0), tokens, 0);
  const auto arrivals = [&] { return logOfSum(b, blanks, delayed(b, tokens, impossible)); };
  for (const int64_t frame : llvm::seq(frames)) {
    const Value arriving = arrivals();
    tokens = b.add(logOfSum(b, tokens, b.select(isNew, arriving, blanks)),
                   b.take(ofTokens, last, frame));
    blanks = b.add(arriving, spread(b.take(ofBlank, last, frame), arriving));
  }
  const Value isEnd = b.compare(Relation::Equal, places, spread(count, places));
  const Value total = reduceLast(Combiner::Add, b.select(isEnd, arrivals(), 0));
  // A transcript that does not fit its frames counts for nothing.
  const Value loss =
      b.select(b.compare(Relation::Greater, total, impossible / 2), b.negate(total), 0);
  return mean(b.divide(loss, b.cast(b.maximum(count, b.splatLike(count, 1)), elementTypeOf(loss))));
}

} // namespace partita

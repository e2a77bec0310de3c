// A share is the square of its level's, or for a mean square the fourth power.
#include "Rounding.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
using Relation = Builder::Relation;

constexpr double signedLevels = 127, unsignedLevels = 255, lowestCode = -128;

Value magnitudeAt(Builder &b, Value level, bool isSquare) {
  const Value part = b.multiply(level, 1 / (isSquare ? unsignedLevels : signedLevels));
  const Value square = b.multiply(part, part);
  return isSquare ? b.multiply(square, square) : square;
}

Value withSignOf(Builder &b, Value like, Value magnitude) {
  return b.select(b.compare(Relation::Less, like, 0), b.negate(magnitude), magnitude);
}
} // namespace

Value roundToBf16(Builder &b, Value value, Value noise) {
  constexpr double lastPlace = 1 << 16;
  const RankedTensorType words = typeOf(value).clone(b.getI32Type());
  const Value raised = b.add(b.apply<arith::BitcastOp>(words, value),
                             b.cast(b.multiply(noise, lastPlace), b.getI32Type()));
  const Value cut = b.apply<arith::AndIOp>(raised, b.splat(words, -lastPlace));
  return b.cast(b.apply<arith::BitcastOp>(value.getType(), cut), b.getBF16Type());
}

Value Levels::shareOf(Value code) const {
  const Value number = b.cast(code, b.getF32Type());
  return isSquare ? magnitudeAt(b, b.add(number, -lowestCode), isSquare)
                  : withSignOf(b, number, magnitudeAt(b, number, isSquare));
}

Value Levels::codeOf(Value share, Value noise) const {
  const double count = isSquare ? unsignedLevels : signedLevels;
  const Value magnitude = b.apply<math::AbsFOp>(share), root = b.apply<math::SqrtOp>(magnitude);
  const Value below =
      b.apply<math::FloorOp>(b.multiply(isSquare ? b.apply<math::SqrtOp>(root) : root, count));
  const Value above = b.add(below, 1), least = magnitudeAt(b, below, isSquare);
  const Value bar =
      b.add(least, b.multiply(noise, b.subtract(magnitudeAt(b, above, isSquare), least)));
  Value level = b.select(b.compare(Relation::Greater, magnitude, bar), above, below);
  // This also takes the place of a NaN, which an integer cannot hold.
  level = b.select(b.compare(Relation::Less, level, count), level, count);
  return b.cast(isSquare ? b.add(b.maximum(level, b.splatLike(level, 1)), lowestCode)
                         : withSignOf(b, share, level),
                b.getI8Type());
}

} // namespace partita

// A block takes in the last factors of its axis, and cuts the one before them.
#include "dialects/Graph/Blocks.h"

using namespace mlir;

namespace partita::graph {

std::optional<int64_t> blockSizeFor(int64_t size, int64_t unit) {
  constexpr int64_t largest = 64, smallest = 8;
  for (int64_t block = largest; block >= smallest; block -= unit)
    if (size % block == 0)
      return block;
  return std::nullopt;
}

Blocks::Blocks(StateOp state, unsigned storedAxis, int64_t size)
    : shape(state.getTensorType().getShape()) {
  const int64_t inner =
      ShapedType::getNumElements(state.getStoredShape().drop_front(storedAxis + 1));
  SmallVector<int64_t> after;
  int64_t taken = 1;
  while (taken < inner && inner % (taken * shape.back()) == 0)
    taken *= after.emplace_back(shape.pop_back_val());
  const int64_t kept = taken;
  while (taken % (inner * size) != 0)
    taken *= shape.pop_back_val();
  if (taken > inner * size)
    shape.push_back(taken / (inner * size));
  dimension = shape.size();
  shape.push_back(size);
  if (inner > kept)
    shape.push_back(inner / kept);
  llvm::append_range(shape, llvm::reverse(after));
}

Shape Blocks::outerShape() const {
  Shape outer = shape;
  outer.erase(outer.begin() + dimension);
  return outer;
}

Value Blocks::spread(Builder &b, Value numbers) const {
  return repeat(b, numbers, dimension, shape[dimension]);
}

Value repeat(Builder &b, Value input, unsigned dimension, int64_t times) {
  Shape shape(shapeOf(input));
  shape.insert(shape.begin() + dimension, times);
  const std::string all = firstLetters(shape.size());
  return b.broadcast(input, std::string(all).erase(dimension, 1), all, shape);
}

} // namespace partita::graph

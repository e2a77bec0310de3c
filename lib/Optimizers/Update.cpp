// All stores of a function come last, so that one kernel can read and write each state.
#include "partita/Optimizers/Update.h"

#include "Rounding.h"
#include "dialects/Graph/Blocks.h"
#include "dialects/Graph/Capture.h"
#include "dialects/Graph/RandomSites.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

Update::Update(UpdateContext &context, const UpdateInputs &inputs)
    : b(inputs.weight->getLoc(), inputs.weight->getContext()), context(context), inputs(inputs) {
  begin("update");
}

void Update::begin(StringRef verb) {
  functions.push_back(declareFunction(context.symbols, NameLoc::get(b.getStringAttr(verb)),
                                      verb + "." + inputs.weight.getSymName()));
  b = Builder::atEnd(functions.back());
  loaded.clear();
}

void Update::end() {
  for (auto &[state, value] : stores)
    value = b.select((*this)["is_finite"], value, load(state));
  for (auto [state, value] : std::exchange(stores, {}))
    b.store(value, state);
}

Value Update::load(StateOp state) {
  Value &value = loaded[state];
  return value ? value : value = b.load(state);
}

Value Update::scalar(StateOp state) {
  const Value value = load(state);
  return isFloat(value) ? b.cast(value, inputs.weight.getTensorType().getElementType()) : value;
}

Value Update::operator[](StringRef name) { return scalar(context.coefficients.at(name)); }

Value Update::gradient() { return b.multiply(load(inputs.gradient), (*this)["gradient_factor"]); }

Value Update::decay() { return b.multiply((*this)["weight_decay"], scalar(inputs.decayScale)); }

StateOp Update::declare(const Twine &name, RankedTensorType type, ArrayRef<int64_t> storedShape) {
  StateOp moment =
      Builder::declareFor(context.symbols, inputs.weight, name.str(), StateKind::Optimizer, type);
  moment.setShape(storedShape);
  moment.setWeight(inputs.weight.getSymName());
  return moment;
}

Value Update::noise() {
  return b.random(context.symbols, shapeOf(weight()), firstMomentSite - noiseCount++);
}

Value Update::advance(StateOp moment, Next next) {
  const Value value = next(b.cast(load(moment), elementTypeOf(weight())));
  if (moment.getRole() != Role::Momentum || !context.exposesMomentum) {
    stores.emplace_back(
        moment, moment.getType() == value.getType() ? value : roundToBf16(b, value, noise()));
    return value;
  }
  auto momentum = b.create<MomentumOp>(value);
  stores.emplace_back(moment, momentum.getStored());
  return momentum.getApplied();
}

Value Update::advanceInBlocks(StringRef name, Next next, int64_t block, bool isSquare) {
  const RankedTensorType type = state().getTensorType();
  Shape stored(state().getStoredShape());
  const Blocks blocks(state(), stored.size() - 1, block);
  const StateOp codes = declare(name + "#int8", type.clone(type.getShape(), b.getI8Type()), stored);
  stored.back() /= block;
  const StateOp scales = declare(name + "#scales", type.clone(blocks.outerShape()), stored);
  const auto spread = [&](Value each) {
    return b.reshape(blocks.spread(b, each), type.getShape());
  };

  const Levels levels{b, isSquare};
  const Value value = next(b.multiply(levels.shareOf(load(codes)), spread(load(scales))));
  const Value largest = b.reduce(
      Combiner::Max, b.reshape(b.apply<math::AbsFOp>(value), blocks.shape), blocks.dimension);
  const Value divisor = b.maximum(largest, b.splatLike(largest, std::numeric_limits<float>::min()));
  stores.emplace_back(codes, levels.codeOf(b.divide(value, spread(divisor)), noise()));
  stores.emplace_back(scales, largest);
  return value;
}

Value Update::advance(StringRef name, Next next, std::optional<Role> role) {
  using enum runtime::Storage;
  const RankedTensorType type = state().getTensorType();
  const ArrayRef<int64_t> stored = state().getStoredShape();
  const auto storage = stored.size() > 1 && type.getElementType().isF32() ? context.storage : Fp32;
  if (const auto block = storage == Int8 ? blockSizeFor(stored.back()) : std::nullopt)
    return advanceInBlocks(name, next, *block, role == Role::Variance);
  StateOp moment =
      declare(name, storage == Fp32 ? type : type.clone(type.getShape(), b.getBF16Type()), stored);
  moment.setRole(role);
  return advance(moment, next);
}

Value Update::advance(StringRef name, unsigned without, Next next) {
  const RankedTensorType type = inputs.weight.getTensorType();
  const std::string all = firstLetters(type.getRank());
  const Shape kept = sizesOf(graph::without(all, lettersOf(without)), all, type.getShape());
  Shape stored(inputs.weight.getStoredShape());
  stored[without] = 1;
  return advance(declare(name, type.clone(kept), stored), next);
}

std::string Update::lettersOf(unsigned dimension) const {
  std::string letters;
  for (const ReshapeGroup &group :
       reshapeGroups(state().getStoredShape(), state().getTensorType().getShape()))
    if (llvm::is_contained(group.from, dimension))
      for (const unsigned factor : group.to)
        letters += letter(factor);
  return letters;
}

Value Update::onWholeMatrix(StringRef name, Value matrix, Value (*body)(Builder &, Value, Type)) {
  const Value argument = b.reshape(matrix, state().getStoredShape());
  func::FuncOp &function = context.matrixFunctions[argument.getType()];
  if (!function) {
    function = declareFunction(context.symbols, NameLoc::get(b.getStringAttr(name)), name);
    attr::whole.set(function);
    Builder inside = Builder::atEnd(function);
    const Value x = function.front().addArgument(argument.getType(), function.getLoc());
    const Type own = elementTypeOf(x);
    setResults(function, body(inside, x, context.half && own.isF32() ? context.half : own));
  }
  end();
  setResults(functions.back(), argument);
  functions.push_back(function);
  begin("apply");
  const Value result = functions.back().front().addArgument(argument.getType(), b.getLoc());
  setResults(functions.back(), {});
  return b.reshape(result, shapeOf(matrix));
}

SmallVector<func::FuncOp> Update::finish(Value change) {
  stores.emplace_back(inputs.weight,
                      b.subtract(weight(), b.multiply(change, scalar(inputs.rateScale))));
  end();
  return functions;
}

} // namespace partita

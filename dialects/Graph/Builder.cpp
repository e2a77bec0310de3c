// Array-style construction of graph ops.
#include "dialects/Graph/Builder.h"

using namespace mlir;

namespace partita::graph {

namespace {
/// Call sites draw from counters this far apart, which is more than any tensor has elements.
constexpr int64_t countersPerSite = int64_t{1} << 44;

std::string lettersAt(ArrayRef<int64_t> dimensions) {
  std::string letters;
  for (const int64_t dimension : dimensions)
    letters += letter(dimension);
  return letters;
}

Equation spell(ArrayRef<std::string> operands, ArrayRef<std::string> results, StringRef axes = "") {
  return Equation({operands.begin(), operands.end()}, {results.begin(), results.end()}, axes.str())
      .canonical();
}

/// The type of the first result, for an equation in which the operands size every letter.
RankedTensorType resultType(const Equation &equation, ValueRange operands) {
  Shape shape(equation.results[0].size());
  for (auto [letters, operand] : llvm::zip(equation.operands, operands))
    for (auto [name, size] : llvm::zip(letters, shapeOf(operand)))
      if (has(equation.results[0], name))
        shape[equation.results[0].find(name)] = size;
  return typeOf(operands[0]).clone(shape);
}

template <class Op>
Value createBinary(Builder &b, const Equation &equation, Value first, Value second) {
  return b.create<Op>(resultType(equation, {first, second}), equation.canonical(), first, second);
}

void matchShapes(Builder &builder, Value &a, Value &b) {
  if (rankOf(a) == 0)
    a = builder.broadcastTo(a, shapeOf(b));
  if (rankOf(b) == 0)
    b = builder.broadcastTo(b, shapeOf(a));
}
} // namespace

Builder Builder::after(Value value) {
  Builder builder(value.getLoc(), value.getContext());
  builder.setInsertionPointAfterValue(value);
  return builder;
}

StateOp Builder::declare(SymbolTable &symbols, Location location, StringRef symbol, StateKind kind,
                         RankedTensorType type, ArrayAttr names) {
  OpBuilder detached(location.getContext());
  auto state = detached.create<StateOp>(location, symbol, kind,
                                        names ? names : detached.getStrArrayAttr(symbol), type);
  // States stand between entries and functions, in the order of their declaration.
  Block &body = symbols.getOp()->getRegion(0).front();
  Block::iterator position = body.end();
  while (position != body.begin() && !isa<EntryOp, StateOp>(*std::prev(position)))
    --position;
  symbols.insert(state, position);
  return state;
}

StateOp Builder::declareFor(SymbolTable &symbols, StateOp weight, StringRef suffix, StateKind kind,
                            RankedTensorType type) {
  mlir::Builder b(weight.getContext());
  SmallVector<Attribute> names;
  for (const StringRef name : weight.getNames().getAsValueRange<StringAttr>())
    names.push_back(b.getStringAttr(name + "." + suffix));
  return declare(symbols, weight.getLoc(), (weight.getSymName() + "." + suffix).str(), kind, type,
                 b.getArrayAttr(names));
}

StateOp Builder::declare(SymbolTable &symbols, Role role, StateKind kind, Type elementType) {
  StateOp state = declare(symbols, getUnknownLoc(), runtime::enumName(role), kind,
                          RankedTensorType::get({}, elementType));
  state.setRole(role);
  return state;
}

Value Builder::load(StateOp state) {
  return create<LoadOp>(state.getType(), state.getSymName(), nullptr);
}

void Builder::store(Value value, StateOp state) {
  create<StoreOp>(value, state.getSymName(), nullptr);
}

void Builder::accumulate(Value value, StateOp state) {
  create<AccumulateOp>(value, state.getSymName(), nullptr);
}

void Builder::finalize(StateOp state, int64_t member) {
  create<FinalizeOp>(state.getSymName(), getI64IntegerAttr(member), nullptr);
}

void Builder::call(func::FuncOp function, int64_t instance, CallKind kind) {
  create<CallOp>(TypeRange(), function.getSymName(), instance, ValueRange(), kind);
}

Value Builder::setting(SymbolTable &symbols, Role role) {
  const StateOp known = stateWith(symbols.getOp(), role);
  const Type type = role == Role::RandomKey ? Type(getI64Type()) : getF64Type();
  return load(known ? known : declare(symbols, role, StateKind::Setting, type));
}

Value Builder::splat(RankedTensorType type, double value) {
  const Type element = type.getElementType();
  const Attribute scalar = isa<FloatType>(element)
                               ? Attribute(getFloatAttr(element, value))
                               : Attribute(getIntegerAttr(element, static_cast<int64_t>(value)));
  return create<arith::ConstantOp>(DenseElementsAttr::get(type, scalar));
}

Value Builder::index(int64_t value, Sizes shape) {
  return create<arith::ConstantOp>(
      DenseElementsAttr::get(RankedTensorType::get(shape, getI64Type()), value));
}

Value Builder::iota(Sizes shape, unsigned dimension, Value offset) {
  const Value line = create<IotaOp>(RankedTensorType::get(shape[dimension], getI64Type()),
                                    offset ? offset : index(0), Sizes{1});
  return broadcast(line, shape, Sizes{dimension});
}

Value Builder::random(SymbolTable &symbols, Sizes shape, int64_t site) {
  // A shorter key leaves room to add to it without overflow.
  const Value key = apply<arith::ShRSIOp>(setting(symbols, Role::RandomKey), index(2));
  const Value number = create<PerInstanceOp>(key.getType(), Sizes{site});
  return create<RandomOp>(RankedTensorType::get(shape, getF32Type()),
                          add(key, multiply(number, index(countersPerSite))),
                          rowMajorStrides(shape));
}

Value Builder::dropout(SymbolTable &symbols, Value input, double ratio, int64_t site) {
  if (ratio == 0)
    return input;
  const Value kept = compare(Relation::GreaterEqual, random(symbols, shapeOf(input), site), ratio);
  const Value dropped = select(kept, multiply(input, 1 / (1 - ratio)), 0);
  return select(isTraining(symbols), dropped, input);
}

Value Builder::isTraining(SymbolTable &symbols) {
  return compare(Relation::NotEqual, setting(symbols, Role::IsTraining), 0);
}

Value Builder::broadcast(Value input, Sizes shape, Sizes dimensions) {
  return broadcast(input, lettersAt(dimensions), firstLetters(shape.size()), shape);
}

Value Builder::broadcast(Value input, StringRef from, StringRef to, Sizes shape) {
  return createOrFold<BroadcastOp>(typeOf(input).clone(shape), spell(from.str(), to.str()), input);
}

Value Builder::broadcastTo(Value input, Sizes shape) {
  Shape kept;
  Shape dimensions;
  for (auto [i, size] : llvm::enumerate(shapeOf(input))) {
    const auto dimension = static_cast<int64_t>(shape.size() - rankOf(input) + i);
    if (size == shape[dimension]) {
      kept.push_back(size);
      dimensions.push_back(dimension);
    }
  }
  return broadcast(reshape(input, kept), shape, dimensions);
}

Value Builder::transpose(Value input, Sizes permutation) {
  return transpose(input, firstLetters(rankOf(input)), lettersAt(permutation));
}

Value Builder::transpose(Value input, StringRef from, StringRef to) {
  return broadcast(input, from, to, resultType({{from.str()}, {to.str()}, ""}, input).getShape());
}

Value Builder::reshape(Value input, Sizes shape) {
  return createOrFold<ReshapeOp>(typeOf(input).clone(shape), input);
}

Value Builder::slice(Value input, unsigned dimension, int64_t start, int64_t size, int64_t step) {
  const std::string from = firstLetters(rankOf(input));
  std::string to = from;
  to[dimension] = letter(from.size());
  Shape shape(shapeOf(input));
  shape[dimension] = size;
  return createOrFold<SliceOp>(typeOf(input).clone(shape), spell(from, to), input, start,
                               size == 1 ? 1 : step);
}

Value Builder::take(Value input, unsigned dimension, int64_t position) {
  const std::string from = firstLetters(rankOf(input));
  const Equation equation{{from}, {std::string(from).erase(dimension, 1)}, ""};
  return createOrFold<SliceOp>(resultType(equation, input), equation, input, position);
}

Value Builder::concat(ValueRange inputs, unsigned dimension) {
  if (inputs.size() == 1)
    return inputs[0];
  // Each operand needs a letter of its own, so a long list is joined in halves.
  if (inputs.size() > maxLetters / 2) {
    const size_t half = inputs.size() / 2;
    return concat(
        {concat(inputs.take_front(half), dimension), concat(inputs.drop_front(half), dimension)},
        dimension);
  }
  Equation equation{{}, {firstLetters(rankOf(inputs[0]))}, ""};
  Shape shape(shapeOf(inputs[0]));
  shape[dimension] = 0;
  for (const Value input : inputs) {
    std::string letters = equation.results[0];
    letters[dimension] = equation.freshLetter();
    equation.operands.push_back(letters);
    shape[dimension] += shapeOf(input)[dimension];
  }
  return create<ConcatOp>(typeOf(inputs[0]).clone(shape), equation.canonical(), inputs);
}

Value Builder::stack(ValueRange inputs) {
  Shape shape{static_cast<int64_t>(inputs.size())};
  llvm::append_range(shape, shapeOf(inputs[0]));
  Equation equation{{}, {firstLetters(shape.size())}};
  equation.operands.assign(inputs.size(), equation.results[0].substr(1));
  return create<ConcatOp>(typeOf(inputs[0]).clone(shape), equation.canonical(), inputs);
}

Value Builder::pad(Value input, unsigned dimension, int64_t size) {
  Shape rest(shapeOf(input));
  rest[dimension] = size - rest[dimension];
  if (rest[dimension] == 0)
    return input;
  return concat({input, splat(typeOf(input).clone(rest), 0)}, dimension);
}

Value Builder::reduce(Combiner combiner, Value input, Sizes dimensions) {
  const std::string from = firstLetters(rankOf(input));
  return reduce(combiner, input, from, without(from, lettersAt(dimensions)));
}

Value Builder::reduce(Combiner combiner, Value input, StringRef from, StringRef to) {
  if (from.size() == to.size())
    return transpose(input, from, to);
  const Equation equation{{from.str()}, {to.str()}, ""};
  return create<ReduceOp>(resultType(equation, input), equation.canonical(), combiner, input);
}

Value Builder::sumAll(Value input) {
  return reduce(Combiner::Add, input, firstLetters(rankOf(input)), "");
}

Value Builder::contract(const Equation &equation, Value lhs, Value rhs) {
  return createBinary<ContractOp>(*this, equation, lhs, rhs);
}

Value Builder::gather(const Equation &equation, Value table, Value indices) {
  return createBinary<GatherOp>(*this, equation, table, indices);
}

Value Builder::gather(Value table, Value indices, unsigned dimension) {
  const std::string from = firstLetters(rankOf(table));
  const std::string picks = firstLetters(rankOf(table) + rankOf(indices)).substr(from.size());
  return gather(spell({from, picks}, std::string(from).replace(dimension, 1, picks)), table,
                indices);
}

Value Builder::scan(Value input, unsigned dimension, bool reverse) {
  const std::string all = firstLetters(rankOf(input));
  return create<ScanOp>(input.getType(), spell(all, all, all.substr(dimension, 1)), input, reverse);
}

Value Builder::softmax(Value input, Sizes dimensions, bool guarded) {
  const std::string all = firstLetters(rankOf(input));
  return create<SoftmaxOp>(input.getType(), spell(all, all, lettersAt(dimensions)), input, guarded);
}

Value Builder::norm(Value input, Sizes dimensions, double epsilon, bool centered) {
  const std::string all = firstLetters(rankOf(input));
  const std::string axes = lettersAt(dimensions);
  const std::string rows = without(all, axes);
  return create<NormOp>(input.getType(), resultType({{all}, {rows}, ""}, input),
                        spell(all, {all, rows}, axes), input, APFloat(epsilon), centered)
      .getResult();
}

template <class FloatOp, class IntegerOp> Value Builder::binary(Value a, Value b) {
  matchShapes(*this, a, b);
  return isFloat(a) ? apply<FloatOp>(a, b) : apply<IntegerOp>(a, b);
}

Value Builder::add(Value a, Value b) { return binary<arith::AddFOp, arith::AddIOp>(a, b); }
Value Builder::subtract(Value a, Value b) { return binary<arith::SubFOp, arith::SubIOp>(a, b); }
Value Builder::multiply(Value a, Value b) { return binary<arith::MulFOp, arith::MulIOp>(a, b); }
Value Builder::divide(Value a, Value b) { return binary<arith::DivFOp, arith::DivSIOp>(a, b); }
Value Builder::maximum(Value a, Value b) { return binary<arith::MaximumFOp, arith::MaxSIOp>(a, b); }
Value Builder::minimum(Value a, Value b) { return binary<arith::MinimumFOp, arith::MinSIOp>(a, b); }
Value Builder::negate(Value a) { return isFloat(a) ? apply<arith::NegFOp>(a) : subtract(0, a); }

Value Builder::compare(Relation relation, Value a, Value b) {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  static constexpr std::array floats{F::OEQ, F::UNE, F::OLT, F::OLE, F::OGT, F::OGE};
  static constexpr std::array integers{I::eq, I::ne, I::slt, I::sle, I::sgt, I::sge};
  matchShapes(*this, a, b);
  const auto which = static_cast<size_t>(relation);
  return isFloat(a) ? apply<arith::CmpFOp>(floats[which], a, b)
                    : apply<arith::CmpIOp>(integers[which], a, b);
}

Value Builder::select(Value condition, Value a, Value b) {
  matchShapes(*this, a, b);
  matchShapes(*this, condition, a);
  matchShapes(*this, a, b);
  return apply<arith::SelectOp>(condition, a, b);
}

Value Builder::cast(Value input, Type elementType) {
  const Type from = elementTypeOf(input);
  const Type type = typeOf(input).clone(elementType);
  if (from == elementType)
    return input;
  if (elementType.isInteger(1))
    return compare(Relation::NotEqual, input, 0);
  const bool toFloat = isa<FloatType>(elementType);
  if (from.isInteger(1))
    return toFloat ? apply<arith::UIToFPOp>(type, input) : apply<arith::ExtUIOp>(type, input);
  if (isFloat(input) != toFloat)
    return toFloat ? apply<arith::SIToFPOp>(type, input) : apply<arith::FPToSIOp>(type, input);
  if (bytesOf(from) == bytesOf(elementType))
    return cast(cast(input, getF32Type()), elementType);
  if (bytesOf(from) < bytesOf(elementType))
    return toFloat ? apply<arith::ExtFOp>(type, input) : apply<arith::ExtSIOp>(type, input);
  return toFloat ? apply<arith::TruncFOp>(type, input) : apply<arith::TruncIOp>(type, input);
}

} // namespace partita::graph

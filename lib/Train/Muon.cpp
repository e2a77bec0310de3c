// The Newton-Schulz iteration is a function of its own, which `assign-owners` can give to one rank.
#include "Muon.h"

#include "dialects/Graph/Annotations.h"
#include "dialects/Graph/Capture.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
constexpr int iterations = 5;
constexpr double linearTerm = 3.4445, cubicTerm = -4.775, quinticTerm = 2.0315;
constexpr double leastNorm = 1e-7;
/// The root mean square of a typical AdamW update.
constexpr double adamWScale = 0.2;

int64_t fanInOf(StateOp weight) {
  const auto fanIn = weight->getAttrOfType<IntegerAttr>(fanInName);
  return fanIn ? fanIn.getInt() : 0;
}

/// The stored tensors that a value is made of, or none if it depends on samples.
SmallVector<StateOp> storedBehind(Value start, const SymbolTable &symbols) {
  SmallVector<StateOp> states;
  llvm::SetVector<Value> values;
  values.insert(start);
  for (size_t next = 0; next < values.size(); ++next) {
    Operation *op = values[next].getDefiningOp();
    if (!op || (isa<LoadOp>(op) && stateOf(op, symbols).getKind() == StateKind::Input))
      return {};
    if (isa<LoadOp>(op))
      states.push_back(stateOf(op, symbols));
    values.insert_range(op->getOperands());
  }
  return states;
}

SmallVector<std::pair<StateOp, int64_t>> headOf(SymbolTable &symbols) {
  SmallVector<std::pair<StateOp, int64_t>> head;
  const auto calls = llvm::to_vector(entryFunction(symbols, modelFunction).getOps<CallOp>());
  for (CallOp call : llvm::reverse(calls)) {
    if (call.getPhase() != Phase::Forward)
      continue;
    for (Operation &op : llvm::reverse(symbols.lookup<func::FuncOp>(call.getCallee()).front())) {
      if (!isProduct(&op))
        continue;
      for (const Value operand : op.getOperands())
        for (StateOp state : storedBehind(operand, symbols))
          head.emplace_back(state, state.getMemberFor(static_cast<int64_t>(call.getInstance())));
      if (!head.empty())
        return head;
    }
  }
  return head;
}
} // namespace

Muon::Muon(SymbolTable &symbols, Type half) : symbols(symbols), half(half), head(headOf(symbols)) {}

bool Muon::isHidden(StateOp weight, int64_t member) const {
  const ArrayRef<int64_t> shape = weight.getStoredShape();
  return shape.size() == 2 && *llvm::min_element(shape) > 1 && fanInOf(weight) > 0 &&
         !llvm::is_contained(head, std::pair(weight, member));
}

func::FuncOp Muon::orthogonalizerFor(RankedTensorType type) {
  func::FuncOp &function = orthogonalizers[type];
  if (function)
    return function;
  const Location location = NameLoc::get(StringAttr::get(type.getContext(), "orthogonalize"));
  function = declareFunction(symbols, location, "orthogonalize");
  function->setAttr(wholeName, UnitAttr::get(type.getContext()));
  Builder b = Builder::atEnd(function);
  const int64_t side = *llvm::min_element(type.getShape());
  const RankedTensorType square = type.clone({side, side});
  const auto product = [&](RankedTensorType result, StringRef equation, Value lhs, Value rhs) {
    const Type narrow = half && type.getElementType().isF32() ? half : type.getElementType();
    return b.create<ContractOp>(result, equation, b.cast(lhs, narrow), b.cast(rhs, narrow));
  };

  Value x = function.front().addArgument(type, location);
  const Value norm = b.apply<math::SqrtOp>(b.sumAll(b.multiply(x, x)));
  x = b.multiply(x, b.divide(1, b.maximum(norm, b.splatLike(norm, leastNorm))));
  const bool isTall = type.getDimSize(0) > side;
  for (int iteration = 0; iteration < iterations; ++iteration) {
    const Value gram = product(square, isTall ? "ab,ac->bc" : "ab,cb->ac", x, x);
    const Value terms = b.add(b.multiply(gram, cubicTerm),
                              b.multiply(product(square, "ab,bc->ac", gram, gram), quinticTerm));
    x = b.add(b.multiply(x, linearTerm),
              product(type, "ab,bc->ac", isTall ? x : terms, isTall ? terms : x));
  }
  setResults(function, x);
  return function;
}

Value Muon::change(Update &u) {
  Builder &b = u.b;
  const auto towardsGradient = [&](Value from) {
    return b.add(b.multiply(from, u["momentum"]), b.multiply(u.gradient(), u["rest"]));
  };
  const RankedTensorType matrix = u.state().getTensorType().clone(u.state().getStoredShape());
  const Value direction = u.call(orthogonalizerFor(matrix),
                                 towardsGradient(u.advance("momentum_buffer", towardsGradient)));

  const auto fanIn = static_cast<double>(fanInOf(u.state()));
  const double fanOut = static_cast<double>(matrix.getNumElements()) / fanIn;
  const Value scale = b.select(
      u["matches_adamw"], b.splatLike(u["rate"], adamWScale * std::sqrt(std::max(fanIn, fanOut))),
      std::sqrt(std::max(1.0, fanOut / fanIn)));
  return b.multiply(b.add(b.multiply(u.weight(), u.decay()), b.multiply(direction, scale)),
                    u["rate"]);
}

} // namespace partita

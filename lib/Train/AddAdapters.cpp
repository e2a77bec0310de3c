// LoRA. An adapter is a path beside its layer where it can be, since that makes nothing of the
// weight's size. Elsewhere it is added to the weight first.
#include "LayerWeights.h"
#include "dialects/Graph/RandomSites.h"
#include "partita/Train/Passes.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_ADDADAPTERS
#include "partita/Train/Passes.h.inc"

namespace {
struct Adapter {
  StateOp left, right, scale;
  /// The weight's axis that `left` has too. A stack counts its matrices before that.
  unsigned rows;
};

/// The letters of a layer's weight that it sums over, and those of its output features.
std::pair<std::string, std::string> lettersOf(const Layer &layer) {
  const Equation &equation = equationOf(layer.matmul);
  std::string own = equation.operands[layer.side];
  std::erase_if(own, [&](char name) { return sizeOf(layer.matmul, name) == 1; });
  return {without(own, equation.results[0]), without(own, equation.operands[1 - layer.side])};
}

bool takesPathsBeside(const LayerWeight &weight) {
  return llvm::all_of(weight.layers, [&](const Layer &layer) {
    const ArrayRef<AxisUse> axes = ArrayRef(layer.axes).drop_front(weight.isStack());
    const auto [summed, features] = lettersOf(layer);
    return layer.isPlain && isa<ContractOp>(layer.matmul) && axes.size() == 2 &&
           llvm::is_contained(axes, AxisUse{.isSummed = true}) &&
           llvm::is_contained(axes, AxisUse{.isFeature = true}) && summed.size() == 1 &&
           features.size() == 1;
  });
}

std::string findObstacle(const LayerWeight &weight, bool drops) {
  if (StateOp(weight.state).getKind() == StateKind::Weight)
    return "is trained in full";
  if (const auto &axes = weight.layers[0].axes;
      weight.isStack() && (axes.size() != 3 || !axes[0].isShared))
    return "is a stack of matrices that its first axis does not count";
  if (drops && !takesPathsBeside(weight))
    return "has its adapter added to itself, which leaves --lora-dropout no input to drop";
  return weight.findOtherUse().str();
}

/// The factor that meets the activation is randomly initialised, and the other starts at zero.
Adapter declareAdapter(const LayerWeight &weight, int64_t rank, StateOp scale,
                       SymbolTable &symbols) {
  StateOp state = weight.state;
  const auto declare = [&](StringRef suffix, ArrayRef<int64_t> shape) {
    return declareAddition(symbols, state.getLoc(), weight.name(), suffix, StateKind::Weight,
                           state.getTensorType().clone(shape));
  };
  const unsigned axis = weight.isStack() ? 1 : 0;
  Shape left(state.getStoredShape().take_front(axis + 1)), right(state.getStoredShape());
  left.push_back(rank);
  const int64_t rows = std::exchange(right[axis], rank);
  const int64_t columns = ShapedType::getNumElements(ArrayRef(right).drop_front(axis + 1));
  const Adapter adapter{declare(leftSuffix, left), declare(rightSuffix, right), scale, axis};
  const bool sumsRows = weight.layers[0].axes[axis].isSummed;
  StateOp first = sumsRows ? adapter.left : adapter.right;
  StateOp second = sumsRows ? adapter.right : adapter.left;
  first.setFanIn(sumsRows ? rows : columns);
  // An optimizer knows a matrix by its fan-in.
  second.setFanIn(rank);
  second.setInitial(APFloat(0.0));
  return adapter;
}

/// Takes a factor the way that the weight took to become `seen`. They differ in the size of `axis`,
/// which follows along.
Value seeAlike(Builder &b, Value seen, Value factor, unsigned &axis) {
  Operation *op = seen.getDefiningOp();
  if (isa<LoadOp>(op))
    return factor;
  SmallVector<Value> operands(op->getOperands());
  operands[0] = seeAlike(b, operands[0], factor, axis);
  const int64_t rank = shapeOf(operands[0])[axis];
  const FactorRule rule = factorRuleOf(op);
  axis = dimensionOf(rule.results[0], rule.operands[0][axis]).value();
  Shape shape(shapeOf(seen));
  shape[axis] = rank;
  return mlir::clone(b, op, typeOf(seen).clone(shape), operands)->getResult(0);
}

void addBeside(const Layer &layer, const Adapter &adapter, Value input) {
  const Equation &equation = equationOf(layer.matmul);
  const std::string &result = equation.results[0];
  Value full = layer.matmul->getResult(0);
  Builder b = Builder::after(full);
  const auto through = [&](bool isLeft, Value x, const std::string &letters) {
    unsigned rank = adapter.rows + (isLeft ? 1 : 0);
    const Value factor = seeAlike(b, layer.matmul->getOperand(layer.side),
                                  b.load(isLeft ? adapter.left : adapter.right), rank);
    return b.contract(Equation{{letters, equation.operands[layer.side]}, {result}}, x, factor);
  };
  // The rank stands for the features in the first product, and is summed over in the second.
  const bool sumsRows = layer.axes[adapter.rows].isSummed;
  const auto [summed, features] = lettersOf(layer);
  std::string narrow = result;
  std::ranges::replace(narrow, features[0], summed[0]);
  Value path = through(sumsRows, input, equation.operands[1 - layer.side]);
  path = b.multiply(path, b.load(adapter.scale));
  const Value sum = b.add(full, through(!sumsRows, path, narrow));
  full.replaceAllUsesExcept(sum, sum.getDefiningOp());
}

void addToWeight(Value weight, const Adapter &adapter) {
  Builder b = Builder::after(weight);
  const std::string all = firstLetters(rankOf(weight));
  std::string right = all;
  right[adapter.rows] = letter(all.size());
  Value left = b.load(adapter.left);
  left = b.multiply(left, b.load(adapter.scale));
  const Equation product{{all.substr(0, adapter.rows + 1) + right[adapter.rows], right}, {all}};
  const Value sum = b.add(weight, b.contract(product, left, b.load(adapter.right)));
  graph::attr::adapted.set(sum.getDefiningOp());
  weight.replaceAllUsesExcept(sum, sum.getDefiningOp());
}

struct AddAdapters : impl::AddAdaptersBase<AddAdapters> {
  using Base::Base;

  void runOnOperation() override {
    const auto chosen =
        chooseWeights(getOperation(), "--lora", *weights,
                      [&](const LayerWeight &each) { return findObstacle(each, dropout > 0); });
    if (failed(chosen))
      return signalPassFailure();
    SymbolTable symbols(getOperation());
    mlir::Builder b(&getContext());
    StateOp factor = declareAddition(symbols, getOperation().getLoc(), "", scaleSuffix,
                                     StateKind::Frozen, RankedTensorType::get({}, b.getF32Type()));
    factor.setInitialAttr(b.getF64FloatAttr(scale));
    int64_t site = firstAdapterSite;
    for (const LayerWeight &weight : *chosen) {
      const Adapter adapter = declareAdapter(weight, rank, factor, symbols);
      if (!takesPathsBeside(weight)) {
        for (LoadOp load : weight.loads)
          addToWeight(load, adapter);
        continue;
      }
      for (const Layer &layer : weight.layers) {
        const Value input = layer.matmul->getOperand(1 - layer.side);
        addBeside(layer, adapter,
                  Builder::before(layer.matmul).dropout(symbols, input, dropout, site--));
      }
    }
  }
};
} // namespace

} // namespace partita

// Follows each matmul's operands back to a load, and carries the use of each axis along.
#include "LayerWeights.h"

#include "partita/Plan/Job.h"
#include "partita/runtime/Glob.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
using AxisUses = SmallVector<AxisUse>;

AxisUses usesAtMatmul(Operation *matmul, unsigned side) {
  const Equation &equation = equationOf(matmul);
  AxisUses uses;
  for (auto [name, size] : llvm::zip(equation.operands[side], shapeOf(matmul->getOperand(side)))) {
    const bool isKept = has(equation.results[0], name);
    const bool isMet = has(equation.operands[side == 0 ? 1 : 0], name);
    const bool isShared = isKept ? isMet : !isMet && isa<GroupedContractOp>(matmul);
    uses.push_back(size == 1 ? AxisUse()
                             : AxisUse{!isKept && !isShared, isKept && !isShared, isShared});
  }
  return uses;
}

/// Whether the op picks matrices from a stack, as a router does.
bool picksMatrices(Operation *op) { return isa<GatherOp>(op) && rankOf(op->getOperand(0)) > 2; }

AxisUses usesBeforeView(Operation *view, ArrayRef<AxisUse> after) {
  const Value input = view->getOperand(0);
  AxisUses before(rankOf(input));
  if (isa<ReshapeOp>(view)) {
    for (const ReshapeGroup &group : reshapeGroups(shapeOf(input), shapeOf(view->getResult(0))))
      for (const unsigned from : group.from)
        for (const unsigned to : group.to)
          before[from] = {before[from].isSummed || after[to].isSummed,
                          before[from].isFeature || after[to].isFeature,
                          before[from].isShared || after[to].isShared};
    return before;
  }
  const Equation &equation = equationOf(view);
  const StringRef from = equation.operands[0], to = equation.results[0];
  // A slice gives the factor that it cuts a new letter.
  const std::string renamed = without(to, from);
  for (auto [use, name] : llvm::zip(before, from))
    if (!has(to, name) && picksMatrices(view))
      use.isShared = true;
    else if (has(to, name) || !renamed.empty())
      use = after[to.find(has(to, name) ? name : renamed[0])];
  return before;
}

/// The value that the op has rounded, adapted or masked, if that is what it does.
Value unchangedOperandOf(Operation *op, const SymbolTable &symbols) {
  if (isa<arith::TruncFOp, arith::ExtFOp>(op) || graph::attr::adapted(op))
    return op->getOperand(0);
  auto select = dyn_cast<arith::SelectOp>(op);
  if (!select)
    return {};
  if (graph::attr::straightThrough(op))
    return select.getFalseValue();
  auto condition = select.getCondition().getDefiningOp<LoadOp>();
  return condition && stateOf(condition, symbols).getRole() == Role::SparsityMask
             ? select.getTrueValue()
             : Value();
}

std::optional<Layer> traceLayer(Operation *matmul, unsigned side, const SymbolTable &symbols) {
  Layer layer{matmul, side, nullptr, usesAtMatmul(matmul, side)};
  for (Value value = matmul->getOperand(side); value && value.getDefiningOp();) {
    Operation *op = value.getDefiningOp();
    layer.isPlain &= value.hasOneUse();
    if (auto load = dyn_cast<LoadOp>(op)) {
      layer.load = load;
      return layer;
    }
    const bool moves = isView(op) || picksMatrices(op);
    if (moves)
      layer.axes = usesBeforeView(op, layer.axes);
    const Value source = moves ? op->getOperand(0) : unchangedOperandOf(op, symbols);
    layer.isPlain &=
        picksMatrices(op) || (moves && bytesOf(source.getType()) == bytesOf(value.getType()));
    value = source;
  }
  return std::nullopt;
}

bool isStoredMatrix(StateOp state) {
  return (state.getKind() == StateKind::Weight || state.getKind() == StateKind::Frozen) &&
         state.getTensorType().getRank() > 1 && !state.getIsAdded();
}

/// As PEFT's `target_modules` name a weight: by the end of its layer's name.
bool namesLayer(StringRef pattern, StringRef weight) {
  weight.consume_back(".weight");
  return weight.consume_back(pattern) && (weight.empty() || weight.ends_with("."));
}

bool isLinear(const LayerWeight &weight, const Layer &head) {
  return StateOp(weight.state).getKind() == StateKind::Frozen &&
         !StateOp(weight.state).getIsConstant() && llvm::all_of(weight.layers, [&](Layer layer) {
           return isa<ContractOp>(layer.matmul) && layer.matmul != head.matmul;
         });
}

const Layer &lastLayerOf(ArrayRef<LayerWeight> weights) {
  const Layer *last = &weights.front().layers.front();
  for (const LayerWeight &weight : weights)
    if (last->matmul->isBeforeInBlock(weight.layers.back().matmul))
      last = &weight.layers.back();
  return *last;
}
} // namespace

SmallVector<LayerWeight> findLayerWeights(ModuleOp module) {
  const SymbolTable symbols(module);
  auto model = bodyOf(symbols);
  if (!model)
    return {};
  llvm::MapVector<StateOp, LayerWeight> weights;
  DenseSet<Value> data;
  for (Operation &op : model.getOps()) {
    if (auto load = dyn_cast<LoadOp>(op)) {
      if (StateOp state = stateOf(load, symbols); state.getKind() == StateKind::Input)
        data.insert(load);
      else if (isStoredMatrix(state))
        weights.insert({state, {state}}).first->second.loads.push_back(load);
    }
    if (llvm::none_of(op.getOperands(), [&](Value value) { return data.contains(value); }))
      continue;
    data.insert_range(op.getResults());
    for (const unsigned side : llvm::seq(isMatmul(&op) ? op.getNumOperands() : 0))
      if (const std::optional<Layer> layer = traceLayer(&op, side, symbols))
        if (auto *weight = weights.find(stateOf(layer->load, symbols)); weight != weights.end())
          weight->second.layers.push_back(*layer);
  }
  return llvm::filter_to_vector(llvm::make_second_range(weights),
                                [](const LayerWeight &weight) { return !weight.layers.empty(); });
}

bool LayerWeight::isStack() const {
  return llvm::any_of(layers, [](const Layer &layer) {
    return !isa<ConvolutionOp>(layer.matmul) &&
           llvm::is_contained(layer.axes, AxisUse{.isShared = true});
  });
}

StringRef LayerWeight::name() const { return StateOp(state).getMemberName(); }

StringRef LayerWeight::findOtherUse() const {
  const auto isMultiplied = [&](LoadOp load) {
    return llvm::any_of(layers, [&](const Layer &layer) { return layer.load == load; });
  };
  return llvm::all_of(loads, isMultiplied) ? ""
                                           : "is used outside products too, as a tied embedding is";
}

FailureOr<SmallVector<LayerWeight>> chooseWeights(ModuleOp module, StringRef flag,
                                                  ArrayRef<std::string> globs,
                                                  ObstacleFinder findObstacle) {
  SmallVector<LayerWeight> weights = findLayerWeights(module);
  const bool isLora = flag == "--lora";
  const auto matches = [&](const std::string &glob, const LayerWeight &weight) {
    if (isLora && glob == allLinear)
      return isLinear(weight, lastLayerOf(weights));
    return runtime::matches(glob, weight.name().str().c_str()) ||
           (isLora && namesLayer(glob, weight.name()));
  };
  DenseSet<Operation *> chosen;
  for (const std::string &glob : globs) {
    const std::string given = (flag + " '" + glob + "' ").str();
    SmallVector<std::string> leftOut;
    bool takesAny = false;
    for (const LayerWeight &weight : weights) {
      if (!matches(glob, weight))
        continue;
      const std::string obstacle =
          !elementTypeOf(LoadOp(weight.loads[0])).isF32() ? "is not computed with in float32"
          : weight.isStack() && !isLora                   ? "is a stack of matrices, as experts are"
                                                          : findObstacle(weight);
      takesAny |= obstacle.empty();
      if (obstacle.empty())
        chosen.insert(weight.state);
      else
        leftOut.push_back(("'" + weight.name() + "' " + obstacle).str());
    }
    if (!takesAny && !leftOut.empty())
      return emitError(module.getLoc(),
                       given + "matches no weight that it can take: " + leftOut[0]);
    if (!takesAny) {
      InFlightDiagnostic error = emitError(
          module.getLoc(), given + "matches no weight of a matrix product or a convolution");
      if (!weights.empty())
        error.attachNote() << "those have names like '" << weights[0].name() << "'";
      return error;
    }
    if (!leftOut.empty())
      emitWarning(module.getLoc())
          << given << "leaves out " << leftOut.size()
          << (leftOut.size() == 1 ? " weight: " : " weights; for example, ") << leftOut[0];
  }
  llvm::erase_if(weights, [&](const LayerWeight &each) { return !chosen.contains(each.state); });
  return weights;
}

StateOp declareAddition(SymbolTable &symbols, Location location, StringRef owner, StringRef suffix,
                        StateKind kind, RankedTensorType type) {
  mlir::Builder b(location.getContext());
  StateOp state = Builder::declare(symbols, location, suffix.drop_front(), kind, type,
                                   b.getArrayAttr(b.getStringAttr(owner + suffix)));
  state.setIsAdded(true);
  return state;
}

} // namespace partita

// Small queries on graph ops and their types.
#include "dialects/Graph/Graph.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace partita::graph {

namespace {
FlatSymbolRefAttr &referenceTo(EntryOp entry, EntryPart part) {
  EntryOp::Properties &own = entry.getProperties();
  return *std::array{&own.count, &own.prologue, &own.body,
                     &own.epilogue}[llvm::to_underlying(part)];
}
} // namespace

func::FuncOp EntryOp::getFunction(EntryPart part, const SymbolTable &symbols) {
  const FlatSymbolRefAttr name = referenceTo(*this, part);
  return name ? symbols.lookup<func::FuncOp>(name.getAttr()) : nullptr;
}

void EntryOp::setFunction(EntryPart part, func::FuncOp function) {
  referenceTo(*this, part) = function ? FlatSymbolRefAttr::get(function) : nullptr;
}

void StateOp::build(OpBuilder &builder, OperationState &state, StringRef symbol, StateKind kind,
                    ArrayAttr names, RankedTensorType type) {
  auto &own = state.getOrAddProperties<Properties>();
  own.sym_name = builder.getStringAttr(symbol);
  own.kind = builder.getAttr<StateKindAttr>(kind);
  own.names = names;
  own.type = TypeAttr::get(type);
}

int64_t bytesOf(Type type) {
  if (auto shaped = dyn_cast<ShapedType>(type))
    return shaped.getNumElements() * bytesOf(shaped.getElementType());
  return llvm::divideCeilSigned<int64_t>(type.getIntOrFloatBitWidth(), 8);
}

Shape rowMajorStrides(ArrayRef<int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; --i)
    strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

int64_t sizeOf(Operation *op, char letter) {
  const Equation &equation = equationOf(op);
  for (auto [letters, value] : llvm::zip(equation.operands, op->getOperands()))
    if (has(letters, letter))
      return shapeOf(value)[letters.find(letter)];
  for (auto [letters, value] : llvm::zip(equation.results, op->getResults()))
    if (has(letters, letter))
      return shapeOf(value)[letters.find(letter)];
  llvm_unreachable("the equation lacks the letter");
}

int64_t sizeAlong(Operation *op, StringRef letters) {
  int64_t size = 1;
  for (const char name : letters)
    size *= sizeOf(op, name);
  return size;
}

namespace {
/// Whether each element is at most its position plus `slack`.
bool followsPosition(Value end, double slack) {
  Operation *op = end.getDefiningOp();
  if (!op)
    return false;
  if (auto iota = dyn_cast<IotaOp>(op))
    return splatValue(iota.getOffset()).value_or(HUGE_VAL) <= slack &&
           llvm::count(iota.getStrides(), 1) == 1 && *llvm::max_element(iota.getStrides()) == 1;
  if (isa<BroadcastOp, ReshapeOp, arith::ExtSIOp, arith::TruncIOp>(op))
    return followsPosition(op->getOperand(0), slack);
  if (isa<arith::MinSIOp>(op))
    return llvm::any_of(op->getOperands(),
                        [&](Value each) { return followsPosition(each, slack); });
  const std::optional<double> shift =
      isa<arith::AddIOp>(op) ? splatValue(op->getOperand(1)) : std::nullopt;
  return shift && followsPosition(op->getOperand(0), slack - *shift);
}

} // namespace

bool isCausal(AttentionOp attention) {
  return attention.getKeyEnd() && followsPosition(attention.getKeyEnd(), 1);
}

bool isFixedWeight(StateOp state) {
  if (state.getKind() == StateKind::Weight)
    return mainEntryOf(state->getParentOp()).getKind() == EntryKind::Infer;
  // A reference has to start out equal to the trained weight that it is taken from.
  return state.getKind() == StateKind::Frozen && !state.getIsConstant() &&
         state.getRole() != Role::Initial;
}

unsigned sampleRankOf(StateOp port) {
  if (port.getStoredShape().empty())
    return 0;
  const int64_t perSample = ShapedType::getNumElements(port.getStoredShape().drop_front());
  const ArrayRef<int64_t> shape = port.getTensorType().getShape();
  unsigned rank = 0;
  while (ShapedType::getNumElements(shape.drop_front(rank)) > perSample)
    ++rank;
  return rank;
}

SmallVector<StateOp> statesOf(ModuleOp module, StateKind kind) {
  return llvm::filter_to_vector(module.getOps<StateOp>(),
                                [&](StateOp state) { return state.getKind() == kind; });
}

SmallVector<StateOp> gradientsOf(ModuleOp module) {
  return llvm::filter_to_vector(statesOf(module, StateKind::Accumulator),
                                [](StateOp state) { return state.getWeight(); });
}

StateOp stateWith(Operation *module, Role role) {
  auto states = module->getRegion(0).getOps<StateOp>();
  const auto found = llvm::find_if(states, [&](StateOp state) { return state.getRole() == role; });
  return found == states.end() ? nullptr : *found;
}

EntryOp mainEntryOf(Operation *module) {
  auto entries = module->getRegion(0).getOps<EntryOp>();
  return entries.empty() ? nullptr : *entries.begin();
}

SmallVector<EntryOp> stepEntriesOf(Operation *module) {
  const auto ofKind = [&](EntryKind kind) {
    return llvm::filter_to_vector(module->getRegion(0).getOps<EntryOp>(), [&](EntryOp entry) {
      return entry.getKind() == kind && !entry.getLength();
    });
  };
  SmallVector<EntryOp> step;
  for (const EntryOp update : ofKind(EntryKind::Train)) {
    step.append(ofKind(EntryKind::Survey));
    step.push_back(update);
  }
  return step.empty() ? SmallVector<EntryOp>{mainEntryOf(module)} : step;
}

DenseSet<Value> trainedValues(func::FuncOp function, const SymbolTable &symbols,
                              DenseSet<Value> seeds) {
  for (Operation &op : function.getOps()) {
    if (isa<StopGradientOp>(op))
      continue;
    const bool isWeight = isa<LoadOp>(op) && stateOf(&op, symbols).getKind() == StateKind::Weight;
    if (isWeight ||
        llvm::any_of(op.getOperands(), [&](Value value) { return seeds.contains(value); }))
      seeds.insert_range(llvm::make_filter_range(op.getResults(), isFloat));
  }
  return seeds;
}

StringRef nodeNameOf(Location location) {
  auto named = location->findInstanceOf<NameLoc>();
  return named ? named.getName().getValue() : "";
}

Source sourceOf(Value value, StringRef letters) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  if (!broadcast)
    return {value, letters.str()};
  const Equation &equation = equationOf(broadcast);
  return {broadcast.getInput(), translate(equation.operands[0], equation.results[0], letters)};
}

Shape sizesOf(StringRef wanted, StringRef letters, ArrayRef<int64_t> shape) {
  return llvm::map_to_vector<6>(wanted, [&](char name) { return shape[letters.find(name)]; });
}

std::optional<double> splatValue(Value value) {
  SplatElementsAttr splat;
  if (!matchPattern(value, m_Constant(&splat)))
    return std::nullopt;
  if (isFloat(value))
    return FloatAttr::getValueAsDouble(splat.getSplatValue<APFloat>());
  const APInt number = splat.getSplatValue<APInt>();
  return number.roundToDouble(/*isSigned=*/number.getBitWidth() > 1);
}

} // namespace partita::graph

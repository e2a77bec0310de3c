// What makes each graph op well formed.
#include "dialects/Graph/MatmulFactors.h"

using namespace mlir;

namespace partita::graph {

namespace {
bool isSubset(StringRef letters, StringRef of) { return without(letters, of).empty(); }
bool isPermutation(StringRef a, StringRef b) { return a.size() == b.size() && isSubset(a, b); }

LogicalResult require(Operation *op, bool condition, const Twine &what) {
  if (condition)
    return success();
  return op->emitOpError("requires that ") << what;
}

/// Checks the shared form of a gather and its transpose.
LogicalResult verifyLookup(Operation *op, StringRef table, StringRef indices, StringRef picked) {
  const std::string indexed = without(table, picked);
  return require(op,
                 indexed.size() == 1 && isSubset(indices, picked) &&
                     isSubset(without(picked, indices), table) &&
                     elementTypeOf(op->getOperand(0)) == elementTypeOf(op->getResult(0)),
                 "the indices replace exactly one factor of the table");
}

LogicalResult verifyAlongAxes(Operation *op) {
  const Equation &equation = equationOf(op);
  return require(op,
                 equation.operands[0] == equation.results[0] &&
                     op->getOperand(0).getType() == op->getResult(0).getType() &&
                     isSubset(equation.axes, equation.operands[0]),
                 "the result is like the operand, which has the factors after the bar");
}

template <class Op> LogicalResult verifyAttention(Op op, StringRef output, StringRef logSumExp) {
  const Equation &equation = equationOf(op);
  const AttentionFactors factors(equation);
  const std::string perRow = factors.batch + factors.rows;
  if (failed(require(op,
                     factors.keys.size() == 1 && factors.headDim.size() == 1 &&
                         factors.valueHeadDim.size() == 1 &&
                         isSubset(factors.keys, equation.operands[2]),
                     "keys and the two head dimensions are one factor each")) ||
      failed(require(op,
                     isPermutation(output, perRow + factors.valueHeadDim) &&
                         isPermutation(logSumExp, perRow),
                     "the output has the query's rows and the value's head dimension")))
    return failure();
  auto within = [&](MutableOperandRange operand, StringRef allowed) {
    return operand.empty() || isSubset(equation.operands[operand[0].getOperandNumber()], allowed);
  };
  return require(op,
                 within(op.getKeyEndMutable(), perRow) && within(op.getDrawsMutable(), perRow) &&
                     within(op.getKeyBeginMutable(), perRow) &&
                     within(op.getRowSegmentMutable(), perRow) &&
                     within(op.getKeySegmentMutable(), factors.batch + factors.keys) &&
                     within(op.getBiasMutable(), perRow + factors.keys),
                 "bounds, draws and segments vary by row or by key, and only bias by both");
}

LogicalResult verifyGrouped(Operation *op) {
  const Equation &equation = equationOf(op);
  const GroupedFactors factors(op);
  const std::string perRow = factors.batch + factors.rows;
  return require(op,
                 factors.group.size() == 1 && isPermutation(equation.operands[1], perRow) &&
                     isPermutation(equation.operands[0], perRow + factors.summed) &&
                     isPermutation(factors.output, perRow + factors.columns) &&
                     elementTypeOf(op->getOperand(0)) == elementTypeOf(op->getOperand(2)),
                 "each row has one index, which picks along one factor of the table");
}

/// Whether the tensor's letters after the bar count as many positions as `sizes` have.
bool hasPositions(Operation *op, StringRef letters, ArrayRef<int64_t> sizes) {
  return sizeAlong(op, common(letters, equationOf(op).axes)) == ShapedType::getNumElements(sizes);
}

template <class Op> LogicalResult verifyPool(Op op, StringRef input, StringRef output) {
  const std::string axes = equationOf(op).axes;
  if (op.getCombiner() != Combiner::Add && op.getCombiner() != Combiner::Max)
    return op.emitOpError("requires a sum or a maximum");
  return require(op,
                 isPermutation(common(input, output), without(input, axes)) &&
                     isPermutation(without(input, axes), without(output, axes)) &&
                     hasPositions(op, input, op.getWindow().getInput()) &&
                     hasPositions(op, output, op.getWindow().getOutput()),
                 "input and output differ only in their positions, which fit the window");
}
} // namespace

LogicalResult verifyEquation(Operation *op) {
  const Equation &equation = equationOf(op);
  if (equation.operands.size() != op->getNumOperands() ||
      equation.results.size() != op->getNumResults())
    return op->emitOpError("needs one term in its equation for each operand and result");

  llvm::SmallDenseMap<char, int64_t> sizes;
  auto bind = [&](StringRef letters, Value value) -> LogicalResult {
    if (letters.size() != rankOf(value))
      return op->emitOpError("names ") << value.getType() << " by '" << letters << "'";
    for (auto [name, size] : llvm::zip(letters, shapeOf(value)))
      if (const int64_t known = sizes.try_emplace(name, size).first->second; known != size)
        return op->emitOpError("gives the factor '")
               << name << "' the sizes " << known << " and " << size;
    return success();
  };
  for (auto [letters, value] : llvm::zip(equation.operands, op->getOperands()))
    if (failed(bind(letters, value)))
      return failure();
  for (auto [letters, value] : llvm::zip(equation.results, op->getResults()))
    if (failed(bind(letters, value)))
      return failure();
  return success();
}

LogicalResult verifySequence(Operation *op) {
  return require(op, cast<SequenceOp>(op).getStrides().size() == rankOf(op->getResult(0)),
                 "there is one stride for each dimension");
}

LogicalResult verifyStateAccess(Operation *op, SymbolTableCollection &symbols) {
  auto access = cast<StateAccessOp>(op);
  auto state = symbols.lookupNearestSymbolFrom<StateOp>(op, access.getStateAttr());
  if (!state)
    return op->emitOpError("names no state: ") << access.getStateAttr();
  for (const Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
    if (value.getType() != state.getType())
      return op->emitOpError("accesses a state of ")
             << state.getType() << " as " << value.getType();
  if (access.getMember().value_or(0) >= state.getNames().size())
    return op->emitOpError("names a member that the state lacks");
  return require(op,
                 !isa<AccumulateOp, FinalizeOp>(op) || state.getKind() == StateKind::Accumulator,
                 "the state is an accumulator");
}

LogicalResult UpdateOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto cache = symbols.lookupNearestSymbolFrom<StateOp>(*this, getStateAttr());
  if (!cache || cache.getKind() != StateKind::Cache)
    return emitOpError("names no cache: ") << getStateAttr();
  Shape wanted(cache.getTensorType().getShape());
  if (cache.getPerPosition() != static_cast<bool>(getPositions()) || rankOf(getValue()) < 2 ||
      wanted.size() < (getPositions() ? 4 : 2))
    return emitOpError("requires groups and rows, and positions just if the cache has them");
  if (getPositions())
    wanted.erase(wanted.end() - 2);
  wanted[1] = shapeOf(getValue())[1];
  const auto isPerToken = [&](Value index) {
    return shapeOf(index) == ArrayRef(wanted).take_front(2);
  };
  return require(*this,
                 getValue().getType() == cache.getTensorType().clone(wanted) &&
                     llvm::all_of(getOperands().drop_front(), isPerToken),
                 "each token has its indices, and a value that fits the cache");
}

LogicalResult EntryOp::verifySymbolUses(SymbolTableCollection &symbols) {
  for (const FlatSymbolRefAttr name :
       {getCountAttr(), getPrologueAttr(), getBodyAttr(), getEpilogueAttr()})
    if (auto function = name ? symbols.lookupNearestSymbolFrom<func::FuncOp>(*this, name) : nullptr;
        name && (!function || !function.isPublic()))
      return emitOpError("names no public function: ") << name;
  return success();
}

LogicalResult StateOp::verify() {
  return require(*this, !getNames().empty() && ShapedType::getNumElements(getStoredShape()) > 0,
                 "it has a member, and elements");
}

LogicalResult CallOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto callee = symbols.lookupNearestSymbolFrom<func::FuncOp>(*this, getCalleeAttr());
  if (!callee)
    return emitOpError("names no function: ") << getCalleeAttr();
  return require(*this,
                 llvm::equal(callee.getArgumentTypes(), getOperandTypes()) &&
                     llvm::equal(callee.getResultTypes(), getResultTypes()),
                 "its types are the callee's");
}

LogicalResult ReshapeOp::verify() {
  return require(*this, typeOf(getInput()).getNumElements() == typeOf(getResult()).getNumElements(),
                 "the number of elements stays the same");
}

LogicalResult ContractOp::verify() {
  const Equation &equation = equationOf(*this);
  const std::string &lhs = equation.operands[0];
  const std::string &rhs = equation.operands[1];
  const std::string &result = equation.results[0];
  if (elementTypeOf(getLhs()) != elementTypeOf(getRhs()))
    return emitOpError("requires operands of one element type");
  return require(*this,
                 isSubset(lhs, rhs + result) && isSubset(rhs, lhs + result) &&
                     isSubset(result, lhs + rhs),
                 "every factor is in at least two tensors");
}

LogicalResult GroupedContractOp::verify() { return verifyGrouped(*this); }
LogicalResult GroupedContractGradientOp::verify() { return verifyGrouped(*this); }

LogicalResult WindowAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<int64_t> input, ArrayRef<int64_t> output,
                                 ArrayRef<int64_t> size, ArrayRef<int64_t> stride,
                                 ArrayRef<int64_t> dilation, ArrayRef<int64_t> padding) {
  for (const ArrayRef<int64_t> list : {input, output, size, stride, dilation})
    if (list.empty() || list.size() > 3 || list.size() != padding.size() ||
        *llvm::min_element(list) < 1)
      return emitError() << "a window needs positive sizes for one to three dimensions";
  return success();
}

LogicalResult ConvolutionOp::verify() {
  const ConvolutionFactors factors(*this);
  const auto &[input, filter, output] = factors.tensors;
  return require(*this,
                 isPermutation(equationOf(*this).axes, without(input, filter + output) +
                                                           without(filter, input + output) +
                                                           without(output, input + filter)) &&
                     hasPositions(*this, input, getWindow().getInput()) &&
                     hasPositions(*this, filter, getWindow().getSize()) &&
                     hasPositions(*this, output, getWindow().getOutput()),
                 "the letters that only one tensor has follow the bar, and fit the window");
}

LogicalResult PoolOp::verify() {
  const Equation &equation = equationOf(*this);
  return verifyPool(*this, equation.operands[0], equation.results[0]);
}

LogicalResult PoolGradientOp::verify() {
  const Equation &equation = equationOf(*this);
  if (getForward().size() != (getCombiner() == Combiner::Max ? 2 : 0))
    return emitOpError("requires the forward input and output for a maximum, and only then");
  return verifyPool(*this, equation.results[0], equation.operands[0]);
}

LogicalResult ReduceOp::verify() {
  const Equation &equation = equationOf(*this);
  return require(*this, isSubset(equation.results[0], equation.operands[0]),
                 "the result has no new factor");
}

LogicalResult BroadcastOp::verify() {
  const Equation &equation = equationOf(*this);
  return require(*this, isSubset(equation.operands[0], equation.results[0]),
                 "the result has every factor of the operand");
}

LogicalResult SliceOp::verify() {
  const Equation &equation = equationOf(*this);
  const std::string whole = without(equation.operands[0], equation.results[0]);
  const std::string part = without(equation.results[0], equation.operands[0]);
  if (whole.size() != 1 || part.size() > 1)
    return emitOpError("requires that exactly one factor is sliced");
  const int64_t count = part.empty() ? 1 : sizeOf(*this, part[0]);
  const auto first = static_cast<int64_t>(getStart());
  const int64_t last = first + (count - 1) * static_cast<int64_t>(getStep());
  return require(*this,
                 std::min(first, last) >= 0 && std::max(first, last) < sizeOf(*this, whole[0]),
                 "the slice lies within the operand");
}

LogicalResult ConcatOp::verify() {
  const Equation &equation = equationOf(*this);
  const std::string joined = without(equation.results[0], llvm::join(equation.operands, ""));
  if (joined.size() != 1)
    return emitOpError("requires exactly one factor that only the result has");
  int64_t total = 0;
  for (const std::string &operand : equation.operands) {
    const std::string own = without(operand, equation.results[0]);
    if (own.size() > 1 || without(equation.results[0], operand) != joined)
      return emitOpError("requires operands that differ only in the joined factor");
    total += own.empty() ? 1 : sizeOf(*this, own[0]);
  }
  return require(*this, total == sizeOf(*this, joined[0]), "the operands fill the result");
}

LogicalResult GatherOp::verify() {
  const Equation &equation = equationOf(*this);
  return verifyLookup(*this, equation.operands[0], equation.operands[1], equation.results[0]);
}

LogicalResult ScatterOp::verify() {
  const Equation &equation = equationOf(*this);
  return verifyLookup(*this, equation.results[0], equation.operands[1], equation.operands[0]);
}

LogicalResult ScanOp::verify() {
  if (failed(verifyAlongAxes(*this)))
    return failure();
  return require(*this, equationOf(*this).axes.size() == 1, "it runs along one factor");
}

LogicalResult SoftmaxOp::verify() { return verifyAlongAxes(*this); }

LogicalResult NormOp::verify() {
  if (failed(verifyAlongAxes(*this)))
    return failure();
  const Equation &equation = equationOf(*this);
  return require(*this, equation.results[1] == without(equation.results[0], equation.axes),
                 "there is one factor for each normalised row");
}

LogicalResult CrossEntropyOp::verify() {
  const Equation &equation = equationOf(*this);
  if (!isPermutation(equation.results[0], equation.operands[1]) ||
      equation.results[0] != equation.results[1])
    return emitOpError("requires results that have the factors of the labels");
  return verifyLookup(*this, equation.operands[0], equation.operands[1], equation.results[0]);
}

LogicalResult AttentionOp::verify() {
  const Equation &equation = equationOf(*this);
  return verifyAttention(*this, equation.results[0], equation.results[1]);
}

LogicalResult AttentionGradientOp::verify() {
  const Equation &equation = equationOf(*this);
  if (!llvm::equal(ArrayRef(equation.results).take_front(3),
                   ArrayRef(equation.operands).take_front(3)))
    return emitOpError("requires gradients that are like the query, key and value");
  if (getBiasGradient() &&
      (getSoftCap() ||
       equation.results[3] != equation.operands[4] + AttentionFactors(equation).keys))
    return emitOpError("requires a bias gradient with the log-sum-exp's factors and the keys, and "
                       "no soft cap with it");
  return verifyAttention(*this, equation.operands[3], equation.operands[4]);
}

} // namespace partita::graph

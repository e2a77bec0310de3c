// The strides of views, and the values that need no buffer.
#include "Views.h"

using namespace mlir;
using namespace partita::graph;
using partita::exec::Layout;

namespace partita {

std::optional<Layout> reshaped(const Layout &layout, ArrayRef<int64_t> shape) {
  Layout result{Shape(shape), Shape(shape.size(), 0), layout.offset};
  for (const ReshapeGroup &group : reshapeGroups(layout.shape, shape)) {
    const Layout run =
        layout.part(group.from.front(), group.from.back() - group.from.front() + 1).collapsed();
    if (run.shape.size() != 1)
      return std::nullopt;
    int64_t stride = run.strides[0];
    for (const unsigned dimension : llvm::reverse(group.to))
      result.strides[dimension] = std::exchange(stride, stride * shape[dimension]);
  }
  return result;
}

Located locate(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !isView(op))
    return {value, Layout::dense(shapeOf(value))};
  const auto [root, source] = locate(op->getOperand(0));
  if (isa<ReshapeOp>(op)) {
    const std::optional<Layout> layout = reshaped(source, shapeOf(value));
    if (!layout)
      llvm::report_fatal_error("a reshape needs a copy; run legalize-layouts first");
    return {root, *layout};
  }

  const Equation &equation = equationOf(op);
  const std::string &from = equation.operands[0];
  Layout layout{Shape(shapeOf(value)), {}, source.offset};
  int64_t newStride = 0;
  if (auto slice = dyn_cast<SliceOp>(op)) {
    const int64_t stride = source.strides[from.find_first_not_of(equation.results[0])];
    layout.offset += static_cast<int64_t>(slice.getStart()) * stride;
    newStride = static_cast<int64_t>(slice.getStep()) * stride;
  }
  for (const char name : equation.results[0])
    layout.strides.push_back(has(from, name) ? source.strides[from.find(name)] : newStride);
  return {root, layout};
}

Layout partOf(ConcatOp concat, unsigned operand) {
  const Equation &equation = equationOf(concat);
  const std::string &whole = equation.results[0];
  const size_t joined = whole.find_first_not_of(equation.operands[0]);
  const Shape strides = rowMajorStrides(shapeOf(concat));
  Layout part{Shape(shapeOf(concat.getOperand(operand)))};
  for (const char name : equation.operands[operand])
    part.strides.push_back(strides[has(whole, name) ? whole.find(name) : joined]);
  const int64_t perStep = typeOf(concat).getNumElements() / shapeOf(concat)[joined];
  for (const Value earlier : concat.getInputs().take_front(operand))
    part.offset += typeOf(earlier).getNumElements() / perStep * strides[joined];
  return part;
}

bool writesIntoConcat(ContractOp matmul) {
  constexpr int64_t leastRows = 128;
  auto concat = matmul->hasOneUse() ? dyn_cast<ConcatOp>(*matmul->user_begin()) : nullptr;
  if (!concat)
    return false;
  const std::string &whole = equationOf(concat).results[0], &own = equationOf(matmul).results[0];
  const std::string &seen = equationOf(concat).operands[matmul->use_begin()->getOperandNumber()];
  const size_t joined = seen.find_first_not_of(whole);
  if (joined == std::string::npos ||
      std::string(seen).replace(joined, 1, 1, whole[joined]) != whole)
    return false;
  // The joined dimension must be the matmul's last of rows, and all after it columns.
  const StringRef columns = StringRef(own).drop_front(joined + 1);
  return !columns.empty() && shapeOf(matmul)[joined] >= leastRows &&
         llvm::all_of(equationOf(matmul).operands, [&](StringRef letters) {
           return common(columns, letters) == (has(letters, own[joined]) ? "" : columns);
         });
}

Layout resultLayoutOf(ContractOp matmul) {
  return writesIntoConcat(matmul) ? partOf(cast<ConcatOp>(*matmul->user_begin()),
                                           matmul->use_begin()->getOperandNumber())
                                  : Layout::dense(shapeOf(matmul));
}

bool sumsInPlace(Operation *op) {
  auto sum = dyn_cast_if_present<arith::AddFOp>(op);
  if (!sum || !sum.getLhs().hasOneUse() || !sum.getRhs().hasOneUse())
    return false;
  Operation *before = sum.getLhs().getDefiningOp();
  auto term = sum.getRhs().getDefiningOp<ContractOp>();
  return term && (isa_and_present<ContractOp>(before) || sumsInPlace(before)) &&
         before->isBeforeInBlock(term);
}

bool isFusible(Operation *op) {
  return (isElementwise(op) && !sumsInPlace(op)) ||
         isa<exec::CopyOp, SequenceOp, GatherOp, ReduceOp, StoreOp, AccumulateOp, UpdateOp>(op);
}

InlinedValues::InlinedValues(func::FuncOp function, const SymbolTable &symbols) {
  for (StateAccessOp access : function.getOps<StateAccessOp>())
    if (!isa<LoadOp>(*access))
      writtenStates.insert(access.getStateAttr());
  const auto isFixedScalar = [&](Value value) {
    auto load = value.getDefiningOp<LoadOp>();
    return load && rankOf(value) == 0 && !isOverwritten(load) &&
           llvm::is_contained({StateKind::Setting, StateKind::Scratch},
                              stateOf(load, symbols).getKind());
  };
  for (Operation &op : function.getOps()) {
    if (op.getNumResults() != 1)
      continue;
    const bool isCheap =
        isa<BroadcastOp, SliceOp, SequenceOp, PerInstanceOp, dist::CoordinateOp>(op) ||
        (isa<arith::ConstantOp>(op) ? splatValue(op.getResult(0)).has_value()
                                    : isa<arith::ArithDialect>(op.getDialect()));
    // A view of a state has the state's buffer, which library calls can take as it is.
    const auto isAtHand = [&](Value value) {
      return contains(value) || (!isView(&op) && isFixedScalar(value));
    };
    if (isCheap && llvm::all_of(op.getOperands(), isAtHand))
      values.insert(op.getResult(0));
  }
}

} // namespace partita

// Both checks walk from a value back towards the model's inputs.
#include "OutputChecks.h"

#include "llvm/ADT/SetOperations.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
DenseSet<Operation *> weightsAmong(ArrayRef<Value> values, const SymbolTable &symbols) {
  DenseSet<Operation *> weights;
  for (const Value value : values)
    if (auto load = value.getDefiningOp<LoadOp>();
        load && stateOf(load, symbols).getKind() == StateKind::Weight)
      weights.insert(stateOf(load, symbols));
  return weights;
}

/// What does not depend on the samples is computed once, and broadcast to the copies.
bool isShared(Value value) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  return splatValue(value) || (broadcast && rankOf(broadcast.getInput()) == 0);
}

Value behindViews(Value value) {
  return isView(value.getDefiningOp()) ? behindViews(value.getDefiningOp()->getOperand(0)) : value;
}

bool dividesByCount(Operation *op) {
  auto reduce = behindViews(op->getOperand(0)).getDefiningOp<ReduceOp>();
  if (!reduce || reduce.getCombiner() != Combiner::Add)
    return false;
  const int64_t count =
      typeOf(reduce.getInput()).getNumElements() / typeOf(reduce).getNumElements();
  return splatValue(behindViews(op->getOperand(1))) == static_cast<double>(count);
}
} // namespace

llvm::SetVector<Value> sourcesOf(Value value) {
  llvm::SetVector<Value> values;
  values.insert(value);
  for (size_t next = 0; next < values.size(); ++next)
    values.insert_range(values[next].getDefiningOp()->getOperands());
  return values;
}

bool isRival(Value other, Value trained, const SymbolTable &symbols) {
  if (!isFloat(other) || other == trained)
    return false;
  const llvm::SetVector<Value> ofOther = sourcesOf(other), ofTrained = sourcesOf(trained);
  // Logits and their probabilities are one answer.
  if (other.getType() == trained.getType() && !ofOther.contains(trained) &&
      !ofTrained.contains(other))
    return true;
  return !llvm::set_is_subset(weightsAmong(ofOther.getArrayRef(), symbols),
                              weightsAmong(ofTrained.getArrayRef(), symbols));
}

bool isPlainMean(Value losses) {
  Operation *op = losses.getDefiningOp();
  if (isShared(losses) || (isa<arith::DivFOp>(op) && dividesByCount(op)))
    return true;
  if (isView(op) ||
      isa<arith::AddFOp, arith::SubFOp, arith::NegFOp, arith::ExtFOp, arith::TruncFOp>(op))
    return llvm::all_of(op->getOperands(), isPlainMean);
  if (isa<arith::MulFOp>(op) && isShared(op->getOperand(0)))
    return isPlainMean(op->getOperand(1));
  return isa<arith::MulFOp, arith::DivFOp>(op) && isShared(op->getOperand(1)) &&
         isPlainMean(op->getOperand(0));
}

} // namespace partita

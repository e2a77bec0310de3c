// Moves the first steps of the backward pass into the last forward block, beside the loss.
#include "dialects/Graph/Builder.h"
#include "dialects/Graph/Capture.h"
#include "partita/Partition/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_HOISTLOSSGRADIENT
#include "partita/Partition/Passes.h.inc"

namespace {
bool isLight(Operation *op) {
  return isElementwise(op) || isView(op) || isa<ConcatOp, dist::CoordinateOp>(op) ||
         (op->getNumResults() == 1 && isFree(op->getResult(0)));
}

/// The last value that all uses of `residual` lead through by light ops, and that takes its place
/// in no more bytes for each element. Null if there is none.
Value successorOf(BlockArgument residual) {
  // How many uses each value has that lie ahead.
  llvm::SmallMapVector<Value, int64_t, 4> live;
  live[residual] = residual.getNumUses();
  Value successor;
  for (Operation &op : *residual.getOwner()) {
    if (llvm::none_of(op.getOperands(), [&](Value value) { return live.contains(value); }))
      continue;
    if (!isLight(&op))
      break;
    for (const Value operand : op.getOperands())
      if (live.contains(operand) && --live[operand] == 0)
        live.erase(operand);
    const Value result = op.getResult(0);
    live[result] = result.getNumUses();
    if (live.size() == 1 && !isView(&op) && elementTypeOf(result) == elementTypeOf(residual) &&
        bytesOf(result.getType()) < 2 * bytesOf(residual.getType()))
      successor = result;
  }
  return successor;
}

/// The ops that a value is computed by, unless one of them is not light or an argument is unknown.
std::optional<DenseSet<Operation *>> coneOf(Value root, const IRMapping &known) {
  llvm::SetVector<Value> values;
  values.insert(root);
  DenseSet<Operation *> ops;
  for (size_t next = 0; next < values.size(); ++next) {
    Operation *op = values[next].getDefiningOp();
    if (op ? !isLight(op) : !known.contains(values[next]))
      return std::nullopt;
    if (op) {
      ops.insert(op);
      values.insert_range(op->getOperands());
    }
  }
  return ops;
}

/// The backward call is left to hand on the cotangents that the forward call now gives.
void hoistAll(CallOp forwardCall, func::FuncOp forward, CallOp backwardCall,
              func::FuncOp backward) {
  IRMapping inForward;
  SmallVector<Value> arguments = forwardCall.getArguments();
  for (auto [outer, inner] : llvm::zip(backwardCall.getArguments(), backward.getArguments())) {
    if (outer.getDefiningOp() == forwardCall) {
      inForward.map(inner, resultsOf(forward)[cast<OpResult>(outer).getResultNumber()]);
      continue;
    }
    if (!llvm::is_contained(arguments, outer))
      forward.front().addArgument(arguments.emplace_back(outer).getType(), outer.getLoc());
    inForward.map(inner, forward.getArgument(llvm::find(arguments, outer) - arguments.begin()));
  }
  Builder b = Builder::atEnd(forward);
  for (Operation &op : backward.front().without_terminator())
    b.clone(op, inForward);

  SmallVector<Value> results = resultsOf(forward), handedOn;
  const auto places = llvm::to_vector(llvm::seq<int64_t>(results.size()));
  for (const Value cotangent : resultsOf(backward)) {
    results.push_back(inForward.lookup(cotangent));
    handedOn.push_back(backward.front().addArgument(cotangent.getType(), cotangent.getLoc()));
  }
  setResults(forward, results);
  setResults(backward, handedOn);
  while (Operation *last = backward.front().back().getPrevNode())
    last->erase();
  backwardCall.getArgumentsMutable().append(
      replaceCall(forwardCall, forward, arguments, places)->getResults().drop_front(places.size()));
}

void hoist(CallOp forwardCall, CallOp backwardCall, const SymbolTable &symbols) {
  auto forward = symbols.lookup<func::FuncOp>(forwardCall.getCallee());
  auto backward = symbols.lookup<func::FuncOp>(backwardCall.getCallee());
  if (callsOf(forward).size() > 1)
    return;
  if (llvm::any_of(forward.getOps(), [](Operation &op) { return chunkCountOf(&op) > 1; }))
    return hoistAll(forwardCall, forward, backwardCall, backward);
  IRMapping inForward;
  BlockArgument largest;
  for (auto [outer, inner] : llvm::zip(backwardCall.getArguments(), backward.getArguments())) {
    if (outer.getDefiningOp() != forwardCall)
      continue;
    inForward.map(inner, resultsOf(forward)[cast<OpResult>(outer).getResultNumber()]);
    if (!largest || bytesOf(inner.getType()) > bytesOf(largest.getType()))
      largest = inner;
  }
  Value gradient = largest ? successorOf(largest) : Value();
  const auto cone = gradient ? coneOf(gradient, inForward) : std::nullopt;
  if (!cone)
    return;

  Builder b = Builder::atEnd(forward);
  for (Operation &op : backward.getOps())
    if (cone->contains(&op))
      b.clone(op, inForward);
  SmallVector<Value> results = resultsOf(forward);
  const auto places = llvm::to_vector(llvm::seq<int64_t>(results.size()));
  results.push_back(inForward.lookup(gradient));
  setResults(forward, results);
  const CallOp widened = replaceCall(forwardCall, forward, forwardCall.getArguments(), places);
  backwardCall.getArgumentsMutable().append(widened->getResults().back());
  gradient.replaceAllUsesWith(backward.front().addArgument(gradient.getType(), gradient.getLoc()));
  setResults(backward, resultsOf(backward));
}

struct HoistLossGradient : impl::HoistLossGradientBase<HoistLossGradient> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (func::FuncOp body : bodiesOf(symbols)) {
      const auto calls = llvm::to_vector(body.getOps<CallOp>());
      const auto *turn =
          llvm::find_if(calls, [](CallOp call) { return call.getKind() == CallKind::Backward; });
      if (turn != calls.end() && CallOp(*turn).getLayer() == CallOp(turn[-1]).getLayer())
        hoist(turn[-1], *turn, symbols);
    }
  }
};
} // namespace

} // namespace partita

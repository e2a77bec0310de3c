// Splits each backward function in two, so that a schedule can put the weight gradients off.
#include "dialects/Graph/Builder.h"
#include "dialects/Graph/Capture.h"
#include "partita/Partition/Passes.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_SPLITWEIGHTGRADIENTS
#include "partita/Partition/Passes.h.inc"

namespace {
/// The contractions that no result depends on, all that follows from them, and all that only they
/// need.
DenseSet<Operation *> deferrableOps(func::FuncOp backward) {
  DenseSet<Operation *> urgent{backward.front().getTerminator()};
  for (Operation &op : llvm::reverse(backward.front()))
    if (llvm::any_of(op.getUsers(), [&](Operation *user) { return urgent.contains(user); }))
      urgent.insert(&op);

  DenseSet<Operation *> deferred;
  for (Operation &op : backward.getOps())
    if ((isHeavy(&op) && !urgent.contains(&op)) || llvm::any_of(op.getOperands(), [&](Value value) {
          return deferred.contains(value.getDefiningOp());
        }))
      deferred.insert(&op);
  for (Operation &op : llvm::reverse(backward.front()))
    if (!op.use_empty() &&
        llvm::all_of(op.getUsers(), [&](Operation *user) { return deferred.contains(user); }))
      deferred.insert(&op);
  return deferred;
}

/// Whether the value is arithmetic on coordinates and counters, which costs nothing to repeat.
bool isOffset(Value value) {
  Operation *op = value.getDefiningOp();
  return op && rankOf(value) == 0 && !isFloat(value) &&
         (isElementwise(op) || isa<dist::CoordinateOp>(op));
}

/// Returns the new function, or null if there is nothing to put off.
func::FuncOp split(func::FuncOp backward, SymbolTable &symbols) {
  const DenseSet<Operation *> deferred = deferrableOps(backward);
  if (deferred.empty())
    return {};
  func::FuncOp weights =
      declareFunction(symbols, backward.getLoc(), backward.getSymName() + ".weights");
  for (Operation &op : llvm::make_early_inc_range(backward.getOps()))
    if (deferred.contains(&op))
      op.moveBefore(weights.front().getTerminator());
  SmallVector<Value> results = resultsOf(backward);
  results.append(capture(weights, [](Value value) { return isFree(value) || isOffset(value); }));
  setResults(backward, results);
  return weights;
}

struct SplitWeightGradients : impl::SplitWeightGradientsBase<SplitWeightGradients> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (const func::FuncOp body : bodiesOf(symbols))
      splitIn(body, symbols);
  }

  static void splitIn(func::FuncOp model, SymbolTable &symbols) {
    Builder b = Builder::atEnd(model);
    DenseMap<Operation *, func::FuncOp> halves;
    for (CallOp call : llvm::to_vector(model.getOps<CallOp>())) {
      if (call.getKind() != CallKind::Backward)
        continue;
      auto backward = symbols.lookup<func::FuncOp>(call.getCallee());
      if (!halves.contains(backward))
        halves[backward] = split(backward, symbols);
      func::FuncOp weights = halves[backward];
      if (!weights)
        continue;
      const unsigned ownCount = call.getNumResults();
      CallOp widened = replaceCall(call, backward, call.getArguments(),
                                   llvm::to_vector(llvm::seq<int64_t>(ownCount)));
      b.create<CallOp>(TypeRange(), weights.getSymName(), widened.getInstance(),
                       widened.getResults().drop_front(ownCount), CallKind::Weights,
                       widened.getLayer());
    }
  }
};
} // namespace

} // namespace partita

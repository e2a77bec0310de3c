// A greedy choice, by the work that follows a gradient in its function for each of its bytes.
#include "WholeGradients.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

DenseSet<Operation *> chooseWholeGradients(ModuleOp module, int64_t bytes) {
  const SymbolTable symbols(module);
  llvm::MapVector<StateOp, double> cover;
  for (func::FuncOp function : module.getOps<func::FuncOp>()) {
    double following = 0;
    for (Operation &op : llvm::reverse(function.front())) {
      following += isHeavy(&op) ? multiplyAddsOf(&op) : 0;
      if (auto sum = dyn_cast<AccumulateOp>(op); sum && stateOf(sum, symbols).getWeight())
        cover.try_emplace(stateOf(sum, symbols),
                          following / static_cast<double>(bytesOf(sum.getValue().getType())));
    }
  }
  auto order = cover.takeVector();
  llvm::stable_sort(order, llvm::less_second());
  DenseSet<Operation *> whole;
  for (StateOp state : llvm::make_first_range(order)) {
    if (const int64_t size = bytesOf(state.getType()) * state.getMemberCount(); size <= bytes) {
      bytes -= size;
      whole.insert(state);
    }
  }
  return whole;
}

} // namespace partita

// The instances of a block share its values, so the analysis runs until nothing changes.
#include "Origins.h"

#include "dialects/Graph/Capture.h"

using namespace mlir;
using namespace partita::graph;

namespace partita::generation {

Origins::Origins(const SymbolTable &symbols) {
  while (std::exchange(hasChanged, false))
    for (CallOp call : bodyOf(symbols).getOps<CallOp>()) {
      auto block = symbols.lookup<func::FuncOp>(call.getCallee());
      for (auto [outer, inner] : llvm::zip(call.getArguments(), block.getArguments()))
        raise(inner, of(outer));
      if (call.getInstance() == 0)
        follow(block, symbols);
      for (auto [inner, outer] : llvm::zip(resultsOf(block), call.getResults()))
        raise(outer, of(inner));
    }
}

void Origins::follow(func::FuncOp function, const SymbolTable &symbols) {
  for (Operation &op : function.getOps()) {
    Origin origin = Origin::Weights;
    if (StateOp state = isa<LoadOp>(op) ? stateOf(&op, symbols) : nullptr;
        state && state.getKind() == StateKind::Input)
      origin = state.getRole() == Role::Tokens ? Origin::Tokens : Origin::Context;
    for (const Value operand : op.getOperands())
      origin = std::max(origin, of(operand));
    for (const Value result : op.getResults())
      raise(result, origin);
  }
}

void Origins::raise(Value value, Origin origin) {
  if (origin > of(value)) {
    origins[value] = origin;
    hasChanged = true;
  }
}

} // namespace partita::generation

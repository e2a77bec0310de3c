// A chain is sliced from its end: each block is copied for the results that later blocks still
// want.
#include "dialects/Graph/Capture.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

#include <map>

using namespace mlir;

namespace partita::graph {

namespace {
using Places = std::vector<unsigned>;

/// A block that has only some of another's arguments and results.
struct Slice {
  func::FuncOp function;
  Places arguments, results;
};

Slice sliceBlock(func::FuncOp block, const Places &results, function_ref<bool(Operation *)> keeps) {
  Slice slice{block.clone(), {}, results};
  for (Operation &op : llvm::make_early_inc_range(slice.function.front().without_terminator()))
    if (op.getNumResults() == 0 && !keeps(&op))
      op.erase();
  setResults(slice.function, llvm::map_to_vector(results, [&](unsigned place) {
               return resultsOf(slice.function)[place];
             }));
  eraseDeadOps(slice.function);
  for (const BlockArgument argument : slice.function.getArguments())
    if (!argument.use_empty())
      slice.arguments.push_back(argument.getArgNumber());
  slice.function.front().eraseArguments([](BlockArgument each) { return each.use_empty(); });
  setResults(slice.function, resultsOf(slice.function));
  return slice;
}
} // namespace

func::FuncOp sliceChain(func::FuncOp chain, const Twine &suffix, SymbolTable &symbols,
                        function_ref<bool(Operation *)> keeps) {
  const auto calls = llvm::to_vector(chain.getOps<CallOp>());
  std::map<std::pair<StringRef, Places>, Slice> slices;
  SmallVector<Slice> backwards;
  DenseSet<Value> wanted;
  for (CallOp call : llvm::reverse(calls)) {
    Places results;
    for (const OpResult result : call.getResults())
      if (wanted.contains(result))
        results.push_back(result.getResultNumber());
    Slice &slice = slices[{call.getCallee(), results}];
    if (!slice.function) {
      slice = sliceBlock(symbols.lookup<func::FuncOp>(call.getCallee()), results, keeps);
      slice.function.setSymName((call.getCallee() + "." + suffix).str());
      symbols.insert(slice.function);
    }
    for (const unsigned place : slice.arguments)
      wanted.insert(call.getArguments()[place]);
    backwards.push_back(slice);
  }

  func::FuncOp copy = declareFunction(symbols, chain.getLoc(), chain.getSymName() + "." + suffix);
  copy.setPublic();
  OpBuilder b(copy.front().getTerminator());
  IRMapping values;
  for (CallOp call : calls) {
    Slice slice = backwards.pop_back_val();
    const auto arguments = llvm::map_to_vector(
        slice.arguments, [&](unsigned place) { return values.lookup(call.getArguments()[place]); });
    auto own = b.create<CallOp>(call.getLoc(), slice.function.getResultTypes(),
                                slice.function.getSymName(), call.getInstance(), arguments,
                                call.getKind(), call.getLayer());
    for (const auto [place, result] : llvm::zip(slice.results, own.getResults()))
      values.map(call.getResult(place), result);
  }
  return copy;
}

void eraseChain(func::FuncOp chain, SymbolTable &symbols) {
  llvm::SetVector<Operation *> functions;
  for (CallOp call : chain.getOps<CallOp>())
    functions.insert(symbols.lookup(call.getCallee()));
  functions.insert(chain);
  for (Operation *function : functions)
    symbols.erase(function);
}

} // namespace partita::graph

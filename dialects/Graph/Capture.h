// Moving work between functions, which outlining, differentiation and recompute all do.
#pragma once

#include "dialects/Graph/Graph.h"

namespace partita::graph {

/// Adds an empty private function with no arguments to the module, with `name` made unique.
mlir::func::FuncOp declareFunction(mlir::SymbolTable &symbols, mlir::Location location,
                                   const llvm::Twine &name);

/// Adds an entry with no parts, after the others.
EntryOp declareEntry(mlir::SymbolTable &symbols, EntryKind kind);

/// A part of the main entry. One that has to be created goes to every entry that lacks it.
mlir::func::FuncOp entryFunction(mlir::SymbolTable &symbols, EntryPart part);

/// The bodies of all entries, each once.
llvm::SmallVector<mlir::func::FuncOp> bodiesOf(const mlir::SymbolTable &symbols);

/// Makes `function` return `results`, and gives it the type that its body now has.
void setResults(mlir::func::FuncOp function, mlir::ValueRange results);
inline mlir::OperandRange resultsOf(mlir::func::FuncOp function) {
  return function.front().getTerminator()->getOperands();
}

/// Cuts the ties of `function` to values of other functions. An op that `shouldClone` accepts is
/// copied in. Any other value becomes a further argument; those values are returned in order.
llvm::SmallVector<mlir::Value> capture(mlir::func::FuncOp function,
                                       llvm::function_ref<bool(mlir::Value)> shouldClone);

/// Whether a function can have the value again for nothing: constants, loads, sequences and views.
bool isFree(mlir::Value value);

/// Erases the ops whose results nothing uses.
void eraseDeadOps(mlir::func::FuncOp function);

/// Replaces a call by one with other arguments, and its callee's present results. `oldResults[i]`
/// is the new place of result i, or negative if it is gone.
CallOp replaceCall(CallOp call, mlir::func::FuncOp callee, mlir::ValueRange arguments,
                   llvm::ArrayRef<int64_t> oldResults);

/// A copy of a chain of forward calls that computes only what the writes that it `keeps` need. Each
/// layer still has its call, so that all entries can be cut into the same stages.
mlir::func::FuncOp sliceChain(mlir::func::FuncOp chain, const llvm::Twine &suffix,
                              mlir::SymbolTable &symbols,
                              llvm::function_ref<bool(mlir::Operation *)> keeps);
/// Erases a chain, and its blocks.
void eraseChain(mlir::func::FuncOp chain, mlir::SymbolTable &symbols);

llvm::SmallVector<CallOp> callsOf(mlir::func::FuncOp function);
/// The call before this one in its function, or else itself.
mlir::Operation *previousCall(mlir::Operation *call);

} // namespace partita::graph

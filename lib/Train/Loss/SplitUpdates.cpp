// The updates share one chain of layers, so that a plan cuts all of them into the same stages.
#include "dialects/Graph/Builder.h"
#include "dialects/Graph/Capture.h"
#include "partita/Train/Passes.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_SPLITUPDATES
#include "partita/Train/Passes.h.inc"

namespace {
void stopOtherGradients(func::FuncOp chain, IntegerAttr turn, const SymbolTable &symbols) {
  llvm::SetVector<func::FuncOp> blocks;
  for (CallOp call : chain.getOps<CallOp>())
    blocks.insert(symbols.lookup<func::FuncOp>(call.getCallee()));
  for (func::FuncOp block : blocks)
    for (LoadOp load : block.getOps<LoadOp>()) {
      StateOp state = stateOf(load, symbols);
      if (state.getKind() != StateKind::Weight || attr::turn(state) == turn)
        continue;
      auto stop = Builder::after(load).create<StopGradientOp>(load);
      load.getResult().replaceAllUsesExcept(stop, stop);
    }
}

struct SplitUpdates : impl::SplitUpdatesBase<SplitUpdates> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    const func::FuncOp all = bodyOf(symbols);
    EntryOp entry = mainEntryOf(getOperation());
    for (StateOp loss : statesOf(getOperation(), StateKind::Accumulator)) {
      const IntegerAttr turn = attr::turn(loss);
      if (loss.getRole() != Role::LossSum || !turn)
        continue;
      const bool isFirst = turn.getInt() == 0;
      const std::string suffix = "update" + std::to_string(turn.getInt());
      const func::FuncOp own = sliceChain(all, suffix, symbols, [&](Operation *write) {
        return attr::turn(write) ? attr::turn(write) == turn : isFirst;
      });
      stopOtherGradients(own, turn, symbols);
      if (!isFirst) {
        const auto next = std::next(entry->getIterator());
        entry = entry.clone();
        entry.setSymName("train." + suffix);
        symbols.insert(entry, next);
      }
      attr::turn.set(entry, turn);
      entry.setFunction(EntryPart::Body, own);
      for (EntryOp other : getOperation().getOps<EntryOp>())
        if (isFirst && other.getKind() == EntryKind::Evaluate)
          other.setFunction(EntryPart::Body, own);
    }
    if (bodyOf(symbols) != all)
      eraseChain(all, symbols);
  }
};
} // namespace

} // namespace partita

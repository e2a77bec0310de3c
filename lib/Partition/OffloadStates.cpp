// Chooses the states that lie outside the device's memory.
#include "partita/Partition/Passes.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_OFFLOADSTATES
#include "partita/Partition/Passes.h.inc"

namespace {
struct OffloadStates : impl::OffloadStatesBase<OffloadStates> {
  using Base::Base;

  [[nodiscard]] bool leaves(StateOp state) const {
    if (llvm::is_contained({StateKind::Optimizer, StateKind::Accumulator}, state.getKind()))
      return toDisk && state.getWeight();
    return llvm::is_contained({StateKind::Weight, StateKind::Frozen, StateKind::Copy},
                              state.getKind());
  }

  void runOnOperation() override {
    if (toDisk)
      dist::attr::onDisk.set(getOperation());
    for (StateOp state : getOperation().getOps<StateOp>())
      if (leaves(state) && state.getStoredShape().size() > 1)
        dist::attr::offloaded.set(state);
  }
};
} // namespace

} // namespace partita

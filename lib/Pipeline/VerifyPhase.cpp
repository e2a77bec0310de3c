// What each phase promises the next.
#include "dialects/Exec/Exec.h"
#include "partita/Pipeline/Pipeline.h"

#include "mlir/IR/Verifier.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_VERIFYPHASE
#include "partita/Pipeline/Passes.h.inc"

namespace {
bool isOf(Operation *op, auto... dialects) {
  return ((op->getName().getDialectNamespace() == dialects) || ...);
}

/// Each of these says what is wrong with an op, or gives null.
const char *judgeUnoutlined(Operation *op, Phase ended) {
  if (isa<CallOp>(op) && cast<CallOp>(op).getKind() != CallKind::Step)
    return "calls a block before any has been outlined";
  auto state = dyn_cast<StateOp>(op);
  if (state && state.getWeight())
    return "belongs to a weight, though nothing has been differentiated";
  auto entry = dyn_cast<EntryOp>(op);
  if (!entry || entry.getKind() != EntryKind::Train)
    return nullptr;
  if (ended == Phase::Import)
    return "trains, though no loss has been added";
  return stateWith(op->getParentOp(), Role::LossSum) ? nullptr : "trains without a loss";
}

const char *judgeStep(Operation *op, Phase ended) {
  if (isa<SoftmaxOp, NormOp, CrossEntropyOp, LogisticOp, StopGradientOp, AcrossSamplesOp>(op) ||
      attr::indexCheck(op))
    return "has not been decomposed";
  if (ended >= Phase::Shard &&
      (isa<dist::ReshardOp>(op) || dist::attr::placements(op) || dist::attr::axis(op)))
    return "belongs to an axis that has not been lowered";
  if (ended >= Phase::Stage)
    return isa<MomentumOp>(op) ? "has not been compressed" : nullptr;
  auto caller = dyn_cast_if_present<func::FuncOp>(op->getParentOp());
  if (caller && caller.isPublic() && !isa<CallOp, FinalizeOp, func::ReturnOp>(op))
    return "stands in an entry, and not in a block";
  auto entry = dyn_cast<EntryOp>(op);
  return entry && entry.getKind() == EntryKind::Train &&
                 !(entry.getOptimizer() && entry.getEpilogue())
             ? "trains without an optimizer"
             : nullptr;
}

const char *judgeEntry(EntryOp entry, Phase ended) {
  if (ended < Phase::Stage)
    return entry.getBody() ? nullptr : "has no body";
  if (entry.getCount() || entry.getPrologue() || entry.getBody() || entry.getEpilogue())
    return "still has its parts";
  const auto ranks =
      llvm::seq<uint64_t>(dist::axisSize(entry->getParentOfType<ModuleOp>(), dist::pipelineAxis));
  if (!std::ranges::equal(dist::schedulesOf(entry), llvm::to_vector(ranks), {},
                          &dist::ScheduleOp::getPipelineRank))
    return "needs one schedule for each pipeline rank";
  const size_t arenas = llvm::range_size(entry->getBlock()->getOps<exec::ArenaOp>());
  return ended == Phase::Schedule && arenas != ranks.size()
             ? "needs one arena for each pipeline rank"
             : nullptr;
}

const char *judgeScheduled(Operation *op) {
  if (llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>) ||
      (isOf(op, "graph") && !isa<EntryOp, StateOp, Nf4Op>(op)))
    return "has not been lowered to buffers";
  auto alloc = dyn_cast<exec::AllocOp>(op);
  return alloc && !alloc.getOffset() && !alloc->use_empty() ? "has no place in the arena" : nullptr;
}

const char *judge(Operation *op, Phase ended) {
  if ((ended < Phase::Shard && isOf(op, "dist")) || (ended < Phase::Schedule && isOf(op, "exec")))
    return "belongs to a later phase";
  if (const char *fault = isa<EntryOp>(op) ? judgeEntry(cast<EntryOp>(op), ended) : nullptr)
    return fault;
  return ended < Phase::Train      ? judgeUnoutlined(op, ended)
         : ended < Phase::Schedule ? judgeStep(op, ended)
                                   : judgeScheduled(op);
}

struct VerifyPhase : impl::VerifyPhaseBase<VerifyPhase> {
  using Base::Base;

  void runOnOperation() override {
    const auto check = [&](Operation *op) -> WalkResult {
      const char *fault =
          op == getOperation() && !mainEntryOf(op) ? "has no entry" : judge(op, ended);
      if (!fault)
        return success();
      return op->emitOpError(fault)
             << ", after the phase '" << runtime::enumName<Phase>(ended) << "'";
    };
    if (failed(verify(getOperation())) ||
        getOperation().walk<WalkOrder::PreOrder>(check).wasInterrupted())
      return signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace

} // namespace partita

// Works out which pipeline ranks hold each weight, and gives them its part of the epilogue.
#include "Stages.h"
#include "dialects/Graph/Builder.h"
#include "dialects/Graph/Capture.h"

#include "mlir/IR/IRMapping.h"

#include <set>

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
/// A state, and one of its members.
using Member = std::pair<Operation *, int64_t>;
using Ranks = std::set<int64_t>;

class EpilogueDivider {
public:
  /// Adds this entry's ranks to `holders`.
  EpilogueDivider(Stages &stages, DenseMap<Member, Ranks> &holders, SymbolTable &symbols)
      : stages(stages), holders(holders), symbols(symbols) {
    for (auto &[action, stage] : stages.functions)
      for (const CallOp call : stage.function.getOps<CallOp>())
        record(call, {stages.shape.rankOf(action.second)});
  }

  void divide() {
    stages.epilogues.resize(stages.shape.ranks);
    func::FuncOp whole = stages.entry.getFunction(EntryPart::Epilogue, symbols);
    if (!whole)
      return;
    for (const int64_t rank : llvm::seq(stages.shape.ranks)) {
      stages.epilogues[rank] =
          declareFunction(symbols, whole.getLoc(), "rank" + Twine(rank) + "." + whole.getSymName());
      stages.epilogues[rank].setPublic();
      dist::setTask(stages.epilogues[rank], runtime::Task::Epilogue);
      all.insert(rank);
    }
    std::vector<IRMapping> values(stages.shape.ranks);
    for (Operation &op : whole.front().without_terminator()) {
      if (auto finalize = dyn_cast<FinalizeOp>(op)) {
        place(finalize);
        continue;
      }
      // A call that is handed a value runs where that was made.
      const Ranks ranks = op.getNumOperands() > 0 ? makers.at(op.getOperand(0).getDefiningOp())
                                                  : ranksFor(cast<CallOp>(op));
      makers[&op] = ranks;
      record(cast<CallOp>(op), ranks);
      for (const int64_t rank : ranks)
        Builder::atEnd(stages.epilogues[rank]).clone(op, values[rank]);
    }
    stages.entry.setFunction(EntryPart::Epilogue, nullptr);
    if (llvm::none_of(whole->getBlock()->getOps<EntryOp>(),
                      [&](EntryOp other) { return other.getEpilogue() == whole.getSymName(); }))
      symbols.erase(whole);
  }

private:
  void forEachAccess(CallOp call, function_ref<void(Operation *, StateOp, int64_t)> visit) {
    for (StateAccessOp access :
         symbols.lookup<func::FuncOp>(call.getCallee()).getOps<StateAccessOp>()) {
      StateOp state = stateOf(access, symbols);
      visit(access, state,
            state.getMemberFor(static_cast<int64_t>(call.getInstance()), access.getMember()));
    }
  }

  /// Null if the state belongs to no weight.
  Operation *weightOf(StateOp state) {
    if (state.getWeight())
      return symbols.lookup(state.getWeightAttr().getAttr());
    return llvm::is_contained({StateKind::Weight, StateKind::Statistic}, state.getKind()) ? state
                                                                                          : nullptr;
  }

  void record(CallOp call, const Ranks &ranks) {
    forEachAccess(call, [&](Operation *access, StateOp state, int64_t member) {
      if (Operation *weight = weightOf(state))
        holders[{weight, member}].insert(ranks.begin(), ranks.end());
      if (isa<AccumulateOp>(access)) {
        contributors[{state, member}].insert(ranks.begin(), ranks.end());
        writers[{state, member}].push_back(call);
      }
    });
  }

  /// Work on a weight is done by all who hold it, but only one of them adds it to a sum. Other work
  /// is done wherever the sums that it reads are known.
  Ranks ranksFor(CallOp call) {
    Ranks ranks = all;
    bool hasWeight = false;
    bool adds = false;
    forEachAccess(call, [&](Operation *access, StateOp state, int64_t member) {
      adds |= isa<AccumulateOp>(access);
      if (Operation *weight = weightOf(state)) {
        hasWeight = true;
        ranks = holders[{weight, member}];
      } else if (!hasWeight && isa<LoadOp>(access) && contributors.contains({state, member})) {
        ranks = contributors[{state, member}];
      }
    });
    return hasWeight && adds ? Ranks{*ranks.begin()} : ranks;
  }

  void place(FinalizeOp finalize) {
    StateOp state = stateOf(finalize, symbols);
    const Member member{state, finalize.getMember().value_or(0)};
    Operation *weight = weightOf(state);
    const Ranks ranks = weight ? holders[{weight, member.second}] : contributors[member];

    const ArrayRef<CallOp> calls = writers[member];
    if (weight && ranks.size() == 1 && !calls.empty() && !dist::attr::offloaded(state) &&
        llvm::all_equal(llvm::map_range(calls, [](CallOp call) { return call->getBlock(); }))) {
      OpBuilder b(finalize.getContext());
      b.setInsertionPointAfter(calls.back());
      cast<FinalizeOp>(b.clone(*finalize)).setLastMicroBatch(true);
      return;
    }
    for (const int64_t rank : ranks) {
      Builder b = Builder::atEnd(stages.epilogues[rank]);
      if (!contributors[member].contains(rank))
        b.create<AccumulateOp>(b.splat(state.getTensorType(), 0), state.getSymName(),
                               finalize.getMemberAttr());
      auto copy = cast<FinalizeOp>(b.clone(*finalize));
      if (ranks.size() > 1)
        copy.setPipelineRanks(llvm::to_vector(ranks));
    }
  }

  Stages &stages;
  /// By weight. A rank that reads one in any entry takes part in its update.
  DenseMap<Member, Ranks> &holders;
  SymbolTable &symbols;
  Ranks all;
  /// By call.
  DenseMap<Operation *, Ranks> makers;
  /// By accumulator.
  DenseMap<Member, Ranks> contributors;
  DenseMap<Member, SmallVector<CallOp, 1>> writers;
};
} // namespace

LogicalResult divideEpilogues(MutableArrayRef<Stages> entries, SymbolTable &symbols) {
  DenseMap<Member, Ranks> holders;
  std::vector<EpilogueDivider> dividers;
  for (Stages &stages : entries)
    dividers.emplace_back(stages, holders, symbols);
  for (const auto &[member, ranks] : holders)
    if (auto state = cast<StateOp>(member.first);
        state.getKind() == StateKind::Statistic && ranks.size() > 1)
      return emitError(state.getLoc())
             << "--strategy: two stages would each move the running statistic '"
             << state.getMemberName(member.second) << "', as its layer runs twice; give pp=1";
  for (EpilogueDivider &divider : dividers)
    divider.divide();
  return success();
}

} // namespace partita

// Turns each segment of the model into a function, and equal neighbours into instances of one.
#include "Segments.h"
#include "dialects/Graph/Capture.h"
#include "partita/Normalize/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_OUTLINEBLOCKS
#include "partita/Normalize/Passes.h.inc"

namespace {
/// What is carried after a segment. A value that passes through keeps its place, and new ones fill
/// the vacated places, so that every instance of a block has the same signature.
SmallVector<Value> carriedAfter(const Segment &segment, SmallVector<Value> carried,
                                const Spine &spine) {
  for (Value &value : carried)
    if (spine.lastUseOf(value) < segment.end)
      value = nullptr;
  for (Operation *op : ArrayRef(spine.ops).slice(segment.begin, segment.end - segment.begin)) {
    for (const Value result : op->getResults()) {
      if (spine.lastUseOf(result) < segment.end)
        continue;
      auto *vacant = llvm::find(carried, Value());
      (vacant == carried.end() ? carried.emplace_back() : *vacant) = result;
    }
  }
  llvm::erase(carried, Value());
  return carried;
}

func::FuncOp outline(const Segment &segment, ValueRange before, ValueRange after,
                     const Spine &spine, SymbolTable &symbols) {
  func::FuncOp function = declareFunction(symbols, spine.ops[segment.begin]->getLoc(),
                                          segment.repeats ? "block" : "part");
  IRMapping mapping;
  for (const Value value : before)
    mapping.map(value, function.front().addArgument(value.getType(), value.getLoc()));
  OpBuilder builder(function.front().getTerminator());
  for (const unsigned position : llvm::seq(segment.begin, segment.end))
    builder.clone(*spine.ops[position], mapping);
  setResults(function,
             llvm::map_to_vector(after, [&](Value value) { return mapping.lookup(value); }));
  capture(function, [](Value) { return true; });
  return function;
}

/// Merges neighbours that differ only in their weights and per-instance numbers.
class InstanceMerger {
public:
  InstanceMerger(ArrayRef<Segment> segments, ArrayRef<func::FuncOp> functions, SymbolTable &symbols)
      : functions(functions), symbols(symbols), continues(functions.size() + 1) {
    for (const size_t layer : llvm::seq<size_t>(1, functions.size()))
      continues[layer] = segments[layer].repeats && isAlike(functions[layer - 1], functions[layer]);
    while (partWhereUsesDisagree()) {
    }
  }

  [[nodiscard]] bool isFurtherInstance(size_t layer) const { return continues[layer]; }

  /// Makes `next` one more instance of `block`, and erases it.
  void absorb(func::FuncOp block, func::FuncOp next) {
    for (auto [mine, theirs] : llvm::zip(block.getOps(), next.getOps())) {
      if (auto number = dyn_cast<PerInstanceOp>(mine)) {
        Shape values(number.getValues());
        llvm::append_range(values, cast<PerInstanceOp>(theirs).getValues());
        number.setValues(values);
      } else if (isa<LoadOp>(mine) && stateOf(&mine, symbols) != stateOf(&theirs, symbols) &&
                 absorbed.insert(stateOf(&theirs, symbols))) {
        StateOp state = stateOf(&mine, symbols);
        auto names = llvm::to_vector(state.getNames());
        names.push_back(stateOf(&theirs, symbols).getNames()[0]);
        state.setNamesAttr(ArrayAttr::get(block.getContext(), names));
      }
    }
    symbols.erase(next);
  }

  /// The states that have become members of others.
  llvm::SetVector<StateOp> absorbed;

private:
  [[nodiscard]] bool isAlike(func::FuncOp block, func::FuncOp next) const {
    if (block.getFunctionType() != next.getFunctionType() ||
        block.front().getOperations().size() != next.front().getOperations().size())
      return false;
    IRMapping same;
    same.map(block.getArguments(), next.getArguments());
    for (auto [mine, theirs] : llvm::zip(block.getOps(), next.getOps())) {
      if (mine.getName() != theirs.getName() ||
          !llvm::equal(mine.getResultTypes(), theirs.getResultTypes()) ||
          !llvm::equal(
              llvm::map_range(mine.getOperands(), [&](Value value) { return same.lookup(value); }),
              theirs.getOperands()))
        return false;
      if (isa<StateAccessOp>(mine)
              ? attr::turn(&mine) != attr::turn(&theirs) ||
                    !isAlike(stateOf(&mine, symbols), stateOf(&theirs, symbols))
              : !isa<PerInstanceOp>(mine) && mine.getAttrDictionary() != theirs.getAttrDictionary())
        return false;
      same.map(mine.getResults(), theirs.getResults());
    }
    return true;
  }

  static bool isAlike(StateOp state, StateOp next) {
    return state == next ||
           (state.getKind() == next.getKind() && state.getRole() == next.getRole() &&
            attr::turn(state) == attr::turn(next) &&
            state.getEncodingAttr() == next.getEncodingAttr() &&
            state.getStoredShape() == next.getStoredShape() &&
            llvm::is_contained({StateKind::Weight, StateKind::Frozen, StateKind::Statistic},
                               state.getKind()));
  }

  /// Calls `visit` with the state of each access in a layer, and the one that takes its place in a
  /// neighbouring instance. That is null if there is no such instance, or if it shares the state.
  void forEachAccess(size_t layer, bool forwards,
                     function_ref<void(StateOp, StateOp)> visit) const {
    const size_t other = !continues[layer + forwards] ? layer : forwards ? layer + 1 : layer - 1;
    for (auto [mine, theirs] : llvm::zip(func::FuncOp(functions[layer]).getOps<StateAccessOp>(),
                                         func::FuncOp(functions[other]).getOps<StateAccessOp>())) {
      const StateOp own = stateOf(mine, symbols), neighbour = stateOf(theirs, symbols);
      visit(own, own == neighbour ? nullptr : neighbour);
    }
  }

  /// A model may run the same layers twice. A state can be the member after another only if it
  /// follows that one wherever either is used. Returns whether any instances were parted.
  bool partWhereUsesDisagree() {
    bool hasParted = false;
    for (const bool forwards : {true, false}) {
      DenseMap<Operation *, llvm::SmallDenseSet<Operation *, 2>> neighbours;
      for (const size_t layer : llvm::seq(functions.size()))
        forEachAccess(layer, forwards,
                      [&](StateOp own, StateOp other) { neighbours[own].insert(other); });
      for (const size_t layer : llvm::seq(functions.size()))
        forEachAccess(layer, forwards, [&](StateOp own, StateOp other) {
          if (other && neighbours[own].size() > 1) {
            continues[layer + forwards] = false;
            hasParted = true;
          }
        });
    }
    return hasParted;
  }

  ArrayRef<func::FuncOp> functions;
  SymbolTable &symbols;
  /// For each layer, whether it is an instance of the same block as the one before.
  SmallVector<bool> continues;
};

struct OutlineBlocks : impl::OutlineBlocksBase<OutlineBlocks> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    auto model = entryFunction(symbols, EntryPart::Body);
    if (!model || model.isExternal() || model.getNumArguments() + model.getNumResults() > 0) {
      getOperation().emitError("expected a function @model with no arguments or results");
      return signalPassFailure();
    }
    const Spine spine(model, symbols);
    const SmallVector<Segment> segments = findSegments(spine, stages);

    SmallVector<func::FuncOp> functions;
    SmallVector<Value> carried;
    for (const Segment &segment : segments) {
      SmallVector<Value> after = carriedAfter(segment, carried, spine);
      functions.push_back(outline(segment, carried, after, spine, symbols));
      carried = std::move(after);
    }
    while (Operation *last = model.front().getTerminator()->getPrevNode())
      last->erase();

    InstanceMerger merger(segments, functions, symbols);
    OpBuilder builder(model.front().getTerminator());
    func::FuncOp block;
    int64_t count = 0;
    for (auto [layer, function] : llvm::enumerate(functions)) {
      if (merger.isFurtherInstance(layer)) {
        merger.absorb(block, function);
      } else {
        block = function;
        count = 0;
      }
      carried = builder
                    .create<CallOp>(block.getLoc(), block.getResultTypes(), block.getSymName(),
                                    count++, carried, CallKind::Forward, layer)
                    .getResults();
    }
    for (const StateOp state : merger.absorbed)
      symbols.erase(state);
  }
};
} // namespace

} // namespace partita

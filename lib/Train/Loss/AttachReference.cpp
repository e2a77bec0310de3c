// The reference runs first, so that none of the model's activations wait for it. Its head runs
// last, beside the loss, so that only narrow values wait for the model.
#include "dialects/Graph/Builder.h"
#include "dialects/Graph/Capture.h"
#include "partita/Train/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringMap.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
class Attachment {
public:
  Attachment(ModuleOp module, ModuleOp frozen, StringRef prefix)
      : symbols(module), theirs(frozen), prefix(prefix),
        reference(stateWith(module, Role::Reference)) {
    for (StateOp state : module.getOps<StateOp>())
      if (state.getKind() == StateKind::Input)
        inputs[state.getMemberName()] = state;
      else if (llvm::is_contained({StateKind::Weight, StateKind::Frozen, StateKind::Statistic},
                                  state.getKind()))
        stored[state.getMemberName()] = state;
  }

  LogicalResult run() {
    func::FuncOp model = bodyOf(symbols);
    StoreOp answer = findAnswer();
    if (failed(checkPorts(stateOf(answer, theirs))))
      return failure();
    LoadOp use = *llvm::find_if(model.getOps<LoadOp>(),
                                [&](LoadOp load) { return stateOf(load, symbols) == reference; });
    Builder early = Builder::before(&model.front().front()), late = Builder::before(use);
    const DenseSet<Operation *> head = findHead(answer.getValue());
    for (Operation &op : bodyOf(theirs).getOps()) {
      Builder &b = head.contains(&op) ? late : early;
      b.setLoc(prefix.empty() ? op.getLoc()
                              : NameLoc::get(b.getStringAttr(prefix + nodeNameOf(op.getLoc()))));
      if (auto load = dyn_cast<LoadOp>(op))
        values.map(load, read(b, stateOf(load, theirs)));
      else if (op.getNumResults() > 0)
        b.clone(op, values)->setLoc(b.getLoc());
    }
    const Value result = values.lookup(answer.getValue());
    use.replaceAllUsesWith(late.cast(late.reshape(result, shapeOf(use)), elementTypeOf(use)));
    eraseDeadOps(model);
    symbols.erase(reference);
    return success();
  }

private:
  /// The output that has the name of the trained one, or else the first.
  StoreOp findAnswer() {
    const auto stores = llvm::to_vector(bodyOf(theirs).getOps<StoreOp>());
    const auto *named = llvm::find_if(stores, [&](StoreOp store) {
      return stateOf(store, theirs).getNames() == reference.getNames();
    });
    return named == stores.end() ? stores.front() : *named;
  }

  LogicalResult checkPorts(StateOp answer) {
    const auto refuse = [&] { return emitError(answer.getLoc(), "--teacher: "); };
    const auto compare = [&](StateOp teacher, StateOp own) -> LogicalResult {
      if (teacher.getStoredShape() == own.getStoredShape())
        return success();
      return refuse() << "its '" << teacher.getMemberName() << "' has the shape ["
                      << teacher.getStoredShape() << "], and the model's [" << own.getStoredShape()
                      << "]";
    };
    const SmallVector<StateOp> taken = statesOf(cast<ModuleOp>(theirs.getOp()), StateKind::Input);
    for (StateOp input : taken) {
      if (!inputs.contains(input.getMemberName()))
        return refuse() << "it takes '" << input.getMemberName() << "', and the model does not";
      if (failed(compare(input, inputs[input.getMemberName()])))
        return failure();
    }
    if (inputs.contains("attention_mask") && llvm::none_of(taken, [](StateOp input) {
          return input.getMemberName() == "attention_mask";
        }))
      return refuse()
             << "it takes no 'attention_mask', and would see padding that the model does not";
    return compare(answer, reference);
  }

  /// The last matmul that the answer comes from, and all that follows it.
  static DenseSet<Operation *> findHead(Value answer) {
    DenseSet<Operation *> head;
    Operation *last = answer.getDefiningOp();
    while (last && !isMatmul(last))
      last = last->getPrevNode();
    for (Operation *op = last; op; op = op->getNextNode())
      head.insert(op);
    return head;
  }

  Value read(Builder &b, StateOp state) {
    if (state.getKind() != StateKind::Input)
      return b.load(holderOf(state));
    StateOp own = inputs[state.getMemberName()];
    if (const std::optional<uint64_t> limit = state.getIndexLimit())
      own.setIndexLimit(std::min(*limit, own.getIndexLimit().value_or(*limit)));
    const RankedTensorType type = state.getTensorType();
    return b.cast(b.reshape(b.load(own), type.getShape()), type.getElementType());
  }

  StateOp holderOf(StateOp state) {
    StateOp &holder = holders[state];
    if (holder)
      return holder;
    const std::string name = (prefix + state.getMemberName()).str();
    StateOp own = stored.lookup(name);
    if (own && own.getKind() == StateKind::Frozen)
      return holder = own;
    holder = Builder::declare(symbols, state.getLoc(), ("reference_" + state.getSymName()).str(),
                              StateKind::Frozen, state.getTensorType(),
                              mlir::Builder(state.getContext()).getStrArrayAttr({name}));
    holder.setIsConstant(state.getIsConstant());
    if (own)
      holder.setRole(Role::Initial);
    return holder;
  }

  SymbolTable symbols, theirs;
  StringRef prefix;
  StateOp reference;
  /// The model's own states, by their names in files.
  llvm::StringMap<StateOp> inputs, stored;
  DenseMap<Operation *, StateOp> holders;
  IRMapping values;
};

/// Work that the two models shared would make their first layers unlike the others.
void hideInputs(ModuleOp frozen) {
  const SymbolTable symbols(frozen);
  for (Operation &op : bodyOf(symbols).getOps()) {
    auto load = dyn_cast<LoadOp>(op);
    if (!load || stateOf(load, symbols).getKind() != StateKind::Input)
      continue;
    auto hidden = Builder::after(load).create<StopGradientOp>(load);
    load.getResult().replaceAllUsesExcept(hidden, hidden);
  }
}
} // namespace

LogicalResult attachReference(ModuleOp module, ModuleOp frozen, StringRef prefix) {
  hideInputs(frozen);
  return Attachment(module, frozen, prefix).run();
}

} // namespace partita

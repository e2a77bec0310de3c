// Splits each update into what the device sends, what the host computes, and what comes back.
#include "dialects/Graph/Builder.h"
#include "dialects/Graph/Capture.h"
#include "partita/Partition/Passes.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_OFFLOADOPTIMIZER
#include "partita/Partition/Passes.h.inc"

namespace {
struct Parts {
  func::FuncOp send, host, receive;
};

class UpdateSplitter {
public:
  UpdateSplitter(func::FuncOp update, StateOp moment, SymbolTable &symbols)
      : update(update), moment(moment), symbols(symbols),
        parts{declareFunction(symbols, update.getLoc(), update.getSymName() + ".send"),
              declareFunction(symbols, update.getLoc(), update.getSymName() + ".host"), update} {
    dist::attr::offloaded.set(parts.host);
  }

  Parts run() {
    for (Operation &op : llvm::make_early_inc_range(update.getOps())) {
      const bool readsHost =
          llvm::any_of(op.getOperands(), [&](Value value) { return isOnHost(value); });
      if (isa<StateAccessOp>(op) && dist::attr::offloaded(stateOf(&op, symbols)))
        moveAccess(&op, readsHost);
      else if (readsHost && isElementwise(&op))
        op.moveBefore(parts.host.front().getTerminator());
      else
        for (OpOperand &operand : op.getOpOperands())
          if (isOnHost(operand.get()))
            operand.set(bringBack(operand.get(), &op));
    }
    sendOperands();
    eraseDeadOps(update);
    return parts;
  }

private:
  [[nodiscard]] bool isOnHost(Value value) const {
    return value.getDefiningOp()->getParentOp() == parts.host;
  }

  /// Each instance has its own, so that no copy has to wait for an earlier one's reader.
  StateOp declareStaging(Value value) {
    StateOp staging =
        Builder::declare(symbols, value.getLoc(), (update.getSymName() + ".staged").str(),
                         StateKind::Scratch, typeOf(value), moment.getNames());
    dist::attr::offloaded.set(staging);
    return staging;
  }

  void moveAccess(Operation *access, bool readsHost) {
    if (isa<LoadOp>(access) || readsHost)
      return access->moveBefore(parts.host.front().getTerminator());
    auto store = cast<StoreOp>(access);
    Builder::before(store).create<dist::ToHostOp>(store.getValue(), store.getStateAttr(), nullptr);
    store.erase();
  }

  /// The host also narrows a new weight to the type that computes, which halves its way back.
  Value bringBack(Value value, Operation *user) {
    Value &back = broughtBack[value];
    if (!back) {
      StateOp staging = declareStaging(value);
      Builder::atEnd(parts.host).store(value, staging);
      back = Builder::before(user).create<dist::FromHostOp>(value.getType(), staging.getSymName(),
                                                            nullptr);
    }
    return back;
  }

  /// The host's one kernel does all elementwise work of the weight's shape, and makes its own
  /// masks.
  static bool hostComputes(Value value) {
    Operation *op = value.getDefiningOp();
    if (isa<arith::ConstantOp, BroadcastOp, IotaOp, RandomOp, dist::CoordinateOp>(op))
      return true;
    return isElementwise(op) && (!isFloat(value) || rankOf(value) > 0);
  }

  void sendOperands() {
    Block &body = parts.host.front();
    const SmallVector<Value> needed = capture(parts.host, hostComputes);
    for (auto [value, argument] : llvm::zip(needed, body.getArguments())) {
      StateOp staging = declareStaging(value);
      Builder::atEnd(parts.send).create<dist::ToHostOp>(value, staging.getSymName(), nullptr);
      argument.replaceAllUsesWith(Builder::before(&body.front()).load(staging));
    }
    body.eraseArguments(0, needed.size());
    setResults(parts.host, {});
    capture(parts.send, [](Value) { return true; });
  }

  func::FuncOp update;
  StateOp moment;
  SymbolTable &symbols;
  Parts parts;
  DenseMap<Value, Value> broughtBack;
};

struct OffloadOptimizer : impl::OffloadOptimizerBase<OffloadOptimizer> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    llvm::MapVector<func::FuncOp, StateOp> updates;
    getOperation().walk([&](StoreOp store) {
      if (StateOp state = stateOf(store, symbols);
          state.getKind() == StateKind::Optimizer && state.getWeight())
        updates.try_emplace(store->getParentOfType<func::FuncOp>(), state);
    });
    markStates(updates, symbols);
    DenseMap<StringAttr, Parts> split;
    for (auto [update, moment] : updates)
      split[update.getSymNameAttr()] = UpdateSplitter(update, moment, symbols).run();

    // All is sent before anything comes back, so that the host never waits for the device.
    for (func::FuncOp epilogue : getOperation().getOps<func::FuncOp>()) {
      const auto calls = llvm::filter_to_vector(epilogue.getOps<CallOp>(), [&](CallOp call) {
        return split.contains(call.getCalleeAttr().getAttr());
      });
      for (CallOp call : calls) {
        const Parts &parts = split.at(call.getCalleeAttr().getAttr());
        Builder b = Builder::before(calls.front());
        b.call(parts.send, static_cast<int64_t>(call.getInstance()));
        b.call(parts.host, static_cast<int64_t>(call.getInstance()));
      }
    }
  }

  /// A master weight goes too, if nothing but its update reads it.
  void markStates(const llvm::MapVector<func::FuncOp, StateOp> &updates,
                  const SymbolTable &symbols) {
    DenseSet<Operation *> updated, needed;
    getOperation().walk([&](StateAccessOp access) {
      const bool isUpdate = updates.contains(access->getParentOfType<func::FuncOp>());
      (isUpdate ? updated : needed).insert(stateOf(access, symbols));
    });
    for (StateOp state : getOperation().getOps<StateOp>())
      if (updated.contains(state) && !needed.contains(state) &&
          (state.getKind() == StateKind::Weight ||
           (state.getKind() == StateKind::Optimizer && state.getWeight())))
        dist::attr::offloaded.set(state);
  }
};
} // namespace

} // namespace partita

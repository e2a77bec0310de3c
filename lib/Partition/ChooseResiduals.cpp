// Trades saved values for recomputed ones, between each block and its backward function.
#include "MinimumCut.h"
#include "dialects/Graph/Capture.h"
#include "partita/Partition/Passes.h"

#include <map>

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_CHOOSERESIDUALS
#include "partita/Partition/Passes.h.inc"

namespace {
/// Whether a library call within `function` reads the value, perhaps through views.
bool feedsHeavyOp(Value value, func::FuncOp function) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    return isView(user) ? feedsHeavyOp(user->getResult(0), function)
                        : isHeavy(user) && user->getParentOp() == function;
  });
}

/// Whether the value is a half-precision matmul with its bias, which a library gives in one call.
bool isBiasedMatmul(Value value) {
  auto narrow = value.getDefiningOp<arith::TruncFOp>();
  auto sum = narrow ? narrow.getIn().getDefiningOp<arith::AddFOp>() : nullptr;
  return sum &&
         llvm::any_of(sum->getOperands(),
                      [](Value term) { return term.getDefiningOp<BroadcastOp>() != nullptr; }) &&
         llvm::any_of(sum->getOperands(), [](Value term) {
           auto widen = term.getDefiningOp<arith::ExtFOp>();
           return widen && widen.getIn().getDefiningOp<ContractOp>();
         });
}

/// Picks the values of `forward` to save, once `backward` uses them directly.
class ResidualChooser {
public:
  ResidualChooser(func::FuncOp forward, func::FuncOp backward, Recompute policy,
                  const SymbolTable &symbols)
      : forward(forward), backward(backward), policy(policy) {
    for (const Value argument : forward.getArguments()) {
      varying.insert(argument);
      add(argument);
    }
    for (Operation &op : forward.getOps()) {
      const bool loadsInput =
          isa<LoadOp>(op) && stateOf(&op, symbols).getKind() == StateKind::Input;
      if (llvm::any_of(op.getOperands(), [&](Value value) { return varying.contains(value); }) ||
          loadsInput)
        varying.insert_range(op.getResults());
      for (const Value result : op.getResults())
        add(result);
    }
  }

  DenseSet<Value> choose() {
    const llvm::BitVector recomputed = network.sinkSide();
    DenseSet<Value> saved;
    for (auto [value, node] : nodes)
      if (!recomputed[node] && recomputed[node + 1])
        saved.insert(value);
    return saved;
  }

private:
  /// A value is two nodes, and cutting the arc between them saves it.
  void add(Value value) {
    const unsigned made = network.addNode();
    const unsigned used = network.addNode();
    nodes[value] = made;
    network.addArc(made, used, costOfSaving(value));
    if (!mayRecompute(value))
      network.addArc(FlowNetwork::source, made, FlowNetwork::unbounded);
    else
      for (const Value operand : value.getDefiningOp()->getOperands())
        network.addArc(nodes.at(operand) + 1, made, FlowNetwork::unbounded);
    if (llvm::any_of(value.getUsers(),
                     [&](Operation *user) { return user->getParentOp() == backward; }))
      network.addArc(used, FlowNetwork::sink, FlowNetwork::unbounded);
  }

  /// A value that would never leave its kernel costs a write as well as its memory.
  int64_t costOfSaving(Value value) const {
    Operation *op = value.getDefiningOp();
    const int64_t bytes = bytesOf(value.getType());
    // It wins against the matmul alone, which would then have to be written too.
    if (isBiasedMatmul(value))
      return 2 * bytes - 1;
    const bool isInMemory = !op || isHeavy(op) || (!isView(op) && feedsHeavyOp(value, forward));
    return isInMemory ? 2 * bytes : 3 * bytes;
  }

  bool mayRecompute(Value value) const {
    Operation *op = value.getDefiningOp();
    if (!op)
      return false;
    if (policy == Recompute::Full || isView(op) || isa<LoadOp>(op) ||
        (!varying.contains(value) && !isHeavy(op)))
      return true;
    if (isHeavy(op))
      return policy == Recompute::Selective && isa<ContractOp>(op) &&
             llvm::all_of(op->getOperands(),
                          [&](Value operand) { return varying.contains(operand); });
    if (isa<ReduceOp, ScanOp, ScatterOp, PoolOp>(op))
      return false;
    return policy == Recompute::Selective || !feedsHeavyOp(value, backward);
  }

  func::FuncOp forward, backward;
  Recompute policy;
  /// What depends on the samples in hand.
  DenseSet<Value> varying;
  FlowNetwork network;
  DenseMap<Value, unsigned> nodes;
};

struct ChooseResiduals : impl::ChooseResidualsBase<ChooseResiduals> {
  using Base::Base;

  /// The forward and backward call of each instance.
  using Instances = SmallVector<std::pair<CallOp, CallOp>>;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (const func::FuncOp body : bodiesOf(symbols))
      chooseIn(body, symbols);
  }

  void chooseIn(func::FuncOp body, SymbolTable &symbols) const {
    SmallVector<CallOp> chain;
    llvm::MapVector<StringRef, std::map<Recompute, Instances>> blocks;
    for (CallOp call : body.getOps<CallOp>()) {
      if (call.getKind() == CallKind::Forward)
        chain.push_back(call);
      else
        blocks[call.getCallee()][policyOf(call)].emplace_back(chain[call.getLayer()], call);
    }
    // The last block's backward pass follows at once, so recomputing it would save nothing.
    const CallOp last = chain.empty() ? CallOp() : chain.back();
    for (auto &[name, byPolicy] : blocks) {
      for (auto &[policy, instances] : llvm::drop_begin(byPolicy))
        giveOwnFunctions(instances, policy, symbols);
      for (auto &[policy, instances] : byPolicy) {
        const bool isLast = instances.size() == 1 && instances[0].first == last && chain.size() > 1;
        rewrite(instances, isLast && policy == Recompute::Full ? Recompute::Selective : policy,
                symbols);
      }
    }
  }

  Recompute policyOf(CallOp call) const {
    const auto layer = static_cast<int64_t>(call.getLayer());
    return llvm::is_contained(fullLayers, layer)        ? Recompute::Full
           : llvm::is_contained(selectiveLayers, layer) ? Recompute::Selective
                                                        : recompute.getValue();
  }

  static void giveOwnFunctions(Instances &instances, Recompute policy, SymbolTable &symbols) {
    const auto copyCallee = [&](CallOp call) {
      func::FuncOp copy = symbols.lookup<func::FuncOp>(call.getCallee()).clone();
      copy.setSymName((call.getCallee() + "." + runtime::enumName(policy)).str());
      return symbols.insert(copy);
    };
    const StringAttr forward = copyCallee(instances.front().first);
    const StringAttr backward = copyCallee(instances.front().second);
    for (auto [forwardCall, backwardCall] : instances) {
      forwardCall.setCallee(forward);
      backwardCall.setCallee(backward);
    }
  }

  static void rewrite(Instances &instances, Recompute policy, const SymbolTable &symbols) {
    auto [exampleForward, exampleBackward] = instances.front();
    auto forward = symbols.lookup<func::FuncOp>(exampleForward.getCallee());
    auto backward = symbols.lookup<func::FuncOp>(exampleBackward.getCallee());
    const unsigned oldCount = llvm::count_if(exampleBackward.getArguments(), [&](Value value) {
      return value.getDefiningOp() == exampleForward;
    });
    const unsigned cotangentCount = backward.getNumArguments() - oldCount;
    const unsigned ownCount = forward.getNumResults() - oldCount;

    SmallVector<Value> results = resultsOf(forward);
    for (auto [argument, residual] : llvm::zip(backward.getArguments().take_back(oldCount),
                                               ArrayRef(results).take_back(oldCount)))
      argument.replaceAllUsesWith(residual);
    backward.front().eraseArguments(cotangentCount, oldCount);
    results.truncate(ownCount);

    const DenseSet<Value> saved = ResidualChooser(forward, backward, policy, symbols).choose();
    const DenseSet<Operation *> original(llvm::from_range,
                                         llvm::make_pointer_range(backward.getOps()));
    results.append(capture(backward, [&](Value value) { return !saved.contains(value); }));
    for (Operation &op : backward.getOps())
      if (!original.contains(&op) && !isFree(op.getResult(0)))
        attr::recomputed.set(&op);
    setResults(forward, results);
    eraseDeadOps(forward);

    for (auto [forwardCall, backwardCall] : instances) {
      backwardCall.getArgumentsMutable().erase(cotangentCount, oldCount);
      const CallOp widened = replaceCall(forwardCall, forward, forwardCall.getArguments(),
                                         llvm::to_vector(llvm::seq<int64_t>(ownCount)));
      backwardCall.getArgumentsMutable().append(widened->getResults().drop_front(ownCount));
    }
  }
};
} // namespace

} // namespace partita

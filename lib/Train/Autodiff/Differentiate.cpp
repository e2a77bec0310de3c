// Reverse-mode differentiation of the model's chain, one kind of block at a time.
#include "Derivatives.h"
#include "dialects/Graph/Capture.h"
#include "partita/Train/Passes.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_DIFFERENTIATE
#include "partita/Train/Passes.h.inc"

namespace {
/// A block, and which of its values depend on a weight in at least one instance.
struct Layer {
  DenseSet<Value> trained;
  func::FuncOp backward;
  /// The forward arguments and results that have cotangents.
  SmallVector<unsigned> trainedArguments, trainedResults;
  unsigned ownResultCount = 0;
};

class Differentiator {
public:
  Differentiator(EntryOp entry, SymbolTable &symbols)
      : symbols(symbols), model(entry.getFunction(EntryPart::Body, symbols)),
        turn(attr::turn(entry)) {}

  LogicalResult run() {
    const auto calls = llvm::to_vector(model.getOps<CallOp>());
    markTrained(calls);
    for (auto &[forward, layer] : layers)
      if (!layer.trained.empty() && failed(buildBackward(forward, layer)))
        return failure();
    if (gradients.empty()) {
      InFlightDiagnostic error = emitError(model.getLoc(), "the loss depends on no trained weight");
      error.attachNote() << "'partita inspect' lists what is frozen, and --train GLOB overrides it";
      return error;
    }
    chainBackward(calls);
    return success();
  }

private:
  func::FuncOp calleeOf(CallOp call) { return symbols.lookup<func::FuncOp>(call.getCallee()); }

  /// A later instance can widen what earlier ones return, so this runs until nothing changes.
  void markTrained(ArrayRef<CallOp> calls) {
    DenseSet<Value> carried;
    for (size_t known = SIZE_MAX; std::exchange(known, carried.size()) != carried.size();)
      markTrained(calls, carried);
  }

  void markTrained(ArrayRef<CallOp> calls, DenseSet<Value> &carried) {
    for (CallOp call : calls) {
      func::FuncOp callee = calleeOf(call);
      const bool isNew = !layers.contains(callee);
      DenseSet<Value> &trained = layers[callee].trained;
      const size_t known = trained.size();
      for (auto [outer, inner] : llvm::zip(call.getArguments(), callee.getArguments()))
        if (carried.contains(outer))
          trained.insert(inner);
      if (isNew || trained.size() > known)
        trained = trainedValues(callee, symbols, trained);
      for (auto [outer, inner] : llvm::zip(call.getResults(), resultsOf(callee)))
        if (trained.contains(inner))
          carried.insert(outer);
    }
  }

  StateOp gradientOf(StateOp weight) {
    StateOp &gradient = gradients[weight];
    if (!gradient) {
      gradient =
          Builder::declare(symbols, weight.getLoc(), (weight.getSymName() + ".grad").str(),
                           StateKind::Accumulator, weight.getTensorType(), weight.getNames());
      gradient.setWeight(weight.getSymName());
      attr::turn.set(gradient, turn);
    }
    return gradient;
  }

  LogicalResult visit(Operation *op, Builder &b, Cotangents &cotangents) {
    b.setLoc(op->getLoc());
    if (auto sum = dyn_cast<AccumulateOp>(op)) {
      if (stateOf(op, symbols).getRole() == Role::LossSum)
        cotangents.add(sum.getValue(), [&] {
          const StateOp scale = stateWith(symbols.getOp(), Role::LossScale);
          return scale ? b.load(scale) : b.splatLike(sum.getValue(), 1);
        });
      return success();
    }
    const Value g = op->getNumResults() ? cotangents.take(op->getResult(0)) : Value();
    if (!g)
      return success();
    if (isa<LoadOp>(op)) {
      b.accumulate(g, gradientOf(stateOf(op, symbols)));
      return success();
    }
    if (succeeded(differentiate(op, g, b, cotangents)))
      return success();
    InFlightDiagnostic error = emitError(op->getLoc())
                               << "node '" << nodeNameOf(op->getLoc()) << "' needs a gradient, and "
                               << op->getName() << " has none";
    error.attachNote() << "freeze the weights before it with --freeze GLOB";
    return error;
  }

  LogicalResult buildBackward(func::FuncOp forward, Layer &layer) {
    layer.backward = declareFunction(symbols, forward.getLoc(), forward.getSymName() + ".backward");
    Builder b = Builder::atEnd(layer.backward);
    Cotangents cotangents(b, layer.trained);
    SmallVector<Value> results = resultsOf(forward);
    layer.ownResultCount = results.size();
    for (auto [index, result] : llvm::enumerate(results)) {
      if (!layer.trained.contains(result))
        continue;
      layer.trainedResults.push_back(index);
      const Value g = layer.backward.front().addArgument(result.getType(), result.getLoc());
      cotangents.add(result, [&] { return g; });
    }
    for (Operation &op : llvm::reverse(forward.front().without_terminator()))
      if (failed(visit(&op, b, cotangents)))
        return failure();

    SmallVector<Value> argumentCotangents;
    for (const BlockArgument argument : forward.getArguments()) {
      if (!layer.trained.contains(argument))
        continue;
      layer.trainedArguments.push_back(argument.getArgNumber());
      const Value g = cotangents.take(argument);
      argumentCotangents.push_back(g ? g : b.splatLike(argument, 0));
    }
    setResults(layer.backward, argumentCotangents);
    eraseDeadOps(layer.backward);
    results.append(capture(layer.backward, isFree));
    setResults(forward, results);
    return success();
  }

  /// Each carried value has one user, the next call, so no cotangents are added between calls.
  void chainBackward(ArrayRef<CallOp> calls) {
    SmallVector<CallOp> widened;
    for (CallOp call : calls)
      widened.push_back(replaceCall(call, calleeOf(call), call.getArguments(),
                                    llvm::to_vector(llvm::seq<int64_t>(call.getNumResults()))));
    Builder b = Builder::atEnd(model);
    DenseMap<Value, Value> cotangents;
    for (CallOp call : llvm::reverse(widened)) {
      Layer &layer = layers[calleeOf(call)];
      if (!layer.backward)
        continue;
      SmallVector<Value> arguments;
      for (const unsigned index : layer.trainedResults)
        arguments.push_back(cotangents.at(call.getResult(index)));
      llvm::append_range(arguments, call.getResults().drop_front(layer.ownResultCount));
      b.setLoc(call.getLoc());
      auto backward =
          b.create<CallOp>(layer.backward.getResultTypes(), layer.backward.getSymName(),
                           call.getInstance(), arguments, CallKind::Backward, call.getLayer());
      for (auto [index, g] : llvm::zip(layer.trainedArguments, backward.getResults()))
        cotangents[call.getArguments()[index]] = g;
    }
  }

  SymbolTable &symbols;
  func::FuncOp model;
  IntegerAttr turn;
  llvm::MapVector<func::FuncOp, Layer> layers;
  DenseMap<Operation *, StateOp> gradients;
};

struct Differentiate : impl::DifferentiateBase<Differentiate> {
  void runOnOperation() override {
    if (!stateWith(getOperation(), Role::LossSum)) {
      getOperation().emitError("expected a loss; run add-loss first");
      return signalPassFailure();
    }
    SymbolTable symbols(getOperation());
    if (entryFunction(symbols, EntryPart::Body).getOps<CallOp>().empty()) {
      getOperation().emitError("expected a chain of blocks; run outline-blocks first");
      return signalPassFailure();
    }
    for (EntryOp entry : stepEntriesOf(getOperation()))
      if (entry.getKind() != EntryKind::Survey && failed(Differentiator(entry, symbols).run()))
        return signalPassFailure();
    getOperation().walk([](Operation *op) {
      if (!isa<StopGradientOp, AcrossSamplesOp>(op))
        return;
      op->replaceAllUsesWith(op->getOperands().take_back());
      op->erase();
    });
  }
};
} // namespace

} // namespace partita

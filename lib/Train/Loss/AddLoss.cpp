// Chooses the outputs that are trained and logged, and turns them into the sums of a step.
#include "LossBuilder.h"
#include "OutputChecks.h"
#include "dialects/Graph/Capture.h"
#include "partita/runtime/Glob.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_ADDLOSS
#include "partita/Train/Passes.h.inc"

namespace {
constexpr double initialLossScale = 32768;

class Summation {
public:
  Summation(ModuleOp module, AddLossOptions given)
      : module(module), symbols(module), options(std::move(given)), builder(symbols, options) {
    for (StoreOp store : llvm::make_early_inc_range(bodyOf(symbols).getOps<StoreOp>())) {
      if (stateOf(store, symbols).getKind() != StateKind::Output)
        continue;
      outputs[stateOf(store, symbols)] = store.getValue();
      store.erase();
    }
  }

  LogicalResult run() {
    if (failed(options.updates.empty() ? addOnlyLoss() : addUpdates()) || failed(addMetrics()))
      return failure();
    for (const auto &[name, value] : builder.figures)
      sums.push_back({Role::FigureSum, value, {}, name});
    writeSums();
    builder.addEvaluation();
    // Generation is derived from the logits.
    for (auto [output, value] : outputs)
      if (output.getRole() == Role::Logits)
        builder.b.store(value, output);
      else
        symbols.erase(output);
    eraseDeadOps(bodyOf(symbols));
    return success();
  }

private:
  struct Sum {
    Role role;
    Value value;
    IntegerAttr turn;
    std::string name = enumName(role);
  };

  /// Null after a diagnostic.
  StateOp find(StringRef flag, StringRef name) {
    for (StateOp output : llvm::make_first_range(outputs))
      if (name.empty() && options.loss != Loss::Output ? !output.getIsPenalty()
                                                       : output.getMemberName() == name)
        return output;
    InFlightDiagnostic error = emitError(module.getLoc())
                               << flag << ": the model has no output '" << name << "'";
    Diagnostic &note = error.attachNote() << "its outputs are:";
    for (StateOp output : llvm::make_first_range(outputs))
      note << " " << output.getMemberName();
    return {};
  }

  LogicalResult addOnlyLoss() {
    const StateOp chosen = find("--loss", options.output);
    if (!chosen)
      return failure();
    for (auto [other, value] : outputs)
      if (options.output.empty() && !other.getIsPenalty() &&
          !llvm::is_contained(options.metrics, other.getMemberName()) &&
          isRival(value, outputs[chosen], symbols))
        return refuseRival(chosen, other);
    FailureOr<Value> loss = builder.build(options.loss, chosen, outputs[chosen]);
    for (auto [other, value] : outputs) {
      if (failed(loss) || !other.getIsPenalty() || other == chosen)
        continue;
      const FailureOr<Value> own = builder.build(Loss::Output, other, value);
      loss = failed(own) ? own : builder.b.add(*loss, builder.b.cast(*own, elementTypeOf(*loss)));
    }
    if (succeeded(loss))
      sums.push_back({Role::LossSum, *loss});
    return loss;
  }

  LogicalResult addUpdates() {
    for (const StringRef update : options.updates) {
      const auto [name, glob] = update.split('=');
      const StateOp output = find("--update", name);
      if (!output)
        return failure();
      const auto [turn, isNew] = turns.try_emplace(
          output, builder.b.getI64IntegerAttr(static_cast<int64_t>(turns.size())));
      if (failed(markWeights(glob, turn->second)))
        return failure();
      if (!isNew)
        continue;
      const FailureOr<Value> loss = builder.build(Loss::Output, output, outputs[output]);
      if (failed(loss))
        return failure();
      sums.append({{Role::LossSum, *loss, turn->second},
                   {Role::FigureSum, *loss, turn->second, name.str()}});
      markStatistics(*loss, turn->second);
    }
    return success();
  }

  LogicalResult markWeights(StringRef glob, IntegerAttr turn) {
    bool matchesAny = false;
    for (StateOp weight : statesOf(module, StateKind::Weight)) {
      const StringRef name = weight.getMemberName();
      if (!runtime::matches(glob.str(), name.str().c_str()))
        continue;
      if (attr::turn(weight) && attr::turn(weight) != turn)
        return emitError(weight.getLoc()) << "--update: two updates would train '" << name << "'";
      attr::turn.set(weight, turn);
      matchesAny = true;
    }
    if (!matchesAny)
      return emitError(module.getLoc()) << "--update: '" << glob << "' matches no trained weight";
    return success();
  }

  /// A running statistic moves in the first update whose loss comes through its node.
  void markStatistics(Value loss, IntegerAttr turn) {
    DenseSet<Location> nodes;
    for (const Value source : sourcesOf(loss))
      nodes.insert(source.getLoc());
    for (StoreOp store : bodyOf(symbols).getOps<StoreOp>())
      if (!attr::turn(store) && nodes.contains(store.getLoc()))
        attr::turn.set(store, turn);
  }

  /// A metric is computed by the last update whose loss is an earlier output, or else by the first.
  LogicalResult addMetrics() {
    for (const std::string &name : options.metrics)
      if (!find("--metric", name))
        return failure();
    IntegerAttr turn = sums.front().turn;
    for (auto [output, value] : outputs) {
      turn = turns.contains(output) ? turns[output] : turn;
      if (turns.contains(output) || !llvm::is_contained(options.metrics, output.getMemberName()))
        continue;
      const FailureOr<Value> mean =
          builder.build(Loss::Output, output, builder.b.cast(value, builder.b.getF32Type()));
      if (failed(mean))
        return failure();
      sums.push_back({Role::FigureSum, *mean, turn, output.getMemberName().str()});
    }
    return success();
  }

  void writeSums() {
    Builder &b = builder.b;
    if (options.scaled)
      b.declare(symbols, Role::LossScale, StateKind::Optimizer, b.getF32Type())
          .setInitialAttr(b.getF64FloatAttr(initialLossScale));
    for (const auto &[role, value, turn, name] : sums) {
      StateOp state = b.declare(symbols, role, StateKind::Accumulator, b.getF32Type());
      state.setNamesAttr(b.getStrArrayAttr({name}));
      attr::turn.set(state, turn);
      attr::turn.set(
          b.create<AccumulateOp>(b.cast(value, b.getF32Type()), state.getSymName(), nullptr), turn);
    }
  }

  static LogicalResult refuseRival(StateOp first, StateOp other) {
    emitError(other.getLoc())
            .append("--loss would train only the output '", first.getMemberName(), "', and not '",
                    other.getMemberName(), "'")
            .attachNote()
        << "to train one alone, add its name to the loss, as in cross-entropy:"
        << first.getMemberName()
        << "; to train both, compute their loss in the model, and give --loss output:NAME";
    return failure();
  }

  ModuleOp module;
  SymbolTable symbols;
  AddLossOptions options;
  LossBuilder builder;
  llvm::MapVector<StateOp, Value> outputs;
  /// By the output that holds an update's loss.
  DenseMap<Operation *, IntegerAttr> turns;
  SmallVector<Sum> sums;
};

/// A policy is compared with itself, and dropout would make the two differ.
void turnDropoutOff(ModuleOp module) {
  StateOp setting = stateWith(module, Role::IsTraining);
  module.walk([&](arith::CmpFOp isTraining) {
    if (auto load = isTraining.getLhs().getDefiningOp<LoadOp>();
        load && setting && load.getState() == setting.getSymName())
      isTraining.replaceAllUsesWith(Builder::before(isTraining).splatLike(isTraining, 0));
  });
}

struct AddLoss : impl::AddLossBase<AddLoss> {
  using Base::Base;

  void runOnOperation() override {
    if (statesOf(getOperation(), StateKind::Input).empty()) {
      getOperation().emitError("--loss: the model has no input");
      return signalPassFailure();
    }
    if (loss == Loss::Dpo || loss == Loss::Grpo)
      turnDropoutOff(getOperation());
    EntryOp main = mainEntryOf(getOperation());
    main.setKind(EntryKind::Train);
    if (SymbolTable symbols(getOperation()); !symbols.lookup(enumName(EntryKind::Train)))
      (void)symbols.rename(main, enumName(EntryKind::Train));
    if (failed(Summation(getOperation(),
                         {loss, output, scaled, llvm::to_vector(classWeights), labelSmoothing, beta,
                          temperature, maskToken, llvm::to_vector(specialTokens), maskRatio,
                          llvm::to_vector(metrics), llvm::to_vector(updates), blankToken})
                   .run()))
      signalPassFailure();
  }
};
} // namespace

} // namespace partita

// The epilogue of a training step: everything between the last gradient and the next step.
#include "HiddenMatrices.h"
#include "dialects/Graph/Capture.h"
#include "partita/Optimizers/Optimizer.h"
#include "partita/Optimizers/Update.h"
#include "partita/Train/Passes.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_ADDOPTIMIZER
#include "partita/Train/Passes.h.inc"

namespace {
using Relation = Builder::Relation;

constexpr double clipEpsilon = 1e-6;
/// The loss scale doubles after this many steps without an overflow.
constexpr double cleanStepsToGrow = 1024;

func::FuncOp declareEpilogue(EntryOp entry, SymbolTable &symbols) {
  func::FuncOp function = declareFunction(symbols, symbols.getOp()->getLoc(), "epilogue");
  function.setPublic();
  entry.setFunction(EntryPart::Epilogue, function);
  return function;
}

class EpilogueBuilder {
public:
  EpilogueBuilder(EntryOp entry, SymbolTable &symbols, const Optimizer &optimizer,
                  Precision precision, SyncMethod method, Storage moments)
      : module(entry->getParentOfType<ModuleOp>()), symbols(symbols), optimizer(optimizer),
        sync{method}, turn(attr::turn(entry)),
        epilogue(Builder::atEnd(declareEpilogue(entry, symbols))), hidden(symbols),
        loss(ownSumsWith(Role::LossSum).front()), lossScale(stateWith(module, Role::LossScale)),
        gradients(own(gradientsOf(module))), statistics(statesOf(module, StateKind::Statistic)) {
    epilogue.setLoc(NameLoc::get(epilogue.getStringAttr("optimizer")));
    context.exposesMomentum = sync.compresses();
    context.storage = moments;
    if (precision != Precision::Fp32)
      context.half =
          precision == Precision::Fp16 ? Type(epilogue.getF16Type()) : epilogue.getBF16Type();
  }

  void build() {
    for (StateOp gradient : gradients)
      for (const int64_t member : llvm::seq(gradient.getMemberCount()))
        epilogue.finalize(gradient, member);
    epilogue.finalize(loss);
    for (const StateOp sum : ownSumsWith(Role::FigureSum))
      epilogue.finalize(sum);
    prepare(sumSquares());
    for (const StateOp gradient : gradients)
      update(gradient);
    for (const StateOp statistic : statistics)
      keepIfFinite(statistic);

    Builder b = callOnce("report_loss", CallKind::Step);
    report(b, Role::Loss, b.load(loss));
    for (StateOp sum : ownSumsWith(Role::FigureSum)) {
      StateOp figure = b.declare(symbols, Role::Figure, StateKind::Metric, b.getF32Type());
      figure.setNamesAttr(sum.getNames());
      b.store(b.load(sum), figure);
    }
  }

private:
  /// Those that belong to this entry's update.
  [[nodiscard]] SmallVector<StateOp> own(ArrayRef<StateOp> states) const {
    return llvm::filter_to_vector(states, [&](StateOp each) { return attr::turn(each) == turn; });
  }

  [[nodiscard]] SmallVector<StateOp> ownSumsWith(Role role) const {
    return llvm::filter_to_vector(own(statesOf(module, StateKind::Accumulator)),
                                  [&](StateOp sum) { return sum.getRole() == role; });
  }

  StateOp scalar(StringRef name, StateKind kind, Type element) {
    const std::string suffix = turn && turn.getInt() > 0 ? "." + std::to_string(turn.getInt()) : "";
    return Builder::declare(symbols, epilogue.getLoc(), name.str() + suffix, kind,
                            RankedTensorType::get({}, element));
  }

  /// The runtime reads an update's metrics before the next update writes its own.
  void report(Builder &b, Role metric, Value value) {
    const StateOp known = stateWith(module, metric);
    b.store(b.cast(value, b.getF32Type()),
            known ? known : b.declare(symbols, metric, StateKind::Metric, b.getF32Type()));
  }

  /// These two add a function, call it, and return a builder for its body.
  Builder callOnce(StringRef name, CallKind kind = CallKind::Update) {
    const func::FuncOp function = declareFunction(symbols, epilogue.getLoc(), name);
    epilogue.call(function, 0, kind);
    return Builder::atEnd(function);
  }

  Builder callForEach(StateOp state, StringRef verb) {
    const func::FuncOp function =
        declareFunction(symbols, NameLoc::get(epilogue.getStringAttr(verb)),
                        verb + "." + state.getWeight().value_or(state.getSymName()));
    for (const int64_t member : llvm::seq(state.getMemberCount()))
      epilogue.call(function, member, CallKind::Update);
    return Builder::atEnd(function);
  }

  StateOp sumSquares() {
    StateOp squares =
        epilogue.declare(symbols, Role::GradSquares, StateKind::Accumulator, epilogue.getF32Type());
    // Every pipeline rank needs the norm, and so joins the sum, even one with no weights.
    Builder start = callOnce("start_norm");
    start.accumulate(start.splat(squares.getTensorType(), 0), squares);
    for (const StateOp gradient : gradients) {
      Builder b = callForEach(gradient, "measure");
      const Value g = b.load(gradient);
      b.accumulate(b.cast(b.sumAll(b.multiply(g, g)), b.getF32Type()), squares);
    }
    // This adds 0, unless the loss is not finite, which may leave the gradients as they should be.
    Builder b = callOnce("measure_loss");
    const Value sum = b.load(loss);
    b.accumulate(b.subtract(sum, sum), squares);
    epilogue.finalize(squares);
    return squares;
  }

  /// The forward pass has moved the statistic already, so a copy remembers where it was.
  void keepIfFinite(StateOp statistic) {
    const std::string name = (statistic.getSymName() + ".before").str();
    auto before = symbols.lookup<StateOp>(name);
    if (!before)
      before = Builder::declare(symbols, statistic.getLoc(), name, StateKind::Copy,
                                statistic.getTensorType(), statistic.getNames());
    before.setShape(statistic.getStoredShape());
    before.setWeight(statistic.getSymName());
    Builder b = callForEach(statistic, "keep");
    const Value kept =
        b.select(b.load(context.coefficients.at("is_finite")), b.load(statistic), b.load(before));
    b.store(kept, statistic);
    b.store(kept, before);
  }

  void prepare(StateOp squares) {
    Builder b = callOnce("prepare_update");
    const Type wide = b.getF64Type();
    const Value scale =
        lossScale ? b.cast(b.load(lossScale), wide) : b.splat(RankedTensorType::get({}, wide), 1);
    const Value norm = b.divide(b.apply<math::SqrtOp>(b.cast(b.load(squares), wide)), scale);
    const Value clip = b.setting(symbols, Role::Clip);
    const Value shrink = b.minimum(b.divide(clip, b.add(norm, clipEpsilon)), b.splatLike(norm, 1));

    StateOp steps = scalar("update_count", StateKind::Optimizer, wide);
    const Value done = b.load(steps);
    const Value step = b.add(done, 1);
    Coefficients values = optimizersCoefficients(b, step);
    values["gradient_factor"] =
        b.divide(b.select(b.compare(Relation::Greater, clip, 0), shrink, 1), scale);
    const Value finite = b.compare(Relation::Less, norm, std::numeric_limits<double>::infinity());
    values["is_finite"] = finite;
    if (lossScale)
      adaptScale(b, scale, finite);
    b.store(b.select(finite, step, done), steps);
    report(b, Role::GradNorm, norm);
    for (auto [name, value] : values.values) {
      const Value narrow = isFloat(value) ? b.cast(value, b.getF32Type()) : value;
      b.store(narrow, context.coefficients[name] = scalar(
                          ("update." + name).str(), StateKind::Scratch, elementTypeOf(narrow)));
    }
    context.coefficients["is_finite"].setRole(Role::IsFinite);
  }

  Coefficients optimizersCoefficients(Builder &b, Value step) {
    Coefficients values{b, step};
    values["lr"] = b.setting(symbols, Role::LearningRate);
    values["weight_decay"] = b.setting(symbols, Role::WeightDecay);
    for (auto [index, given] : llvm::enumerate(optimizer.flags.hyperparameters)) {
      StateOp setting = scalar(given.name, StateKind::Setting, b.getF64Type());
      setting.setRole(Role::Hyperparameter);
      setting.setHyperparameter(index);
      values[given.name] = b.load(setting);
    }
    if (optimizer.prepare)
      optimizer.prepare(values);
    if (sync.method == SyncMethod::OneBitAdam)
      freezeVariance(values, b.setting(symbols, Role::DenseSteps));
    return values;
  }

  /// An overflow anywhere makes the norm infinite everywhere, so all ranks agree.
  void adaptScale(Builder &b, Value scale, Value finite) {
    StateOp streak = scalar("clean_steps", StateKind::Optimizer, b.getF64Type());
    const Value clean = b.select(finite, b.add(b.load(streak), 1), 0);
    const Value waits = b.compare(Relation::Less, clean, cleanStepsToGrow);
    const Value next =
        b.select(finite, b.select(waits, scale, b.multiply(scale, 2)), b.multiply(scale, 0.5));
    report(b, Role::UsedLossScale, scale);
    b.store(b.select(waits, clean, 0), streak);
    b.store(b.cast(next, b.getF32Type()), lossScale);
  }

  void update(StateOp gradient) {
    auto weight = symbols.lookup<StateOp>(gradient.getWeightAttr().getAttr());
    const auto factor = [&](Role role) {
      StateOp setting = Builder::declare(
          symbols, weight.getLoc(), (weight.getSymName() + "." + enumName(role)).str(),
          StateKind::Setting, RankedTensorType::get({}, epilogue.getF32Type()), weight.getNames());
      setting.setRole(role);
      return setting;
    };
    const UpdateInputs inputs{weight, gradient, factor(Role::LrScale), factor(Role::DecayScale)};
    std::map<bool, SmallVector<func::FuncOp>> written;
    for (const int64_t member : llvm::seq(weight.getMemberCount())) {
      const bool isHidden = optimizer.changeHidden && hidden.contains(weight, member);
      SmallVector<func::FuncOp> &functions = written[isHidden];
      if (functions.empty()) {
        Update update(context, inputs);
        functions = update.finish((isHidden ? optimizer.changeHidden : optimizer.change)(update));
      }
      ValueRange handedOn;
      for (func::FuncOp function : functions)
        handedOn = epilogue
                       .create<CallOp>(function.getResultTypes(), function.getSymName(), member,
                                       handedOn, CallKind::Update)
                       .getResults();
    }
  }

  ModuleOp module;
  SymbolTable &symbols;
  const Optimizer &optimizer;
  runtime::Sync sync;
  IntegerAttr turn;
  Builder epilogue;
  HiddenMatrices hidden;
  StateOp loss, lossScale;
  SmallVector<StateOp> gradients, statistics;
  UpdateContext context{symbols};
};

struct AddOptimizer : impl::AddOptimizerBase<AddOptimizer> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    const Optimizer *found = findOptimizer(optimizer);
    if (!found || !stateWith(module, Role::LossSum)) {
      module.emitError(found ? "expected a loss; run add-loss first"
                             : "no optimizer is called '" + optimizer + "'");
      return signalPassFailure();
    }
    SymbolTable symbols(module);
    for (EntryOp entry : stepEntriesOf(module)) {
      if (entry.getKind() == EntryKind::Survey)
        continue;
      EpilogueBuilder(entry, symbols, *found, precision, sync, moments).build();
      entry.setOptimizer(optimizer);
    }
  }
};
} // namespace

} // namespace partita

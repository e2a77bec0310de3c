// Follows each value of a flat model, and finds which samples it needs.
#include "dialects/Graph/Builder.h"
#include "dialects/Graph/Capture.h"
#include "lib/Train/SampleDimensions.h"
#include "partita/Train/Passes.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_SPLITLOSS
#include "partita/Train/Passes.h.inc"

namespace {
enum class Span : uint8_t {
  /// Every micro-batch can have all of it.
  Shared,
  /// A micro-batch has the part of its own samples.
  PerSample,
  /// A micro-batch has one term of a sum.
  Partial,
  /// It takes several micro-batches at once.
  Mixed
};

/// Only a sum of floats can stay partial.
void sumAsFloats(func::FuncOp model, const SymbolTable &symbols) {
  const SampleDimensions samples(model, symbols, /*outermostOnly=*/true);
  for (ReduceOp sum : llvm::to_vector(model.getOps<ReduceOp>())) {
    if (isFloat(sum) || sum.getCombiner() != Combiner::Add ||
        samples.lettersOf(sum.getInput()).empty() || !samples.lettersOf(sum).empty())
      continue;
    Builder b = Builder::before(sum);
    const Equation &equation = equationOf(sum);
    const auto sumAs = [&](Type element) {
      return b.reduce(Combiner::Add, b.cast(sum.getInput(), element), equation.operands[0],
                      equation.results[0]);
    };
    for (Operation *user : sum->getUsers())
      if (auto cast = dyn_cast<arith::SIToFPOp>(user))
        cast.replaceAllUsesWith(sumAs(elementTypeOf(cast)));
    sum.replaceAllUsesWith(b.cast(sumAs(b.getF64Type()), elementTypeOf(sum)));
  }
  eraseDeadOps(model);
}

class Splitter {
public:
  explicit Splitter(SymbolTable &symbols)
      : symbols(symbols), model(bodyOf(symbols)), samples(model, symbols, /*outermostOnly=*/true) {}

  void run() {
    for (Operation &op : model.getOps())
      if (op.getNumResults() > 0)
        visit(&op);
    // A survey would move running statistics a second time.
    if (llvm::none_of(head, [&](Operation *op) { return isLayer(op); }) &&
        statesOf(cast<ModuleOp>(symbols.getOp()), StateKind::Statistic).empty())
      markOperandsOfHead();
    eraseDeadOps(model);
  }

private:
  [[nodiscard]] Span spanOf(Value value) const { return spans.lookup(value); }
  [[nodiscard]] bool takes(Operation *op, Span span) const {
    return llvm::any_of(op->getOperands(), [&](Value value) { return spanOf(value) == span; });
  }
  [[nodiscard]] bool isLayer(Operation *op) const { return isHeavy(op) && takes(op, Span::Shared); }

  void visit(Operation *op) {
    // A sum is counted at the last op where it still can be.
    if (judge(op) == Span::Mixed || !isCountable(op))
      for (OpOperand &operand : op->getOpOperands())
        if (spanOf(operand.get()) == Span::Partial && countable.contains(operand.get()))
          operand.set(count(operand.get()));
    const Span span = judge(op);
    for (const Value result : op->getResults())
      spans[result] = span;
    if (span == Span::Mixed)
      head.push_back(op);
    else if (isCountable(op))
      countable.insert_range(op->getResults());
  }

  /// Whether the op's results follow cheaply from the inputs alone.
  [[nodiscard]] bool isCountable(Operation *op) const {
    if (isa<LoadOp>(op))
      return llvm::is_contained({StateKind::Input, StateKind::Setting},
                                stateOf(op, symbols).getKind());
    return !isHeavy(op) && !isBatchStatistic(op) &&
           llvm::all_of(op->getOperands(), [&](Value value) { return countable.contains(value); });
  }

  /// Under micro-batches, each has its own.
  static bool isBatchStatistic(Operation *op) {
    auto sum = dyn_cast<ReduceOp>(op);
    return sum && sum.getWholeBatch();
  }

  [[nodiscard]] Span judge(Operation *op) const {
    if (takes(op, Span::Mixed))
      return Span::Mixed;
    if (takes(op, Span::Partial))
      return !takes(op, Span::PerSample) && isLinearInSums(op) ? Span::Partial : Span::Mixed;
    if (isa<LoadOp>(op))
      return samples.lettersOf(op->getResult(0)).empty() ? Span::Shared : Span::PerSample;
    return takes(op, Span::PerSample) && !isBatchStatistic(op) ? judgeSamples(op) : Span::Shared;
  }

  [[nodiscard]] bool isLinearInSums(Operation *op) const {
    return isa<StopGradientOp>(op) || llvm::any_of(linearOperandsOf(op), [&](const auto &linear) {
             return llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
               return spanOf(operand.get()) != Span::Partial ||
                      llvm::is_contained(linear, operand.getOperandNumber());
             });
           });
  }

  [[nodiscard]] Span judgeSamples(Operation *op) const {
    const FactorRule rule = factorRuleOf(op);
    SmallVector<unsigned> factors;
    for (const auto [operand, own] : llvm::zip(op->getOperands(), rule.operands))
      for (const char name : samples.lettersOf(operand))
        factors.push_back(own[firstLetters(own.size()).find(name)]);
    if (!llvm::all_equal(factors) || !rule.factors[factors.front()].splittable)
      return Span::Mixed;
    if (!rule.reduces(factors.front()))
      return Span::PerSample;
    auto reduce = dyn_cast<ReduceOp>(op);
    return isFloat(op->getResult(0)) && (!reduce || reduce.getCombiner() == Combiner::Add)
               ? Span::Partial
               : Span::Mixed;
  }

  /// Gives the whole of a sum, which is added up before the first micro-batch.
  Value count(Value sum) {
    if (const Value known = counted.lookup(sum))
      return known;
    Builder b = Builder::after(sum);
    if (auto broadcast = sum.getDefiningOp<BroadcastOp>()) {
      const Value whole = count(broadcast.getInput());
      Operation *copy = b.clone(*broadcast);
      copy->setOperand(0, whole);
      return counted[sum] = copy->getResult(0);
    }
    const StateOp total =
        Builder::declare(symbols, sum.getLoc(), "total", StateKind::Accumulator, typeOf(sum));
    const func::FuncOp counter = declareFunction(symbols, sum.getLoc(), "add_to_total");
    Builder::atEnd(counter).accumulate(sum, total);
    capture(counter, [](Value) { return true; });
    Builder::atEnd(entryFunction(symbols, EntryPart::Count)).call(counter);
    Builder::atEnd(entryFunction(symbols, EntryPart::Prologue)).finalize(total);
    return counted[sum] = b.load(total);
  }

  void markOperandsOfHead() {
    DenseMap<Value, Value> marked;
    for (Operation *op : head)
      for (OpOperand &operand : op->getOpOperands()) {
        const Value value = operand.get();
        if (spanOf(value) != Span::PerSample && spanOf(value) != Span::Partial)
          continue;
        if (!marked.contains(value))
          marked[value] = Builder::before(op).create<AcrossSamplesOp>(value, Value());
        operand.set(marked[value]);
      }
  }

  SymbolTable &symbols;
  func::FuncOp model;
  SampleDimensions samples;
  DenseMap<Value, Span> spans;
  DenseSet<Value> countable;
  DenseMap<Value, Value> counted;
  SmallVector<Operation *> head;
};

struct SplitLoss : impl::SplitLossBase<SplitLoss> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    sumAsFloats(bodyOf(symbols), symbols);
    Splitter(symbols).run();
  }
};
} // namespace

} // namespace partita

// Proves that the order of a batch's samples reaches no result. Any rank may then take any sample.
#include "SampleDimensions.h"
#include "dialects/Graph/FactorRule.h"
#include "partita/Train/Passes.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
/// A dimension of samples may meet only others of its kind, and those along which nothing varies.
/// An index, a random number or a weight would tell the places of a batch apart.
class OrderCheck {
public:
  OrderCheck(func::FuncOp function, const SymbolTable &symbols)
      : symbols(symbols), samples(function, symbols) {}

  /// Takes the function's ops in order.
  bool ignoresOrder(Operation &op) {
    if (auto store = dyn_cast<StoreOp>(op);
        store && stateOf(store, symbols).getKind() == StateKind::Output)
      return samples.lettersOf(store.getValue()) ==
             firstLetters(rankOf(store.getValue())).substr(0, 1);
    const FactorRule rule = factorRuleOf(&op);
    for (const unsigned factor : llvm::seq<unsigned>(rule.factors.size())) {
      const auto kinds = kindsAlong(op, rule, factor);
      const bool varies = llvm::is_contained(kinds, Kind::Other);
      if (llvm::is_contained(kinds, Kind::Samples)) {
        if (varies || !isSymmetric(op, rule, factor))
          return false;
      } else if (!varies && rule.factors[factor].splittable &&
                 (!kinds.empty() || isa<BroadcastOp, arith::ConstantOp>(op))) {
        for (auto [result, factors] : llvm::zip(op.getResults(), rule.results))
          if (const auto dimension = dimensionOf(factors, factor))
            uniform.insert({result, *dimension});
      }
    }
    return true;
  }

private:
  enum class Kind : uint8_t { Samples, Uniform, Other };

  /// Of the operands that have the factor.
  SmallVector<Kind> kindsAlong(Operation &op, const FactorRule &rule, unsigned factor) const {
    SmallVector<Kind> kinds;
    for (auto [operand, factors] : llvm::zip(op.getOperands(), rule.operands))
      if (const auto dimension = dimensionOf(factors, factor))
        kinds.push_back(has(samples.lettersOf(operand), letter(*dimension)) ? Kind::Samples
                        : uniform.contains({operand, *dimension})           ? Kind::Uniform
                                                                            : Kind::Other);
    return kinds;
  }

  /// BatchNorm is not, as a pinned micro-batch has statistics of its own.
  static bool isSymmetric(Operation &op, const FactorRule &rule, unsigned factor) {
    if (!rule.factors[factor].splittable || rule.factors[factor].exact)
      return false;
    auto reduce = dyn_cast<ReduceOp>(op);
    return reduce ? !reduce.getWholeBatch() : isa<ContractOp>(op) || !rule.reduces(factor);
  }

  const SymbolTable &symbols;
  SampleDimensions samples;
  DenseSet<std::pair<Value, unsigned>> uniform;
};
} // namespace

bool areSamplesInterchangeable(ModuleOp module) {
  // Samples in several dimensions are in groups.
  if (llvm::any_of(statesOf(module, StateKind::Input),
                   [](StateOp input) { return sampleRankOf(input) != 1; }))
    return false;
  const SymbolTable symbols(module);
  for (func::FuncOp function : module.getOps<func::FuncOp>()) {
    OrderCheck check(function, symbols);
    for (Operation &op : function.getOps())
      if (!check.ignoresOrder(op))
        return false;
  }
  return true;
}

} // namespace partita

// Masks the activations that layers multiply by their weights.
#include "Demands.h"
#include "dialects/Exec/Exec.h"
#include "dialects/Graph/Capture.h"
#include "partita/Normalize/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_ZERODEADROWS
#include "partita/Normalize/Passes.h.inc"

namespace {
/// Keeps the masks that pick whole rows of that operand.
Demand inWholeRows(const Demand &demand, OpOperand &use) {
  const Equation &equation = equationOf(use.getOwner());
  const unsigned side = use.getOperandNumber();
  const auto isShared = [&](int64_t dimension) {
    return has(equation.operands[1 - side], equation.operands[side][dimension]);
  };
  return demand.map([&](const Rows &rows) {
    return llvm::any_of(rows.dimensions, isShared) ? std::nullopt : std::optional(rows);
  });
}

/// Computes masks anew at the start of the function.
class Masks {
public:
  explicit Masks(func::FuncOp function) : b(Builder::before(&function.front().front())) {}

  Value maskOf(const Demand &demand, ArrayRef<int64_t> shape) {
    const std::string all = firstLetters(shape.size());
    std::string used;
    for (const Demand::Intersection &part : demand.parts())
      for (const Rows &rows : part)
        used = common(all, used + lettersOf(rows));
    Value mask;
    for (const Demand::Intersection &part : demand.parts()) {
      Value inAll;
      for (const Rows &rows : part) {
        const Value own =
            b.broadcast(copy(rows.mask), lettersOf(rows), used, sizesOf(used, all, shape));
        inAll = inAll ? b.apply<arith::AndIOp>(inAll, own) : own;
      }
      mask = mask ? b.apply<arith::OrIOp>(mask, inAll) : inAll;
    }
    return b.broadcast(mask, used, all, shape);
  }

private:
  static std::string lettersOf(const Rows &part) {
    std::string letters;
    for (const int64_t dimension : part.dimensions)
      letters += letter(dimension);
    return letters;
  }

  Value copy(Value value) {
    if (!copies.contains(value)) {
      for (const Value operand : value.getDefiningOp()->getOperands())
        copy(operand);
      b.clone(*value.getDefiningOp(), copies);
    }
    return copies.lookup(value);
  }

  Builder b;
  IRMapping copies;
};

/// The matmuls of one signature. They get one mask, so that repeated blocks stay alike.
struct Layers {
  SmallVector<OpOperand *> operands;
  Demand demand;
};

struct ZeroDeadRows : impl::ZeroDeadRowsBase<ZeroDeadRows> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<GraphDialect, exec::ExecDialect>();
  }

  void runOnOperation() override {
    if (exec::targetOf(getOperation()).isGpu())
      return markAllAnalysesPreserved();
    const SymbolTable symbols(getOperation());
    func::FuncOp model = bodyOf(symbols);
    const DenseMap<Value, Demand> demands = findDemands(model, symbols);
    llvm::MapVector<std::tuple<Attribute, Type, Type>, Layers> kinds;
    for (ContractOp matmul : model.getOps<ContractOp>())
      for (OpOperand &use : matmul->getOpOperands())
        // The mask joins the kernel of an elementwise op or a norm. After attention it costs a pass
        // over memory, which is little beside the matmul.
        if (Operation *producer = use.get().getDefiningOp();
            isElementwise(producer) || isa<NormOp, AttentionOp>(producer)) {
          Layers &layers = kinds[{matmul.getEquationAttr(), use.get().getType(), matmul.getType()}];
          layers.operands.push_back(&use);
          layers.demand.add(inWholeRows(demands.lookup_or(use.get(), Demand::whole()), use));
        }

    Masks masks(model);
    DenseSet<Value> masked;
    for (const auto &[operands, demand] : llvm::make_second_range(kinds)) {
      if (demand.parts().empty() || demand.isWhole())
        continue;
      const Value mask = masks.maskOf(demand, shapeOf(operands.front()->get()));
      for (OpOperand *use : operands)
        if (Value value = use->get(); !masked.contains(value)) {
          const Value rows = Builder::after(value).select(mask, value, 0);
          value.replaceAllUsesExcept(rows, rows.getDefiningOp());
          masked.insert(rows);
        }
    }
    eraseDeadOps(model);
  }
};
} // namespace

} // namespace partita

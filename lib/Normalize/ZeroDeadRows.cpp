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
/// Whether each mask picks whole rows of that operand.
bool picksRows(const Demand &demand, OpOperand &use) {
  const Equation &equation = equationOf(use.getOwner());
  const unsigned side = use.getOperandNumber();
  return !demand.parts.empty() && llvm::all_of(demand.parts, [&](const Rows &part) {
    return llvm::none_of(part.dimensions, [&](int64_t dimension) {
      return has(equation.operands[1 - side], equation.operands[side][dimension]);
    });
  });
}

/// Computes masks anew at the start of the function.
class Masks {
public:
  explicit Masks(func::FuncOp function) : b(Builder::before(&function.front().front())) {}

  Value unionOf(const Demand &demand, ArrayRef<int64_t> shape) {
    const std::string all = firstLetters(shape.size());
    std::string used;
    for (const Rows &part : demand.parts)
      used = common(all, used + lettersOf(part));
    Value mask;
    for (const Rows &part : demand.parts) {
      const Value own =
          b.broadcast(copy(part.mask), lettersOf(part), used, sizesOf(used, all, shape));
      mask = mask ? b.apply<arith::OrIOp>(mask, own) : own;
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
          layers.demand.add(demands.lookup(use.get()));
        }

    Masks masks(model);
    DenseSet<Value> masked;
    for (const auto &[operands, demand] : llvm::make_second_range(kinds)) {
      if (!picksRows(demand, *operands.front()))
        continue;
      const Value mask = masks.unionOf(demand, shapeOf(operands.front()->get()));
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

// Gives a graph that was exported at a fixed batch a new outermost dimension of copies.
#include "dialects/Graph/Builder.h"
#include "partita/Normalize/Passes.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_REPEATBATCH
#include "partita/Normalize/Passes.h.inc"

namespace {
bool isPort(StateOp state) {
  return state.getKind() == StateKind::Input || state.getKind() == StateKind::Output;
}

class RepeatBatch : public impl::RepeatBatchBase<RepeatBatch> {
public:
  using Base::Base;

  void runOnOperation() override {
    if (copies == 1)
      return;
    SymbolTable symbols(getOperation());
    const SmallVector<StateOp> inputs = statesOf(getOperation(), StateKind::Input);
    for (StateOp state : getOperation().getOps<StateOp>())
      if (isPort(state) && (sides.empty() || state.getKind() == StateKind::Output))
        repeatPort(state);
    repeated.clear();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      for (Operation &op : function.getOps())
        if (isa<RandomOp>(op) || (isa<StateAccessOp>(op) && isPort(stateOf(&op, symbols))) ||
            llvm::any_of(op.getOperands(), [&](Value value) { return repeated.contains(value); }))
          repeat(&op);
    if (!sides.empty())
      for (const StateOp input : inputs)
        readFromSides(input, symbols);
  }

private:
  void readFromSides(StateOp input, SymbolTable &symbols) {
    SmallVector<StateOp> states;
    for (const std::string &side : sides) {
      StateOp own = states.emplace_back(input.clone());
      own.setSymName(side + input.getSymName().str());
      own.setNamesAttr(
          mlir::Builder(&getContext()).getStrArrayAttr({side + input.getMemberName().str()}));
      symbols.insert(own, input->getIterator());
    }
    getOperation().walk([&](LoadOp load) {
      if (load.getState() != input.getSymName())
        return;
      Builder b = Builder::before(load);
      load.replaceAllUsesWith(
          b.stack(llvm::map_to_vector(states, [&](StateOp own) { return b.load(own); })));
      load.erase();
    });
    symbols.erase(input);
  }

  RankedTensorType withCopies(RankedTensorType type) {
    Shape shape{copies};
    llvm::append_range(shape, type.getShape());
    return type.clone(shape);
  }

  /// An output without dimensions, such as a loss, gets one value for each copy.
  void repeatPort(StateOp state) {
    Shape stored(state.getStoredShape());
    if (stored.empty())
      stored.push_back(1);
    stored[0] *= copies;
    state.setShape(stored);
    state.setType(withCopies(state.getTensorType()));
  }

  /// Whether the op needs the operand repeated even where all copies are the same.
  static bool needsCopies(OpOperand &operand) {
    Operation *op = operand.getOwner();
    if (isa<GatherOp>(op))
      return operand.getOperandNumber() == 1;
    return !isa<ContractOp, ConvolutionOp, SequenceOp>(op);
  }

  /// The sum keeps its meaning for one copy, as the mean over all of them.
  void spanCopies(Operation *sum) {
    Equation equation = equationOf(sum);
    equation.operands[0].insert(0, 1, equation.freshLetter());
    cast<StructuredOp>(sum).setEquation(equation.canonical());
    Value total = sum->getResult(0);
    const Value mean = Builder::after(total).multiply(total, 1 / static_cast<double>(copies));
    total.replaceAllUsesExcept(mean, mean.getDefiningOp());
  }

  void repeat(Operation *op) {
    if (auto sum = dyn_cast<ReduceOp>(op); sum && sum.getWholeBatch())
      return spanCopies(op);
    Builder b = Builder::before(op);
    for (OpOperand &operand : op->getOpOperands()) {
      if (repeated.contains(operand.get()) || !needsCopies(operand))
        continue;
      operand.set(b.broadcastTo(operand.get(), withCopies(typeOf(operand.get())).getShape()));
      repeated.insert(operand.get());
    }
    if (auto structured = dyn_cast<StructuredOp>(op)) {
      Equation equation = equationOf(op);
      const char copy = equation.freshLetter();
      for (auto [letters, operand] : llvm::zip(equation.operands, op->getOperands()))
        if (repeated.contains(operand))
          letters.insert(letters.begin(), copy);
      for (std::string &letters : equation.results)
        letters.insert(letters.begin(), copy);
      structured.setEquation(equation.canonical());
    }
    if (auto random = dyn_cast<RandomOp>(op)) {
      Shape strides{typeOf(random).getNumElements()};
      llvm::append_range(strides, random.getStrides());
      random.setStrides(strides);
    }
    for (Value result : op->getResults()) {
      result.setType(withCopies(typeOf(result)));
      repeated.insert(result);
    }
  }

  DenseSet<Value> repeated;
};
} // namespace

} // namespace partita

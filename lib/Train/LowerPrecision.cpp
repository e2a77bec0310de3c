// Mixed precision: which ops compute in a half type, and which of those are to get fp8.
#include "dialects/Graph/Builder.h"
#include "partita/Target/Fp8.h"
#include "partita/Train/Passes.h"
#include "partita/runtime/Glob.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_LOWERPRECISION
#include "partita/Train/Passes.h.inc"

namespace {
Value roundedTo(Type half, Value value, Builder &b) {
  return b.cast(b.cast(value, half), b.getF32Type());
}

/// Has the users of `sum` read it rounded.
void roundSum(Type half, Value sum) {
  Builder b = Builder::after(sum);
  const Value result = roundedTo(half, sum, b);
  sum.replaceAllUsesExcept(result, result.getDefiningOp()->getOperand(0).getDefiningOp());
}

/// The bias of a linear layer is part of it, as under PyTorch's autocast: it has the half type, and
/// so has the sum. That is what a library's epilogue computes.
void includeBias(Type half, ContractOp matmul) {
  auto sum = matmul->hasOneUse() ? dyn_cast<arith::AddFOp>(*matmul->user_begin()) : nullptr;
  if (!sum)
    return;
  OpOperand &operand = sum->getOpOperand(sum.getLhs() == matmul ? 1 : 0);
  const std::string letters = firstLetters(rankOf(sum));
  const Source bias = sourceOf(operand.get(), letters);
  if (!bias.value.getDefiningOp<LoadOp>() || bias.letters.empty() || bias.letters == letters ||
      !StringRef(letters).ends_with(bias.letters))
    return;
  Builder b = Builder::before(sum);
  operand.set(b.broadcast(roundedTo(half, bias.value, b), bias.letters, letters, shapeOf(sum)));
  roundSum(half, sum);
}

/// The sum of two matmuls, such as a layer and its adapter, has their type, as under autocast.
/// Otherwise the backward pass would keep both of them.
void includeSums(Type half, ArrayRef<Operation *> ops) {
  const DenseSet<Operation *> lowered(llvm::from_range, ops);
  for (Operation *op : ops) {
    auto sum = op->hasOneUse() ? dyn_cast<arith::AddFOp>(*op->user_begin()) : nullptr;
    if (sum && sum.getLhs() == op->getResult(0) && lowered.contains(sum.getRhs().getDefiningOp()))
      roundSum(half, sum);
  }
}

void computeIn(Type half, Operation *op) {
  if (auto matmul = dyn_cast<ContractOp>(op))
    includeBias(half, matmul);
  Builder b = Builder::before(op);
  for (OpOperand &operand : op->getOpOperands().take_front(3))
    if (isFloat(operand.get()))
      operand.set(b.cast(operand.get(), half));
  Value result = op->getResult(0);
  result.setType(typeOf(result).clone(half));
  const Value wide = Builder::after(result).cast(result, b.getF32Type());
  result.replaceAllUsesExcept(wide, wide.getDefiningOp());
}

void markLayers(ModuleOp module, ArrayRef<Operation *> ops) {
  const auto obstacles = judgeForFp8(module);
  for (Operation *op : ops)
    if (obstacles.contains(op) && obstacles.lookup(op) == Fp8Obstacle::None)
      markForFp8(op);
}

/// With no update to keep its last bits for, a table needs none beyond the half type's.
bool isFixedEmbedding(Operation *op, const SymbolTable &symbols) {
  auto table = isa<GatherOp>(op) ? op->getOperand(0).getDefiningOp<LoadOp>() : nullptr;
  return table && rankOf(table) > 1 && elementTypeOf(table).isF32() &&
         isFixedWeight(stateOf(table, symbols));
}

bool isData(StateOp state) {
  if (state.getKind() == StateKind::Frozen)
    return state.getTensorType().getRank() > 1;
  return state.getKind() == StateKind::Weight ||
         (state.getKind() == StateKind::Input &&
          isa<FloatType>(state.getTensorType().getElementType()));
}

struct LowerPrecision : impl::LowerPrecisionBase<LowerPrecision> {
  using Base::Base;

  void runOnOperation() override {
    // Tables that are computed from positions and a vector, such as rotary angles, need every bit.
    const SymbolTable symbols(getOperation());
    SmallVector<Operation *> ops, lookups;
    DenseSet<Value> fromData;
    getOperation().walk([&](Operation *op) {
      const bool loadsData = isa<LoadOp>(op) && isData(stateOf(op, symbols));
      if (!loadsData &&
          llvm::none_of(op->getOperands(), [&](Value value) { return fromData.contains(value); }))
        return;
      fromData.insert_range(op->getResults());
      if (isHeavy(op) && elementTypeOf(op->getResult(0)).isF32())
        ops.push_back(op);
      else if (isFixedEmbedding(op, symbols))
        lookups.push_back(op);
    });
    const SmallVector<Operation *> all = ops;
    for (const std::string &glob : keep) {
      const auto matches = [&](Operation *op) {
        return runtime::matches(glob, nodeNameOf(op->getLoc()).str().c_str());
      };
      if (llvm::none_of(all, matches)) {
        emitError(getOperation().getLoc())
            << "--keep-fp32 '" << glob << "' matches no node that is a contraction or attention";
        return signalPassFailure();
      }
      llvm::erase_if(ops, matches);
    }
    mlir::Builder types(&getContext());
    const Type half = precision == Precision::Fp16 ? Type(types.getF16Type()) : types.getBF16Type();
    if (precision == Precision::Fp8)
      markLayers(getOperation(), ops);
    includeSums(half, ops);
    for (Operation *op : llvm::concat<Operation *>(ops, lookups))
      computeIn(half, op);
  }
};
} // namespace

} // namespace partita

// Folders and canonical forms. Broadcasts move outwards, so that nothing is computed twice over.
#include "dialects/Graph/Builder.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace partita::graph {

namespace {
OpFoldResult foldSplat(Attribute input, Value result) {
  if (auto splat = dyn_cast_if_present<SplatElementsAttr>(input))
    return splat.resizeSplat(typeOf(result));
  return {};
}

bool isIdentity(Operation *op) {
  const Equation &equation = equationOf(op);
  return equation.operands[0] == equation.results[0];
}

Builder builderFor(Operation *op, PatternRewriter &rewriter) { return {op->getLoc(), rewriter}; }

/// f(broadcast(a), broadcast(b)) becomes broadcast(f(a, b)) where neither varies along a factor.
struct SinkBroadcasts : OpTraitRewritePattern<OpTrait::Elementwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    if (op->getNumResults() != 1 || !isa<RankedTensorType>(op->getResult(0).getType()))
      return failure();
    const Value result = op->getResult(0);
    const std::string all = firstLetters(rankOf(result));
    std::string varying;
    for (const Value operand : op->getOperands())
      if (!splatValue(operand))
        varying += sourceOf(operand, all).letters;
    varying = common(all, varying);
    if (varying.size() == all.size())
      return failure();

    Builder b = builderFor(op, rewriter);
    const Shape shape = sizesOf(varying, all, shapeOf(result));
    SmallVector<Value> operands;
    for (const Value operand : op->getOperands()) {
      SplatElementsAttr splat;
      const Source source = sourceOf(operand, all);
      operands.push_back(
          matchPattern(operand, m_Constant(&splat))
              ? b.create<arith::ConstantOp>(splat.resizeSplat(typeOf(operand).clone(shape)))
              : b.broadcast(source.value, source.letters, varying, shape));
    }
    Operation *small = mlir::clone(b, op, typeOf(result).clone(shape), operands);
    rewriter.replaceOp(op, b.broadcast(small->getResult(0), varying, all, shapeOf(result)));
    return success();
  }
};

/// A contraction needs no copies of an operand along a factor that it keeps. This is what turns
/// repeated key heads into grouped-query attention.
LogicalResult absorbBroadcast(ContractOp op, PatternRewriter &rewriter) {
  Equation equation = equationOf(op);
  for (const unsigned side : {0, 1}) {
    const Source source = sourceOf(op->getOperand(side), equation.operands[side]);
    const std::string repeated = without(equation.operands[side], source.letters);
    if (source.value == op->getOperand(side) || !without(repeated, equation.results[0]).empty())
      continue;
    const std::string result = equation.results[0];
    equation.operands[side] = source.letters;
    equation.results[0] = common(result, equation.operands[0] + equation.operands[1]);
    SmallVector<Value, 2> operands = op->getOperands();
    operands[side] = source.value;

    Builder b = builderFor(op, rewriter);
    const ArrayRef<int64_t> shape = shapeOf(op);
    const Value product =
        b.create<ContractOp>(typeOf(op).clone(sizesOf(equation.results[0], result, shape)),
                             equation.canonical(), operands[0], operands[1]);
    rewriter.replaceOp(op, b.broadcast(product, equation.results[0], result, shape));
    return success();
  }
  return failure();
}

/// Exporters spell `x[rows, columns]` as a lookup in the flattened `x`, which hides that each
/// element stays in its place when the indices only count.
LogicalResult skipLookupInOrder(GatherOp op, PatternRewriter &rewriter) {
  auto flat = op.getTable().getDefiningOp<ReshapeOp>();
  auto indices = op.getIndices().getDefiningOp<IotaOp>();
  const Equation &equation = equationOf(op);
  if (!flat || !indices || rankOf(flat) != 1 || flat.getInput().getType() != op.getType() ||
      equation.operands[1] != equation.results[0] || splatValue(indices.getOffset()) != 0.0 ||
      !llvm::equal(indices.getStrides(), computeStrides(shapeOf(op))))
    return failure();
  rewriter.replaceOp(op, flat.getInput());
  return success();
}

LogicalResult expandSmallPower(math::PowFOp op, PatternRewriter &rewriter) {
  const std::optional<double> exponent = splatValue(op.getRhs());
  const Value x = op.getLhs();
  Builder b = builderFor(op, rewriter);
  if (exponent == 1.0)
    rewriter.replaceOp(op, x);
  else if (exponent == 2.0)
    rewriter.replaceOp(op, b.multiply(x, x));
  else if (exponent == 3.0)
    rewriter.replaceOp(op, b.multiply(b.multiply(x, x), x));
  else if (exponent == 0.5)
    rewriter.replaceOpWithNewOp<math::SqrtOp>(op, x);
  else if (exponent == -0.5)
    rewriter.replaceOpWithNewOp<math::RsqrtOp>(op, x);
  else
    return failure();
  return success();
}

/// Narrowing a slice of what was widened gives a slice of the narrow value, as of a fused QKV.
LogicalResult sliceNarrowValue(arith::TruncFOp op, PatternRewriter &rewriter) {
  auto slice = op.getIn().getDefiningOp<SliceOp>();
  auto widen = slice ? slice.getInput().getDefiningOp<arith::ExtFOp>() : nullptr;
  if (!widen || elementTypeOf(widen.getIn()) != elementTypeOf(op) ||
      !llvm::all_of(widen->getUsers(), llvm::IsaPred<SliceOp>) || slice.getStep() != 1)
    return failure();
  rewriter.replaceOp(op, mlir::clone(rewriter, slice.getOperation(), op.getType(), widen.getIn()));
  return success();
}

/// Whether the op only moves, converts, shifts, scales, clamps or selects its operands.
bool isPlainArithmetic(Operation *op) {
  return isView(op) || isa<math::AbsFOp>(op) ||
         (isa<arith::ArithDialect>(op->getDialect()) && isFloat(op->getResult(0)));
}

bool isArithmeticWithConstants(Operation *op) {
  return isPlainArithmetic(op) &&
         llvm::count_if(op->getOperands(), [](Value value) { return !splatValue(value); }) == 1;
}

/// Whether the value gets to one of the `Ends` by way of ops for which `handsOn` holds.
template <typename... Ends> bool reaches(Value start, bool (*handsOn)(Operation *)) {
  llvm::SetVector<Value> values;
  values.insert(start);
  for (size_t next = 0; next < values.size(); ++next) {
    for (Operation *user : values[next].getUsers()) {
      if (isa<Ends...>(user))
        return true;
      if (handsOn(user))
        values.insert(user->getResult(0));
    }
  }
  return false;
}

/// Whether the value's last bit can change a result by a whole step. Comparisons are followed less
/// far, or each activation such as LeakyRelu would make the norm before it divide.
bool lastBitDecides(Value value) {
  return reaches<math::FloorOp, math::CeilOp, math::RoundEvenOp, arith::FPToSIOp, arith::RemFOp>(
             value, isPlainArithmetic) ||
         reaches<arith::CmpFOp>(value, isArithmeticWithConstants);
}

/// Division by a constant, a root or a value that many elements share becomes a multiplication,
/// unless the quotient is rounded or compared: in `f32`, 41 * (1 / 41) is below 1.
LogicalResult multiplyByReciprocal(arith::DivFOp op, PatternRewriter &rewriter) {
  if (!isa<RankedTensorType>(op.getType()) || attr::exact(op))
    return failure();
  if (lastBitDecides(op)) {
    rewriter.modifyOpInPlace(op, [&] { attr::exact.set(op); });
    return success();
  }
  Builder b = builderFor(op, rewriter);
  Value divisor = op.getRhs();
  if (auto root = divisor.getDefiningOp<math::SqrtOp>()) {
    rewriter.replaceOp(op, b.multiply(op.getLhs(), b.apply<math::RsqrtOp>(root.getOperand())));
    return success();
  }
  const std::optional<double> constant = splatValue(divisor);
  if (constant && std::isnormal(static_cast<float>(1 / *constant))) {
    rewriter.replaceOp(op, b.multiply(op.getLhs(), 1 / *constant));
    return success();
  }
  auto broadcast = divisor.getDefiningOp<BroadcastOp>();
  if (!broadcast || !broadcast.getInput().getDefiningOp<math::SqrtOp>() || splatValue(op.getLhs()))
    return failure();
  rewriter.replaceOp(op, b.multiply(op.getLhs(), b.divide(1, divisor)));
  return success();
}

/// Equal ops must have equal equations, for CSE and for finding repeated blocks.
struct RenameLetters : OpInterfaceRewritePattern<StructuredOp> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(StructuredOp op, PatternRewriter &rewriter) const override {
    const Equation &canonical = equationOf(op).canonical();
    if (canonical == op.getEquation())
      return failure();
    rewriter.modifyOpInPlace(op, [&] { op.setEquation(canonical); });
    return success();
  }
};
} // namespace

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  if (isIdentity(*this))
    return getInput();
  if (!getInput().getDefiningOp<BroadcastOp>())
    return foldSplat(adaptor.getInput(), *this);
  Equation equation = equationOf(*this);
  const Source source = sourceOf(getInput(), equation.operands[0]);
  equation.operands[0] = source.letters;
  if (source.letters == equation.results[0])
    return source.value;
  setEquation(equation.canonical());
  getInputMutable().set(source.value);
  return getResult();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  if (getInput().getType() == getType())
    return getInput();
  if (auto dense = dyn_cast_if_present<DenseElementsAttr>(adaptor.getInput()))
    return dense.reshape(typeOf(*this));
  auto earlier = getInput().getDefiningOp<ReshapeOp>();
  if (!earlier)
    return {};
  if (earlier.getInput().getType() == getType())
    return earlier.getInput();
  getInputMutable().set(earlier.getInput());
  return getResult();
}

OpFoldResult SliceOp::fold(FoldAdaptor adaptor) {
  const Equation &equation = equationOf(*this);
  const bool keepsOrder =
      llvm::count_if(llvm::zip(equation.operands[0], equation.results[0]),
                     [](auto pair) { return std::get<0>(pair) != std::get<1>(pair); }) == 1;
  if (getInput().getType() == getType() && keepsOrder && getStep() == 1)
    return getInput();
  return foldSplat(adaptor.getInput(), *this);
}

OpFoldResult ReduceOp::fold(FoldAdaptor) { return isIdentity(*this) ? getInput() : OpFoldResult(); }

void GraphDialect::getCanonicalizationPatterns(RewritePatternSet &results) const {
  results.add<SinkBroadcasts, RenameLetters>(getContext());
  results.add(absorbBroadcast);
  results.add(skipLookupInOrder);
  results.add(expandSmallPower);
  results.add(sliceNarrowValue);
  results.add(multiplyByReciprocal);
}

} // namespace partita::graph

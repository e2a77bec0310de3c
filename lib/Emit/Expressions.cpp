// One pattern for each scalar op, in which {0}, {1} and {2} are the operands.
#include "Expressions.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace partita::emit {

namespace {
const char *comparison(arith::CmpFPredicate predicate) {
  // In the order of the enumeration: ordered predicates, then unordered ones.
  static constexpr std::array patterns{"false",
                                       "{0} == {1}",
                                       "{0} > {1}",
                                       "{0} >= {1}",
                                       "{0} < {1}",
                                       "{0} <= {1}",
                                       "{0} < {1} || {0} > {1}",
                                       "!isNotANumber({0}) && !isNotANumber({1})",
                                       "!({0} < {1} || {0} > {1})",
                                       "!({0} <= {1})",
                                       "!({0} < {1})",
                                       "!({0} >= {1})",
                                       "!({0} > {1})",
                                       "{0} != {1}",
                                       "isNotANumber({0}) || isNotANumber({1})",
                                       "true"};
  return patterns[static_cast<size_t>(predicate)];
}

const char *comparison(arith::CmpIPredicate predicate) {
  static constexpr std::array patterns{"{0} == {1}", "{0} != {1}", "{0} < {1}",
                                       "{0} <= {1}", "{0} > {1}",  "{0} >= {1}"};
  const auto index = static_cast<size_t>(predicate);
  return index < patterns.size() ? patterns[index] : nullptr;
}

const char *patternOf(Operation *op) {
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return comparison(compare.getPredicate());
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return comparison(compare.getPredicate());
  // Padding may divide by zero, which must not trap.
  return llvm::StringSwitch<const char *>(op->getName().getStringRef())
      .Cases("arith.addf", "arith.addi", "{0} + {1}")
      .Cases("arith.subf", "arith.subi", "{0} - {1}")
      .Cases("arith.mulf", "arith.muli", "{0} * {1}")
      .Case("arith.divf", "{0} / {1}")
      .Case("arith.divsi", "{1} == 0 ? 0 : {0} / {1}")
      .Case("arith.remsi", "{1} == 0 ? 0 : {0} % {1}")
      .Case("arith.remf", "math::fmod({0}, {1})")
      .Case("arith.negf", "-{0}")
      .Cases("arith.maximumf", "arith.maxsi", "maximum({0}, {1})")
      .Cases("arith.minimumf", "arith.minsi", "minimum({0}, {1})")
      .Case("arith.andi", "{0} & {1}")
      .Case("arith.ori", "{0} | {1}")
      .Case("arith.xori", "{0} ^ {1}")
      .Case("arith.shrsi", "{0} >> {1}")
      .Case("arith.select", "{0} ? {1} : {2}")
      .Case("math.absf", "math::abs({0})")
      .Case("math.absi", "{0} < 0 ? -{0} : {0}")
      .Case("math.powf", "math::pow({0}, {1})")
      .Case("math.roundeven", "math::roundEven({0})")
      .Case("math.isnan", "isNotANumber({0})")
      .Case("graph.nf4", "nf4({0})")
      .Case("exec.uniform", "uniform({0})")
      .Default(nullptr);
}

bool isLibraryFunction(Operation *op) {
  return isa<math::ExpOp, math::LogOp, math::Log1pOp, math::TanhOp, math::ErfOp, math::SinOp,
             math::CosOp, math::TanOp, math::AsinOp, math::AcosOp, math::AtanOp, math::SinhOp,
             math::CoshOp, math::AsinhOp, math::AcoshOp, math::AtanhOp, math::SqrtOp, math::RsqrtOp,
             math::FloorOp, math::CeilOp>(op);
}

std::optional<std::string> conversion(Operation *op, const std::string &operand) {
  const Type type = op->getResult(0).getType();
  const bool fromBool = op->getOperand(0).getType().isInteger(1);
  if (isa<arith::ExtUIOp, arith::UIToFPOp>(op) ? !fromBool : fromBool || type.isInteger(1))
    return std::nullopt;
  if (storageType(type) != computeType(type))
    return render("static_cast<float>({0}(static_cast<float>({1})))", storageType(type), operand);
  return render("static_cast<{0}>({1})", computeType(type), operand);
}
} // namespace

std::optional<std::string> expressionOf(Operation *op, ArrayRef<std::string> operands) {
  if (isa<arith::ExtFOp, arith::TruncFOp, arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp,
          arith::SIToFPOp, arith::UIToFPOp, arith::FPToSIOp>(op))
    return conversion(op, operands[0]);
  if (isa<arith::BitcastOp>(op))
    return render("bitCast<{0}>({1})", computeType(op->getResult(0).getType()), operands[0]);
  if (isLibraryFunction(op))
    return render("math::{0}({1})", op->getName().stripDialect(), operands[0]);
  const char *pattern = patternOf(op);
  if (!pattern)
    return std::nullopt;
  auto operand = [&](size_t index) { return index < operands.size() ? operands[index] : ""; };
  return llvm::formatv(/*Validate=*/false, pattern, operand(0), operand(1), operand(2)).str();
}

} // namespace partita::emit

// The figures are about the lengths of the polynomials and iterations that vector code uses.
#include "partita/Target/Operations.h"

#include "dialects/Exec/Exec.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace partita {

double operationsOf(Operation *op) {
  constexpr double division = 4, exponential = 12, other = 20;
  return TypeSwitch<Operation *, double>(op)
      .Case<arith::ConstantOp>([](Operation *) { return 0; })
      .Case<arith::DivFOp, math::SqrtOp, math::RsqrtOp>([&](Operation *) { return division; })
      .Case<math::ExpOp, graph::LogisticOp, graph::Nf4Op>([&](Operation *) { return exponential; })
      .Case<exec::UniformOp, graph::RandomOp>([&](Operation *) { return operationsPerDraw; })
      .Case<math::TanhOp, math::ErfOp, math::LogOp, math::PowFOp, math::SinOp, math::CosOp>(
          [&](Operation *) { return other; })
      .Default([](Operation *) { return 1; });
}

} // namespace partita

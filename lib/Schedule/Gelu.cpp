// Multiplies an expression out into a polynomial in the input x, the gradient g and GELU's tanh t.
// All spellings of one function then have the same coefficients.
#include "Gelu.h"

#include "partita/runtime/Scalars.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <map>

using namespace mlir;

namespace partita {

namespace {
struct Polynomial {
  /// By the powers of x, t and g.
  std::map<std::array<int, 3>, double> terms;

  Polynomial(double constant, std::array<int, 3> powers = {}) : terms{{powers, constant}} {}

  friend Polynomial operator+(Polynomial a, const Polynomial &b) {
    for (const auto &[powers, coefficient] : b.terms)
      a.terms[powers] += coefficient;
    return a;
  }

  friend Polynomial operator*(const Polynomial &a, const Polynomial &b) {
    Polynomial product = 0;
    for (const auto &[p, left] : a.terms)
      for (const auto &[q, right] : b.terms)
        product.terms[{p[0] + q[0], p[1] + q[1], p[2] + q[2]}] += left * right;
    return product;
  }

  /// Allows for constants that were rounded to `f32`.
  [[nodiscard]] bool equals(const Polynomial &other) const {
    return llvm::all_of((*this + -1 * other).terms,
                        [](const auto &term) { return std::abs(term.second) < 1e-6; });
  }
};

class Expansion {
public:
  Expansion(Value input, Value outputGradient) {
    known.try_emplace(input, x);
    if (outputGradient)
      known.try_emplace(outputGradient, g);
  }

  /// The one rounding that is allowed comes last.
  bool matches(Value result, const Polynomial &wanted) {
    auto narrow = result.getDefiningOp<arith::TruncFOp>();
    const std::optional<Polynomial> found = of(narrow ? narrow.getIn() : result);
    return found && found->equals(wanted);
  }

  const Polynomial x{1, {1, 0, 0}}, t{1, {0, 1, 0}}, g{1, {0, 0, 1}};

private:
  std::optional<Polynomial> of(Value value) {
    if (!known.contains(value)) {
      std::optional<Polynomial> expanded = expand(value);
      known.try_emplace(value, std::move(expanded));
    }
    return known.at(value);
  }

  std::optional<Polynomial> expand(Value value) {
    // GELU's gradient has six, and a long product of sums would never end.
    constexpr size_t mostTerms = 32;
    if (APFloat constant(0.0); matchPattern(value, m_ConstantFloat(&constant)))
      return constant.convertToDouble();
    Operation *op = value.getDefiningOp();
    if (!isa_and_present<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::NegFOp, arith::ExtFOp,
                         math::TanhOp>(op))
      return std::nullopt;
    const std::optional<Polynomial> a = of(op->getOperands().front()),
                                    b = of(op->getOperands().back());
    if (!a || !b || a->terms.size() + b->terms.size() > mostTerms)
      return std::nullopt;
    if (isa<math::TanhOp>(op))
      return a->equals(x * (runtime::geluLinear + runtime::geluCubic * x * x)) ? std::optional(t)
                                                                               : std::nullopt;
    if (isa<arith::AddFOp, arith::SubFOp>(op))
      return *a + (isa<arith::AddFOp>(op) ? 1 : -1) * *b;
    return *a * (isa<arith::MulFOp>(op) ? *b : isa<arith::NegFOp>(op) ? -1 : 1);
  }

  DenseMap<Value, std::optional<Polynomial>> known;
};
} // namespace

bool isGelu(Value result, Value input) {
  Expansion e(input, {});
  return e.matches(result, 0.5 * e.x * (1 + e.t));
}

bool isGeluGradient(Value result, Value input, Value outputGradient) {
  Expansion e(input, outputGradient);
  const Polynomial inner = runtime::geluLinear + 3 * runtime::geluCubic * e.x * e.x;
  return e.matches(result, 0.5 * e.g * (1 + e.t + e.x * (1 + -1 * e.t * e.t) * inner));
}

} // namespace partita

// The derivative of each op. Throughout, `g` is the cotangent of the result `y`.
#include "Derivatives.h"

#include "dialects/Graph/MatmulFactors.h"
#include "partita/Target/Fp8.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
using Relation = Builder::Relation;

/// dy/dx for y = f(x), or null if the op is no such function.
Value slopeOf(Operation *op, Builder &b) {
  const Value x = op->getOperand(0);
  const Value y = op->getResult(0);
  auto square = [&](Value value) { return b.multiply(value, value); };
  auto rsqrt = [&](Value value) { return b.apply<math::RsqrtOp>(value); };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](math::ExpOp) { return y; })
      .Case([&](math::LogOp) { return b.divide(1, x); })
      .Case([&](math::Log1pOp) { return b.divide(1, b.add(x, 1)); })
      // A root of 0 is mostly a length or a deviation, whose gradient PyTorch takes to be 0 there.
      .Case([&](math::SqrtOp) {
        return b.select(b.compare(Relation::NotEqual, y, 0), b.divide(0.5, y), 0);
      })
      .Case([&](math::RsqrtOp) { return b.multiply(b.multiply(square(y), y), -0.5); })
      .Case([&](math::TanhOp) { return b.subtract(1, square(y)); })
      .Case([&](LogisticOp) { return b.multiply(y, b.subtract(1, y)); })
      .Case([&](math::ErfOp) {
        return b.multiply(b.apply<math::ExpOp>(b.negate(square(x))), 2 * std::numbers::inv_sqrtpi);
      })
      .Case([&](math::SinOp) { return b.apply<math::CosOp>(x); })
      .Case([&](math::CosOp) { return b.negate(b.apply<math::SinOp>(x)); })
      .Case([&](math::TanOp) { return b.add(square(y), 1); })
      .Case([&](math::SinhOp) { return b.apply<math::CoshOp>(x); })
      .Case([&](math::CoshOp) { return b.apply<math::SinhOp>(x); })
      .Case([&](math::AsinOp) { return rsqrt(b.subtract(1, square(x))); })
      .Case([&](math::AcosOp) { return b.negate(rsqrt(b.subtract(1, square(x)))); })
      .Case([&](math::AtanOp) { return b.divide(1, b.add(square(x), 1)); })
      .Case([&](math::AsinhOp) { return rsqrt(b.add(square(x), 1)); })
      .Case([&](math::AcoshOp) { return rsqrt(b.add(square(x), -1)); })
      .Case([&](math::AtanhOp) { return b.divide(1, b.subtract(1, square(x))); })
      .Case([&](math::AbsFOp) {
        return b.select(b.compare(Relation::Greater, x, 0), b.splatLike(x, 1),
                        b.select(b.compare(Relation::Less, x, 0), b.splatLike(x, -1), 0));
      })
      .Default([](Operation *) { return Value(); });
}

class Rules {
public:
  Rules(Operation *op, Value g, Builder &b, Cotangents &cotangents)
      : op(op), y(op->getResult(0)), g(g), b(b), cotangents(cotangents) {
    if (isa<StructuredOp>(op))
      equation = equationOf(op);
  }

  LogicalResult apply() {
    bool known = true;
    TypeSwitch<Operation *>(op)
        .Case<arith::AddFOp, arith::SubFOp, arith::NegFOp, arith::MulFOp, arith::DivFOp,
              arith::SelectOp, arith::ExtFOp, arith::TruncFOp, math::PowFOp, ReshapeOp, BroadcastOp,
              SliceOp, ConcatOp, ContractOp, GatherOp, ScatterOp, ScanOp, SoftmaxOp, NormOp,
              CrossEntropyOp, AttentionOp, GroupedContractOp, ConvolutionOp, PoolOp>(
            [&](auto typed) { rule(typed); })
        .Case([&](AcrossSamplesOp) { to(0, [&] { return g; }); })
        .Case([&](arith::MaximumFOp) { extremum(Relation::Greater); })
        .Case([&](arith::MinimumFOp) { extremum(Relation::Less); })
        .Case<math::FloorOp, math::CeilOp, math::RoundEvenOp>([](Operation *) {})
        .Case([&](ReduceOp reduce) { known = rule(reduce); })
        .Default([&](Operation *) {
          const Value slope = slopeOf(op, b);
          known = slope != nullptr;
          if (known)
            to(0, [&] { return b.multiply(g, slope); });
        });
    return success(known);
  }

private:
  [[nodiscard]] Value x(unsigned index) const { return op->getOperand(index); }
  void to(unsigned index, function_ref<Value()> term) { cotangents.add(x(index), term); }

  static Equation spell(const std::string &a, const std::string &b, const std::string &result) {
    return Equation{{a, b}, {result}}.canonical();
  }

  /// Repeats a value with the given letters to the shape of the first operand.
  Value spread(Value value, StringRef letters) {
    return b.broadcast(value, letters, equation.operands[0], shapeOf(x(0)));
  }

  /// The sum along the op's axes, at every element.
  Value rowSum(Value value) {
    const std::string rows = without(equation.operands[0], equation.axes);
    return spread(b.reduce(Combiner::Add, value, equation.operands[0], rows), rows);
  }

  void rule(arith::AddFOp) {
    to(0, [&] { return g; });
    to(1, [&] { return g; });
  }

  void rule(arith::SubFOp) {
    to(0, [&] { return g; });
    to(1, [&] { return b.negate(g); });
  }

  void rule(arith::NegFOp) {
    to(0, [&] { return b.negate(g); });
  }

  void rule(arith::MulFOp) {
    to(0, [&] { return b.multiply(g, x(1)); });
    to(1, [&] { return b.multiply(g, x(0)); });
  }

  void rule(arith::DivFOp) {
    to(0, [&] { return b.divide(g, x(1)); });
    to(1, [&] { return b.negate(b.multiply(b.divide(g, x(1)), y)); });
  }

  void rule(arith::SelectOp) {
    if (graph::attr::straightThrough(op))
      return to(2, [&] { return g; });
    to(1, [&] { return b.select(x(0), g, 0); });
    to(2, [&] { return b.select(x(0), b.splatLike(g, 0), g); });
  }

  void rule(arith::ExtFOp) {
    to(0, [&] { return b.cast(g, elementTypeOf(x(0))); });
  }

  /// A weight's gradient comes straight from the wide sums behind it, and is never rounded.
  void rule(arith::TruncFOp) {
    to(0, [&]() -> Value {
      Operation *producer = g.getDefiningOp();
      const bool isStored = x(0).getDefiningOp<LoadOp>() != nullptr;
      if (auto narrow = dyn_cast_if_present<arith::TruncFOp>(producer);
          narrow && isStored && narrow.getIn().getType() == x(0).getType())
        return narrow.getIn();
      if (!isa_and_present<ContractOp, GroupedContractGradientOp>(producer) || !isStored ||
          !elementTypeOf(x(0)).isF32())
        return b.cast(g, elementTypeOf(x(0)));
      Value wide = b.clone(*producer)->getResult(0);
      wide.setType(x(0).getType());
      return wide;
    });
  }

  void rule(math::PowFOp) {
    to(0, [&] {
      const Value slope = b.multiply(x(1), b.apply<math::PowFOp>(x(0), b.add(x(1), -1)));
      // A root of 0 has no gradient either.
      const Value isSloped =
          b.select(b.compare(Relation::Equal, x(0), 0), b.compare(Relation::GreaterEqual, x(1), 1),
                   b.compare(Relation::NotEqual, x(1), 0));
      return b.select(isSloped, b.multiply(g, slope), 0);
    });
    to(1, [&] {
      const Value slope = b.multiply(y, b.apply<math::LogOp>(x(0)));
      return b.select(b.compare(Relation::NotEqual, x(0), 0), b.multiply(g, slope), 0);
    });
  }

  /// Equal operands share the cotangent, as in PyTorch.
  void extremum(Relation wins) {
    for (const unsigned side : {0, 1})
      to(side, [&] {
        const Value tied = b.select(b.compare(Relation::Equal, x(0), x(1)), b.multiply(g, 0.5), 0);
        return b.select(b.compare(wins, x(side), x(1 - side)), g, tied);
      });
  }

  void rule(ReshapeOp) {
    to(0, [&] { return b.reshape(g, shapeOf(x(0))); });
  }

  void rule(BroadcastOp) {
    to(0, [&] { return b.reduce(Combiner::Add, g, equation.results[0], equation.operands[0]); });
  }

  bool rule(ReduceOp reduce) {
    const std::string &kept = equation.results[0];
    if (reduce.getCombiner() == Combiner::Multiply)
      return false;
    to(0, [&] {
      if (reduce.getCombiner() == Combiner::Add)
        return spread(g, kept);
      const Value wins = b.compare(Relation::Equal, x(0), spread(y, kept));
      const Value ties =
          b.reduce(Combiner::Add, b.cast(wins, elementTypeOf(g)), equation.operands[0], kept);
      return b.select(wins, spread(b.divide(g, ties), kept), 0);
    });
    return true;
  }

  void rule(SliceOp slice) { cotangents.addSlice(slice, g); }

  void rule(ConcatOp) {
    int64_t start = 0;
    for (const unsigned index : llvm::seq(op->getNumOperands())) {
      const std::string &letters = equation.operands[index];
      to(index, [&] {
        return b.create<SliceOp>(x(index).getType(),
                                 Equation{{equation.results[0]}, {letters}}.canonical(), g, start);
      });
      start += sizeAlong(op, without(letters, equation.results[0]));
    }
  }

  void rule(ContractOp) {
    const std::string &lhs = equation.operands[0];
    const std::string &rhs = equation.operands[1];
    // Both come before any use, so that the second can run while the first is summed over ranks.
    const Value left = b.contract(spell(equation.results[0], rhs, lhs), g, x(1));
    const Value right = b.contract(spell(lhs, equation.results[0], rhs), x(0), g);
    if (exec::attr::fp8(op)) {
      markForFp8(left.getDefiningOp(), /*gradientOperand=*/0);
      markForFp8(right.getDefiningOp(), /*gradientOperand=*/1);
    }
    to(0, [&] { return left; });
    to(1, [&] { return right; });
  }

  void rule(GroupedContractOp) {
    const auto backwards = [&](unsigned from) {
      Equation swapped = equation;
      std::swap(swapped.operands[from], swapped.results[0]);
      return swapped.canonical();
    };
    to(0, [&] { return b.create<GroupedContractOp>(x(0).getType(), backwards(0), g, x(1), x(2)); });
    to(2, [&] {
      return b.create<GroupedContractGradientOp>(x(2).getType(), backwards(2), x(0), x(1), g);
    });
  }

  /// The three tensors are alike: each operand's gradient comes from the other one and `g`.
  void rule(ConvolutionOp convolution) {
    const auto computed = static_cast<unsigned>(convolution.getComputes());
    const ConvolutionFactors factors(convolution);
    std::array tensors = tensorsOf(convolution);
    tensors[computed] = g;
    for (const unsigned wanted : {0, 1, 2}) {
      if (wanted == computed)
        continue;
      const unsigned first = wanted == 0 ? 1 : 0, second = wanted == 2 ? 1 : 2;
      const Equation backward{{factors.tensors[first], factors.tensors[second]},
                              {factors.tensors[wanted]},
                              equation.axes};
      cotangents.add(tensors[wanted], [&] {
        return b.create<ConvolutionOp>(tensors[wanted].getType(), backward.canonical(),
                                       static_cast<ConvolutionTensor>(wanted), tensors[first],
                                       tensors[second], convolution.getWindow());
      });
    }
  }

  void rule(PoolOp pool) {
    Equation backward{{equation.results[0]}, {equation.operands[0]}, equation.axes};
    SmallVector<Value> forward;
    if (pool.getCombiner() == Combiner::Max) {
      backward.operands.append({equation.operands[0], equation.results[0]});
      forward = {x(0), y};
    }
    to(0, [&] {
      return b.create<PoolGradientOp>(x(0).getType(), backward.canonical(), pool.getCombiner(), g,
                                      forward, pool.getWindow());
    });
  }

  void rule(GatherOp) {
    to(0, [&] {
      return b.create<ScatterOp>(
          x(0).getType(), spell(equation.results[0], equation.operands[1], equation.operands[0]), g,
          x(1));
    });
  }

  void rule(ScatterOp) {
    to(0, [&] {
      return b.gather(spell(equation.results[0], equation.operands[1], equation.operands[0]), g,
                      x(1));
    });
  }

  void rule(ScanOp scan) {
    to(0, [&] { return b.scan(g, equation.operands[0].find(equation.axes), !scan.getReverse()); });
  }

  void rule(SoftmaxOp) {
    to(0, [&] { return b.multiply(y, b.subtract(g, rowSum(b.multiply(g, y)))); });
  }

  void rule(NormOp norm) {
    to(0, [&] {
      const double share = static_cast<double>(typeOf(norm.getFactor()).getNumElements()) /
                           static_cast<double>(typeOf(y).getNumElements());
      Value rest = b.subtract(g, b.multiply(y, b.multiply(rowSum(b.multiply(g, y)), share)));
      if (norm.getCentered())
        rest = b.subtract(rest, b.multiply(rowSum(g), share));
      return b.multiply(rest, spread(norm.getFactor(), equation.results[1]));
    });
  }

  void rule(CrossEntropyOp loss) {
    to(0, [&] {
      const std::string &rows = equation.results[0];
      const Value classes = b.iota(shapeOf(x(0)), equation.operands[0].find_first_not_of(rows));
      const Value isLabel =
          b.compare(Relation::Equal, classes, spread(loss.getLabels(), equation.operands[1]));
      const Value p = b.apply<math::ExpOp>(b.subtract(x(0), spread(loss.getLogSumExp(), rows)));
      return b.multiply(b.select(isLabel, b.add(p, -1), p), spread(g, rows));
    });
  }

  void rule(AttentionOp attention) {
    Equation backward{equation.operands,
                      {equation.operands.begin(), equation.operands.begin() + 3}};
    backward.operands.insert(backward.operands.begin() + 3,
                             {equation.results[0], equation.results[1], equation.results[0]});
    const std::string scores = equation.results[1] + AttentionFactors(equation).keys;
    Type perScore;
    if (attention.getBias() && cotangents.isNeeded(attention.getBias())) {
      backward.results.push_back(scores);
      perScore = typeOf(attention.getBias()).clone(llvm::map_to_vector(scores, [&](char name) {
        return sizeOf(op, name);
      }));
    }
    auto gradient = b.create<AttentionGradientOp>(
        x(0).getType(), x(1).getType(), x(2).getType(), perScore, backward.canonical(), x(0), x(1),
        x(2), y, attention.getLogSumExp(), g, attention.getKeyEnd(), attention.getBias(),
        attention.getDraws(), attention.getKeyBegin(), attention.getRowSegment(),
        attention.getKeySegment(), attention.getScale(), attention.getDropout(),
        attention.getSoftCapAttr());
    for (const unsigned index : {0, 1, 2})
      to(index, [&] { return gradient.getResult(index); });
    for (OpOperand &bias : attention.getBiasMutable())
      to(bias.getOperandNumber(), [&] {
        return b.reduce(Combiner::Add, gradient.getBiasGradient(), scores,
                        equation.operands[bias.getOperandNumber()]);
      });
  }

  Operation *op;
  Equation equation;
  Value y, g;
  Builder &b;
  Cotangents &cotangents;
};
} // namespace

LogicalResult differentiate(Operation *op, Value g, Builder &b, Cotangents &cotangents) {
  return Rules(op, g, b, cotangents).apply();
}

} // namespace partita

// The optimizers, each written once on whole tensors. A rule and its row in the table at the end
// are all that one needs: its flags, shardings, kernels and checkpoints follow.
//
// LAMB and LARS are as Paddle defines them, Lion as its paper does, and the others as torch.optim
// does.
#include "partita/Optimizers/Optimizer.h"
#include "partita/Optimizers/Update.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
using Relation = Builder::Relation;

/// Adafactor's least scale of a weight, and how fast it forgets.
constexpr double leastWeightScale = 1e-3, forgettingExponent = -0.8;

Value root(Builder &b, Value value) { return b.apply<math::SqrtOp>(value); }
Value squared(Builder &b, Value value) { return b.multiply(value, value); }
Value normOf(Builder &b, Value value) { return root(b, b.sumAll(squared(b, value))); }

Value rootMeanSquareOf(Builder &b, Value value) {
  return b.multiply(normOf(b, value), 1 / std::sqrt(typeOf(value).getNumElements()));
}

/// `numerator / denominator` if both norms are above 0, and else 1.
Value trustRatio(Builder &b, Value firstNorm, Value secondNorm, Value numerator,
                 Value denominator) {
  return b.select(b.compare(Relation::Greater, b.minimum(firstNorm, secondNorm), 0),
                  b.divide(numerator, denominator), 1);
}

Value decayedGradient(Update &u) {
  return u.b.add(u.gradient(), u.b.multiply(u.weight(), u.decay()));
}

/// Adds the decay that does not pass through the moments.
Value withDecay(Update &u, Value change) {
  return u.b.add(u.b.multiply(u.weight(), u.b.multiply(u["lr"], u.decay())), change);
}

Value mix(Builder &b, Value old, Value keep, Value fresh, Value take) {
  return b.add(b.multiply(old, keep), b.multiply(fresh, take));
}

Value withMomentum(Update &u, Value direction) {
  const auto next = [&](Value old) { return u.b.add(u.b.multiply(old, u["momentum"]), direction); };
  return u.advance("momentum_buffer", next, Role::Momentum);
}

Value changeSgd(Update &u) { return u.b.multiply(withMomentum(u, decayedGradient(u)), u["lr"]); }

Value correctionOf(Builder &b, Value beta, Value step) {
  return b.subtract(1, b.apply<math::PowFOp>(beta, step));
}

void prepareBetas(Coefficients &c) {
  c["rest1"] = c.b.subtract(1, c["beta1"]);
  c["rest2"] = c.b.subtract(1, c["beta2"]);
}

void prepareAdam(Coefficients &c) {
  prepareBetas(c);
  c["debias1"] = c.b.divide(1, correctionOf(c.b, c["beta1"], c.step));
  c["debias2"] = c.b.apply<math::RsqrtOp>(correctionOf(c.b, c["beta2"], c.step));
}

/// Adam's direction, times `factor`.
Value adamDirection(Update &u, Value gradient, Value factor) {
  Builder &b = u.b;
  const auto nextMean = [&](Value old) { return mix(b, old, u["beta1"], gradient, u["rest1"]); };
  const auto nextVariance = [&](Value old) {
    return mix(b, old, u["beta2"], squared(b, gradient), u["rest2"]);
  };
  const Value mean = u.advance("exp_avg", nextMean, Role::Momentum);
  const Value variance = u.advance("exp_avg_sq", nextVariance, Role::Variance);
  const Value spread = b.add(b.multiply(root(b, variance), u["debias2"]), u["eps"]);
  return b.multiply(b.divide(mean, spread), b.multiply(factor, u["debias1"]));
}

Value changeAdam(Update &u) { return adamDirection(u, decayedGradient(u), u["lr"]); }

Value changeAdamW(Update &u) { return withDecay(u, adamDirection(u, u.gradient(), u["lr"])); }

Value changeLamb(Update &u) {
  Builder &b = u.b;
  const Value direction = b.add(adamDirection(u, u.gradient(), b.splatLike(u["lr"], 1)),
                                b.multiply(u.weight(), u.decay()));
  const Value size = normOf(b, u.weight()), length = normOf(b, direction);
  return b.multiply(direction, b.multiply(u["lr"], trustRatio(b, size, length, size, length)));
}

Value changeLars(Update &u) {
  Builder &b = u.b;
  const Value size = normOf(b, u.weight()), slope = normOf(b, u.gradient());
  const Value ratio = trustRatio(b, b.minimum(size, u.decay()), slope, b.multiply(size, u["trust"]),
                                 b.add(b.add(slope, b.multiply(size, u.decay())), u["eps"]));
  return withMomentum(u, b.multiply(decayedGradient(u), b.multiply(u["lr"], ratio)));
}

Value changeAdagrad(Update &u) {
  Builder &b = u.b;
  const Value gradient = decayedGradient(u);
  const Value sum =
      u.advance("sum", [&](Value old) { return b.add(old, squared(b, gradient)); }, Role::Variance);
  return b.multiply(b.divide(gradient, b.add(root(b, sum), u["eps"])), u["lr"]);
}

void prepareRmsProp(Coefficients &c) { c["rest"] = c.b.subtract(1, c["alpha"]); }

Value changeRmsProp(Update &u) {
  Builder &b = u.b;
  const Value gradient = decayedGradient(u);
  const auto next = [&](Value old) {
    return mix(b, old, u["alpha"], squared(b, gradient), u["rest"]);
  };
  const Value variance = u.advance("square_avg", next, Role::Variance);
  const Value direction = b.divide(gradient, b.add(root(b, variance), u["eps"]));
  return b.multiply(withMomentum(u, direction), u["lr"]);
}

void prepareAdafactor(Coefficients &c) {
  c["rest2"] = c.b.apply<math::PowFOp>(c.step, c.b.splatLike(c.step, forgettingExponent));
  c["beta2"] = c.b.subtract(1, c["rest2"]);
  c["relative_rate"] = c.b.minimum(c["lr"], c.b.apply<math::RsqrtOp>(c.step));
}

/// The mean squares of the rows and columns in the last two stored dimensions stand for them all.
Value factoredVariance(Update &u, Value squares) {
  Builder &b = u.b;
  const ArrayRef<int64_t> stored = u.state().getStoredShape(), shape = shapeOf(squares);
  const std::string all = firstLetters(shape.size());
  const auto meanAlong = [&](unsigned dimension, Value value, const std::string &letters) {
    const Value sum =
        b.reduce(Combiner::Add, value, letters, without(letters, u.lettersOf(dimension)));
    return b.multiply(sum, 1 / static_cast<double>(stored[dimension]));
  };
  const auto advance = [&](StringRef name, unsigned dimension) {
    return u.advance(name, dimension, [&](Value old) {
      return mix(b, old, u["beta2"], meanAlong(dimension, squares, all), u["rest2"]);
    });
  };
  const unsigned last = stored.size() - 1;
  const std::string ofRows = without(all, u.lettersOf(last));
  const std::string ofColumns = without(all, u.lettersOf(last - 1));
  const Value rows = advance("row_var", last), columns = advance("col_var", last - 1);
  const Value mean = b.maximum(meanAlong(last - 1, rows, ofRows), u["eps"]);
  const Value shares =
      b.divide(rows, b.broadcast(mean, common(ofRows, ofColumns), ofRows, shapeOf(rows)));
  return b.multiply(b.broadcast(shares, ofRows, all, shape),
                    b.broadcast(columns, ofColumns, all, shape));
}

Value changeAdafactor(Update &u) {
  Builder &b = u.b;
  const Value squares = squared(b, u.gradient());
  const Value variance = u.state().getStoredShape().size() > 1
                             ? factoredVariance(u, squares)
                             : u.advance("variance", [&](Value old) {
                                 return mix(b, old, u["beta2"], squares, u["rest2"]);
                               });
  const Value direction =
      b.multiply(u.gradient(), b.apply<math::RsqrtOp>(b.maximum(variance, squared(b, u["eps"]))));
  const auto atLeast = [&](Value value, double least) {
    return b.maximum(value, b.splatLike(value, least));
  };
  const Value scale = b.divide(atLeast(rootMeanSquareOf(b, u.weight()), leastWeightScale),
                               atLeast(rootMeanSquareOf(b, direction), 1));
  return withDecay(u, b.multiply(direction, b.multiply(scale, u["relative_rate"])));
}

Value changeLion(Update &u) {
  Builder &b = u.b;
  Value blend;
  u.advance("exp_avg", [&](Value old) {
    blend = mix(b, old, u["beta1"], u.gradient(), u["rest1"]);
    return mix(b, old, u["beta2"], u.gradient(), u["rest2"]);
  });
  const Value sign = b.select(b.compare(Relation::Less, blend, 0), b.splatLike(blend, -1),
                              b.cast(b.compare(Relation::Greater, blend, 0), elementTypeOf(blend)));
  return withDecay(u, b.multiply(sign, u["lr"]));
}

void prepareMuon(Coefficients &c) {
  prepareAdam(c);
  c["rest"] = c.b.subtract(1, c["momentum"]);
}

/// The Newton-Schulz iteration.
Value orthogonalize(Builder &b, Value x, Type operands) {
  constexpr int iterations = 5;
  constexpr double linearTerm = 3.4445, cubicTerm = -4.775, quinticTerm = 2.0315, leastNorm = 1e-7;
  const int64_t side = *llvm::min_element(shapeOf(x));
  const RankedTensorType type = typeOf(x), square = type.clone({side, side});
  const auto matmul = [&](Type result, const Equation &equation, Value lhs, Value rhs) {
    return b.create<ContractOp>(result, equation, b.cast(lhs, operands), b.cast(rhs, operands));
  };
  const Value norm = normOf(b, x);
  x = b.multiply(x, b.divide(1, b.maximum(norm, b.splatLike(norm, leastNorm))));
  const bool isTall = type.getDimSize(0) > side;
  for (int iteration = 0; iteration < iterations; ++iteration) {
    const Value gram = matmul(square, isTall ? "ab,ac->bc" : "ab,cb->ac", x, x);
    const Value terms = b.add(b.multiply(gram, cubicTerm),
                              b.multiply(matmul(square, "ab,bc->ac", gram, gram), quinticTerm));
    x = b.add(b.multiply(x, linearTerm),
              matmul(type, "ab,bc->ac", isTall ? x : terms, isTall ? terms : x));
  }
  return x;
}

Value changeMuon(Update &u) {
  constexpr double typicalAdamWUpdate = 0.2;
  Builder &b = u.b;
  const auto towards = [&](Value from) {
    return mix(b, from, u["momentum"], u.gradient(), u["rest"]);
  };
  const Value direction = u.onWholeMatrix(
      "orthogonalize", towards(u.advance("momentum_buffer", towards)), orthogonalize);
  const auto fanIn = static_cast<double>(u.state().getFanIn().value_or(1));
  const double fanOut = static_cast<double>(typeOf(direction).getNumElements()) / fanIn;
  const Value scale =
      b.select(b.compare(Relation::NotEqual, u["matches_adamw"], 0),
               b.splatLike(u["lr"], typicalAdamWUpdate * std::sqrt(std::max(fanIn, fanOut))),
               std::sqrt(std::max(1.0, fanOut / fanIn)));
  return b.multiply(mix(b, u.weight(), u.decay(), direction, scale), u["lr"]);
}

using runtime::Hyperparameter;
using enum Hyperparameter::Range;

constexpr Hyperparameter beta1(double initial) {
  return {"beta1", "betas", initial, Fraction, "Decay of the two moments"};
}
constexpr Hyperparameter beta2(double initial) { return {"beta2", "betas", initial, Fraction}; }
constexpr Hyperparameter eps(double initial) {
  return {"eps", "eps", initial, NotNegative, "Keeps the denominator from 0"};
}
constexpr Hyperparameter momentum(double initial) {
  return {"momentum", "momentum", initial, NotNegative, "As in torch.optim"};
}

constexpr std::array adamFlags{beta1(0.9), beta2(0.999), eps(1e-8)};
constexpr std::array sgdFlags{momentum(0)};
constexpr std::array adagradFlags{eps(1e-10)};
constexpr std::array rmsPropFlags{
    momentum(0), eps(1e-8),
    Hyperparameter{"alpha", "alpha", 0.99, Fraction, "Decay of the mean square"}};
constexpr std::array adafactorFlags{eps(std::numeric_limits<float>::epsilon())};
constexpr std::array lambFlags{beta1(0.9), beta2(0.999), eps(1e-6)};
constexpr std::array larsFlags{
    momentum(0.9), eps(0),
    Hyperparameter{"trust", "trust", 0.001, Positive, "The coefficient of the trust ratio"}};
constexpr std::array muonFlags{momentum(0.95), beta1(0.9), beta2(0.999), eps(1e-8),
                               Hyperparameter{"matches_adamw", "muon-scale", 0, Choice,
                                              "As torch.optim.Muon's adjust_lr_fn",
                                              "original,match_rms_adamw"}};
constexpr std::array lionFlags{beta1(0.9), beta2(0.99)};

constexpr bool needsNorms = true;
constexpr runtime::SyncMethod noCompression = runtime::SyncMethod::Exact;

constexpr Optimizer table[] = {
    {{"adamw", 1e-3, 0.01, adamFlags},
     changeAdamW,
     prepareAdam,
     !needsNorms,
     runtime::SyncMethod::OneBitAdam},
    {{"sgd", 1e-3, 0, sgdFlags}, changeSgd, nullptr, !needsNorms, runtime::SyncMethod::Dgc},
    {{"adam", 1e-3, 0, adamFlags},
     changeAdam,
     prepareAdam,
     !needsNorms,
     runtime::SyncMethod::OneBitAdam},
    {{"adagrad", 1e-2, 0, adagradFlags}, changeAdagrad},
    {{"rmsprop", 1e-2, 0, rmsPropFlags}, changeRmsProp, prepareRmsProp},
    {{"adafactor", 1e-2, 0, adafactorFlags}, changeAdafactor, prepareAdafactor, needsNorms},
    {{"lamb", 1e-3, 0.01, lambFlags}, changeLamb, prepareAdam, needsNorms},
    {{"lars", 1e-3, 0.0005, larsFlags}, changeLars, nullptr, needsNorms},
    {{"muon", 1e-3, 0.1, muonFlags},
     changeAdamW,
     prepareMuon,
     needsNorms,
     noCompression,
     changeMuon},
    {{"lion", 1e-4, 0, lionFlags}, changeLion, prepareBetas},
};
} // namespace

ArrayRef<Optimizer> optimizers() { return table; }

const Optimizer *findOptimizer(StringRef name) {
  const auto *found =
      llvm::find_if(table, [&](const Optimizer &each) { return each.flags.name == name; });
  return found == std::end(table) ? nullptr : found;
}

void freezeVariance(Coefficients &c, Value lastStep) {
  Builder &b = c.b;
  const Value moves = b.compare(Relation::LessEqual, c.step, lastStep);
  c["debias2"] = b.apply<math::RsqrtOp>(correctionOf(b, c["beta2"], b.minimum(c.step, lastStep)));
  c["beta2"] = b.select(moves, c["beta2"], 1);
  c["rest2"] = b.select(moves, c["rest2"], 0);
}

} // namespace partita

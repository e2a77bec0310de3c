// Finds attention in its exported spellings, working backwards from the matmul with the values.
#include "AttentionMasks.h"
#include "Scaled.h"
#include "dialects/Graph/Builder.h"
#include "dialects/Graph/Capture.h"
#include "partita/Normalize/Passes.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_RAISEATTENTION
#include "partita/Normalize/Passes.h.inc"

namespace {
/// A score at or below this has no weight in `f32` beside an ordinary one.
constexpr double maskingScore = -1e4;

/// One candidate. All letters are those of the final contraction. Ops that a failed match built
/// stay unused, and are erased.
class Matcher {
public:
  Matcher(ContractOp last, unsigned side, const DenseSet<Value> &trained,
          const SymbolTable &symbols)
      : b(Builder::before(last)), last(last), trained(trained), symbols(symbols),
        equation(equationOf(last)), probabilities(last->getOperand(side)),
        scoreLetters(equation.operands[side]),
        value{last->getOperand(1 - side), equation.operands[1 - side]} {}

  Value raise() {
    const std::string keys = without(scoreLetters, equation.results[0]);
    if (keys.size() != 1 || !elementTypeOf(probabilities).isF32() || !probabilities.hasOneUse())
      return {};
    keyLetter = keys[0];
    auto softmax = peelDropout(probabilities).getDefiningOp<SoftmaxOp>();
    if (!softmax || !softmax.getResult().hasNUses(draws.value ? 2 : 1))
      return {};
    const Equation &own = equationOf(softmax);
    if (translate(own.axes, own.operands[0], scoreLetters) != keys ||
        !matchScores(softmax.getInput()))
      return {};
    return build();
  }

private:
  /// Whether the condition is that of `Builder::isTraining`.
  [[nodiscard]] bool testsTraining(Value condition) const {
    auto test = sourceOf(condition, scoreLetters).value.getDefiningOp<arith::CmpFOp>();
    auto load = test ? test.getLhs().getDefiningOp<LoadOp>() : nullptr;
    return load && stateOf(load, symbols).getKind() == StateKind::Setting;
  }

  /// select(training, select(random >= ratio, p / (1 - ratio), 0), p)
  Value peelDropout(Value dropped) {
    auto mode = dropped.getDefiningOp<arith::SelectOp>();
    if (!mode || !testsTraining(mode.getCondition()))
      return dropped;
    auto select = mode.getTrueValue().getDefiningOp<arith::SelectOp>();
    if (!select || Scaled::match(select.getTrueValue()).value != mode.getFalseValue() ||
        splatValue(select.getFalseValue()) != 0.0 || !select.getTrueValue().hasOneUse())
      return dropped;
    const Source kept = sourceOf(select.getCondition(), scoreLetters);
    auto compare = kept.value.getDefiningOp<arith::CmpFOp>();
    auto random = compare ? compare.getLhs().getDefiningOp<RandomOp>() : nullptr;
    const std::optional<double> ratio = random ? splatValue(compare.getRhs()) : std::nullopt;
    const Scaled scaled = Scaled::match(select.getTrueValue());
    if (!ratio || compare.getPredicate() != arith::CmpFPredicate::OGE ||
        !scaled.isBy(1 / (1 - *ratio)) || !has(kept.letters, keyLetter) ||
        random.getStrides()[kept.letters.find(keyLetter)] != 1)
      return dropped;

    const std::string rows = without(kept.letters, {&keyLetter, 1});
    const auto type =
        RankedTensorType::get(sizesOf(rows, kept.letters, shapeOf(random)), b.getI64Type());
    draws = {b.create<IotaOp>(type, random.getOffset(),
                              sizesOf(rows, kept.letters, random.getStrides())),
             rows};
    dropout = *ratio;
    return scaled.value;
  }

  /// Whether `scores` is a contraction under nothing but scales, a soft cap, biases and masks.
  static bool leadsToMatmul(Value scores) {
    Operation *op = scores.getDefiningOp();
    if (!op || !scores.hasOneUse())
      return false;
    return isa<ContractOp>(op) ||
           (isa<arith::AddFOp, arith::MulFOp, arith::SelectOp, math::TanhOp>(op) &&
            llvm::any_of(op->getOperands(), leadsToMatmul));
  }

  bool matchScores(Value scores) {
    if (!leadsToMatmul(scores))
      return false;
    if (auto matmul = scores.getDefiningOp<ContractOp>())
      return matchMatmul(matmul);
    // Only a scale may lie between the matmul and its cap.
    if (softCap && !scores.getDefiningOp<arith::MulFOp>())
      return false;
    if (auto cap = scores.getDefiningOp<math::TanhOp>()) {
      softCap = scale;
      return !trainsBias && matchScores(cap.getOperand());
    }
    if (auto sum = scores.getDefiningOp<arith::AddFOp>()) {
      const unsigned side = leadsToMatmul(sum.getLhs()) ? 0 : 1;
      addBias(sourceOf(sum->getOperand(1 - side), scoreLetters));
      return matchScores(sum->getOperand(side));
    }
    if (auto select = scores.getDefiningOp<arith::SelectOp>()) {
      const std::optional<Mask> mask = maskOf(select, scoreLetters, /*replaces=*/true);
      if (mask)
        masks.push_back(*mask);
      return mask && matchScores(mask->keeps ? select.getTrueValue() : select.getFalseValue());
    }
    const Scaled scaled = Scaled::match(scores);
    scale *= scaled.factor;
    return scaled.value != scores && scaled.factor > 0 && matchScores(scaled.value);
  }

  std::optional<Mask> maskOf(arith::SelectOp select, StringRef letters, bool replaces) const {
    for (const bool keeps : {true, false})
      if (const auto fill = splatValue(keeps ? select.getFalseValue() : select.getTrueValue());
          fill && *fill * scale <= maskingScore)
        return Mask{sourceOf(select.getCondition(), letters), keeps, *fill * scale, replaces};
    return std::nullopt;
  }

  void addBias(const Source &term) {
    // T5 adds its mask to its position bias before either meets the scores.
    if (auto sum = term.value.getDefiningOp<arith::AddFOp>()) {
      for (const Value part : sum.getOperands())
        addBias(sourceOf(part, term.letters));
      return;
    }
    trainsBias |= trained.contains(term.value);
    auto select = term.value.getDefiningOp<arith::SelectOp>();
    const std::optional<Mask> mask =
        select ? maskOf(select, term.letters, /*replaces=*/false) : std::nullopt;
    if (mask && splatValue(mask->keeps ? select.getTrueValue() : select.getFalseValue()) == 0.0)
      masks.push_back(*mask);
    else
      biases.push_back({b.multiply(term.value, scale), term.letters});
  }

  bool matchMatmul(ContractOp matmul) {
    const Equation &own = equationOf(matmul);
    const std::string from = own.results[0] + without(own.letters(), own.results[0]);
    const std::string to = scoreLetters + without(firstLetters(maxLetters), equation.letters());
    auto operand = [&](unsigned side) {
      const Scaled scaled = Scaled::match(matmul->getOperand(side));
      scale *= scaled.factor;
      return Source{scaled.value, translate(own.operands[side], from, to)};
    };
    query = operand(0);
    key = operand(1);
    if (has(query.letters, keyLetter))
      std::swap(query, key);
    const std::string shared = common(scoreLetters, key.letters);
    return !has(query.letters, keyLetter) && shared == common(scoreLetters, value.letters) &&
           without(shared, query.letters) == std::string(1, keyLetter);
  }

  /// Moves the factors in `headDim` last, as one dimension called `name`.
  Source withHeadDim(const Source &source, const std::string &headDim, char name) {
    const std::string rest = without(source.letters, headDim);
    Shape shape = sizesOf(rest, source.letters, shapeOf(source.value));
    shape.push_back(typeOf(source.value).getNumElements() / ShapedType::getNumElements(shape));
    return {b.reshape(b.transpose(source.value, source.letters, rest + headDim), shape),
            rest + name};
  }

  Value build() {
    const ScoreSpace space{scoreLetters, Shape(shapeOf(probabilities)), keyLetter,
                           without(scoreLetters, key.letters)};
    Value sum;
    for (const Visibility &seen : resolveMasks(b, space, masks, biases))
      sum = sum ? b.add(sum, attend(seen)) : attend(seen);
    return sum;
  }

  /// The batch, and then the rows with the positions last, as kernels walk them. Positions are the
  /// rows that a mask tells apart, or else the most numerous.
  [[nodiscard]] std::string statisticsOrder(const std::string &letters,
                                            const Visibility &seen) const {
    std::string rows = without(letters, key.letters);
    const auto rank = [&](char name) {
      return std::pair(has(seen.keyEnd.letters, name), sizeOf(last, name));
    };
    llvm::stable_sort(rows, [&](char x, char y) { return rank(x) < rank(y); });
    return common(letters, key.letters) + rows;
  }

  Value attend(const Visibility &seen) {
    const std::string headDim = without(query.letters, scoreLetters);
    const std::string valueHeadDim = without(value.letters, scoreLetters);
    const std::string unused = without(firstLetters(maxLetters), equation.letters());
    const std::string rows = without(equation.results[0], valueHeadDim);
    const SmallVector<Source> operands{withHeadDim(query, headDim, unused[0]),
                                       withHeadDim(key, headDim, unused[0]),
                                       withHeadDim(value, valueHeadDim, unused[1]),
                                       seen.keyEnd,
                                       seen.bias,
                                       draws,
                                       seen.keyBegin,
                                       seen.rowSegment,
                                       seen.keySegment};
    const std::string perRow = statisticsOrder(rows, seen);
    Equation fused{{}, {rows + unused[1], perRow}};
    for (const Source &operand : operands)
      if (operand.value)
        fused.operands.push_back(operand.letters);

    Shape shape = sizesOf(rows, equation.results[0], shapeOf(last));
    const Type statistics = typeOf(last).clone(sizesOf(perRow, rows, shape));
    shape.push_back(shapeOf(operands[2].value).back());
    auto attention = b.create<AttentionOp>(
        typeOf(last).clone(shape), statistics, fused.canonical(), operands[0].value,
        operands[1].value, operands[2].value, seen.keyEnd.value, seen.bias.value, draws.value,
        seen.keyBegin.value, seen.rowSegment.value, seen.keySegment.value,
        APFloat(seen.isUniform ? 0 : scale), APFloat(dropout),
        softCap ? b.getF64FloatAttr(*softCap) : nullptr);
    const Value output = b.reshape(
        attention.getResult(), sizesOf(rows + valueHeadDim, equation.results[0], shapeOf(last)));
    return b.transpose(output, rows + valueHeadDim, equation.results[0]);
  }

  Builder b;
  ContractOp last;
  const DenseSet<Value> &trained;
  const SymbolTable &symbols;
  Equation equation;
  Value probabilities;
  std::string scoreLetters;
  char keyLetter = 0;
  Source value, query, key, draws;
  SmallVector<Mask> masks;
  SmallVector<Source> biases;
  double scale = 1, dropout = 0;
  std::optional<double> softCap;
  bool trainsBias = false;
};

struct RaiseAttention : impl::RaiseAttentionBase<RaiseAttention> {
  void runOnOperation() override {
    const SymbolTable symbols(getOperation());
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      if (function.isExternal())
        continue;
      DenseSet<Value> trained = trainedValues(function, symbols);
      for (ContractOp last : llvm::to_vector(function.getOps<ContractOp>()))
        for (const unsigned side : {0, 1})
          if (const Value fused = Matcher(last, side, trained, symbols).raise()) {
            last.replaceAllUsesWith(fused);
            if (trained.contains(last))
              trained.insert(fused);
            break;
          }
      eraseDeadOps(function);
    }
  }
};
} // namespace

} // namespace partita

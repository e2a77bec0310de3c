// Compares both passes of attention with a softmax over whole rows, in double.
#include "Samples.h"
#include "cpu/common/Operations.h"
#include "partita/runtime/cpu/Threads.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace partita::runtime::cpu {
namespace {

constexpr Index batch = 2, heads = 2, headDim = 12, valueHeadDim = 20;

/// Grouped-query attention, with rows stored as [batch, position, head].
template <class T> struct Problem {
  Problem(ElementType type, Index positions, Index keys)
      : positions(positions), keys(keys), rows(batch * positions * heads) {
    call = {type, {1, {batch}}, {2, {heads, positions}}, keys, headDim, valueHeadDim, 1.5F, 0};
    const auto perRow = [&](Index size) {
      return AttentionStrides{{positions * heads * size}, {size, heads * size}, 0};
    };
    call.query = call.queryGradient = perRow(headDim);
    call.output = call.outputGradient = perRow(valueHeadDim);
    call.logSumExp = call.draws = perRow(1);
    call.key = call.keyGradient = {{keys * headDim}, {}, headDim};
    call.value = call.valueGradient = {{keys * valueHeadDim}, {}, valueHeadDim};
    call.keyEnd = call.keyBegin = {{0}, {0, 1}, 0};
    call.rowSegment = {{positions}, {0, 1}, 0};
    call.keySegment = {{1}, {}, batch};
    call.bias = {{0}, {0, keys}, 1};
    call.biasGradient = perRow(keys);
    call.biasGradient.key = 1;
  }

  void makeCausal(Index offset) {
    for (Index position = 0; position < positions; ++position)
      keyEnd.push_back(position + 1 + offset);
  }

  void addWindow(Index offset) {
    for (Index position = 0; position < positions; ++position)
      keyBegin.push_back(position + offset);
  }

  /// Both take a sample, and a position or key in it.
  template <class OfRow, class OfKey> void addSegments(OfRow ofRow, OfKey ofKey) {
    for (Index i = 0; i < batch * positions; ++i)
      rowSegment.push_back(ofRow(i / positions, i % positions));
    for (Index i = 0; i < batch * keys; ++i)
      keySegment.push_back(ofKey(i % batch, i / batch));
  }

  [[nodiscard]] bool sees(Index row, Index j) const {
    const Index position = row / heads % positions, sample = row / heads / positions;
    return j >= position + call.band.begin && j < position + call.band.end &&
           (keyEnd.empty() || j < keyEnd[position]) &&
           (keyBegin.empty() || j >= keyBegin[position]) &&
           (rowSegment.empty() || rowSegment[row / heads] == keySegment[j * batch + sample]);
  }

  void addDropout() {
    call.dropout = 0.25F;
    for (Index row = 0; row < rows; ++row)
      draws.push_back(row * keys - 99);
  }

  /// Before the bias.
  [[nodiscard]] double score(Index row, Index j) const {
    const Index firstKey = row / heads / positions * keys;
    double sum = 0;
    for (Index d = 0; d < headDim; ++d)
      sum += call.scale * valueOf(query[row * headDim + d]) *
             valueOf(key[(firstKey + j) * headDim + d]);
    return call.softCap > 0 ? call.softCap * std::tanh(sum / call.softCap) : sum;
  }

  [[nodiscard]] std::vector<double> probabilities(Index row) const {
    const Index position = row / heads % positions;
    std::vector<double> weights(keys, -infinity<double>);
    for (Index j = 0; j < keys; ++j)
      if (sees(row, j))
        weights[j] = score(row, j) + (bias.empty() ? 0 : bias[position * keys + j]);
    const double largest = std::ranges::max(weights);
    double sum = 0;
    for (double &weight : weights)
      sum += weight = std::isinf(largest) ? 0 : std::exp(weight - largest);
    for (double &weight : weights)
      weight /= std::max(sum, 1.0);
    return weights;
  }

  template <class Number> struct Results {
    std::vector<Number> output, query, key, value, bias = {};
  };

  template <class Number> [[nodiscard]] Results<Number> filled(Number value) const {
    return {std::vector(slopes.size(), value), std::vector(query.size(), value),
            std::vector(key.size(), value), std::vector(this->value.size(), value)};
  }

  void addRow(Index row, Results<double> &results) const {
    const std::vector<double> weights = probabilities(row);
    const Index firstKey = row / heads / positions * keys;
    std::vector<double> weightSlopes(keys);
    double mean = 0;
    for (Index j = 0; j < keys; ++j) {
      const bool isKept = draws.empty() || uniform(draws[row] + j) >= call.dropout;
      const double factor = isKept ? 1 / (1.0 - call.dropout) : 0;
      for (Index d = 0; d < valueHeadDim; ++d) {
        const Index atRow = row * valueHeadDim + d, atKey = (firstKey + j) * valueHeadDim + d;
        results.output[atRow] += weights[j] * factor * valueOf(value[atKey]);
        results.value[atKey] += weights[j] * factor * valueOf(slopes[atRow]);
        weightSlopes[j] += factor * valueOf(value[atKey]) * valueOf(slopes[atRow]);
      }
      mean += weights[j] * weightSlopes[j];
    }
    for (Index j = 0; j < keys; ++j) {
      const double ofScore = weights[j] * (weightSlopes[j] - mean);
      results.bias.push_back(ofScore);
      const double capped = call.softCap > 0 ? score(row, j) / call.softCap : 0;
      const double slope = call.scale * ofScore * (1 - capped * capped);
      for (Index d = 0; d < headDim; ++d) {
        const Index atRow = row * headDim + d, atKey = (firstKey + j) * headDim + d;
        results.query[atRow] += slope * valueOf(key[atKey]);
        results.key[atKey] += slope * valueOf(query[atRow]);
      }
    }
  }

  void check(double tolerance) const {
    Results<T> found = filled(T(notANumber<float>));
    std::vector<float> logSumExp(rows),
        biasGradient(trainsBias ? rows * keys : 0, notANumber<float>);
    const auto optional = [](const auto &list) { return list.empty() ? nullptr : list.data(); };
    const AttentionOperands operands{query.data(),         key.data(),          value.data(),
                                     optional(keyEnd),     optional(bias),      optional(draws),
                                     found.output.data(),  logSumExp.data(),    optional(keyBegin),
                                     optional(rowSegment), optional(keySegment)};
    setThreadCount(3);
    attention(call, operands);
    attentionGradient(call, operands,
                      {slopes.data(), found.query.data(), found.key.data(), found.value.data(),
                       trainsBias ? biasGradient.data() : nullptr});

    Results<double> expected = filled(0.0);
    for (Index row = 0; row < rows; ++row)
      addRow(row, expected);
    const auto compare = [&](const char *name, const auto &actual, const auto &wanted) {
      for (std::size_t i = 0; i < wanted.size(); ++i)
        ASSERT_NEAR(valueOf(actual[i]), wanted[i], tolerance * (1 + std::abs(wanted[i])))
            << name << " " << i;
    };
    compare("output", found.output, expected.output);
    compare("query", found.query, expected.query);
    compare("key", found.key, expected.key);
    compare("value", found.value, expected.value);
    if (trainsBias)
      compare("bias", biasGradient, expected.bias);
  }

  Index positions, keys, rows;
  Attention call{};
  std::vector<T> query = samples<T>(rows * headDim, 1), slopes = samples<T>(rows * valueHeadDim, 2);
  std::vector<T> key = samples<T>(batch * keys * headDim, 3);
  std::vector<T> value = samples<T>(batch * keys * valueHeadDim, 4);
  std::vector<Index> keyEnd, keyBegin, rowSegment, keySegment, draws;
  std::vector<float> bias;
  bool trainsBias = false;
};

constexpr double floatTolerance = 1e-5;

TEST(Attention, Unmasked) {
  Problem<float>(ElementType::F32, 1, 1).check(floatTolerance);
  Problem<float>(ElementType::F32, 45, 1100).check(floatTolerance);
}

TEST(Attention, CausalWithRowsThatSeeNothing) {
  Problem<float> problem(ElementType::F32, 150, 70);
  problem.makeCausal(-70);
  problem.check(floatTolerance);
}

TEST(Attention, CausalAcrossTilesWithBiasAndDropout) {
  Problem<float> problem(ElementType::F32, 100, 570);
  problem.makeCausal(470);
  problem.bias = samples(problem.positions * problem.keys, 5);
  problem.addDropout();
  problem.check(floatTolerance);
}

TEST(Attention, RowsMaskedByTheirBias) {
  constexpr Index keys = 600;
  Problem<float> problem(ElementType::F32, 4, keys);
  problem.bias.resize(4 * keys);
  std::fill_n(&problem.bias[0], keys, -infinity<float>);
  std::fill_n(&problem.bias[keys], keys, std::numeric_limits<float>::lowest());
  std::fill_n(&problem.bias[2 * keys], keys - 5, -infinity<float>);
  problem.check(floatTolerance);
}

TEST(Attention, KeysThatABiasHidesAtTheEndAreNotRead) {
  constexpr Index keys = 600, longest = 530;
  Problem<float> problem(ElementType::F32, 3, keys);
  problem.bias = samples(3 * keys, 5);
  for (Index position = 0; const Index length : {Index{1}, Index{37}, longest})
    std::fill_n(&problem.bias[position++ * keys + length], keys - length,
                std::numeric_limits<float>::lowest());
  problem.trainsBias = true;
  problem.check(floatTolerance);

  problem.value[longest * valueHeadDim] = notANumber<float>;
  std::vector<float> output(problem.slopes.size());
  attention(problem.call, {problem.query.data(), problem.key.data(), problem.value.data(), nullptr,
                           problem.bias.data(), nullptr, output.data()});
  EXPECT_TRUE(std::ranges::none_of(output, isNotANumber<float>));
}

TEST(Attention, SlidingWindows) {
  // The second tile of rows holds the end of one head and the start of the next.
  for (const Index width : {1, 30, 530}) {
    Problem<float> problem(ElementType::F32, 100, 640);
    problem.makeCausal(555);
    problem.addWindow(556 - width);
    problem.bias = samples(problem.positions * problem.keys, 5);
    problem.addDropout();
    problem.check(floatTolerance);
  }
}

TEST(Attention, BandsUnderASoftCap) {
  for (const Band band : {Band{.end = 1}, {-20, 1}, {500, 531}, {.begin = 560}}) {
    Problem<float> problem(ElementType::F32, 100, 640);
    problem.call.band = band;
    problem.call.softCap = 2;
    problem.check(floatTolerance);
  }
}

TEST(Attention, TheGradientOfABiasIsZeroWhereNoRowLooks) {
  Problem<float> problem(ElementType::F32, 70, 600);
  problem.call.band.end = 1;
  problem.bias = samples(problem.positions * problem.keys, 5);
  problem.trainsBias = true;
  problem.addDropout();
  problem.check(floatTolerance);
}

TEST(Attention, WindowsFarApartAndOutOfRange) {
  Problem<float> problem(ElementType::F32, 5, 1400);
  constexpr Index lowest = std::numeric_limits<Index>::min(), highest = ~lowest;
  problem.keyBegin = {lowest, 1390, highest, 700, 20};
  problem.keyEnd = {3, highest, highest, 600, lowest};
  problem.check(floatTolerance);
}

TEST(Attention, PackedSamples) {
  Problem<float> problem(ElementType::F32, 150, 150);
  const auto segment = [](Index sample, Index position) { return position / (37 + 50 * sample); };
  problem.addSegments(segment, segment);
  problem.check(floatTolerance);
  problem.makeCausal(0);
  problem.addDropout();
  problem.check(floatTolerance);
}

TEST(Attention, SegmentsWithGapsOrNoKeys) {
  Problem<float> problem(ElementType::F32, 9, 1300);
  problem.addSegments(
      [](Index, Index position) { return position % 4 - 1; },
      [](Index sample, Index key) { return key > 100 && key < 1200 ? 7 : (key / 3 + sample) % 3; });
  problem.check(floatTolerance);
  problem.bias.assign(problem.positions * problem.keys, std::numeric_limits<float>::lowest());
  problem.check(floatTolerance);
}

TEST(Attention, KeysThatNoRowSeesAreNotRead) {
  Problem<float> problem(ElementType::F32, 2, 1400);
  problem.keyBegin = {10, 1390};
  problem.keyEnd = {20, 1395};
  std::fill(&problem.value[20 * valueHeadDim], &problem.value[1390 * valueHeadDim],
            notANumber<float>);
  std::vector<float> output(problem.slopes.size());
  attention(problem.call,
            {problem.query.data(), problem.key.data(), problem.value.data(), problem.keyEnd.data(),
             nullptr, nullptr, output.data(), nullptr, problem.keyBegin.data()});
  EXPECT_TRUE(std::ranges::none_of(output, isNotANumber<float>));
}

TEST(Attention, HalfTypes) {
  Problem<Half>(ElementType::F16, 40, 50).check(0x1p-9);
  Problem<BFloat16>(ElementType::BF16, 40, 50).check(0x1p-6);
}

} // namespace
} // namespace partita::runtime::cpu

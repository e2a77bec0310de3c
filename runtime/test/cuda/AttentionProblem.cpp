// Computes a problem on the device, and in doubles on the host.
#include "AttentionProblem.h"

#include <algorithm>
#include <cmath>

namespace partita::runtime::test {
namespace {

using enum ElementType;

constexpr float scale = 0.25F;

struct Tensors {
  Numbers query, key, value, output, bias{};
};

double dot(const double *a, const double *b, Index count) {
  double sum = 0;
  for (Index index = 0; index < count; ++index)
    sum += a[index] * b[index];
  return sum;
}

void addScaled(double *target, double factor, const double *source, Index count) {
  for (Index index = 0; index < count; ++index)
    target[index] += factor * source[index];
}

/// The share of the soft cap that a score takes.
double cappedShare(const Problem &problem, const Tensors &given, Index row, Index key) {
  const double product =
      dot(&given.query[row * problem.headDim], &given.key[key * problem.headDim], problem.headDim);
  return problem.softCap > 0 ? std::tanh(scale * product / problem.softCap) : 0;
}

/// Of the visible keys. Scores are rounded to float, where a huge bias swallows the product.
Numbers probabilities(const Problem &problem, const Tensors &given, Index row, Index firstKey) {
  const Index position = row / Problem::heads % problem.positions;
  Index end = problem.keys;
  if (!problem.keyEnd.empty())
    end = std::clamp<Index>(static_cast<Index>(problem.keyEnd[position]), 0, end);
  Numbers weights;
  for (Index key = 0; key < end; ++key) {
    const double product = dot(&given.query[row * problem.headDim],
                               &given.key[(firstKey + key) * problem.headDim], problem.headDim);
    const double bias =
        problem.bias.empty() ? 0 : problem.bias[position * problem.biasPerPosition() + key];
    const double score = problem.softCap > 0
                             ? problem.softCap * cappedShare(problem, given, row, firstKey + key)
                             : scale * product;
    const Index place = row / Problem::heads;
    const bool isHidden =
        key < position + problem.band.begin || key >= position + problem.band.end ||
        (!problem.keyBegin.empty() && static_cast<double>(key) < problem.keyBegin[position]) ||
        (!problem.rowSegment.empty() &&
         problem.rowSegment[place] != problem.keySegment[firstKey + key]);
    weights.push_back(isHidden ? -infinity<double> : static_cast<float>(score + bias));
  }
  if (weights.empty() || std::isinf(std::ranges::max(weights)))
    return {};
  const double largest = std::ranges::max(weights);
  double total = 0;
  for (double &weight : weights)
    total += weight = std::exp(weight - largest);
  for (double &weight : weights)
    weight /= total;
  return weights;
}

/// `given.output` is the output's gradient. Returns the other gradients, and the output.
Tensors reference(const Problem &problem, const Tensors &given, const Numbers &draws) {
  const Index headDim = problem.headDim, width = problem.valueHeadDim;
  Tensors result{Numbers(given.query.size()), Numbers(given.key.size()),
                 Numbers(given.value.size()), Numbers(given.output.size()),
                 Numbers(problem.trainsBias ? problem.rowCount() * problem.keys : 0)};
  for (Index row = 0; row < problem.rowCount(); ++row) {
    const Index firstKey = row / (Problem::heads * problem.positions) * problem.keys;
    const Numbers weights = probabilities(problem, given, row, firstKey);
    Numbers slopes;
    for (Index key = 0; key < std::ssize(weights); ++key) {
      const bool isKept = uniform(static_cast<Index>(draws[row]) + key) >= problem.dropout;
      const double keep = isKept ? 1 / (1.0 - problem.dropout) : 0;
      const Index at = (firstKey + key) * width;
      addScaled(&result.output[row * width], keep * weights[key], &given.value[at], width);
      addScaled(&result.value[at], keep * weights[key], &given.output[row * width], width);
      slopes.push_back(keep * dot(&given.output[row * width], &given.value[at], width));
    }
    const double mean = dot(weights.data(), slopes.data(), std::ssize(weights));
    for (Index key = 0; key < std::ssize(weights); ++key) {
      if (problem.trainsBias)
        result.bias[row * problem.keys + key] = weights[key] * (slopes[key] - mean);
      const double capped = cappedShare(problem, given, row, firstKey + key);
      const double slope = scale * weights[key] * (slopes[key] - mean) * (1 - capped * capped);
      const Index at = (firstKey + key) * headDim;
      addScaled(&result.query[row * headDim], slope, &given.key[at], headDim);
      addScaled(&result.key[at], slope, &given.query[row * headDim], headDim);
    }
  }
  return result;
}

Numbers withNansOutside(const Problem &problem, Numbers vectors, Index width) {
  for (Index element = 0; element < std::ssize(vectors); ++element)
    if (const Index key = element / width % problem.keys;
        key < problem.finiteKeys.first || key >= problem.finiteKeys.second)
      vectors[element] = NAN;
  return vectors;
}

Tensors compute(RunningJob &job, const Problem &problem, const Tensors &given,
                const Numbers &draws) {
  const ElementType type = problem.type;
  const Array query(job, type, given.query),
      key(job, type, withNansOutside(problem, given.key, problem.headDim)),
      value(job, type, withNansOutside(problem, given.value, problem.valueHeadDim));
  const Array keyEnd(job, I64, problem.keyEnd), bias(job, F32, problem.bias),
      counters(job, I64, draws);
  const Array keyBegin(job, I64, problem.keyBegin), rowSegment(job, I64, problem.rowSegment),
      keySegment(job, I64, problem.keySegment);
  const Array output(job, type, std::ssize(given.output)), logSumExp(job, F32, problem.rowCount());
  const AttentionOperands operands{query.at(),
                                   key.at(),
                                   value.at(),
                                   problem.keyEnd.empty() ? nullptr : keyEnd.at<Index>(),
                                   problem.bias.empty() ? nullptr : bias.at<float>(),
                                   problem.dropout == 0 ? nullptr : counters.at<Index>(),
                                   output.at(),
                                   logSumExp.at<float>(),
                                   problem.keyBegin.empty() ? nullptr : keyBegin.at<Index>(),
                                   problem.rowSegment.empty() ? nullptr : rowSegment.at<Index>(),
                                   problem.rowSegment.empty() ? nullptr : keySegment.at<Index>()};
  Attention call = problem.call();
  const Array workspace(job, I8, call.implementation.workspaceBytes);
  call.implementation.workspace = workspace.at();
  job.device->attention(call, operands);

  const Array outputGradient(job, type, given.output);
  const Array biasGradient(job, F32, problem.trainsBias ? problem.rowCount() * problem.keys : 0);
  const Array queryGradient(job, type, std::ssize(given.query));
  const Array keyGradient(job, type, std::ssize(given.key));
  const Array valueGradient(job, type, std::ssize(given.value));
  job.device->attentionGradient(call, operands,
                                {outputGradient.at(), queryGradient.at(), keyGradient.at(),
                                 valueGradient.at(),
                                 problem.trainsBias ? biasGradient.at<float>() : nullptr});
  return {queryGradient.read(), keyGradient.read(), valueGradient.read(), output.read(),
          biasGradient.read()};
}

void expectClose(const Tensors &actual, const Tensors &expected, double tolerance) {
  EXPECT_TRUE(areClose(actual.output, expected.output, tolerance));
  EXPECT_TRUE(areClose(actual.query, expected.query, tolerance));
  EXPECT_TRUE(areClose(actual.key, expected.key, tolerance));
  EXPECT_TRUE(areClose(actual.value, expected.value, tolerance));
  EXPECT_TRUE(areClose(actual.bias, expected.bias, tolerance));
}

} // namespace

Attention Problem::call() const {
  const auto byRow = [&](Index width) {
    return AttentionStrides{{positions * heads * width}, {width, heads * width}, 0};
  };
  const auto byKey = [&](Index width) { return AttentionStrides{{keys * width}, {}, width}; };
  Attention call{type,  {2, {points, 1}}, {2, {heads, positions}}, keys, headDim, valueHeadDim,
                 scale, dropout};
  call.query = call.queryGradient = byRow(headDim);
  call.output = call.outputGradient = byRow(valueHeadDim);
  call.key = call.keyGradient = byKey(headDim);
  call.value = call.valueGradient = byKey(valueHeadDim);
  call.logSumExp = {{heads * positions}, {positions, 1}, 0};
  call.draws = byRow(1);
  call.keyBegin = call.keyEnd = {{}, {0, 1}, 0};
  call.bias = {{}, {0, biasPerPosition()}, 1};
  call.biasGradient = byRow(keys), call.biasGradient.key = 1;
  call.rowSegment = {{positions}, {0, 1}, 0};
  call.keySegment = {{keys}, {}, 1};
  call.band = band, call.softCap = softCap, call.slice = slice;
  const AttentionSizes sizes{points, 1, heads, positions, keys, headDim, valueHeadDim};
  call.implementation = {
      implementation, nullptr,
      implementation == Implementation::Cudnn
          ? partialGradientBytes(sizes, slice) + cudnnWorkspaceBytes(sizes, slice, true)
      : implementation == Implementation::FewRowsKernel ? fewRowsWorkspaceBytes(sizes)
                                                        : kernelWorkspaceBytes(sizes)};
  return call;
}

void compare(const Problem &problem) {
  const Index rows = problem.rowCount(), keys = Problem::points * problem.keys;
  const Tensors given{randomNumbers(rows * problem.headDim), randomNumbers(keys * problem.headDim),
                      randomNumbers(keys * problem.valueHeadDim),
                      randomNumbers(rows * problem.valueHeadDim)};
  Numbers draws(rows);
  for (Index row = 0; row < rows; ++row)
    draws[row] = 0x1p40 + static_cast<double>(row * problem.keys);

  RunningJob job;
  const Tensors actual = compute(job, problem, given, draws);
  expectClose(actual, reference(problem, given, draws), toleranceOf(problem.type));
  SCOPED_TRACE("a second run gives the same bits");
  expectClose(compute(job, problem, given, draws), actual, 0);
}

Numbers causalEnds(Index positions, Index shift) {
  Numbers ends(positions);
  for (Index position = 0; position < positions; ++position)
    ends[position] = static_cast<double>(position + 1 + shift);
  return ends;
}

} // namespace partita::runtime::test

// The forward pass of attention. A running softmax goes over the tiles of keys that a tile of rows
// can see, and the rest are never scored.
#include "AttentionTiles.h"
#include "cpu/common/LoopNest.h"
#include "cpu/common/Operations.h"
#include "partita/runtime/cpu/Loops.h"
#include "partita/runtime/cpu/Math.h"

#include <algorithm>
#include <array>

namespace partita::runtime::cpu {
namespace {

/// For each row, of the scores seen so far: the largest, and the sum of e^(score - largest). All
/// rows take each step before the next, so that no row waits for the result of its own reduction.
struct RunningSoftmax {
  using PerRow = std::array<float, AttentionTiles::tileRows>;

  RunningSoftmax() { largest.fill(-infinity<float>); }

  /// Turns more scores into weights, and returns the factors that earlier weights shrink by.
  PerRow absorb(Matrix<float> scores, const auto &widthOf) {
    PerRow factors = largest, shifts;
    for (Index row = 0; row < scores.rows; ++row)
      largest[row] = maximum(largest[row], fold<Max<float>>(&scores(row, 0), widthOf(row)));
    forEach(std::ssize(factors), [&](Index row) {
      shifts[row] = largest[row] == -infinity<float> ? 0 : largest[row];
      factors[row] = math::exp(factors[row] - shifts[row]);
    });
    for (Index row = 0; row < scores.rows; ++row)
      for (float *own = &scores(row, 0), *end = own + widthOf(row); own < end; own += vectorLength)
        forEach(vectorLength,
                [own, shift = shifts[row]](Index i) { own[i] = math::exp(own[i] - shift); });
    for (Index row = 0; row < scores.rows; ++row)
      sums[row] = sums[row] * factors[row] + fold<Sum<float>>(&scores(row, 0), widthOf(row));
    return factors;
  }

  PerRow largest, sums = {};
};

void scaleRow(Matrix<float> matrix, Index row, float factor) {
  float *values = &matrix(row, 0);
  forEach(matrix.columns, [&](Index i) { values[i] *= factor; });
}

void attendRows(const AttentionTiles &tiles) {
  const Attention &call = tiles.call;
  thread_local MatrixBuffer buffer;
  const Matrix<float> output = buffer.shape(tiles.queries.rows, call.valueHeadDim);
  fillWithZeros(output);
  RunningSoftmax softmax;

  bool isFirst = true;
  tiles.forKeyTiles([&](Range keys) {
    const Matrix<float> weights = tiles.scores(keys);
    const auto widthOf = [&](Index row) { return tiles.activeWidth(row, keys); };
    const RunningSoftmax::PerRow factors = softmax.absorb(weights, widthOf);
    for (Index row = 0; row < output.rows; ++row) {
      float *rowWeights = &weights(row, 0);
      const Index width = widthOf(row);
      if (!isFirst)
        scaleRow(output, row, factors[row]);
      tiles.drop(rowWeights, row, keys.first, width);
      std::fill(rowWeights + width, rowWeights + roundUp(keys.count, vectorLength), 0.0F);
    }
    tiles.addValues(weights, keys, output);
    isFirst = false;
  });

  RunningSoftmax::PerRow logSums, inverses;
  forEach(std::ssize(logSums), [&](Index row) {
    const float sum = softmax.sums[row];
    logSums[row] = softmax.largest[row] + math::log(sum);
    inverses[row] = sum == 0 ? 0 : 1 / sum;
  });
  for (Index row = 0; row < output.rows; ++row) {
    scaleRow(output, row, inverses[row]);
    if (float *logSumExp = tiles.operands.logSumExp)
      logSumExp[tiles.rowOffset(call.logSumExp, row)] = logSums[row];
  }
  tiles.storeRows(output, tiles.operands.output, call.output);
}

} // namespace

void attention(const Attention &call, const AttentionOperands &operands) {
  const Index rowTiles = AttentionTiles::rowTileCount(call);
  const Index tasks = pointCount(call.batch) * rowTiles;
  forRanges(tasks, AttentionTiles::grain(call), [&](Index begin, Index end) {
    AttentionTiles tiles(call, operands, hasFewRows(pointCount(call.rows), call.keys));
    for (Index task = begin; task < end; ++task) {
      tiles.selectPoint(task / rowTiles);
      tiles.selectRows(task % rowTiles);
      attendRows(tiles);
    }
  });
  checkMatmuls();
}

} // namespace partita::runtime::cpu

// The forward pass of attention. A running softmax goes over the tiles of keys that a tile of rows
// can see, and the rest are never scored.
#include "AttentionTiles.h"
#include "cpu/common/LoopNest.h"
#include "cpu/common/Operations.h"
#include "partita/runtime/cpu/Loops.h"
#include "partita/runtime/cpu/Math.h"

#include <algorithm>

namespace partita::runtime::cpu {
namespace {

/// Of the scores seen so far: the largest, and the sum of e^(score - largest).
struct RunningSoftmax {
  float largest = -infinity<float>;
  float sum = 0;

  /// Turns more scores into weights, and returns the factor that earlier weights shrink by.
  float absorb(float *scores, Index count) {
    const float before = largest;
    largest = maximum(largest, fold<Max<float>>(scores, count));
    const float shift = largest == -infinity<float> ? 0 : largest;
    forEach(count, [&](Index key) { scores[key] = math::exp(scores[key] - shift); });
    const float factor = math::exp(before - shift);
    sum = sum * factor + fold<Sum<float>>(scores, count);
    return factor;
  }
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
  RunningSoftmax softmax[AttentionTiles::tileRows];

  bool isFirst = true;
  tiles.forKeyTiles([&](Range keys) {
    const Matrix<float> weights = tiles.scores(keys);
    for (Index row = 0; row < output.rows; ++row) {
      float *rowWeights = &weights(row, 0);
      const Index width = tiles.activeWidth(row, keys);
      const float factor = softmax[row].absorb(rowWeights, width);
      if (!isFirst)
        scaleRow(output, row, factor);
      tiles.drop(rowWeights, row, keys.first, width);
      std::fill(rowWeights + width, rowWeights + roundUp(keys.count, vectorLength), 0.0F);
    }
    tiles.addValues(weights, keys, output);
    isFirst = false;
  });

  for (Index row = 0; row < output.rows; ++row) {
    const auto [largest, sum] = softmax[row];
    scaleRow(output, row, sum == 0 ? 0 : 1 / sum);
    if (float *logSumExp = tiles.operands.logSumExp)
      logSumExp[tiles.rowOffset(call.logSumExp, row)] = largest + math::log(sum);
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

// The backward pass of attention, which scores each visible tile again. A point of the batch stays
// on one thread, so that the gradients of its keys and values are summed in order.
#include "AttentionTiles.h"
#include "cpu/common/LoopNest.h"
#include "cpu/common/Operations.h"
#include "cpu/matmul/ZeroRows.h"
#include "partita/runtime/cpu/Loops.h"
#include "partita/runtime/cpu/Math.h"

#include <algorithm>

namespace partita::runtime::cpu {
namespace {

class Backward {
public:
  Backward(const Attention &call, const AttentionOperands &operands,
           const AttentionGradients &gradients)
      : call(call), gradients(gradients), tiles(call, operands) {}

  void runPoint(Index point) {
    thread_local MatrixBuffer keyBuffer, valueBuffer;
    tiles.selectPoint(point);
    fillWithZeros(keyGradient = keyBuffer.shape(call.keys, call.headDim));
    fillWithZeros(valueGradient = valueBuffer.shape(call.keys, call.valueHeadDim));
    for (Index rowTile = 0; rowTile < AttentionTiles::rowTileCount(call); ++rowTile)
      runRows(rowTile);
    tiles.storeKeys(keyGradient, gradients.key, call.keyGradient);
    tiles.storeKeys(valueGradient, gradients.value, call.valueGradient);
  }

private:
  /// A probability is e^(score - shift) * factor.
  struct RowState {
    float shift, factor;
    /// The mean gradient of the row's probabilities, weighted by them.
    float meanGradient;
  };

  void runRows(Index rowTile) {
    thread_local MatrixBuffer queryBuffer, outputBuffer;
    tiles.selectRows(rowTile);
    outputGradient =
        tiles.loadRows(gradients.output, call.outputGradient, call.valueHeadDim, outputBuffer);
    fillWithZeros(queryGradient = queryBuffer.shape(tiles.queries.rows, call.headDim));
    // Padding has no gradient.
    if (!isZero(outputGradient)) {
      prepareRows();
      tiles.forKeyTiles([&](Range keys) { runKeys(keys); });
    }
    tiles.storeRows(queryGradient, gradients.query, call.queryGradient);
  }

  void prepareRows() {
    thread_local MatrixBuffer buffer;
    const Matrix<float> output =
        tiles.loadRows(tiles.operands.output, call.output, call.valueHeadDim, buffer);
    bool isCoarse = false;
    for (Index row = 0; row < output.rows; ++row) {
      const float *values = &output(row, 0), *slopes = &outputGradient(row, 0);
      const float logSumExp = tiles.operands.logSumExp[tiles.rowOffset(call.logSumExp, row)];
      const float shift = logSumExp == -infinity<float> ? 0 : logSumExp;
      rows[row] = {shift, 1, reduce<Sum<float>>(output.columns, [&](Index i) {
                     return values[i] * slopes[i];
                   })};
      isCoarse |= math::abs(shift) > 256;
    }
    if (isCoarse && tiles.operands.bias != nullptr)
      renormalize();
  }

  /// Under a mask of large finite numbers, rounding has taken the sum out of the log-sum-exp.
  void renormalize() {
    float sums[AttentionTiles::tileRows] = {};
    tiles.forKeyTiles([&](Range keys) {
      const Matrix<float> scores = tiles.scores(keys);
      for (Index row = 0; row < scores.rows; ++row)
        sums[row] += reduce<Sum<float>>(tiles.activeWidth(row, keys), [&](Index key) {
          return math::exp(scores(row, key) - rows[row].shift);
        });
    });
    for (Index row = 0; row < tiles.queries.rows; ++row)
      rows[row].factor = sums[row] == 0 ? 0 : 1 / sums[row];
  }

  void runKeys(Range keys) {
    thread_local MatrixBuffer buffer, capBuffer;
    buffer.reserve(AttentionTiles::tileRows * AttentionTiles::tileKeys);
    const auto [first, count] = keys;
    const Matrix<float> capSlopes =
        capBuffer.shape(call.softCap > 0 ? outputGradient.rows : 0, count);
    const Matrix<float> weights = tiles.scores(keys, &capSlopes);
    const Matrix<float> slopes = buffer.shape(weights.rows, count);
    multiply(outputGradient, tiles.values.rowRange(first, count).transposed(), slopes, false);
    for (Index row = 0; row < weights.rows; ++row)
      differentiateSoftmax(row, keys, &weights(row, 0), &slopes(row, 0),
                           call.softCap > 0 ? &capSlopes(row, 0) : nullptr);
    multiply(weights.transposed(), outputGradient, valueGradient.rowRange(first, count), true);
    multiply(slopes, tiles.keys.rowRange(first, count), queryGradient, true);
    multiply(slopes.transposed(), tiles.queries, keyGradient.rowRange(first, count), true);
  }

  /// Turns a row's scores into the weights that the forward pass used, and the gradients of those
  /// weights into the gradients of the unscaled scores.
  void differentiateSoftmax(Index row, Range keys, float *weights, float *slopes,
                            const float *capSlopes) const {
    const RowState state = rows[row];
    const float scale = call.scale;
    const Index width = tiles.activeWidth(row, keys), length = roundUp(keys.count, vectorLength);
    tiles.drop(slopes, row, keys.first, width);
    forEach(width, [&](Index key) {
      weights[key] = math::exp(weights[key] - state.shift) * state.factor;
      slopes[key] = weights[key] * (slopes[key] - state.meanGradient);
    });
    if (gradients.bias) {
      float *target = gradients.bias + tiles.rowOffset(call.biasGradient, row);
      for (Index key = 0; key < lesser(width, keys.count); ++key)
        target[(keys.first + key) * call.biasGradient.key] = slopes[key];
    }
    if (capSlopes)
      forEach(width, [&](Index key) { slopes[key] *= capSlopes[key]; });
    forEach(width, [&](Index key) { slopes[key] *= scale; });
    tiles.drop(weights, row, keys.first, width);
    std::fill(weights + width, weights + length, 0.0F);
    std::fill(slopes + width, slopes + length, 0.0F);
  }

  const Attention &call;
  const AttentionGradients &gradients;
  AttentionTiles tiles;
  Matrix<float> outputGradient{}, queryGradient{}, keyGradient{}, valueGradient{};
  RowState rows[AttentionTiles::tileRows] = {};
};

} // namespace

void attentionGradient(const Attention &call, const AttentionOperands &operands,
                       const AttentionGradients &gradients) {
  // The scores that are hidden are not visited.
  if (gradients.bias)
    std::fill_n(gradients.bias, pointCount(call.batch) * pointCount(call.rows) * call.keys, 0.0F);
  const Index grain =
      divideUp(AttentionTiles::grain(call), greater(AttentionTiles::rowTileCount(call), 1));
  forRanges(pointCount(call.batch), grain, [&](Index begin, Index end) {
    Backward backward(call, operands, gradients);
    for (Index point = begin; point < end; ++point)
      backward.runPoint(point);
  });
  checkMatmuls();
}

} // namespace partita::runtime::cpu

// What a block of the scalar attention kernels knows about its current tile of rows and of keys.
#pragma once

#include "Loops.cuh"
#include "Softmax.cuh"
#include "Tiles.cuh"

#include <cmath>

namespace partita::runtime::cuda {

struct AttentionArguments {
  Attention call;
  AttentionOperands operands;
  AttentionGradients gradients;
  /// Rows in each point of the batch.
  Index rowCount;
  /// The grid is [batch, tiles, strips]: a block writes 64 columns of a tile of rows or keys.
  Index tiles, strips;
};

/// A block's shared memory. The arrays have an entry for each row or key of the current tiles.
struct AttentionScratch {
  TilePair tiles;
  Index queryStarts[tileSize], outputStarts[tileSize], outputGradientStarts[tileSize];
  Index keyStarts[tileSize], valueStarts[tileSize];
  Index biasStarts[tileSize], keyBegins[tileSize], keyEnds[tileSize], draws[tileSize];
  Index rowSegments[tileSize], keySegments[tileSize];
  float logSumExps[tileSize], meanGradients[tileSize], normalizers[tileSize];
};

/// Bounds on the keys that a tile of rows sees.
struct Sight {
  Index begin, end, lowestSegment, highestSegment;
};

class AttentionBlock {
public:
  PARTITA_DEVICE explicit AttentionBlock(const AttentionArguments &arguments)
      : call(arguments.call), operands(arguments.operands), gradients(arguments.gradients),
        shared(*sharedMemory<AttentionScratch>()), rowCount(arguments.rowCount),
        point(blockIdx.x / arguments.strips / arguments.tiles),
        ownFirst(blockIdx.x / arguments.strips % arguments.tiles * tileSize),
        firstColumn(blockIdx.x % arguments.strips * tileSize) {}

  /// Moves to the tile of rows from `first`.
  PARTITA_DEVICE Sight selectRows(Index first) {
    firstRow = first;
    rows = tileExtent(first, rowCount);
    __syncthreads();
    if (threadInBlock() < tileSize)
      describeRow(threadInBlock());
    __syncthreads();
    Sight sight{overRows<Min<Index>>(shared.keyBegins), overRows<Max<Index>>(shared.keyEnds), 0, 0};
    if (operands.rowSegment != nullptr) {
      sight.lowestSegment = overRows<Min<Index>>(shared.rowSegments);
      sight.highestSegment = overRows<Max<Index>>(shared.rowSegments);
    }
    sight.end = maximum<Index>(sight.end, 0);
    return sight;
  }

  /// Whether the rows may see any of the tile of keys from `first`. All threads get one answer.
  [[nodiscard]] PARTITA_DEVICE bool maySee(const Sight &sight, Index first) const {
    if (first >= sight.end || first + tileSize <= sight.begin)
      return false;
    if (operands.keySegment == nullptr)
      return true;
    int sees = 0;
    alongFragment([&](int j) {
      if (const Index key = first + tileColumn(j); key < sight.end) {
        const Index segment = segmentOf(key);
        sees |= segment >= sight.lowestSegment && segment <= sight.highestSegment;
      }
    });
    return reduceInWarp<rowLanes, Max<int>>(sees) != 0;
  }

  /// Moves to the tile of keys from `first`. The next product's barrier publishes their starts.
  PARTITA_DEVICE void selectKeys(Index first, Index end) {
    firstKey = first;
    keys = tileExtent(first, end);
    if (const int key = threadInBlock(); key < keys) {
      shared.keyStarts[key] = keyOffset(call.key, key);
      shared.valueStarts[key] = keyOffset(call.value, key);
      if (operands.keySegment != nullptr)
        shared.keySegments[key] = segmentOf(first + key);
    }
  }

  // From here on, `row` and `key` count from the start of the current tiles.

  [[nodiscard]] PARTITA_DEVICE Index rowOffset(const AttentionStrides &strides, int row) const {
    return offsetOf(call.batch, strides.batch, point) +
           offsetOf(call.rows, strides.rows, firstRow + row);
  }
  [[nodiscard]] PARTITA_DEVICE Index keyOffset(const AttentionStrides &strides, int key) const {
    return offsetOf(call.batch, strides.batch, point) + (firstKey + key) * strides.key;
  }

  [[nodiscard]] PARTITA_DEVICE Panel queryPanel() const {
    return {call.type, operands.query, shared.queryStarts, rows, call.headDim};
  }
  [[nodiscard]] PARTITA_DEVICE Panel keyPanel() const {
    return {call.type, operands.key, shared.keyStarts, keys, call.headDim};
  }
  [[nodiscard]] PARTITA_DEVICE Panel valuePanel() const {
    return {call.type, operands.value, shared.valueStarts, keys, call.valueHeadDim};
  }
  [[nodiscard]] PARTITA_DEVICE Panel outputGradientPanel() const {
    return {call.type, gradients.output, shared.outputGradientStarts, rows, call.valueHeadDim};
  }

  /// -inf where the row does not see the key. The explicit fused multiply-add makes all passes
  /// round alike, which matters next to a huge bias.
  [[nodiscard]] PARTITA_DEVICE float score(int row, int key, float dotProduct) const {
    if (firstKey + key >= shared.keyEnds[row] || firstKey + key < shared.keyBegins[row] ||
        (operands.keySegment != nullptr && shared.keySegments[key] != shared.rowSegments[row]))
      return -infinity<float>;
    const float bias =
        operands.bias == nullptr
            ? 0
            : operands.bias[shared.biasStarts[row] + (firstKey + key) * call.bias.key];
    return call.softCap > 0 ? std::fma(cappedShare(dotProduct), call.softCap, bias)
                            : std::fma(dotProduct, call.scale, bias);
  }

  /// Of the soft cap, from -1 to 1.
  [[nodiscard]] PARTITA_DEVICE float cappedShare(float dotProduct) const {
    return call.softCap > 0 ? std::tanh(dotProduct * call.scale / call.softCap) : 0;
  }

  /// What dropout multiplies a probability by.
  [[nodiscard]] PARTITA_DEVICE float keepFactor(int row, int key) const {
    if (operands.draws == nullptr)
      return 1;
    const auto counter = static_cast<std::uint64_t>(shared.draws[row]) + firstKey + key;
    return uniform(static_cast<Index>(counter)) >= call.dropout ? 1 / (1 - call.dropout) : 0;
  }

  /// Writes `factor` times row i of a fragment to the block's strip of the vector at `start`.
  PARTITA_DEVICE void storeStrip(void *data, Index start, Index width, const Fragment &fragment,
                                 int i, float factor) const {
    alongFragment([&](int j) {
      if (const Index column = firstColumn + tileColumn(j); column < width)
        store(call.type, data, start + column, fragment.at[i][j] * factor);
    });
  }

  /// Whether this thread is the one in the grid that writes what its rows have one of.
  [[nodiscard]] PARTITA_DEVICE bool leadsRows() const { return firstColumn + tileColumn(0) == 0; }

  const Attention &call;
  const AttentionOperands &operands;
  const AttentionGradients &gradients;
  AttentionScratch &shared;
  const Index rowCount, point;
  /// The first row or key, and the first column, that this block writes.
  const Index ownFirst, firstColumn;
  Index firstRow = 0, firstKey = 0;
  int rows = 0, keys = 0;

private:
  [[nodiscard]] PARTITA_DEVICE Index segmentOf(Index key) const {
    return operands
        .keySegment[offsetOf(call.batch, call.keySegment.batch, point) + key * call.keySegment.key];
  }

  /// Combines the entries of the rows that see any key.
  template <class Reduction> PARTITA_DEVICE Index overRows(const Index *entries) const {
    Index total = Reduction::identity();
    alongFragment([&](int j) {
      if (const int row = tileColumn(j); shared.keyBegins[row] < shared.keyEnds[row])
        total = Reduction::combine(total, entries[row]);
    });
    return reduceInWarp<rowLanes, Reduction>(total);
  }

  PARTITA_DEVICE void describeRow(int row) const {
    shared.keyBegins[row] = shared.keyEnds[row] = 0;
    shared.draws[row] = 0;
    if (row >= rows)
      return;
    const Index position = positionOf(call, firstRow + row);
    Index begin = position + call.band.begin, end = position + call.band.end;
    if (operands.keyBegin != nullptr)
      begin = maximum(begin, operands.keyBegin[rowOffset(call.keyBegin, row)]);
    if (operands.keyEnd != nullptr)
      end = minimum(end, operands.keyEnd[rowOffset(call.keyEnd, row)]);
    shared.keyBegins[row] = clamp(begin, 0, call.keys);
    shared.keyEnds[row] = clamp(end, 0, call.keys);
    if (operands.rowSegment != nullptr)
      shared.rowSegments[row] = operands.rowSegment[rowOffset(call.rowSegment, row)];
    shared.queryStarts[row] = rowOffset(call.query, row);
    shared.outputStarts[row] = rowOffset(call.output, row);
    if (operands.bias != nullptr)
      shared.biasStarts[row] = rowOffset(call.bias, row);
    if (operands.draws != nullptr)
      shared.draws[row] = operands.draws[rowOffset(call.draws, row)];
    if (gradients.output != nullptr) {
      shared.outputGradientStarts[row] = rowOffset(call.outputGradient, row);
      shared.logSumExps[row] = operands.logSumExp[rowOffset(call.logSumExp, row)];
    }
  }
};

/// Starts a block for each tile of `extent` rows or keys and each strip of `width` columns.
inline void launchAttention(Queue &queue, void (*kernel)(AttentionArguments), const Attention &call,
                            const AttentionOperands &operands, const AttentionGradients &gradients,
                            Index extent, Index width) {
  const Index tiles = divideUp(extent, tileSize), strips = divideUp(width, tileSize);
  launch(queue, kernel,
         {pointCount(call.batch) * tiles * strips, tileThreads, sizeof(AttentionScratch)},
         AttentionArguments{call, operands, gradients, pointCount(call.rows), tiles, strips});
}

} // namespace partita::runtime::cuda

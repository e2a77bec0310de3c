// What the forward and backward passes of attention share: dense float copies of one batch point's
// operands, and their scores a tile at a time.
#pragma once

#include "cpu/common/Cuts.h"
#include "cpu/matmul/Matrix.h"
#include "partita/runtime/Calls.h"
#include "partita/runtime/cpu/Loops.h"

#include <optional>

namespace partita::runtime::cpu {

/// One thread's cursor over a call: a point of the batch, a tile of its rows, a tile of its keys.
class AttentionTiles {
public:
  /// A tile of scores and one of their gradients stay in the second-level cache.
  static constexpr Index tileRows = 64, tileKeys = 512;

  /// Few rows are not worth a copy of the keys and values. Then `keys` and `values` stay empty.
  AttentionTiles(const Attention &call, const AttentionOperands &operands,
                 bool readsInPlace = false)
      : call(call), operands(operands), readsInPlace(readsInPlace) {}

  /// The tiles of rows at each point of the batch.
  static Index rowTileCount(const Attention &call);
  /// The fewest tiles of rows that are worth a thread.
  static Index grain(const Attention &call);

  void selectPoint(Index point);
  void selectRows(Index rowTile);

  /// Where a row of the tile, or a key, starts in a tensor.
  [[nodiscard]] Index rowOffset(const AttentionStrides &strides, Index row) const;
  [[nodiscard]] Index keyOffset(const AttentionStrides &strides, Index key) const;

  Matrix<float> loadRows(const void *tensor, const AttentionStrides &strides, Index headDim,
                         MatrixBuffer &buffer) const;
  void storeRows(Matrix<const float> rows, void *tensor, const AttentionStrides &strides) const;
  void storeKeys(Matrix<const float> rows, void *tensor, const AttentionStrides &strides) const;

  /// Calls `body(keys)` for tiles of keys, in order, leaving out those that no row sees.
  template <class Body> void forKeyTiles(const Body &body) const {
    for (Range tile = keyTileFrom(0); tile.count > 0; tile = keyTileFrom(tile.first + tile.count))
      body(tile);
  }

  /// Scaled and biased. Within a row's `activeWidth`, hidden keys and padding score -inf. A soft
  /// cap leaves its slopes in `capSlopes`.
  [[nodiscard]] Matrix<float> scores(Range keyTile, const Matrix<float> *capSlopes = nullptr) const;
  /// output += weights values
  void addValues(Matrix<const float> weights, Range keyTile, Matrix<float> output) const;
  /// The whole vectors at the start of a row of `scores` that hold all its visible keys.
  [[nodiscard]] Index activeWidth(Index row, Range keyTile) const {
    return roundUp(lesser(greater(sights[row].end - keyTile.first, 0), keyTile.count),
                   vectorLength);
  }
  /// Applies a row's dropout to the first `width` of `numbers`, one for each key from `firstKey`.
  void drop(float *numbers, Index row, Index firstKey, Index width) const;

  const Attention &call;
  const AttentionOperands &operands;
  Matrix<float> queries{}, keys{}, values{};

private:
  /// A row sees no key outside [begin, end). With gaps it sees only those of `segment`.
  struct Sight {
    Index begin, end;
    bool hasGaps;
    Index segment;
  };

  [[nodiscard]] Index pointOffset(const AttentionStrides &strides) const;
  Sight sightOf(Index row);
  [[nodiscard]] Sight findSegment(Index segment) const;
  Index endOfUnhidden(Index row, const Sight &sight);
  [[nodiscard]] Range keyTileFrom(Index key) const;
  void cap(float *rowScores, float *slopes, Index count) const;
  void hideKeys(float *rowScores, const Sight &sight, Range keyTile) const;
  Matrix<float> loadKeys(const void *tensor, const AttentionStrides &strides, Index headDim,
                         MatrixBuffer &buffer) const;
  void addBias(float *rowScores, Index row, Index firstKey, Index count) const;

  /// Calls `body` with some of the keys or values as they are stored.
  void withStored(const void *tensor, const AttentionStrides &strides, Index headDim, Range keyTile,
                  const auto &body) const;

  bool readsInPlace;
  Index point = -1, firstRow = 0, rowCount = 0;
  /// Those of `point`, so that no row divides to find its own.
  PerLoop coordinates = {};
  Sight sights[tileRows] = {};
  const Index *keySegments = nullptr;
  /// Neighbouring rows mostly share their segment.
  std::optional<Sight> lastSegment;
  /// They also share the bias that hides padding.
  struct {
    const float *bias = nullptr;
    Index begin = 0, end = 0, unhiddenEnd = 0;
  } lastBias;
};

void fillWithZeros(Matrix<float> matrix);

} // namespace partita::runtime::cpu

// Attention of a few rows over many keys, as in decoding, which is bound by reading the keys. So
// that all of the GPU reads, each block takes a part of them, and a second kernel joins the parts.
#include "Elements.cuh"
#include "Loops.cuh"
#include "Operations.h"
#include "Softmax.cuh"

#include <cmath>

namespace partita::runtime::cuda {
namespace {

/// A team of lanes reads one key or value at a time, each lane a vector of it.
constexpr int threads = 128, teamLanes = 8, teams = threads / teamLanes;
constexpr int warps = threads / warpLanes, vector = halvesPerVector, strip = teamLanes * vector;
constexpr int tileRows = 4;

struct Arguments {
  Attention call;
  AttentionOperands operands;
  /// The grid is [batch, tiles of rows, parts].
  Index rowCount, tiles, parts;

  /// For each row and part: its largest score, the total of its weights, and its weighted values.
  [[nodiscard]] PARTITA_DEVICE float *partial(Index point, Index row, Index part) const {
    return static_cast<float *>(call.implementation.workspace) +
           ((point * rowCount + row) * parts + part) * (2 + call.valueHeadDim);
  }
  [[nodiscard]] PARTITA_DEVICE Index offset(const AttentionStrides &strides, Index point,
                                            Index row) const {
    return offsetOf(call.batch, strides.batch, point) + offsetOf(call.rows, strides.rows, row);
  }
};

struct Scratch {
  float queries[tileRows][widestKernelHead];
  float weights[tileRows][keysPerPart];
  float sums[warps][tileRows][strip];
  Index begins[tileRows], ends[tileRows];
};

template <class T> struct alignas(16) Vector {
  T at[vector];
};

template <class T> class Part {
public:
  PARTITA_DEVICE explicit Part(const Arguments &arguments)
      : all(arguments), call(all.call), operands(all.operands), shared(*sharedMemory<Scratch>()),
        point(blockIdx.x / all.parts / all.tiles),
        firstRow(blockIdx.x / all.parts % all.tiles * tileRows), part(blockIdx.x % all.parts),
        rows(static_cast<int>(clamp(all.rowCount - firstRow, 0, tileRows))) {}

  PARTITA_DEVICE void run() {
    describeRows();
    scoreKeys();
    __syncthreads();
    if (const int row = threadInBlock() / warpLanes; row < rows)
      weighKeys(row);
    __syncthreads();
    for (Index column = 0; column < call.valueHeadDim; column += strip)
      sumValues(column);
  }

private:
  static_assert(warps == tileRows, "each warp takes the softmax of a row");

  [[nodiscard]] PARTITA_DEVICE Index offset(const AttentionStrides &strides, int row) const {
    return all.offset(strides, point, firstRow + row);
  }
  [[nodiscard]] PARTITA_DEVICE const T *firstOf(const void *tensor,
                                                const AttentionStrides &strides) const {
    return static_cast<const T *>(tensor) + offsetOf(call.batch, strides.batch, point);
  }

  /// Also narrows the part to the keys that any of its rows sees.
  PARTITA_DEVICE void describeRows() {
    const Index first = part * keysPerPart, last = minimum(first + keysPerPart, call.keys);
    if (const int row = threadInBlock(); row < rows) {
      const Index position = positionOf(call, firstRow + row);
      Index from = position + call.band.begin, to = position + call.band.end;
      if (operands.keyBegin != nullptr)
        from = maximum(from, operands.keyBegin[offset(call.keyBegin, row)]);
      if (operands.keyEnd != nullptr)
        to = minimum(to, operands.keyEnd[offset(call.keyEnd, row)]);
      shared.begins[row] = clamp(from, first, last);
      shared.ends[row] = clamp(to, first, last);
    }
    for (int row = 0; row < tileRows; ++row) {
      const T *query = static_cast<const T *>(operands.query) + offset(call.query, row % rows);
      for (Index column = threadInBlock(); column < call.headDim; column += threads)
        shared.queries[row][column] = static_cast<float>(query[column]);
    }
    __syncthreads();
    begin = last;
    end = first;
    for (int row = 0; row < rows; ++row) {
      begin = minimum(begin, shared.begins[row]);
      end = maximum(end, shared.ends[row]);
    }
  }

  PARTITA_DEVICE void scoreKeys() {
    const T *keys = firstOf(operands.key, call.key);
    const int lane = threadInBlock() % teamLanes;
    for (Index key = begin + threadInBlock() / teamLanes; key < end; key += teams) {
      float dots[tileRows] = {};
      for (Index column = lane * vector; column < call.headDim; column += strip) {
        const auto own = *reinterpret_cast<const Vector<T> *>(keys + key * call.key.key + column);
        PARTITA_UNROLL
        for (int at = 0; at < tileRows * vector; ++at)
          dots[at / vector] += shared.queries[at / vector][column + at % vector] *
                               static_cast<float>(own.at[at % vector]);
      }
      PARTITA_UNROLL
      for (int row = 0; row < tileRows; ++row)
        if (const float dot = reduceInWarp<teamLanes, Sum<float>>(dots[row]); lane == 0)
          shared.weights[row][key - begin] = dot;
    }
  }

  /// A warp turns a row's dot products into weights.
  PARTITA_DEVICE void weighKeys(int row) {
    const int lane = threadInBlock() % warpLanes;
    const float *bias = operands.bias == nullptr ? nullptr : operands.bias + offset(call.bias, row);
    float *weights = shared.weights[row];
    float largest = -infinity<float>, total = 0;
    for (Index key = begin + lane; key < end; key += warpLanes) {
      const float dot = weights[key - begin],
                  added = bias == nullptr ? 0 : bias[key * call.bias.key];
      const float score = call.softCap > 0 ? std::fma(std::tanh(dot * call.scale / call.softCap),
                                                      call.softCap, added)
                                           : std::fma(dot, call.scale, added);
      const bool isSeen = key >= shared.begins[row] && key < shared.ends[row];
      weights[key - begin] = isSeen ? score : -infinity<float>;
      largest = maximum(largest, weights[key - begin]);
    }
    largest = reduceInWarp<warpLanes, Max<float>>(largest);
    for (Index key = lane; key < end - begin; key += warpLanes) {
      weights[key] = weightOf(weights[key], largest);
      total += weights[key];
    }
    total = reduceInWarp<warpLanes, Sum<float>>(total);
    if (lane == 0) {
      float *partial = all.partial(point, firstRow + row, part);
      partial[0] = largest;
      partial[1] = total;
    }
  }

  PARTITA_DEVICE void sumValues(Index firstColumn) {
    const T *values = firstOf(operands.value, call.value);
    const int inStrip = threadInBlock() % teamLanes * vector;
    float sums[tileRows * vector] = {};
    for (Index key = begin + threadInBlock() / teamLanes;
         key < end && firstColumn + inStrip < call.valueHeadDim; key += teams) {
      const auto own = *reinterpret_cast<const Vector<T> *>(values + key * call.value.key +
                                                            firstColumn + inStrip);
      PARTITA_UNROLL
      for (int at = 0; at < tileRows * vector; ++at)
        sums[at] +=
            shared.weights[at / vector][key - begin] * static_cast<float>(own.at[at % vector]);
    }
    PARTITA_UNROLL
    for (int at = 0; at < tileRows * vector; ++at) {
      PARTITA_UNROLL
      for (int distance = teamLanes; distance < warpLanes; distance *= 2)
        sums[at] += __shfl_xor_sync(wholeWarp, sums[at], distance);
      if (threadInBlock() % warpLanes < teamLanes)
        shared.sums[threadInBlock() / warpLanes][at / vector][inStrip + at % vector] = sums[at];
    }
    __syncthreads();
    for (int at = threadInBlock(); at < rows * strip; at += threads) {
      float total = 0;
      for (const auto &ofWarp : shared.sums)
        total += ofWarp[at / strip][at % strip];
      if (const Index column = firstColumn + at % strip; column < call.valueHeadDim)
        all.partial(point, firstRow + at / strip, part)[2 + column] = total;
    }
    __syncthreads();
  }

  const Arguments &all;
  const Attention &call;
  const AttentionOperands &operands;
  Scratch &shared;
  const Index point, firstRow, part;
  const int rows;
  Index begin = 0, end = 0;
};

template <class T>
PARTITA_GLOBAL(threads)
attendToPart(const __grid_constant__ Arguments arguments) {
  Part<T>(arguments).run();
}

/// A block for each row.
PARTITA_GLOBAL(threads) joinParts(const __grid_constant__ Arguments all) {
  const Attention &call = all.call;
  const Index point = blockIdx.x / all.rowCount, row = blockIdx.x % all.rowCount;
  float largest = -infinity<float>;
  for (Index part = 0; part < all.parts; ++part)
    largest = maximum(largest, all.partial(point, row, part)[0]);
  for (Index column = threadInBlock(); column < call.valueHeadDim; column += threads) {
    float total = 0, sum = 0;
    for (Index part = 0; part < all.parts; ++part) {
      const float *partial = all.partial(point, row, part);
      const float weight = weightOf(partial[0], largest);
      total += weight * partial[1];
      sum += weight * partial[2 + column];
    }
    store(call.type, all.operands.output, all.offset(call.output, point, row) + column,
          sum * normalizerOf(total));
    if (column == 0 && all.operands.logSumExp != nullptr)
      all.operands.logSumExp[all.offset(call.logSumExp, point, row)] = largest + std::log(total);
  }
}

} // namespace

void attendWithFewRows(Queue &queue, const Attention &call, const AttentionOperands &operands) {
  const Index points = pointCount(call.batch), rows = pointCount(call.rows);
  const Arguments arguments{call, operands, rows, divideUp(rows, tileRows),
                            divideUp(call.keys, keysPerPart)};
  launch(queue,
         call.type == ElementType::F32   ? attendToPart<float>
         : call.type == ElementType::F16 ? attendToPart<Half>
                                         : attendToPart<BFloat16>,
         {points * arguments.tiles * arguments.parts, threads, sizeof(Scratch)}, arguments);
  launch(queue, joinParts, {points * rows, threads, 0}, arguments);
}

} // namespace partita::runtime::cuda

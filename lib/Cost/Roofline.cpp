// Times work by its arithmetic and by its traffic, with the losses that small sizes bring.
#include "Roofline.h"

#include "partita/Target/Operations.h"
#include "partita/runtime/Implementations.h"

using namespace mlir;
using partita::exec::ImplementationKind;

namespace partita {

namespace {
constexpr auto attentionTile = static_cast<double>(runtime::attentionTile);

double cachedBytesOf(const Traffic &traffic, const Device &device) {
  return traffic.temporaries + traffic.states <= device.cacheBytes ? traffic.temporaries : 0;
}

double secondsOf(const Traffic &traffic, const Device &device) {
  const double cached = cachedBytesOf(traffic, device);
  const double overwrites = device.isGpu ? traffic.overwrites : 0;
  return cached / device.cacheBandwidth +
         (traffic.states + traffic.temporaries + overwrites - cached) / device.memoryBandwidth;
}

/// A GPU hides the shorter of arithmetic and traffic behind the longer, but not well where they are
/// alike. By measured matmuls, two equal times come to about 1.26 of one.
double overlapped(double arithmetic, double memory) {
  return std::cbrt(arithmetic * arithmetic * arithmetic + memory * memory * memory);
}

/// A CPU core stalls for much of its traffic, and packs a matmul's operands before it multiplies.
double combine(double arithmetic, const Traffic &traffic, const Device &device) {
  const double memory = secondsOf(traffic, device);
  return device.launchSeconds +
         (device.isGpu ? overlapped(arithmetic, memory) : arithmetic + memory);
}

bool uses(ImplementationKind kind, exec::ImplementationAttr implementation) {
  return implementation && implementation.getKind() == kind;
}

bool isFp8(Type type) { return type.isFloat(8); }

double flopsFor(Type type, exec::ImplementationAttr implementation, const Device &device) {
  // An estimate for tiles of plain multiply-adds, against a library's.
  constexpr double scalarKernelEfficiency = 0.4;
  const double narrow = type.isF16()    ? device.fp16Flops
                        : type.isBF16() ? device.bf16Flops
                        : isFp8(type)   ? device.fp8Flops
                                        : 0;
  if (narrow > 0 && (!implementation || implementation.usesTensorCores()))
    return narrow *
           (uses(ImplementationKind::TensorCoreKernel, implementation) ? device.mmaEfficiency : 1);
  return device.fp32Flops / (type.isF64() ? 2 : 1) *
         (uses(ImplementationKind::ScalarKernel, implementation) ? scalarKernelEfficiency : 1);
}

double piecesOf(double size, double piece) { return std::ceil(size / piece); }

/// A tile ends by storing its results, which takes the longer the wider they are.
double overheadDepthOf(const MatmulWork &work, const Device &device) {
  const double asOperands = static_cast<double>(work.batch * work.rows) *
                            static_cast<double>(work.columns * graph::bytesOf(work.operandType));
  return device.tileOverheadDepth * std::max(work.results.total() / std::max(asOperands, 1.0), 1.0);
}

/// Tiles are dealt to the processors in waves, so a ragged edge or a thin last wave costs as much
/// as a full one. A library picks the best of several tilings, and so does this.
double tileSecondsOf(const MatmulWork &work, const Device &device) {
  constexpr int mostHalvings = 5, mostDepthPieces = 16;
  const auto processors = static_cast<double>(device.processors);
  const double multiplyAdds =
      flopsFor(work.operandType, work.implementation, device) / 2 / processors;
  const double overheadDepth = overheadDepthOf(work, device);
  auto rows = static_cast<double>(device.tileRows);
  auto columns = static_cast<double>(device.tileColumns);
  double best = std::numeric_limits<double>::infinity();
  for (int halvings = 0; halvings <= mostHalvings; ++halvings) {
    const double tiles = static_cast<double>(work.batch) *
                         piecesOf(static_cast<double>(work.rows), rows) *
                         piecesOf(static_cast<double>(work.columns), columns);
    // A small tile waits for its loads.
    const double step = std::max(rows * columns, device.tileReuse * (rows + columns));
    for (int pieces = 1; pieces <= mostDepthPieces; pieces *= 2) {
      const double depth = static_cast<double>(work.inner) / pieces + overheadDepth;
      // A second kernel adds up the pieces of the inner dimension.
      best = std::min(best, piecesOf(tiles * pieces, processors) * step * depth / multiplyAdds +
                                (pieces > 1 ? device.launchSeconds : 0));
    }
    (rows > columns ? rows : columns) /= 2;
  }
  return best;
}

/// On a GPU. What lies in its cache costs only the tiles' loads, which count as arithmetic.
double streamingSecondsOf(const Traffic &traffic, const Device &device) {
  return (traffic.total() - cachedBytesOf(traffic, device)) /
         (device.memoryBandwidth * device.matmulBandwidthRatio);
}

/// How attention's rate varies with the size of a head, as the softmax costs the same for any.
double headEfficiency(double headDim, const Device &device) {
  constexpr double referenceDepth = 64;
  const double softmaxDepth = device.attentionSoftmaxDepth;
  return headDim / (headDim + softmaxDepth) * (referenceDepth + softmaxDepth) / referenceDepth;
}
} // namespace

MatmulWork matmulOf(graph::ConvolutionTensor computes, graph::WindowAttr window, int64_t batch,
                    int64_t groups, int64_t inputChannels, int64_t outputChannels) {
  MatmulWork work{.batch = groups,
                  .rows = batch * ShapedType::getNumElements(window.getOutput()),
                  .columns = outputChannels,
                  .inner = inputChannels * ShapedType::getNumElements(window.getSize())};
  if (computes != graph::ConvolutionTensor::Output)
    std::swap(work.inner, computes == graph::ConvolutionTensor::Input ? work.columns : work.rows);
  // The groups of a depthwise convolution lie side by side in a tile.
  if (inputChannels == 1 && outputChannels == 1)
    work.columns *= std::exchange(work.batch, 1);
  return work;
}

MatmulWork groupedMatmulOf(bool isGradient, int64_t rows, int64_t groups, int64_t columns,
                           int64_t inner) {
  MatmulWork work{.batch = groups,
                  .rows = llvm::divideCeilSigned(rows, groups),
                  .columns = columns,
                  .inner = inner};
  if (isGradient)
    std::swap(work.rows, work.inner);
  return work;
}

double MatmulWork::flops() const {
  return 2 * static_cast<double>(batch * rows) * static_cast<double>(columns * inner);
}

void AttentionWork::limitTo(exec::BandAttr band, mlir::Operation *call) {
  if (!band || !band.getEnd())
    return;
  isCausal = true;
  const int64_t end = *band.getEnd() + band.getShift() * (exec::ranksAlong(band, call) - 1);
  keys = std::clamp<int64_t>(sequenceLength - 1 + end, 1, keys);
  if (band.getBegin())
    window = std::max<int64_t>(*band.getEnd() - *band.getBegin(), 0);
}

double AttentionWork::scores() const {
  const auto all = static_cast<double>(keys);
  const double aboveDiagonal =
      isCausal ? (static_cast<double>(sequenceLength) - attentionTile) / 2 : 0;
  return static_cast<double>(rows) * std::min(all - std::clamp(aboveDiagonal, 0.0, all / 2),
                                              static_cast<double>(window) + attentionTile);
}

double AttentionWork::flops() const {
  return 2 * scores() *
         static_cast<double>(isGradient ? 3 * headDim + 2 * valueHeadDim : headDim + valueHeadDim);
}

double secondsOf(const KernelWork &work, const Device &device) {
  return combine(work.operations / device.scalarOperations, work.traffic, device);
}

double secondsOf(const MatmulWork &work, const Device &device) {
  // The tensor cores rest during a tile's epilogue.
  const double arithmetic =
      tileSecondsOf(work, device) + static_cast<double>(work.batch * work.rows * work.columns) *
                                        work.epilogueOperations / device.scalarOperations;
  if (!device.isGpu)
    return combine(arithmetic,
                   {work.traffic.states + work.results.states,
                    work.traffic.temporaries + work.results.temporaries},
                   device);
  const double memory =
      streamingSecondsOf(work.traffic, device) + streamingSecondsOf(work.results, device);
  return device.launchSeconds + overlapped(arithmetic, memory);
}

double secondsOf(const AttentionWork &work, const Device &device) {
  // Its parts of the keys keep all processors busy, and a second launch joins them.
  if (uses(ImplementationKind::FewRowsKernel, work.implementation))
    return combine(work.flops() / device.scalarOperations, work.traffic, device) +
           device.launchSeconds;
  const ArrayRef<int64_t> slice =
      work.implementation ? work.implementation.getSlice() : ArrayRef<int64_t>();
  const int64_t rowsOfCall =
      slice.empty() ? work.rows : work.sequenceLength * ShapedType::getNumElements(slice);
  const double calls = piecesOf(static_cast<double>(work.rows), static_cast<double>(rowsOfCall));
  // However few its rows, some processor has a tile of them that sees all the keys that any does.
  const double scores =
      std::max(work.scores(),
               calls * static_cast<double>(device.processors * std::min(work.keys, work.window)) *
                   std::min(static_cast<double>(rowsOfCall), attentionTile)) +
      static_cast<double>(work.rows) * device.attentionOverheadKeys;
  double flops = work.flops() * scores / std::max(work.scores(), 1.0), passes = 1;
  auto headDim = static_cast<double>(work.headDim);
  if (uses(ImplementationKind::TensorCoreKernel, work.implementation)) {
    // To need no atomics, its gradient computes the scores for the keys, and again for the queries.
    headDim = static_cast<double>(runtime::paddedHeadSize(work.headDim, work.valueHeadDim));
    flops = 2 * scores * headDim * (work.isGradient ? 7 : 2);
    passes += work.isGradient ? 1 : 0;
  }
  // The CPU widens half types.
  double rate =
      device.isGpu ? flopsFor(work.operandType, work.implementation, device) : device.fp32Flops;
  if (!uses(ImplementationKind::ScalarKernel, work.implementation))
    rate *= device.attentionEfficiency * headEfficiency(std::max(headDim, 1.0), device) *
            (work.isGradient ? device.attentionBackwardRatio : 1);
  const double draws = work.hasDropout ? passes * scores * operationsPerDraw : 0;
  // To be deterministic, cuDNN stores the scores' gradients, and reads them again.
  const double stored = work.isGradient && uses(ImplementationKind::Cudnn, work.implementation)
                            ? device.attentionScoreBytes * work.scores()
                            : 0;
  return combine(flops / rate + draws / device.scalarOperations, work.traffic, device) +
         stored / device.memoryBandwidth + (calls - 1) * device.launchSeconds;
}

} // namespace partita

// A library gets what it is known to take whatever the data is. The rest goes to our own kernels.
#include "partita/Target/Selection.h"

using namespace mlir;
using partita::exec::ImplementationAttr;
using partita::exec::Obstacle;
using partita::exec::TargetAttr;
using partita::runtime::AttentionSlice;
using enum partita::exec::ImplementationKind;

namespace partita {

namespace {
/// The compute capabilities from which tensor cores take fp16, and take bf16 and run our kernels.
constexpr int64_t volta = 70, ampere = 80;

Obstacle obstacleOf(TargetAttr target, Type operands, bool isAligned, bool needsAmpere) {
  if (!operands.isF16() && !operands.isBF16())
    return Obstacle::Precision;
  if (target.getCapability() < (operands.isF16() ? volta : ampere))
    return Obstacle::TypeOnGpu;
  if (needsAmpere && target.getCapability() < ampere)
    return Obstacle::KernelOnGpu;
  return isAligned ? Obstacle::None : Obstacle::Alignment;
}

ImplementationAttr chosen(TargetAttr target, exec::ImplementationKind kind, Obstacle obstacle,
                          ArrayRef<int64_t> slice = {}) {
  return ImplementationAttr::get(target.getContext(), kind, obstacle, slice);
}

/// One past the last key that the first row sees, on the first and on the last rank.
std::pair<int64_t, int64_t> firstRowEnds(const AttentionProblem &problem) {
  const int64_t end = *problem.band.getEnd();
  return std::minmax({end, end + problem.band.getShift() * (problem.bandRanks - 1)});
}

/// cuDNN wants every row to see a key, and the diagonal to end at the last key that it is given.
bool cudnnTakes(const AttentionProblem &problem) {
  const runtime::AttentionSizes &sizes = problem.sizes;
  if (problem.modifiesScores || !problem.hasEvenHeads || sizes.positions < 2 ||
      std::max(sizes.headDim, sizes.valueHeadDim) > runtime::widestCudnnHead)
    return false;
  const exec::BandAttr band = problem.band;
  if (!band)
    return true;
  if (!band.getEnd() || band.getBegin() >= band.getEnd())
    return false;
  const auto [lowest, highest] = firstRowEnds(problem);
  return lowest >= 1 && sizes.positions - 1 + highest <= sizes.keys;
}

int64_t cudnnBytesOf(const AttentionProblem &problem, const AttentionSlice &slice) {
  const runtime::AttentionSizes &sizes = problem.sizes;
  const bool skipsKeys =
      problem.band && sizes.positions - 1 + firstRowEnds(problem).first < sizes.keys;
  const bool hasPartials = problem.isGradient && (slice.group < sizes.group || skipsKeys);
  return runtime::cudnnWorkspaceBytes(sizes, slice, problem.isGradient) +
         (hasPartials ? runtime::partialGradientBytes(sizes, slice) : 0);
}

/// As many heads as take half the target's workspace, or else one head that may take all of it.
std::optional<AttentionSlice> sliceFor(TargetAttr target, const AttentionProblem &problem) {
  const runtime::AttentionSizes &sizes = problem.sizes;
  AttentionSlice slice{sizes.samples, sizes.keyHeads, sizes.group};
  // Each slice's log-sum-exps have to start on a vector too.
  if (sizes.positions % 4 == 0)
    for (int64_t *count : {&slice.samples, &slice.keyHeads, &slice.group})
      for (const int64_t whole = *count;
           *count > 1 &&
           (whole % *count != 0 || cudnnBytesOf(problem, slice) > target.getWorkspaceBytes() / 2);)
        --*count;
  return cudnnBytesOf(problem, slice) <= target.getWorkspaceBytes() ? std::optional(slice)
                                                                    : std::nullopt;
}
} // namespace

ImplementationAttr selectGemm(TargetAttr target, Type operands, bool isAligned) {
  // `cast-to-fp8` aligns all that it touches.
  if (exec::isFp8(operands))
    return chosen(target, CublasLtFp8,
                  target.getCapability() < runtime::oldestFp8Gpu ? Obstacle::TypeOnGpu
                                                                 : Obstacle::None);
  return chosen(target, CublasLt, obstacleOf(target, operands, isAligned, /*needsAmpere=*/false));
}

ImplementationAttr selectGroupedGemm(TargetAttr target, Type operands, bool isAligned) {
  const Obstacle obstacle = obstacleOf(target, operands, isAligned, /*needsAmpere=*/true);
  return chosen(target, obstacle == Obstacle::None ? TensorCoreKernel : ScalarKernel, obstacle);
}

ImplementationAttr selectConvolution(TargetAttr target, Type operands, graph::WindowAttr window,
                                     int64_t groups, int64_t inputChannels,
                                     int64_t outputChannels) {
  for (auto [input, output, size, stride, dilation, before] :
       llvm::zip(window.getInput(), window.getOutput(), window.getSize(), window.getStride(),
                 window.getDilation(), window.getPadding()))
    if (before < 0 || runtime::paddingAfter(input, output, size, stride, dilation, before) < 0)
      return chosen(target, ScalarKernel, Obstacle::Cropping);
  // cuDNN pads the channels of a single group by itself.
  const bool isAligned =
      groups == 1 || (inputChannels | outputChannels) % runtime::halvesPerVector == 0;
  const Obstacle obstacle = obstacleOf(target, operands, isAligned, /*needsAmpere=*/false);
  if (operands.isBF16() && obstacle == Obstacle::TypeOnGpu)
    return chosen(target, ScalarKernel, obstacle);
  return chosen(target, Cudnn, obstacle == Obstacle::Alignment ? Obstacle::NarrowGroups : obstacle);
}

std::string misalignedFactorsOf(graph::ContractOp op) {
  const graph::Equation equation = graph::equationOf(op);
  const std::array<StringRef, 3> tensors{equation.operands[0], equation.operands[1],
                                         equation.results[0]};
  std::string misaligned;
  for (const StringRef letters : tensors) {
    // A row spans the last factors that are in the same tensors as the very last.
    const auto hasSameRole = [&](char name) {
      return llvm::all_of(tensors, [&](StringRef other) {
        return other.contains(name) == other.contains(letters.back());
      });
    };
    StringRef row = letters;
    while (!llvm::all_of(row, hasSameRole))
      row = row.drop_front();
    if (!row.empty() && graph::sizeAlong(op, row) % runtime::halvesPerVector != 0 &&
        !graph::has(misaligned, row.back()))
      misaligned += row.back();
  }
  return misaligned;
}

bool isWorthPadding(TargetAttr target, graph::ContractOp op) {
  // With this many multiply-adds for each element, a matmul outweighs a copy of any tensor.
  constexpr double leastReuse = 32;
  if (misalignedFactorsOf(op).empty() ||
      !selectGemm(target, graph::elementTypeOf(op.getLhs()), true).usesTensorCores())
    return false;
  return llvm::all_of(ValueRange{op.getLhs(), op.getRhs(), op.getResult()}, [&](Value tensor) {
    return graph::multiplyAddsOf(op) >=
           leastReuse * static_cast<double>(graph::typeOf(tensor).getNumElements());
  });
}

ImplementationAttr selectAttention(TargetAttr target, const AttentionProblem &problem) {
  const runtime::AttentionSizes &sizes = problem.sizes;
  const bool isAligned =
      problem.isAligned && (sizes.headDim | sizes.valueHeadDim) % runtime::halvesPerVector == 0;
  const bool isNarrow = std::max(sizes.headDim, sizes.valueHeadDim) <= runtime::widestKernelHead;
  if (isAligned && isNarrow && !problem.isGradient && !problem.hasDrawsOrSegments &&
      runtime::hasFewRows(sizes.group * sizes.positions, sizes.keys))
    return chosen(target, FewRowsKernel, Obstacle::FewRows);
  Obstacle obstacle = obstacleOf(target, problem.type, isAligned, /*needsAmpere=*/true);
  if (obstacle == Obstacle::None && !isNarrow)
    obstacle = Obstacle::HeadSize;
  if (obstacle != Obstacle::None)
    return chosen(target, ScalarKernel, obstacle);
  if (const auto slice = cudnnTakes(problem) ? sliceFor(target, problem) : std::nullopt)
    return chosen(target, Cudnn, obstacle, {slice->samples, slice->keyHeads, slice->group});
  return chosen(target, TensorCoreKernel, obstacle);
}

/// `--no-cudnn` gives cuDNN's calls to the kernel, so there is room for that in any case.
int64_t workspaceBytesOf(ImplementationAttr implementation, const AttentionProblem &problem) {
  if (implementation.getKind() == FewRowsKernel)
    return runtime::fewRowsWorkspaceBytes(problem.sizes);
  const int64_t forKernel = runtime::kernelWorkspaceBytes(problem.sizes);
  const ArrayRef<int64_t> slice = implementation.getSlice();
  return implementation.getKind() == Cudnn
             ? std::max(forKernel, cudnnBytesOf(problem, {slice[0], slice[1], slice[2]}))
             : forKernel;
}

StringRef describe(exec::ImplementationKind kind) {
  constexpr std::array texts{"own scalar kernel", "own mma kernel",  "cuDNN",
                             "cuBLASLt",          "cuBLASLt in fp8", "own split-key kernel"};
  static_assert(texts.size() == exec::getMaxEnumValForImplementationKind() + 1);
  return texts[static_cast<size_t>(kind)];
}

StringRef describe(Obstacle obstacle) {
  constexpr std::array texts{"",
                             "it is not in bf16 or fp16",
                             "this GPU's tensor cores lack its type",
                             "its fused kernel needs compute capability 8.0",
                             "its rows are not multiples of 8 elements",
                             "its heads are wider than 256",
                             "its groups are not multiples of 8 channels",
                             "its padding is negative",
                             "it has too few rows to fill them"};
  static_assert(texts.size() == exec::getMaxEnumValForObstacle() + 1);
  return texts[static_cast<size_t>(obstacle)];
}

} // namespace partita

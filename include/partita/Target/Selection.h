// Which implementation a GPU uses for each kind of heavy op. `select-implementations` writes the
// answers into the IR, and the search asks the same questions of a graph that has no kernels yet.
#pragma once

#include "dialects/Exec/Exec.h"
#include "partita/runtime/Implementations.h"

namespace partita {

/// `isAligned` says that every row of every matrix starts and ends on a vector of 16 bytes.
exec::ImplementationAttr selectGemm(exec::TargetAttr target, mlir::Type operands, bool isAligned);
exec::ImplementationAttr selectGroupedGemm(exec::TargetAttr target, mlir::Type operands,
                                           bool isAligned);
exec::ImplementationAttr selectConvolution(exec::TargetAttr target, mlir::Type operands,
                                           graph::WindowAttr window, int64_t groups,
                                           int64_t inputChannels, int64_t outputChannels);

/// The factors along which a contraction's rows do not fill whole vectors.
std::string misalignedFactorsOf(graph::ContractOp op);
/// Whether it reaches tensor cores by padding those, and is so large that the copies pay.
bool isWorthPadding(exec::TargetAttr target, graph::ContractOp op);

struct AttentionProblem {
  mlir::Type type;
  runtime::AttentionSizes sizes;
  bool isGradient;
  /// May be null.
  exec::BandAttr band;
  /// The size of the axis that moves the band.
  int64_t bandRanks = 1;
  /// Whether it has dropout, a bias, a soft cap, or any mask but the band.
  bool modifiesScores = false;
  bool isAligned = true;
  /// Whether its tensors can be seen as [samples, heads, sequence, depth].
  bool hasEvenHeads = true;
  bool hasDrawsOrSegments = false;
};

exec::ImplementationAttr selectAttention(exec::TargetAttr target, const AttentionProblem &problem);
int64_t workspaceBytesOf(exec::ImplementationAttr implementation, const AttentionProblem &problem);

/// For people: "cuDNN", and "fp32 has no tensor cores".
llvm::StringRef describe(exec::ImplementationKind kind);
llvm::StringRef describe(exec::Obstacle obstacle);

} // namespace partita

// How long ops, functions, transfers and whole steps take on a cluster.
// docs/reference/cost-model.md gives the method.
#pragma once

#include "dialects/Exec/Exec.h"
#include "partita/Cost/Cluster.h"

#include <memory>

namespace partita {

/// How ranks lie on a cluster: row-major over pp, dp, cp and the tensor axes, filling node by node.
struct Mesh {
  int64_t pp = 1, dp = 1, cp = 1;
  /// The sizes of the axes "tp", "tp2" and so on.
  std::vector<int64_t> tensorAxes;
  /// Indices of the cluster's nodes, in the order that ranks fill them. Empty means as listed.
  std::vector<int64_t> nodeOrder;
  /// The axes "ep" and "fsdp" are the inner parts of `dp`, and the axis "dp" the rest.
  int64_t ep = 1, fsdp = 1;
};

/// One run of a function.
struct FunctionCost {
  double compute = 0;
  /// Waiting for the collectives that the function needs before it can go on.
  double communication = 0;

  [[nodiscard]] double seconds() const { return compute + communication; }
};

/// Where the step of one pipeline rank goes. The parts add up to the step.
struct TimeBreakdown {
  /// The kernels of the forward and backward passes.
  double compute = 0;
  /// Waiting for transfers that are under way, and that no kernel hides.
  double communication = 0;
  /// Waiting for other stages.
  double idle = 0;
  /// The kernels of the epilogue.
  double optimizer = 0;
};

/// A run of an entry function that does work, from when its input has arrived.
struct TimedRun {
  /// The function's symbol, such as "stage2.forward". It lives as long as the MLIR context.
  llvm::StringRef function;
  int64_t microBatch = 0;
  double start = 0, end = 0;
};

struct Prediction {
  double stepSeconds = 0;
  /// For each pipeline rank.
  std::vector<TimeBreakdown> ranks;
  std::vector<std::vector<TimedRun>> timeline;

  /// The mean over the pipeline ranks.
  [[nodiscard]] TimeBreakdown mean() const;
};

class Topology;

/// Answers for one mesh on one cluster, which must outlive it and have a device for every rank. The
/// ranks of a pipeline rank work in lockstep, so each figure is that of the slowest among them.
class CostModel {
public:
  CostModel(const Cluster &cluster, const Mesh &mesh);
  CostModel(CostModel &&) noexcept;
  CostModel &operator=(CostModel &&) noexcept;
  ~CostModel();

  /// Plays the schedule tables of a scheduled module.
  [[nodiscard]] Prediction predict(mlir::ModuleOp scheduled) const;

  /// One run of a function with its callees, on the shapes that it has. Before kernels are formed,
  /// fusion is estimated, collectives block, and finalizes cost nothing. It is not cached.
  [[nodiscard]] FunctionCost functionCost(mlir::func::FuncOp function, int64_t pipelineRank) const;

  /// One run of a function on each of `unlikeReplicas`.
  [[nodiscard]] std::vector<double> secondsByReplica(mlir::func::FuncOp function) const;
  /// The weakest of each figure among each replica's devices. Empty if all are alike, or if there
  /// is a pipeline.
  [[nodiscard]] llvm::ArrayRef<Device> unlikeReplicas() const;

  /// A collective along `axes`, while all the other groups of the pipeline rank run theirs too.
  /// `bytes` is its larger side: a gathered result, or what is reduced.
  [[nodiscard]] double collectiveSeconds(exec::TransferKind kind, double bytes,
                                         llvm::ArrayRef<llvm::StringRef> axes,
                                         int64_t pipelineRank) const;
  /// Each rank of one pipeline rank sends `bytes` to its peer in another.
  [[nodiscard]] double messageSeconds(double bytes, int64_t fromPipelineRank,
                                      int64_t toPipelineRank) const;

  /// Whether transfers run beside kernels. On the CPU, collectives block.
  [[nodiscard]] bool overlapsTransfers() const;
  /// The weakest of each figure among the pipeline rank's devices.
  [[nodiscard]] const Device &deviceOf(int64_t pipelineRank) const;
  /// The first pipeline rank on which every function costs the same, as a key for caches.
  [[nodiscard]] int64_t representativeOf(int64_t pipelineRank) const;

private:
  std::unique_ptr<Topology> topology;
};

} // namespace partita

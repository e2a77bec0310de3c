// The ways in which an axis's kind lets each op, state and function boundary be sharded.
#pragma once

#include "Experts.h"
#include "WeightPins.h"
#include "dialects/Dist/Dist.h"
#include "partita/Partition/ShardingProblem.h"

namespace partita {

class Choices {
public:
  using List = llvm::SmallVector<ShardingProblem::Choice, 4>;

  struct Axis {
    llvm::StringRef name;
    int64_t size;
    int64_t zero;
    bool sequenceParallel;
    WeightPins pins;
    /// Later axes share the samples among so many ranks, while each of those has all weights.
    int64_t replicas;
    /// Whether it stands for axes that have been lowered, and so can only shard states.
    bool onlyStores;
    /// The gradients that are treated as under ZeRO 1, whatever the level.
    llvm::DenseSet<mlir::Operation *> wholeGradients;
  };

  Choices(mlir::ModuleOp module, Axis axis)
      : axis(std::move(axis)), kinds(module), experts(module, kinds) {}

  /// `inBody` tells work that is done for each micro-batch from the epilogue's.
  [[nodiscard]] List ofOp(mlir::Operation *op, bool inBody) const;
  /// A state's operand is what is written to it, and its result what is loaded. It is in the body
  /// if a micro-batch adds to it or, for other kinds, reads it.
  [[nodiscard]] List ofState(graph::StateOp state, bool inBody) const;
  [[nodiscard]] List ofBoundary(mlir::Value value) const;
  /// The bytes of a value that one replica will hold.
  [[nodiscard]] double bytesOf(mlir::Value value) const {
    return static_cast<double>(graph::bytesOf(value.getType())) * replicaShareOf(value);
  }

private:
  [[nodiscard]] double replicaShareOf(mlir::ValueRange values) const;

  /// The factors that may be split, and whether one must be.
  struct Allowed {
    llvm::SmallVector<unsigned> factors;
    bool mustSplit = false;
  };

  [[nodiscard]] bool isExpertAxis() const { return axis.name == dist::expertAxis; }
  [[nodiscard]] bool splitsSamples() const {
    return axis.name == dist::microAxis || llvm::is_contained(dist::replicaAxes, axis.name);
  }
  [[nodiscard]] bool isTensorAxis() const {
    return !splitsSamples() && !axis.onlyStores && axis.name != dist::contextAxis &&
           axis.name != dist::serverAxis;
  }
  [[nodiscard]] Allowed allowedFactors(llvm::ArrayRef<graph::Factor> factors,
                                       llvm::ArrayRef<FactorKind> factorKinds, bool isData,
                                       bool mayUsePositions) const;
  [[nodiscard]] Allowed allowedFactors(mlir::Operation *op, const graph::FactorRule &rule,
                                       bool inBody) const;
  [[nodiscard]] Allowed allowedAmongExperts(mlir::Operation *op, const graph::FactorRule &rule,
                                            Allowed allowed) const;
  /// Limits a library call or a lookup to using a pinned weight as it lies.
  [[nodiscard]] std::optional<Allowed> allowedByPins(mlir::Operation *op,
                                                     const graph::FactorRule &rule) const;
  /// Along "cp", lets an attention have only its own rank's keys, if they count positions too.
  void keepKeysSpread(mlir::Operation *attention, const graph::FactorRule &rule, unsigned rows,
                      ShardingProblem::Choice &choice) const;
  [[nodiscard]] List ofCache(graph::StateOp cache) const;
  [[nodiscard]] List ofAccumulator(graph::StateOp state, bool inBody) const;
  [[nodiscard]] dist::Placement zeroPlacement(graph::StateOp state, int64_t fromLevel) const;

  Axis axis;
  FactorKinds kinds;
  Experts experts;
};

} // namespace partita

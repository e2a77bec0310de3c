// Completes what the user pinned into a plan, and says what that plan costs.
#pragma once

#include "partita/Pipeline/Pipeline.h"
#include "partita/Search/Platform.h"

#include "mlir/IR/OwningOpRef.h"

namespace partita {

/// What is planned for. Search clones the module, and never changes it.
struct Subject {
  mlir::ModuleOp normalized;
  Job job;
  /// The batch that the file was exported at, or 0 if it takes any.
  int64_t fixedBatch = 0;
  /// Unless the job generates, the model at each of its shorter lengths.
  std::vector<mlir::ModuleOp> shorter = {};

  /// Whether micro-batches would change the result, as they do under BatchNorm.
  [[nodiscard]] bool hasBatchStatistics() const;
};

/// The memory of one rank, read from its arena.
struct Memory {
  int64_t weights = 0, gradients = 0, optimizer = 0, activations = 0;
  int64_t cache = 0;
  /// Inputs, outputs, scalars, and what collectives are under way on at the peak.
  int64_t buffers = 0;
  /// The most that is in use at once. The arena is larger by alignment and holes.
  int64_t live = 0;
  int64_t limit = Platform::unlimited;
  /// What a GPU has offloaded, which is no part of the total.
  int64_t host = 0, hostLimit = Platform::unlimited;
  /// The same for what lies in a file.
  int64_t disk = 0;

  [[nodiscard]] int64_t total() const {
    return weights + gradients + optimizer + activations + cache + buffers;
  }
  /// The bytes that are needed and those at hand: the device's, unless the host's fall short.
  [[nodiscard]] std::pair<int64_t, int64_t> demand() const {
    return host > hostLimit ? std::pair(host, hostLimit) : std::pair(total(), limit);
  }
  [[nodiscard]] double pressure() const {
    return static_cast<double>(demand().first) / static_cast<double>(demand().second);
  }
};

/// A plan, and the program that it gives.
struct Realization {
  Plan plan;
  mlir::OwningOpRef<mlir::ModuleOp> scheduled;
  /// For each pipeline rank, and then for the parameter servers.
  std::vector<Memory> memory;
  Prediction prediction;
  /// Their scheduled program, if there are any.
  mlir::OwningOpRef<mlir::ModuleOp> servers;
  int64_t serverCount = 0;

  [[nodiscard]] int64_t rankCount() const { return plan.strategy.rankCount() + serverCount; }

  [[nodiscard]] int64_t peakBytes() const;
  /// The pipeline rank that is nearest to its limit, or furthest past it.
  [[nodiscard]] const Memory &tightest() const;
  /// Negative if there is memory to spare.
  [[nodiscard]] int64_t excessBytes() const {
    return tightest().demand().first - tightest().demand().second;
  }
  [[nodiscard]] double pressure() const { return tightest().pressure(); }
  [[nodiscard]] bool fits() const { return excessBytes() <= 0; }
};

/// Fails, saying what would work, if the strategy cannot run this job.
llvm::Error checkStrategy(const Strategy &strategy, const Subject &subject);

/// What the user has fixed.
struct Request {
  Pins pins;
  int64_t ranks = 1;
  std::vector<std::string> shardPins;
  int64_t bucketBytes = Plan::defaultBucketBytes;
  /// Whether any plan that fits will do.
  bool isHasty = false;

  [[nodiscard]] bool splitsWeights() const;
  [[nodiscard]] Plan planFor(const Strategy &strategy) const {
    return {.strategy = strategy, .shardPins = shardPins, .bucketBytes = bucketBytes};
  }
};

/// Fails, saying what would work, if no strategy within the pins can run this job.
llvm::Error checkRequest(const Request &request, const Subject &subject, const Platform &platform);

/// A plan that went through the real phases.
struct Finalist {
  Plan plan;
  double stepSeconds = 0;
  TimeBreakdown time;
  int64_t peakBytes = 0;
  double pressure = 0;
  int64_t excessBytes = 0;
};

struct Outcome {
  /// The fastest plan that fits, or else the one that comes closest.
  Realization best;
  /// From the best down. Empty if the pins left no choice.
  std::vector<Finalist> finalists;
  int64_t candidates = 1;
};

/// The request must have passed `checkRequest`. The same arguments always give the same outcome.
mlir::FailureOr<Outcome> findPlan(const Subject &subject, const Platform &platform,
                                  const Request &request);

/// Runs the compiler's phases under `plan`, choosing its tensor axes and stage ends if it has none.
mlir::FailureOr<Realization> realize(const Subject &subject, const Platform &platform, Plan plan,
                                     const Observer &observer = {});

} // namespace partita

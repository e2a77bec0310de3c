// Pipeline schedules as data: the order in which each rank works through stages and micro-batches.
#pragma once

#include "partita/Plan/Plan.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace partita {

struct Action {
  /// `Weights` is the half of the backward pass that no other stage waits for.
  enum class Kind : uint8_t { Forward, Backward, Weights };

  Kind kind;
  int64_t stage;
  int64_t microBatch;
  /// Set by `simulate`.
  double start = 0, end = 0;
};

struct PipelineShape {
  ScheduleKind kind;
  int64_t ranks, stages, microBatches;
  bool trains;

  /// Stages go round the ranks.
  [[nodiscard]] int64_t rankOf(int64_t stage) const { return stage % ranks; }
};

/// One list of actions for each pipeline rank. Each stage takes its micro-batches in order.
using PipelineSchedule = std::vector<std::vector<Action>>;

PipelineSchedule buildSchedule(const PipelineShape &shape);

/// Starts each action as early as its rank and its input allow, and returns when the last ends.
double simulate(PipelineSchedule &schedule, const PipelineShape &shape,
                llvm::function_ref<double(const Action &)> duration);

} // namespace partita

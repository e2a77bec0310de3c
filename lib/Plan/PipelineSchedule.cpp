// The four pipeline schedules, and their simulation.
#include "partita/Plan/PipelineSchedule.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

namespace partita {

namespace {
using Kind = Action::Kind;

/// The n-th forward or backward action of a rank. A rank with several stages takes micro-batches in
/// groups of one for each rank, and each group through all its stages.
Action nthAction(const PipelineShape &shape, int64_t rank, Kind kind, int64_t n) {
  const int64_t chunks = shape.stages / shape.ranks;
  const int64_t turn = n / shape.ranks % chunks;
  const int64_t chunk = kind == Kind::Forward ? turn : chunks - 1 - turn;
  return {kind, chunk * shape.ranks + rank, n / shape.stages * shape.ranks + n % shape.ranks};
}

/// How many forward actions a rank runs ahead before it alternates with backward ones.
int64_t warmUpOf(const PipelineShape &shape, int64_t rank, int64_t count) {
  const int64_t ranksAfter = shape.ranks - 1 - rank;
  if (!shape.trains || shape.kind == ScheduleKind::GPipe)
    return count;
  if (shape.stages == shape.ranks)
    return ranksAfter;
  return 2 * ranksAfter + shape.stages - shape.ranks;
}

std::vector<Action> actionsOf(const PipelineShape &shape, int64_t rank) {
  // An incomplete last group is scheduled as if it were whole. Leaving actions out cannot block.
  const int64_t count = llvm::divideCeilSigned(shape.microBatches, shape.ranks) * shape.stages;
  const int64_t warmUp = warmUpOf(shape, rank, count);
  std::vector<Action> actions;
  auto add = [&](Kind kind, int64_t n) {
    if (n < 0 || n >= count || (kind != Kind::Forward && !shape.trains))
      return;
    if (const Action action = nthAction(shape, rank, kind, n);
        action.microBatch < shape.microBatches)
      actions.push_back(action);
  };
  for (int64_t n = 0; n < count + warmUp + rank; ++n) {
    add(Kind::Forward, n);
    add(Kind::Backward, n - warmUp);
    // Later ranks put weight gradients off for longer, which fills the time that they would idle.
    if (shape.kind == ScheduleKind::ZeroBubble)
      add(Kind::Weights, n - warmUp - rank);
  }
  return actions;
}
} // namespace

PipelineSchedule buildSchedule(const PipelineShape &shape) {
  PipelineSchedule schedule;
  for (int64_t rank = 0; rank < shape.ranks; ++rank)
    schedule.push_back(actionsOf(shape, rank));
  return schedule;
}

double simulate(PipelineSchedule &schedule, const PipelineShape &shape,
                llvm::function_ref<double(const Action &)> duration) {
  // A micro-batch passes through 2 * stages places: forward up the stages, and backward down them.
  auto placeOf = [&](const Action &action) {
    return action.kind == Kind::Forward ? action.stage : 2 * shape.stages - 1 - action.stage;
  };
  std::vector<int64_t> reached(shape.microBatches);
  std::vector<double> arrival(shape.microBatches);
  std::vector<size_t> next(schedule.size());
  double makespan = 0;
  for (bool progress = true; std::exchange(progress, false);) {
    for (auto [actions, done] : llvm::zip(schedule, next)) {
      for (; done < actions.size(); ++done, progress = true) {
        Action &action = actions[done];
        const bool handsOn = action.kind != Kind::Weights;
        if (handsOn && reached[action.microBatch] != placeOf(action))
          break;
        action.start = std::max(done > 0 ? actions[done - 1].end : 0,
                                handsOn ? arrival[action.microBatch] : 0);
        action.end = action.start + duration(action);
        makespan = std::max(makespan, action.end);
        if (handsOn) {
          ++reached[action.microBatch];
          arrival[action.microBatch] = action.end;
        }
      }
    }
  }
  assert(llvm::all_of(llvm::zip(schedule, next),
                      [](auto rank) { return std::get<0>(rank).size() == std::get<1>(rank); }) &&
         "the schedule waits for itself");
  return makespan;
}

} // namespace partita

// docs/reference/methods.md defines each method's modes.
#include "SyncModes.h"

#include <algorithm>
#include <cmath>

namespace partita::runtime {
namespace {

constexpr double longestAdaptivePeriod = 16;

bool averagesNext(const SyncPlan &sync, const Averaging &averaging) {
  const bool hasAdapted = sync.method == SyncMethod::AdaptiveLocalSgd && averaging.period > 0;
  return averaging.localSteps + 1 >= (hasAdapted ? averaging.period : sync.period);
}

} // namespace

int syncModeAfter(const SyncPlan &sync, const Options &options, const RunPosition &position) {
  if (sync.trainsLocally())
    return averagesNext(sync, position.averaging) ? 1 : 0;
  if (sync.method == SyncMethod::AsyncServer)
    return position.step >= sync.period ? 1 : 0;
  if (!sync.compresses() || position.updates < options.denseSteps)
    return 0;
  return static_cast<int>(std::min<Index>(
      1 + (position.updates - options.denseSteps) / options.rampSteps, sync.lastMode));
}

void countLocalStep(const SyncPlan &sync, const Options &options, double loss, double lr,
                    Averaging &averaging) {
  if (!sync.trainsLocally())
    return;
  if (averaging.firstLoss == 0 && std::isfinite(loss))
    averaging.firstLoss = loss;
  if (!averagesNext(sync, averaging)) {
    ++averaging.localSteps;
    return;
  }
  averaging.localSteps = 0;
  const double period =
      std::ceil(std::sqrt(sync.period * options.lr.base * loss / (lr * averaging.firstLoss)));
  if (sync.method == SyncMethod::AdaptiveLocalSgd && !std::isnan(period))
    averaging.period = static_cast<Index>(std::clamp(period, 1.0, longestAdaptivePeriod));
}

} // namespace partita::runtime

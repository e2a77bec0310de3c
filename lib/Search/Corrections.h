// What the real phases have shown about estimates, as factors: real figures over estimated ones.
#pragma once

#include "Candidates.h"

namespace partita::search {

class Corrections {
public:
  [[nodiscard]] double memoryBiasOf(const Strategy &strategy) const;
  [[nodiscard]] double timeBiasOf(const Strategy &strategy) const;

  /// `ratio` is against an estimate that `memoryBiasOf` had already corrected.
  void learnMemory(const Strategy &strategy, double ratio);
  /// `ratio` is against a plain estimate.
  void learnTime(const Strategy &strategy, double ratio);
  void resetMemoryBias(const Strategy &strategy, double bias);

private:
  /// Estimates err alike for strategies with the same key.
  using MemoryKey = std::tuple<int64_t, ScheduleKind, bool, Offload>;
  using TimeKey = std::tuple<MeshKey, int64_t, ScheduleKind, Offload>;
  static MemoryKey memoryKeyOf(const Strategy &strategy) {
    return {strategy.zero, strategy.schedule, strategy.pp > 1, strategy.offload};
  }
  static TimeKey timeKeyOf(const Strategy &strategy) {
    return {meshOf(strategy), strategy.zero, strategy.schedule, strategy.offload};
  }

  std::map<MemoryKey, double> memoryBiases;
  std::map<TimeKey, double> timeBiases;
};

} // namespace partita::search

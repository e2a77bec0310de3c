// Learning-rate schedules: functions of the number of updates made so far.
#pragma once

#include "partita/runtime/Types.h"

#include <array>
#include <optional>

namespace partita::runtime {

struct LearningRate {
  enum class Schedule : std::uint8_t {
    Constant,
    Noam,
    Linear,
    Cosine,
    Exponential,
    Plateau,
    WarmupStableDecay
  };
  static constexpr std::array scheduleNames = {"constant",    "noam",    "linear", "cosine",
                                               "exponential", "plateau", "wsd"};

  double base = 1e-3;
  Schedule schedule = Schedule::Constant;
  Index warmup = 0;
  /// Where a schedule that has an end reaches zero, if not at the run's last step.
  std::optional<Index> end;
  /// The updates before that over which wsd falls, if not a tenth of all.
  std::optional<Index> decay;
  /// The factor per update of the exponential schedule.
  double gamma = 0.95;
  /// After this many evaluations without a gain, the learning rate is multiplied by the factor.
  Index plateauPatience = 10;
  double plateauFactor = 0.1;

  [[nodiscard]] bool hasEnd() const {
    return schedule == Schedule::Linear || schedule == Schedule::Cosine ||
           schedule == Schedule::WarmupStableDecay;
  }
  /// `update` counts from 0. Plateaus are left out, since they depend on evaluations.
  [[nodiscard]] double at(Index update, Index lastStep) const;
};

} // namespace partita::runtime

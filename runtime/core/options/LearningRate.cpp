// The schedules are BMTrain's, and wsd is that of transformers with a linear decay.
#include "LearningRate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace partita::runtime {

double LearningRate::at(Index update, Index lastStep) const {
  const auto t = static_cast<double>(update), w = static_cast<double>(warmup);
  if (update < warmup)
    return base * t / (schedule == Schedule::Noam ? w * std::sqrt(w) : w);
  const auto e = static_cast<double>(end.value_or(lastStep));
  const double elapsed = t < e ? (t - w) / (e - w) : 1;
  switch (schedule) {
  case Schedule::Constant:
  case Schedule::Plateau:
    break;
  case Schedule::Noam:
    return base / std::sqrt(t);
  case Schedule::Linear:
    return base * (1 - elapsed);
  case Schedule::Cosine:
    return base * (1 + std::cos(std::numbers::pi * elapsed)) / 2;
  case Schedule::Exponential:
    return base * std::pow(gamma, t - w);
  case Schedule::WarmupStableDecay:
    const double falling = decay ? static_cast<double>(*decay) : std::max(std::ceil(e / 10), 1.0);
    return base * std::clamp((e - t) / falling, 0.0, 1.0);
  }
  return base;
}

} // namespace partita::runtime

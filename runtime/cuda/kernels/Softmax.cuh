// The two steps of a softmax that must not turn hidden keys into NaN.
#pragma once

#include "partita/runtime/Scalars.h"
#include "partita/runtime/cuda/Threads.cuh"

#include <cmath>

namespace partita::runtime::cuda {

/// exp(score - reference), and 0 for a hidden key even where the reference is -inf too.
PARTITA_DEVICE float weightOf(float score, float reference) {
  return score == -infinity<float> ? 0 : std::exp(score - reference);
}

/// 0 for a row with no visible key, whose total is 0.
PARTITA_DEVICE float normalizerOf(float total) { return total == 0 ? 0 : 1 / total; }

} // namespace partita::runtime::cuda

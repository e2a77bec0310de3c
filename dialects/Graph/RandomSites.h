// The sites of the random numbers that passes add. A model's own count from 0 up.
#pragma once

#include <cstdint>

namespace partita::graph {

constexpr int64_t maskChoiceSite = -1, maskTokenSite = -2;
/// Further ones count down from each of these.
constexpr int64_t firstMomentSite = -3, firstAdapterSite = -16;

} // namespace partita::graph

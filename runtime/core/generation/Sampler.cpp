// Each token has an exponential clock whose rate is its weight, and the first to ring wins. Unlike
// a walk along the sum of the weights, that rarely changes with the rounding of the logits.
#include "Sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace partita::runtime {

Sampler::Sampler(const GenerationOptions &options, Index vocabulary)
    : options(options), weights(vocabulary), ranked(vocabulary) {}

float Sampler::leastKeptWeight() {
  std::ranges::copy(weights, ranked.begin());
  std::span<float> kept = ranked;
  float least = 0;
  if (options.topK > 0 && options.topK < std::ssize(kept)) {
    std::ranges::nth_element(kept, kept.begin() + options.topK - 1, std::greater());
    kept = kept.first(options.topK);
    least = kept.back();
  }
  if (options.topP == 1)
    return least;
  const double total = std::accumulate(kept.begin(), kept.end(), 0.0);
  // Weights below this cannot add up to what is left out, and so need no sorting.
  const double negligible = (1 - options.topP) * total / static_cast<double>(kept.size());
  kept = {kept.begin(),
          std::ranges::partition(kept, [&](float weight) { return weight >= negligible; }).begin()};
  std::ranges::sort(kept, std::greater());
  double sum = 0;
  for (const float weight : kept) {
    least = weight;
    sum += weight;
    if (sum >= options.topP * total)
      break;
  }
  return least;
}

Index Sampler::draw(std::span<const float> logits, Hash key) {
  const float peak = std::ranges::max(logits);
  std::ranges::transform(logits, weights.begin(), [&](float logit) {
    return std::exp(static_cast<float>((logit - peak) / options.temperature));
  });
  const float least = leastKeptWeight();
  Index winner = 0;
  double earliest = HUGE_VAL;
  for (Index token = 0; token < std::ssize(weights); ++token) {
    const double weight = weights[token];
    if (weight < least || weight == 0)
      continue;
    const double uniform = 0x1p-53 * static_cast<double>(Hash(key).add(token).value() >> 11);
    // A clock's time is at least this, which spares most of them their logarithm.
    if (uniform / weight >= earliest)
      continue;
    if (const double time = -std::log1p(-uniform) / weight; time < earliest) {
      earliest = time;
      winner = token;
    }
  }
  return winner;
}

} // namespace partita::runtime

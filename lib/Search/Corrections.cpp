// Each lesson errs on the side of caution.
#include "Corrections.h"

namespace partita::search {

namespace {
/// Recompute aims this far below the limit.
constexpr double memoryMargin = 1.003;
/// Each finalist makes those like it this much less interesting.
constexpr double crowding = 1.01;

template <class Key> double biasOf(const std::map<Key, double> &biases, const Key &key) {
  const auto found = biases.find(key);
  return found == biases.end() ? 1 : found->second;
}
} // namespace

double Corrections::memoryBiasOf(const Strategy &strategy) const {
  return biasOf(memoryBiases, memoryKeyOf(strategy));
}

double Corrections::timeBiasOf(const Strategy &strategy) const {
  return biasOf(timeBiases, timeKeyOf(strategy));
}

void Corrections::learnMemory(const Strategy &strategy, double ratio) {
  resetMemoryBias(strategy, memoryBiasOf(strategy) * memoryMargin * ratio);
}

void Corrections::learnTime(const Strategy &strategy, double ratio) {
  timeBiases.insert_or_assign(timeKeyOf(strategy),
                              crowding * std::max(timeBiasOf(strategy), ratio));
}

void Corrections::resetMemoryBias(const Strategy &strategy, double bias) {
  memoryBiases[memoryKeyOf(strategy)] = bias;
}

} // namespace partita::search

// The longest sample that is left goes to the bin with the fewest tokens for its size. Ties go by
// number, so all ranks arrive at one deal.
#include "Balancer.h"

namespace partita::runtime {

Balancer::Balancer(std::span<const Index> sizes) {
  Index total = 0;
  for (const Index size : sizes) {
    bins.push_back({total, size});
    total += size;
  }
  pile.resize(total);
  dealt.resize(total);
}

void Balancer::dealPile(std::span<const double> lengths) {
  std::ranges::sort(pile, {}, [&](Index sample) { return std::pair(-lengths[sample], sample); });
  for (Bin &bin : bins)
    bin = {bin.first, bin.size};
  for (const Index sample : pile) {
    Bin &emptiest = *std::ranges::min_element(bins, {}, [](const Bin &bin) {
      return std::pair(bin.count == bin.size, bin.tokens / static_cast<double>(bin.size));
    });
    dealt[emptiest.first + emptiest.count++] = sample;
    emptiest.tokens += lengths[sample];
  }
}

std::span<const Index> Balancer::bin(Index number) const {
  return std::span(dealt).subspan(bins[number].first, bins[number].size);
}

} // namespace partita::runtime

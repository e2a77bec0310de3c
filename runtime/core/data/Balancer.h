// Deals samples of unequal length into bins of fixed sizes, so that each has its share of tokens.
#pragma once

#include "partita/runtime/Types.h"

#include <algorithm>
#include <span>
#include <vector>

namespace partita::runtime {

class Balancer {
public:
  /// Takes the number of samples in each bin. Nothing allocates after this.
  explicit Balancer(std::span<const Index> sizes);

  /// `samples` index `lengths`, and fill all bins. They come back bin after bin, and within each
  /// bin the longest first.
  std::span<const Index> deal(const auto &samples, std::span<const double> lengths) {
    std::ranges::copy(samples, pile.begin());
    dealPile(lengths);
    return dealt;
  }
  /// One bin of the last deal.
  [[nodiscard]] std::span<const Index> bin(Index number) const;

private:
  struct Bin {
    Index first, size, count = 0;
    double tokens = 0;
  };

  void dealPile(std::span<const double> lengths);

  std::vector<Bin> bins;
  std::vector<Index> pile, dealt;
};

} // namespace partita::runtime

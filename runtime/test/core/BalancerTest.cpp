// Bins get their numbers of samples, each sample once, and like shares of the tokens.
#include "core/data/Balancer.h"

#include <gmock/gmock.h>

#include <array>
#include <ranges>

namespace partita::runtime {
namespace {

using testing::ElementsAre;

TEST(Balancer, EvensOutASortedBatch) {
  constexpr std::array<double, 8> lengths{1, 2, 3, 4, 5, 6, 7, 8};
  Balancer balancer(std::array<Index, 2>{4, 4});
  for (int repetition = 0; repetition < 2; ++repetition)
    EXPECT_THAT(balancer.deal(std::views::iota(0, 8), lengths),
                ElementsAre(7, 4, 3, 0, 6, 5, 2, 1));
}

TEST(Balancer, GivesALargerBinMoreTokens) {
  constexpr std::array<double, 6> lengths{9, 1, 9, 1, 9, 1};
  Balancer balancer(std::array<Index, 2>{4, 2});
  balancer.deal(std::views::iota(0, 6), lengths);
  EXPECT_THAT(balancer.bin(0), ElementsAre(0, 4, 1, 5));
  EXPECT_THAT(balancer.bin(1), ElementsAre(2, 3));
}

TEST(Balancer, FillsTheBinOfOneHugeSample) {
  constexpr std::array<double, 6> lengths{0, 2, 100, 0, 1, 3};
  Balancer balancer(std::array<Index, 2>{2, 2});
  EXPECT_THAT(balancer.deal(std::array{1, 2, 4, 5}, lengths), ElementsAre(2, 4, 5, 1));
}

} // namespace
} // namespace partita::runtime

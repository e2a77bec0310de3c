// The solver's shardings against brute force.
#include "Enumerate.h"
#include "partita/Partition/ShardingProblem.h"

#include <gtest/gtest.h>

namespace partita {
namespace {

using dist::Placement;

/// Ops of two operands each, on shared values. Choices that have nothing to do with each other make
/// many relaxations fractional.
ShardingProblem drawProblem(unsigned seed) {
  Draws draws(seed);
  const std::array placements{Placement::replicated(), Placement::partial(), Placement::split(0),
                              Placement::split(1)};
  const auto placement = [&] { return placements[draws.below(placements.size())]; };
  ShardingProblem problem{.axisSize = 2 + draws.below(7)};
  for (const unsigned node : llvm::seq(3 + draws.below(5))) {
    for (auto &choice : problem.nodes.emplace_back(2 + draws.below(3)))
      choice = {{placement(), placement()}, {placement()}, static_cast<double>(draws.below(20000))};
    for (const unsigned operand : llvm::seq(node > 0 ? 2U : 0U))
      problem.edges[draws.below(node)].users.push_back({node, operand});
    problem.edges.push_back(
        {{node, 0}, {}, static_cast<double>(draws.below(1 << 21)), 1.0 + draws.below(3)});
  }
  return problem;
}

TEST(Sharding, IsTheCheapestOfAllCombinations) {
  for (const unsigned seed : llvm::seq(200U)) {
    const ShardingProblem problem = drawProblem(seed);
    std::vector<unsigned> counts(problem.nodes.size());
    for (const size_t node : llvm::seq(counts.size()))
      counts[node] = problem.nodes[node].size();
    double best = std::numeric_limits<double>::infinity();
    forEachCombination(counts, [&](llvm::ArrayRef<unsigned> chosen) {
      best = std::min(best, problem.costOf(chosen));
    });
    const std::vector<unsigned> found = problem.solve().value_or(std::vector<unsigned>());
    ASSERT_EQ(found.size(), counts.size()) << "seed " << seed;
    EXPECT_NEAR(problem.costOf(found), best, 1e-9 * best) << "seed " << seed;
  }
}

TEST(Sharding, ARepeatedProblemHasItsOwnAnswer) {
  ShardingProblem problem{.nodes = {{{.cost = 1}, {.cost = 2}}}};
  for (const unsigned cheaper : {0U, 1U, 0U, 1U}) {
    EXPECT_EQ(problem.solve().value_or(std::vector<unsigned>()), std::vector{cheaper});
    std::swap(problem.nodes[0][0].cost, problem.nodes[0][1].cost);
  }
}

/// Large enough for the solver to change its rule for pivots. Dynamic programming solves a chain.
TEST(Sharding, IsTheCheapestAlongALongChain) {
  Draws draws(0);
  ShardingProblem problem;
  const std::array placements{Placement::replicated(), Placement::partial(), Placement::split(0),
                              Placement::split(1)};
  std::array<double, placements.size()> cheapest{};
  for (const unsigned node : llvm::seq(3000U)) {
    const double bytes = draws.below(1 << 21);
    if (node > 0)
      problem.edges.push_back({{node - 1, 0}, {{node, 0}}, bytes});
    auto &choices = problem.nodes.emplace_back();
    const auto before = cheapest;
    for (auto [to, total] : llvm::zip(placements, cheapest)) {
      choices.push_back({{to}, {to}, static_cast<double>(draws.below(20000))});
      total = std::numeric_limits<double>::infinity();
      for (auto [from, earlier] : llvm::zip(placements, before))
        total = std::min(total, earlier + problem.reshardCost(from, to, bytes));
      total += choices.back().cost;
    }
  }
  const std::vector<unsigned> found = problem.solve().value_or(std::vector<unsigned>());
  ASSERT_EQ(found.size(), problem.nodes.size());
  const double best = std::ranges::min(cheapest);
  EXPECT_NEAR(problem.costOf(found), best, 1e-9 * best);
}

} // namespace
} // namespace partita

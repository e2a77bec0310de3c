// Checks scalar attention and its gradient under each kind of mask.
#include "AttentionProblem.h"

#include <algorithm>
#include <limits>

namespace partita::runtime::test {
namespace {

using enum ElementType;

TEST(Attention, SeesAllKeysByDefault) { compare({}); }

TEST(Attention, TakesAnyHeadSize) {
  compare({.positions = 5, .keys = 9, .headDim = 1, .valueHeadDim = 3});
  compare({.positions = 5, .keys = 9, .headDim = 130, .valueHeadDim = 64});
  compare({.positions = 5, .keys = 9, .headDim = 20, .valueHeadDim = 200});
}

TEST(Attention, TakesHalfTypes) {
  for (const ElementType type : {F16, BF16})
    compare({.type = type, .positions = 20, .keyEnd = causalEnds(20, 0)});
}

TEST(Attention, StopsAtKeyEndsThatMayBeOutOfRange) {
  compare({.positions = 150, .keys = 140, .keyEnd = causalEnds(150, -3)});
}

TEST(Attention, StartsAtKeyBeginsThatMayBeOutOfRange) {
  compare({.positions = 200,
           .keys = 170,
           .keyEnd = causalEnds(200, 0),
           .keyBegin = causalEnds(200, -20)});
  compare({.keyBegin = causalEnds(70, 30)});
}

TEST(Attention, SeesOnlyTheKeysOfItsSegment) {
  constexpr Index length = 200;
  Numbers packed, scattered;
  for (Index place = 0; place < Problem::points * length; ++place) {
    const Index sample = place / 83, drawn = place * place % 5 - 2;
    packed.push_back(static_cast<double>(sample));
    scattered.push_back(static_cast<double>(drawn));
  }
  Problem problem{.positions = length, .keys = length, .rowSegment = packed, .keySegment = packed};
  compare(problem);
  problem.keyEnd = causalEnds(length, 0);
  compare(problem);
  problem.keySegment = scattered;
  compare(problem);
}

TEST(Attention, FollowsABand) { compare({.positions = 150, .keys = 140, .band = {-70, 3}}); }

TEST(Attention, CapsScores) { compare({.softCap = 0.5F}); }

TEST(Attention, GivesZerosWithNoKeys) { compare({.positions = 3, .keys = 0}); }

TEST(Attention, DropsProbabilities) { compare({.dropout = 0.3F, .keyEnd = causalEnds(70, 5)}); }

TEST(Attention, SplitsTheKeysOfFewRows) {
  for (const ElementType type : {F32, F16, BF16}) {
    Problem problem{.type = type, .positions = 3, .keys = 700, .headDim = 72, .valueHeadDim = 136};
    problem.implementation = Implementation::FewRowsKernel;
    compare(problem);
    problem.keyEnd = {0, 256, 530};
    problem.keyBegin = {0, 255, 100};
    problem.bias = randomNumbers(problem.positions * problem.keys);
    problem.softCap = 0.5F;
    compare(problem);
  }
}

TEST(Attention, AddsABiasThatMayMaskWholeRows) {
  for (const double mask :
       {-infinity<double>, double{std::numeric_limits<float>::lowest()}, -1e9}) {
    Problem problem{.positions = 4};
    problem.bias = randomNumbers(problem.positions * problem.keys);
    // The whole first row, and the first tile of keys of the second.
    std::fill_n(problem.bias.begin(), problem.keys + 66, mask);
    problem.trainsBias = true;
    compare(problem);
  }
}

} // namespace
} // namespace partita::runtime::test

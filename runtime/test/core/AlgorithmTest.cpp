// The parts of the core that touch neither files nor MPI.
#include "TestFiles.h"
#include "core/data/SampleOrder.h"
#include "core/execution/Copies.h"
#include "core/execution/Shard.h"
#include "core/options/Options.h"
#include "partita/runtime/Error.h"
#include "partita/runtime/Hash.h"

#include <numeric>

namespace partita::runtime {
namespace {

using Values = std::vector<Index>;

Values epochOf(const SampleOrder &order, Index epoch) {
  Values samples;
  for (Index place = 0; place < order.sampleCount; ++place)
    samples.push_back(order.sampleAt(epoch * order.sampleCount + place));
  return samples;
}

TEST(Hash, StartsAsSplitMix64Does) { EXPECT_EQ(Hash().add(0).value(), 0xE220A8397B1DCDAFULL); }

TEST(Copies, SlotsOfOneStrideShareWhatIsFree) {
  // Functions 0 and 1 write a slot each, and functions 2 and 3 read them.
  const std::array first{0, 2}, second{1, 3};
  const std::array order{0, 0, 2, 1, 2, 1, 3, 3};
  const std::array rows{Row{1, order}};
  std::array allocations{Allocation{0, 0, 64, 2, first}, Allocation{1, 128, 64, 0, second},
                         Allocation{2, 128, 64, 2}};
  const std::array arenas{ArenaLayout{256, 256, allocations}};
  const std::array schedules{Schedule{0, rows}};
  const std::array entries{Entry{EntryKind::Train, schedules}};
  const Program program{.slotCount = 4, .entries = entries, .arenas = arenas};
  EXPECT_EQ(assignCopies(program, 0), (std::vector<Values>{{64, 0}, {64, 0}, {128, 192}, {}}));
  allocations[0].copies = 1;
  EXPECT_THROW(assignCopies(program, 0), Error);
}

TEST(SampleOrder, EachEpochTakesEachSampleOnce) {
  for (const Index count : {1, 2, 3, 63, 64, 65, 1000, 4097}) {
    Values samples = epochOf({SampleOrder::Kind::Shuffled, count, 7}, 3), all(count);
    std::ranges::sort(samples);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_EQ(samples, all);
  }
}

TEST(SampleOrder, SeedAndEpochChangeIt) {
  const SampleOrder order{SampleOrder::Kind::Shuffled, 20, 0};
  EXPECT_NE(epochOf(order, 0), epochOf(order, 1));
  EXPECT_NE(epochOf(order, 1), epochOf({order.kind, 20, 1}, 0));
}

TEST(SampleOrder, AnySampleIsAsLikelyToComeFirst) {
  std::array<int, 10> firsts{};
  for (std::uint64_t seed = 0; seed < 10000; ++seed)
    ++firsts.at(SampleOrder{SampleOrder::Kind::Shuffled, 10, seed}.sampleAt(0));
  for (const int count : firsts)
    EXPECT_NEAR(count, 1000, 120); // Four standard deviations.
}

/// What each element of a rank's slot holds: a position in the whole tensor, or -1 for padding.
Values slotOf(const Values &view, const std::vector<Split> &splits, int dp, int tp) {
  constexpr std::array<MeshAxis, 3> mesh = {{{"pp", 1}, {"dp", 2}, {"tp", 2}}};
  const Shard shard({"", TensorKind::Weight, ElementType::F32, 0, view, view, splits, 0}, mesh,
                    std::array{0, dp, tp});
  Values slot(shard.slotElements(), -1);
  shard.forEachRun(shard.all(), 3, [&](Shard::Run run) {
    std::iota(slot.begin() + run.local, slot.begin() + run.local + run.count, run.whole);
  });
  return slot;
}

TEST(Shard, CutsAnyDimension) {
  EXPECT_EQ(slotOf({}, {}, 1, 1), Values{0});
  EXPECT_EQ(slotOf({0, 4}, {{2, 1}}, 0, 1), Values{});
  EXPECT_EQ(slotOf({4, 2}, {{2, 0}}, 0, 1), (Values{4, 5, 6, 7}));
  EXPECT_EQ(slotOf({3, 2, 2}, {{2, 1}}, 0, 1), (Values{2, 3, 6, 7, 10, 11}));
}

TEST(Shard, PadsAtEachSplit) {
  EXPECT_EQ(slotOf({2, 3}, {{2, 1}}, 0, 1), (Values{2, -1, 5, -1}));
  const std::vector<Split> twice = {{2, 0}, {1, 0}};
  EXPECT_EQ(slotOf({5}, twice, 1, 0), (Values{2, -1}));
  EXPECT_EQ(slotOf({5}, twice, 0, 1), (Values{3, 4}));
  EXPECT_EQ(slotOf({5}, twice, 1, 1), (Values{-1, -1}));
}

TEST(LearningRate, FollowsItsFormulas) {
  using enum LearningRate::Schedule;
  const auto lr = [](LearningRate::Schedule schedule, Index update) {
    return LearningRate{2, schedule, 4, std::nullopt, 2, 0.5}.at(update, 10);
  };
  EXPECT_EQ(lr(Constant, 0), 0);
  EXPECT_EQ(lr(Constant, 1), 0.5);
  EXPECT_EQ(lr(Constant, 99), 2);
  EXPECT_EQ(lr(Noam, 2), 0.5);
  EXPECT_EQ(lr(Noam, 16), 0.5);
  EXPECT_EQ(lr(Linear, 7), 1);
  EXPECT_EQ(lr(Linear, 12), 0);
  EXPECT_DOUBLE_EQ(lr(Cosine, 6), 1.5);
  EXPECT_EQ(lr(Cosine, 12), 0);
  EXPECT_EQ(lr(WarmupStableDecay, 8), 2);
  EXPECT_EQ(lr(WarmupStableDecay, 9), 1);
  EXPECT_EQ(lr(Exponential, 6), 0.5);
}

TEST(Contract, NamesEachValueOnce) {
  static_assert(enumNamed<SyncMethod>("geo-server") == SyncMethod::GeoServer);
  static_assert(enumNamed<Role>("activation_range") == Role::ActivationRange);
  static_assert(!enumNamed<SyncMethod>("gossip"));
  EXPECT_STREQ(enumName(Role::EvalJudged), "eval_judged");
}

using enum Hyperparameter::Range;
constexpr std::array<Hyperparameter, 3> adamFlags{{{"beta1", "betas", 0.9, Fraction},
                                                   {"beta2", "betas", 0.999, Fraction},
                                                   {"scale", "scale", 0, Choice, "", "unit,rms"}}};
constexpr OptimizerFlags adamw{"adamw", 1e-3, 0.01, adamFlags}, sgd{"sgd", 1e-2, 0};

Options parse(const OptimizerFlags *optimizer, std::vector<const char *> words,
              Side side = Side::CpuWorker) {
  words.insert(words.begin(), {"program", "--data", "d", "--out", "o"});
  Program program{};
  program.model = program.strategy = "";
  program.optimizer = optimizer;
  return std::get<Options>(
      parseOptions(program, side, static_cast<int>(words.size()), words.data()));
}

TEST(Options, DefaultsFollowTheOptimizer) {
  EXPECT_EQ(parse(&adamw, {}).weightDecay, 0.01);
  EXPECT_EQ(parse(&sgd, {}).weightDecay, 0);
  EXPECT_EQ(parse(&sgd, {}).lr.base, 1e-2);
  EXPECT_EQ(parse(&adamw, {"--scale", "rms"}).hyperparameters, (std::vector{0.9, 0.999, 1.0}));
}

TEST(Options, ReadsValuesAsPeopleWriteThem) {
  EXPECT_EQ(parse(&adamw, {"--betas", "0.8,0.95"}).hyperparameters, (std::vector{0.8, 0.95, 0.0}));
  EXPECT_EQ(parse(&adamw, {"--betas", "0.8", "0.95"}).hyperparameters,
            (std::vector{0.8, 0.95, 0.0}));
  EXPECT_EQ(parse(&sgd, {"--max-time", "1.5h"}).maxSeconds, 5400);
  EXPECT_EQ(parse(&sgd, {"--max-time", "1h30m"}).maxSeconds, 5400);
  EXPECT_EQ(parse(&sgd, {"--max-time", "20"}).maxSeconds, 20);
  EXPECT_EQ(parse(&sgd, {"--lr", "1", "--lr=5e-5"}).lr.base, 5e-5);
  EXPECT_EQ(parse(&sgd, {"--steps", "010"}).steps, 10);
  EXPECT_EQ(parse(&sgd, {"--steps", "1e6"}).steps, 1000000);
}

TEST(Options, ThoseOfGpusAreForCudaWorkersAndTheirServers) {
  for (const Side side : {Side::CudaWorker, Side::Server}) {
    const GpuOptions gpu = parse(&sgd, {"--tf32", "--no-cudnn"}, side).gpu;
    EXPECT_TRUE(gpu.allowsTf32 && !gpu.allowsAtomics && !gpu.usesCudnn && gpu.usesGraphs);
    EXPECT_FALSE(parse(&sgd, {"--trace"}, side).gpu.usesGraphs);
  }
  EXPECT_THROW(parse(&sgd, {"--tf32"}), Error);
}

TEST(Options, ABadFlagIsNamed) {
  const std::vector<std::vector<const char *>> cases = {{"--lr", "nan"},
                                                        {"--lr", "-1"},
                                                        {"--steps", "1.5"},
                                                        {"--steps", "-1"},
                                                        {"--momentum", "0.9"},
                                                        {"--betas", "0.9,1"},
                                                        {"--betas", "0.9"},
                                                        {"--scale", "1"},
                                                        {"--timeout", "0"},
                                                        {"--lr-schedule", "noam"},
                                                        {"--lr-schedule", "up"},
                                                        {"--lr-gamma", "0.5"},
                                                        {"--epochs", "1", "--steps", "1"},
                                                        {"--seed", "-1"},
                                                        {"--max-time", "soon"},
                                                        {"--max-time", "1h30"},
                                                        {"--max-time", "0m"},
                                                        {"--out", ""},
                                                        {"--lr-end", "5"},
                                                        {"--no-such-flag"},
                                                        {"--lr-schedule", "plateau"},
                                                        {"--early-stop", "3"},
                                                        {"--early-stop", "0", "--eval-data", "e"},
                                                        {"--plateau-factor", "0.5"},
                                                        {"--min-gain", "1"},
                                                        {"--lr-scale", "head"},
                                                        {"--lr-scale", "absent=2"},
                                                        {"--inspect", "absent"},
                                                        {"--inspect-every", "5"},
                                                        {"--init-std", "1"},
                                                        {"--top-k", "3"},
                                                        {"--on-corruption", "panic"}};
  for (const auto &words : cases) {
    try {
      parse(&adamw, words);
      ADD_FAILURE() << "accepted " << words.front() << " " << words.back();
    } catch (const Error &error) {
      EXPECT_EQ(error.status(), ExitStatus::BadInput);
      EXPECT_TRUE(mentions(error.what(), words.front()));
    }
  }
  EXPECT_THROW(parse(nullptr, {"--lr", "1"}), Error);
}

} // namespace
} // namespace partita::runtime

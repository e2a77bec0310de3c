// Checks which way calls go, which only the emulator can tell: to cuDNN, or into a graph.
#include "AttentionProblem.h"
#include "Machine.h"
#include "Settings.h"
#include "Trials.h"

namespace partita::runtime::test {
namespace {

using enum ElementType;

class Routes : public testing::Test {
protected:
  Routes() { machine = {}; }
  ~Routes() override { machine = {}, cuda::settings() = {}; }

  /// In each of the four passes that `compare` makes.
  int cudnnRunsFor(const Problem &problem) {
    machine.cudnnRuns = 0;
    compare(problem);
    return machine.cudnnRuns / 4;
  }

  emulator::Machine &machine = emulator::machine();
};

TEST_F(Routes, CudnnTakesAnOrdinaryConvolution) {
  Job job;
  const Array input(job, F32, randomNumbers(5)), filter(job, F32, randomNumbers(3));
  const Array output(job, F32, 5);
  job.device->convolution(
      {F32, ConvolutionTensor::Output, 1, 1, 1, 1, {1, {5}, {5}, {3}, {1}, {1}, {1}}, false},
      input.at(), filter.at(), output.at());
  job.device->synchronize();
  EXPECT_EQ(machine.cudnnRuns, 1);
}

TEST_F(Routes, CudnnTakesHalfPrecisionAttentionWithoutDropout) {
  Problem problem{.type = BF16, .positions = 8, .keys = 8, .depth = 8, .valueDepth = 8};
  problem.keyEnd = causalEnds(8, 0);
  EXPECT_EQ(cudnnRunsFor(problem), 1);
  problem.keyBegin = causalEnds(8, -3);
  EXPECT_EQ(cudnnRunsFor(problem), 1);
  problem.dropout = 0.5F;
  EXPECT_EQ(cudnnRunsFor(problem), 0);
  EXPECT_EQ(cudnnRunsFor({.positions = 8, .keys = 8, .depth = 8, .valueDepth = 8}), 0);
}

TEST_F(Routes, AttentionIsSlicedToFitTheWorkspace) {
  Problem problem{.type = BF16, .positions = 8, .keys = 8, .depth = 8, .valueDepth = 8};
  problem.rowSegment = problem.keySegment = {0, 0, 0, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2, 2};
  machine.memoryBytes = std::size_t{5} << 30;
  machine.attentionBytesPerHead = 17 << 20;
  EXPECT_EQ(cudnnRunsFor(problem), Problem::points);
  machine.attentionBytesPerHead *= 2;
  EXPECT_EQ(cudnnRunsFor(problem), 0);
}

TEST_F(Routes, AttentionIsSlicedByHeadsOnceSamplesAreSingle) {
  constexpr Index samples = 2, keyHeads = 3, group = 2, length = 8, depth = 8;
  const auto byRow = [](Index width) {
    return AttentionStrides{
        {length * keyHeads * group * width, group * width}, {width, keyHeads * group * width}, 0};
  };
  const AttentionStrides byKey{{length * keyHeads * depth, depth}, {}, keyHeads * depth};
  Attention call{};
  call.type = BF16;
  call.batch = {2, {samples, keyHeads}};
  call.rows = {2, {group, length}};
  call.keys = length;
  call.depth = call.valueDepth = depth;
  call.scale = 0.5F;
  call.query = call.output = call.outputGradient = call.queryGradient = byRow(depth);
  call.key = call.value = call.keyGradient = call.valueGradient = byKey;
  call.logSumExp = byRow(1);
  // Only which operands there are matters.
  float number = 0;
  const Index end = 0;
  const AttentionOperands operands{{}, {}, {}, &end, &number, {}, {}, &number};

  machine.attentionBytesPerHead = 10 << 20;
  machine.memoryBytes = std::size_t{1} << 30;
  Job job;
  cuda::Trials trials(*job.device);
  for (const bool isBackward : {false, true}) {
    machine.cudnnRuns = 0;
    const std::optional verdict = trials.tryAttention(call, operands, isBackward);
    EXPECT_TRUE(verdict && verdict->passes());
    EXPECT_EQ(machine.cudnnRuns, samples * keyHeads);
  }
}

TEST_F(Routes, TheSelfTestNoticesALibraryThatRoundsTooMuch) {
  Job job;
  cuda::Trials trials(*job.device);
  const MatrixStrides dense{{}, 16, 1};
  const Gemm call{F32, F32, 16, 16, 16, {}, dense, dense, dense};
  cuda::settings().allowsTf32 = true;
  EXPECT_TRUE(trials.tryProduct(call, {}, false).passes());
  // The algorithm that was chosen for TF32 stays.
  cuda::settings().allowsTf32 = false;
  EXPECT_FALSE(trials.tryProduct(call, {}, false).passes());
}

TEST_F(Routes, AStepIsReplayedFromItsSecondRunOn) {
  for (const bool usesGraphs : {false, true}) {
    cuda::settings().usesGraphs = usesGraphs;
    Job job;
    const Array array(job, F32, 4);
    for (int step = 0; step < 5; ++step) {
      job.device->scan({F32, 1, 4, 1, false}, array.at(), array.at());
      job.device->synchronize();
    }
    EXPECT_EQ(machine.graphLaunches, usesGraphs ? 4 : 0);
  }
}

TEST_F(Routes, EachOfManyPhasesIsReplayedAndSoIsTheEvaluationBetweenThem) {
  constexpr Index phases = 7;
  Job job;
  const Array array(job, F32, phases + 1);
  const auto runStep = [&](Index length) {
    job.device->scan({F32, 1, length, 1, false}, array.at(), array.at());
    job.device->synchronize();
  };
  const auto evaluate = [&] { runStep(phases + 1); };
  evaluate();
  for (Index phase = 1; phase <= phases; ++phase) {
    machine.graphLaunches = 0;
    for (int step = 0; step < 3; ++step)
      runStep(phase);
    evaluate();
    EXPECT_EQ(machine.graphLaunches, 3) << "in phase " << phase;
  }
}

TEST_F(Routes, ProductsUseTf32OnlyOnRequest) {
  for (const bool allowsTf32 : {false, true}) {
    cuda::settings().allowsTf32 = allowsTf32;
    Job job;
    const Array one(job, F32, Numbers{1}), nearOne(job, F32, Numbers{1 + 0x1p-15}),
        result(job, F32, 1);
    const MatrixStrides ones{{}, 1, 1};
    job.device->gemm({F32, F32, 1, 1, 1, {}, ones, ones, ones}, one.at(), nearOne.at(), result.at(),
                     false);
    EXPECT_EQ(result.read()[0], allowsTf32 ? 1 : 1 + 0x1p-15);
  }
}

} // namespace
} // namespace partita::runtime::test

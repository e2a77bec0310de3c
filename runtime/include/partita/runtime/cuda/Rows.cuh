// The skeleton of a row kernel. A team of adjacent threads walks a row, or a piece of one, so that
// a warp touches adjacent elements. The layout follows from the shape alone, so sums come out the
// same on every GPU.
#pragma once

#include "partita/runtime/Step.h"
#include "partita/runtime/cuda/Runs.cuh"

namespace partita::runtime::cuda {

template <class Kernel> struct RowLayout {
  static constexpr Index rows = Kernel::rows, columns = Kernel::columns;
  static constexpr bool reduces = Kernel::reduces;
  static constexpr int runLength = runLengthOf<Kernel>;
  static constexpr Index runs = columns / runLength;
  static constexpr Index runsPerLane = runLength > 1 ? (reduces ? 4 : 1) : (reduces ? 8 : 4);
  /// The size of a team. Short rows share a warp.
  static constexpr int lanes = runs <= warpLanes ? powerOfTwoAbove(runs)
                                                 : clamp(powerOfTwoAbove(runs / runsPerLane),
                                                         warpLanes, reduces ? 512 : 256);
  static constexpr Index pieceRuns = reduces ? runs : lanes * runsPerLane;
  static constexpr Index pieces = runs <= pieceRuns ? 1 : divideUp(runs, pieceRuns);
  static constexpr Index teams = rows * pieces;
  /// A team larger than a warp meets at the block's barrier, so it has the block to itself.
  static constexpr bool fillsBlock = lanes > warpLanes;
  static constexpr int threads =
      fillsBlock ? lanes : clamp(powerOfTwoAbove(teams * lanes), warpLanes, 256);
  static constexpr Grid grid{divideUp(teams * lanes, threads), threads,
                             fillsBlock &&reduces ? warpLanes * sizeof(double) : 0};
};

/// What one thread sees of its team.
template <class Kernel> class Lanes {
  using Layout = RowLayout<Kernel>;
  using Counter = CounterOf<Kernel>;
  static constexpr int lanes = Layout::lanes, runLength = Layout::runLength;
  static constexpr bool reduces = Layout::reduces;

public:
  PARTITA_DEVICE Lanes(Counter row, Counter piece)
      : first(piece * Counter{Layout::pieceRuns} + threadInBlock() % lanes),
        head(static_cast<int>(-row * skewOf<Kernel> & (runLength - 1))) {}

  template <class Reduction, class Term>
  PARTITA_DEVICE typename Reduction::Type reduce(Reduction /*reduction*/, Term term) const {
    static_assert(reduces, "a kernel that reduces must say so, or its rows are cut into pieces");
    using T = typename Reduction::Type;
    T total = Reduction::identity();
    forOwnColumns</*stores=*/false>([&](auto column) {
      const auto terms = asVector(term(column));
      PARTITA_UNROLL
      for (const T value : terms.at)
        total = Reduction::combine(total, value);
    });
    if constexpr (Layout::fillsBlock)
      return reduceInBlock<lanes, Reduction>(total);
    else
      return reduceInWarp<lanes, Reduction>(total);
  }

  template <class Body> PARTITA_DEVICE void each(Body body) const {
    meet();
    forOwnColumns</*stores=*/true>(body);
    meet();
  }

  template <class Body> PARTITA_DEVICE void once(Body body) const {
    meet();
    if (first == 0)
      body();
    meet();
  }

private:
  /// Keeps the statements of a whole row in program order: one lane may overwrite an element, such
  /// as the label's logit, that all have just read.
  PARTITA_DEVICE static void meet() {
    if constexpr (reduces && Layout::fillsBlock)
      __syncthreads();
    else if constexpr (reduces && lanes > 1)
      __syncwarp(teamMask<lanes>());
  }

  template <bool stores, class Body> PARTITA_DEVICE void forOwnColumns(const Body &body) const {
    constexpr Counter columns = Layout::columns;
    constexpr Counter span = Layout::pieces == 1 ? Layout::runs : Layout::pieceRuns;
    constexpr bool hasEdges = columns % runLength != 0 || skewOf<Kernel> != 0;
    constexpr bool isRagged =
        hasEdges || span * Layout::pieces != Layout::runs || span % lanes != 0;
    const Counter runs = (columns - head) / runLength;
    // Unrolled no further, because a program has about a hundred kernels to compile.
#ifdef __CUDA_ARCH__
#pragma unroll(runLength == 1 ? 2 : 1)
#endif
    for (Counter offset = 0; offset < span; offset += lanes)
      if (!isRagged || first + offset < runs)
        body(runFrom<runLength, stores>(head + (first + offset) * runLength));
    if constexpr (hasEdges)
      for (Counter edge = first; edge < columns - runs * runLength; edge += lanes)
        body(edge < head ? edge : edge + runs * runLength);
  }

  /// This lane's first run, and the columns before the row's.
  Counter first;
  int head;
};

template <class Kernel> PARTITA_GLOBAL(RowLayout<Kernel>::threads) walkRows(const Kernel kernel) {
  using Layout = RowLayout<Kernel>;
  using Counter = CounterOf<Kernel>;
  constexpr Counter pieces = Layout::pieces;
  const Counter team = static_cast<Counter>(blockIdx.x) * (Layout::threads / Layout::lanes) +
                       threadInBlock() / Layout::lanes;
  if (team < Counter{Layout::teams})
    kernel(team / pieces, Lanes<Kernel>(team / pieces, team % pieces));
}

template <class Kernel> void launchRowPass(Queue &queue, const Kernel &kernel) {
  launch(queue, walkRows<Kernel>, RowLayout<Kernel>::grid, kernel);
}

} // namespace partita::runtime::cuda

namespace partita::runtime {

template <class Kernel> void launchRows(Step &step, const Kernel &kernel) {
  cuda::submit<cuda::launchRowPass<Kernel>>(*step.device, kernel);
}

} // namespace partita::runtime

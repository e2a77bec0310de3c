// The loop skeletons that run generated kernels on a CPU. A skeleton is chosen by the kernel's
// shape alone, so results do not depend on the number of threads.
#pragma once

#include "partita/runtime/Scalars.h"
#include "partita/runtime/Step.h"
#include "partita/runtime/cpu/Lanes.h"
#include "partita/runtime/cpu/Math.h"

#define PARTITA_KERNEL __attribute__((always_inline))
#define PARTITA_TABLE const

/// A function that only lists calls. It grows with the layers, and optimising it gains nothing.
#ifdef __clang__
#define PARTITA_CALL_LIST [[clang::optnone]]
#else
#define PARTITA_CALL_LIST [[gnu::noinline]]
#endif

namespace partita::runtime {
namespace cpu {

// Each task copies its kernel, so that the compiler knows that no store changes the members.

template <class Kernel> void runShortRows(const void *context, Index begin, Index end) {
  const Kernel kernel = *static_cast<const Kernel *>(context);
  PARTITA_INDEPENDENT
  for (Index row = begin; row < end; ++row)
    kernel(row, ShortRow<Kernel::columns>{});
}

template <class Kernel> void runWholeRows(const void *context, Index begin, Index end) {
  const Kernel kernel = *static_cast<const Kernel *>(context);
  for (Index row = begin; row < end; ++row)
    kernel(row, WholeRow<Kernel::columns>{});
}

template <class Kernel> constexpr Index piecesPerRow = divideUp(Kernel::columns, elementsPerTask);

template <class Kernel> void runRowPieces(const void *context, Index begin, Index end) {
  const Kernel kernel = *static_cast<const Kernel *>(context);
  for (Index piece = begin; piece < end; ++piece) {
    const Index first = piece % piecesPerRow<Kernel> * elementsPerTask;
    const Index count = lesser(elementsPerTask, Kernel::columns - first);
    kernel(piece / piecesPerRow<Kernel>, RowPiece{first, inWholeVectors<Kernel::columns>(count)});
  }
}

template <class Kernel> void launchSharedRows(const Kernel &original) {
  using Lanes = SharedRow<Kernel::columns>;
  alignas(64) std::byte partials[Lanes::pieces * sizeof(double)];
  forRanges(Lanes::pieces, 1, [&](Index begin, Index end) {
    const Kernel kernel = original;
    for (Index row = 0; row < Kernel::rows; ++row)
      kernel(row, Lanes{begin, end, partials});
  });
}

/// Cuts a column kernel into strips of columns and, where strips are few, into bands of rows.
template <class Kernel> class ColumnTiles {
  using Reduction = typename Kernel::Reduction;
  using T = typename Reduction::Type;
  static constexpr Index rows = Kernel::rows, columns = Kernel::columns;
  static constexpr Index stripColumns = lesser(columns, 1024);
  static constexpr Index strips = divideUp(columns, stripColumns);
  static constexpr Index maxPartials = Index{1} << 15;
  static constexpr Index mostBands =
      lesser(lesser(maxPartials / columns, 256), rows *stripColumns / (4 * elementsPerTask));
  static constexpr Index bandRows = greater(divideUp(rows, greater(mostBands, 1)), 1);
  static constexpr Index bands = greater(divideUp(rows, bandRows), 1);

public:
  static void launch(const Kernel &kernel) {
    T partials[bands > 1 ? bands * columns : 1];
    forRanges(bands * strips, grainFor(bandRows * stripColumns), [&](Index begin, Index end) {
      for (Index tile = begin; tile < end; ++tile)
        runTile(kernel, tile / strips, tile % strips * stripColumns, partials);
    });
    if constexpr (bands > 1)
      finishBands(kernel, partials);
  }

private:
  static void runTile(const Kernel kernel, Index band, Index first, T *partials) {
    const Index count =
        strips == 1 ? columns : inWholeVectors<columns>(lesser(stripColumns, columns - first));
    alignas(64) T totals[stripColumns];
    forEach(count, [&](Index i) { totals[i] = Reduction::identity(); });
    const Index endRow = lesser((band + 1) * bandRows, rows);
    for (Index row = band * bandRows; row < endRow; ++row)
      forEach(count, [&](Index i) {
        totals[i] = Reduction::combine(totals[i], kernel.term(row, first + i));
      });
    if constexpr (bands > 1)
      __builtin_memcpy(partials + band * columns + first, totals, count * sizeof(T));
    else
      forEach(count, [&](Index i) { kernel.finish(first + i, totals[i]); });
  }

  static void finishBands(const Kernel kernel, T *partials) {
    for (Index band = 1; band < bands; ++band)
      forEach(columns, [&](Index column) {
        partials[column] = Reduction::combine(partials[column], partials[band * columns + column]);
      });
    forEach(columns, [&](Index column) { kernel.finish(column, partials[column]); });
  }
};

} // namespace cpu

template <class Kernel> void launchRows(Step &, const Kernel &kernel) {
  using namespace cpu;
  constexpr Index rows = Kernel::rows, columns = Kernel::columns;
  // With this many rows, whole ones keep the threads evenly busy.
  constexpr Index manyRows = 64;
  if constexpr (rows == 1 && columns == 1)
    kernel(0, ShortRow<1>{});
  else if constexpr (columns < 4 && rows >= vectorLength)
    runRanges(rows, grainFor(columns), runShortRows<Kernel>, &kernel);
  else if constexpr (rows >= manyRows || columns < 2 * elementsPerTask)
    runRanges(rows, grainFor(columns), runWholeRows<Kernel>, &kernel);
  else if constexpr (Kernel::reduces)
    launchSharedRows(kernel);
  else
    runRanges(rows * piecesPerRow<Kernel>, 1, runRowPieces<Kernel>, &kernel);
}

template <class Kernel> void launchOnHost(Step &step, const Kernel &kernel) {
  launchRows(step, kernel);
}

template <class Kernel> void launchColumns(Step &, const Kernel &kernel) {
  if constexpr (Kernel::columns > 0)
    cpu::ColumnTiles<Kernel>::launch(kernel);
}

// A launch costs a CPU next to nothing, so the kernels of a batch run one by one.

template <class Kernel> void launchInBatch(Step &step, const Kernel &kernel) {
  if constexpr (requires { typename Kernel::Reduction; })
    launchColumns(step, kernel);
  else
    launchRows(step, kernel);
}

template <class... Kernels, class Calls> void launchTogether(Step &, Calls calls) { calls(); }

} // namespace partita::runtime

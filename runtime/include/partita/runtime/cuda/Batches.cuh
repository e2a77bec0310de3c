// Runs many small kernels as one launch, as a multi-tensor optimizer does. The launch's argument
// lists the kernels, and each block looks up whose piece it is.
#pragma once

#include "partita/runtime/cuda/Rows.cuh"

#include <algorithm>
#include <cstring>
#include <vector>

namespace partita::runtime::cuda {

constexpr int batchThreads = 256;

/// A column kernel of one column, which sums. The other kernels of a batch are one row each, and do
/// not reduce.
template <class Kernel> constexpr bool isSum = requires { typename Kernel::Reduction; };

/// The elements that a block of a batch takes.
template <class Kernel>
constexpr Index perBatchBlock =
    Index{batchThreads} * (isSum<Kernel> ? 64 : 2 * runLengthOf<Kernel>);

template <class Kernel> constexpr Index elementsOf = Kernel::rows * Kernel::columns;

/// A block's piece of a row. The last block also takes the columns that fill no run.
template <class Kernel> struct BatchLanes {
  using Counter = CounterOf<Kernel>;
  static constexpr int runLength = runLengthOf<Kernel>;

  Counter piece;

  template <class Body> PARTITA_DEVICE void each(Body body) const {
    constexpr Counter inRuns = Kernel::columns / runLength * runLength,
                      size = perBatchBlock<Kernel>;
    const Counter end = minimum<Counter>((piece + 1) * size, Kernel::columns);
    for (Counter column = piece * size + threadInBlock() * runLength; column < minimum(end, inRuns);
         column += batchThreads * runLength)
      body(runFrom<runLength, true>(column));
    if constexpr (inRuns < Kernel::columns)
      if (inRuns + threadInBlock() < end)
        body(inRuns + threadInBlock());
  }
};

template <class... Kernels> struct Batch {
  struct Entry {
    alignas(void *) std::byte members[std::max({sizeof(Kernels)...})];
    int kind;
    /// One past its last block.
    int end;
  };
  /// CUDA 12.1 raised the limit on a kernel's arguments.
  static constexpr int capacity = ((CUDART_VERSION >= 12010 ? 32'000 : 4'000) - 16) / sizeof(Entry);

  /// For sums, one for each block.
  float *partials;
  Index count;
  Entry entries[capacity];

  [[nodiscard]] PARTITA_DEVICE int beginOf(int entry) const {
    return entry == 0 ? 0 : entries[entry - 1].end;
  }

  [[nodiscard]] PARTITA_DEVICE int entryOf(int block) const {
    int low = 0;
    for (auto high = static_cast<int>(count) - 1; low < high;)
      if (const int middle = (low + high) / 2; entries[middle].end > block)
        high = middle;
      else
        low = middle + 1;
    return low;
  }

  template <class Visit> PARTITA_DEVICE void visit(int entry, Visit body) const {
    int kind = 0;
    ((entries[entry].kind == kind++
          ? body(Kernels(*reinterpret_cast<const Kernels *>(entries[entry].members)))
          : void()),
     ...);
  }
};

template <class Kernel> PARTITA_DEVICE float sumPiece(const Kernel &kernel, int piece) {
  static_assert(std::is_same_v<typename Kernel::Reduction, Sum<float>> && Kernel::columns == 1);
  using Counter = CounterOf<Kernel>;
  constexpr Counter size = perBatchBlock<Kernel>;
  const Counter end = minimum<Counter>((piece + 1) * size, Kernel::rows);
  float total = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 8
#endif
  for (Counter row = piece * size + threadInBlock(); row < end; row += batchThreads)
    total += kernel.term(row, Counter{0});
  return total;
}

template <class... Kernels>
PARTITA_GLOBAL(batchThreads)
walkBatch(const __grid_constant__ Batch<Kernels...> batch) {
  const int block = static_cast<int>(blockIdx.x), entry = batch.entryOf(block);
  const int piece = block - batch.beginOf(entry);
  if constexpr ((isSum<Kernels> && ...)) {
    float total = 0;
    batch.visit(entry, [&](const auto &kernel) { total = sumPiece(kernel, piece); });
    total = reduceInBlock<batchThreads, Sum<float>>(total);
    if (threadInBlock() == 0)
      batch.partials[block] = total;
  } else {
    batch.visit(entry, [&]<class Kernel>(const Kernel &kernel) {
      static_assert(!Kernel::reduces, "a row that reduces cannot be cut into pieces");
      kernel(CounterOf<Kernel>{0}, BatchLanes<Kernel>{piece});
    });
  }
}

/// One block. A single thread finishes the sums in order, as they may all add to one total.
template <class... Kernels>
PARTITA_GLOBAL(batchThreads)
finishSums(const __grid_constant__ Batch<Kernels...> batch) {
  float *totals = sharedMemory<float>();
  const int lane = threadInBlock() % warpLanes;
  for (int entry = threadInBlock() / warpLanes; entry < batch.count;
       entry += batchThreads / warpLanes) {
    float total = 0;
    for (int block = batch.beginOf(entry) + lane; block < batch.entries[entry].end;
         block += warpLanes)
      total += batch.partials[block];
    total = reduceInWarp<warpLanes, Sum<float>>(total);
    if (lane == 0)
      totals[entry] = total;
  }
  __syncthreads();
  if (threadInBlock() == 0)
    for (int entry = 0; entry < batch.count; ++entry)
      batch.visit(entry, [&](const auto &kernel) { kernel.finish(0, totals[entry]); });
}

template <class... Kernels> void launchBatch(Queue &queue, const Batch<Kernels...> &listed) {
  Batch batch = listed;
  const Index blocks = batch.entries[batch.count - 1].end;
  batch.partials = static_cast<float *>(workspaceOf(queue));
  launch(queue, walkBatch<Kernels...>, {blocks, batchThreads, warpLanes * sizeof(float)}, batch);
  if constexpr ((isSum<Kernels> && ...))
    launch(queue, finishSums<Kernels...>, {1, batchThreads, Batch<Kernels...>::capacity * 4},
           batch);
}

/// A kernel that waits for the rest of its batch.
struct Batched {
  const void *type;
  std::vector<std::byte> members;
  Index blocks;
};

/// Its address stands for the type.
template <class Kernel> inline constexpr char tagOf = 0;
inline std::vector<Batched> waitingKernels;

} // namespace partita::runtime::cuda

namespace partita::runtime {

template <class Kernel> void launchInBatch(Step & /*step*/, const Kernel &kernel) {
  const std::span bytes = std::as_bytes(std::span(&kernel, 1));
  cuda::waitingKernels.push_back(
      {&cuda::tagOf<Kernel>,
       {bytes.begin(), bytes.end()},
       cuda::divideUp(cuda::elementsOf<Kernel>, cuda::perBatchBlock<Kernel>)});
}

/// Launches what `calls` hands to `launchInBatch`, all of which is among `Kernels`.
template <class... Kernels, class Calls> void launchTogether(Step &step, Calls calls) {
  using Batch = cuda::Batch<Kernels...>;
  constexpr Index mostBlocks = cuda::workspaceBytes / sizeof(float);
  const std::array<const void *, sizeof...(Kernels)> types{&cuda::tagOf<Kernels>...};
  calls();
  for (auto next = cuda::waitingKernels.begin(); next != cuda::waitingKernels.end();) {
    Batch batch{};
    for (Index end = 0; next != cuda::waitingKernels.end() && batch.count < Batch::capacity &&
                        (end == 0 || end + next->blocks <= mostBlocks);
         ++next) {
      auto &entry = batch.entries[batch.count++];
      std::ranges::copy(next->members, entry.members);
      entry.kind = static_cast<int>(std::ranges::find(types, next->type) - types.begin());
      entry.end = static_cast<int>(end += next->blocks);
    }
    cuda::submit<cuda::launchBatch<Kernels...>>(*step.device, batch);
  }
  cuda::waitingKernels.clear();
}

} // namespace partita::runtime

// Runs a kernel, one block at a time. Each thread runs as far ahead of the others as its barriers
// allow, in a random order, so that a missing barrier reads poison or stale values.
#include "Fiber.h"
#include "Intrinsics.h"
#include "Machine.h"
#include "Memory.h"
#include "Streams.h"

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <deque>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <vector>

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace {
/// The limits that hold on every GPU. A kernel has to ask for more than the usual shared memory.
constexpr std::size_t usualSharedBytes = 48 << 10, mostSharedBytes = 99 << 10;
constexpr std::size_t mostArgumentBytes = CUDART_VERSION >= 12010 ? 32'764 : 4096;
constexpr unsigned mostThreads = 1024, warpLanes = 32;
constexpr std::size_t sharedMarginBytes = 4096;
} // namespace

namespace partita::runtime::cuda {
alignas(16) __shared__ unsigned char sharedBytes[mostSharedBytes + sharedMarginBytes];
} // namespace partita::runtime::cuda

namespace partita::runtime::emulator {
namespace {

[[noreturn]] void faultInBlock(const char *what) {
  fault("in block " + std::to_string(blockIdx.x) + " of a kernel, " + what);
}

/// A thread takes a fiber only when it blocks, so a kernel with no barrier needs just one.
class Scheduler {
public:
  void runGrid(const KernelCall &kernel, std::size_t sharedBytes) {
    call = kernel;
    sharedSize = sharedBytes;
    shuffleThreads();
    const std::uint64_t first = chance()() % gridDim.x;
    const bool isBackward = chance()() % 2 == 0;
    for (std::uint64_t count = 0; count < gridDim.x; ++count) {
      blockIdx.x = (isBackward ? first + gridDim.x - count : first + count) % gridDim.x;
      runBlock(sharedBytes);
    }
  }

  void meetBlock() {
    if (++atBarrier < blockDim.x)
      return block();
    atBarrier = 0;
    std::ranges::copy_if(order, std::back_inserter(ready),
                         [](unsigned thread) { return thread != threadIdx.x; });
  }

  std::uint64_t meetWarp(WarpOperation operation, unsigned mask, std::uint64_t value, int source) {
    const unsigned ownBit = 1U << ownLane();
    if ((mask & ownBit) == 0 || (mask >> source & 1) == 0)
      faultInBlock("a warp operation involves a lane outside its mask");
    Thread &self = threads[threadIdx.x];
    self.request = {operation, mask, value, source};
    unsigned &arrived = arrivedLanes[threadIdx.x / warpLanes];
    arrived |= ownBit;
    if ((arrived & mask) == mask) {
      arrived &= ~mask;
      answerWarp(self.request);
    } else {
      block();
    }
    return self.answer;
  }

  void runForWarp(WarpInstruction given, const void *request) {
    threads[threadIdx.x].instruction = given;
    meetWarp(WarpOperation::Instruction, ~0U, reinterpret_cast<std::uintptr_t>(request), 0);
  }

  void requireSharedVector(const void *shared) const {
    const std::size_t offset = static_cast<const unsigned char *>(shared) - cuda::sharedBytes;
    if (offset % vectorBytes != 0 || offset >= sharedSize)
      faultInBlock("a vector in shared memory is misaligned or out of bounds");
  }

  void startCopy(void *shared, const void *global) {
    requireSharedVector(shared);
    if (reinterpret_cast<std::uintptr_t>(global) % vectorBytes != 0)
      faultInBlock("an asynchronous copy has a misaligned source");
    std::memset(shared, poison, vectorBytes);
    threads[threadIdx.x].copies.emplace_back(shared, global);
  }

  void finishCopies() {
    static constexpr std::byte zeros[vectorBytes] = {};
    for (const auto &[shared, global] : threads[threadIdx.x].copies)
      std::memcpy(shared, global != nullptr ? global : zeros, vectorBytes);
    threads[threadIdx.x].copies.clear();
  }

private:
  static constexpr std::size_t vectorBytes = 16;

  struct Request {
    WarpOperation operation;
    unsigned mask;
    std::uint64_t value;
    int source;
  };

  struct Thread {
    Fiber *fiber;
    Request request;
    std::uint64_t answer;
    WarpInstruction instruction;
    /// The targets and sources of asynchronous copies. A null source gives zeros.
    std::vector<std::pair<void *, const void *>> copies;
  };

  /// Keeps a warp's lanes together, so that a whole warp gets ahead.
  void shuffleThreads() {
    std::vector<unsigned> warps((blockDim.x + warpLanes - 1) / warpLanes), lanes(warpLanes);
    for (std::vector<unsigned> *numbers : {&warps, &lanes}) {
      std::iota(numbers->begin(), numbers->end(), 0);
      std::ranges::shuffle(*numbers, chance());
    }
    order.clear();
    for (const unsigned warp : warps)
      for (const unsigned lane : lanes)
        if (warp * warpLanes + lane < blockDim.x)
          order.push_back(warp * warpLanes + lane);
  }

  void runBlock(std::size_t sharedBytes) {
    const std::span margin(cuda::sharedBytes + sharedBytes, sharedMarginBytes);
    std::memset(cuda::sharedBytes, poison, sharedBytes + sharedMarginBytes);
    for (started = finished = 0; finished < blockDim.x;) {
      running = &nextFiber();
      running->resume();
    }
    if (margin[0] != poison || !std::equal(margin.begin() + 1, margin.end(), margin.begin()))
      faultInBlock("a thread stored out of bounds of shared memory");
  }

  Fiber &nextFiber() {
    if (!ready.empty()) {
      threadIdx.x = ready.back();
      ready.pop_back();
      return *threads[threadIdx.x].fiber;
    }
    if (started == blockDim.x)
      faultInBlock("some threads wait at a barrier or shuffle that the others never reach");
    if (idle.empty())
      return fibers.emplace_back(runFiber);
    Fiber &fiber = *idle.back();
    idle.pop_back();
    return fiber;
  }

  static void runFiber();

  void runNewThreads() {
    do {
      threadIdx.x = order[started++];
      call.invoke(call.kernel, call.argument);
      if (!threads[threadIdx.x].copies.empty())
        faultInBlock("a thread ended without waiting for its asynchronous copies");
      ++finished;
    } while (started < blockDim.x && ready.empty());
    idle.push_back(running);
    running->suspend();
  }

  void block() {
    threads[threadIdx.x].fiber = running;
    running->suspend();
  }

  static void runInstruction(std::span<const Thread> warp) {
    std::array<const void *, warpLanes> requests;
    for (unsigned lane = 0; lane < warpLanes; ++lane) {
      if (warp[lane].instruction != warp[0].instruction)
        faultInBlock("lanes meet in different matrix instructions");
      requests[lane] = reinterpret_cast<const void *>(warp[lane].request.value);
    }
    warp[0].instruction(requests.data());
  }

  void answerWarp(const Request &last) {
    const unsigned first = threadIdx.x / warpLanes * warpLanes;
    std::uint64_t votes = 0;
    for (unsigned lanes = last.mask; lanes != 0; lanes &= lanes - 1) {
      const Request &request = threads[first + std::countr_zero(lanes)].request;
      if (request.operation != last.operation || request.mask != last.mask)
        faultInBlock("lanes meet in different warp operations, or with different masks");
      votes |= (request.value & 1) << std::countr_zero(lanes);
    }
    if (last.operation == WarpOperation::Instruction)
      runInstruction(std::span(threads).subspan(first, warpLanes));
    for (unsigned lanes = last.mask; lanes != 0; lanes &= lanes - 1) {
      const unsigned index = first + std::countr_zero(lanes);
      Thread &thread = threads[index];
      thread.answer = last.operation == WarpOperation::Ballot
                          ? votes
                          : threads[first + thread.request.source].request.value;
      if (index != threadIdx.x)
        ready.push_back(index);
    }
  }

  KernelCall call{};
  std::size_t sharedSize = 0;
  std::array<Thread, mostThreads> threads{};
  std::array<unsigned, mostThreads / warpLanes> arrivedLanes{};
  /// The order in which threads start, and those that may go on, of which the latest runs first.
  std::vector<unsigned> order, ready;
  unsigned started = 0, finished = 0, atBarrier = 0;
  std::deque<Fiber> fibers;
  std::vector<Fiber *> idle;
  Fiber *running = nullptr;
};

Scheduler scheduler;
/// By kernel.
std::map<const void *, std::size_t> grantedSharedBytes;

void Scheduler::runFiber() {
  for (;;)
    scheduler.runNewThreads();
}

} // namespace

void meetBlock() { scheduler.meetBlock(); }

std::uint64_t meetWarp(WarpOperation operation, unsigned mask, std::uint64_t value,
                       int sourceLane) {
  return scheduler.meetWarp(operation, mask, value, sourceLane);
}

void runForWarp(WarpInstruction instruction, const void *request) {
  scheduler.runForWarp(instruction, request);
}

void requireSharedVector(const void *shared) { scheduler.requireSharedVector(shared); }

cudaError_t launchKernel(const KernelCall &call, dim3 grid, dim3 block, std::size_t sharedBytes,
                         cudaStream_t stream) {
  if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1)
    fault("only grids and blocks of one dimension are implemented");
  if (grid.x == 0 || grid.x > INT_MAX || block.x == 0 || block.x > mostThreads)
    return cudaErrorInvalidConfiguration;
  const std::size_t granted = grantedSharedBytes[reinterpret_cast<const void *>(call.kernel)];
  if (sharedBytes > std::max(granted, usualSharedBytes) || call.argumentBytes > mostArgumentBytes)
    return cudaErrorInvalidValue;

  const auto *bytes = static_cast<const std::byte *>(call.argument);
  enqueueWork(stream, [=, argument = std::vector(bytes, bytes + call.argumentBytes)] {
    gridDim = grid;
    blockDim = block;
    scheduler.runGrid({call.invoke, call.kernel, argument.data(), argument.size()}, sharedBytes);
    checkMargins();
  });
  return cudaSuccess;
}

} // namespace partita::runtime::emulator

using namespace partita::runtime;

void cuda::copyVector(void *shared, const void *global, bool isInside) {
  emulator::scheduler.startCopy(shared, isInside ? global : nullptr);
}

void cuda::waitForCopies() { emulator::scheduler.finishCopies(); }

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
    emulator::fault("this attribute of a kernel is not implemented");
  if (value < 0 || value > static_cast<int>(mostSharedBytes))
    return cudaErrorInvalidValue;
  emulator::grantedSharedBytes[kernel] = value;
  return cudaSuccess;
}

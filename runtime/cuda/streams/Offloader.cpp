// Orders offloaded work by the bytes that it touches, and spreads host kernels over threads.
#include "Offloader.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <ranges>
#include <system_error>
#include <thread>

namespace partita::runtime::cuda {
namespace {

/// This rank's share of the machine, or the cores that it is bound to if those are fewer.
Index countCores(const World &world) {
  Index cores = std::thread::hardware_concurrency() / world.localRankCount();
  if (cpu_set_t bound; sched_getaffinity(0, sizeof bound, &bound) == 0)
    cores = std::min<Index>(cores, CPU_COUNT(&bound));
  return std::max<Index>(cores, 1);
}

bool conflict(const Footprint &a, const Footprint &b) {
  const auto aStart = reinterpret_cast<std::uintptr_t>(a.data);
  const auto bStart = reinterpret_cast<std::uintptr_t>(b.data);
  return (a.isWritten || b.isWritten) && aStart < bStart + b.bytes && bStart < aStart + a.bytes;
}

} // namespace

Offloader::Offloader(const World &world) : cores(countCores(world)) {}

Queue::Ticket Offloader::copy(Queue &queue, const Transfer &transfer) {
  const bool isDown = transfer.kind == TransferKind::ToHost;
  const Track track = isDown ? Track::ToHost : Track::ToDevice;
  const Index bytes = transfer.count * bytesOf(transfer.type);
  const std::vector<Footprint> footprints{{transfer.source, bytes, false},
                                          {transfer.target, bytes, true}};
  cudaStream_t stream = claim(queue, track, footprints);
  if (disk)
    disk->copy(transfer, stream);
  else
    check(cudaMemcpyAsync(transfer.target, transfer.source, bytes,
                          isDown ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice, stream),
          "copy between the GPU and the host");
  uses.push_back({track, queue.mark(track, describe(transfer.kind)), footprints});
  return uses.back().ticket;
}

Offloader::Task *Offloader::keep(const HostKernel &kernel) {
  // Starting a thread costs about as much as this many elements.
  constexpr Index elementsPerThread = Index{1} << 16;
  const Task task{kernel.run,
                  {kernel.members.begin(), kernel.members.end()},
                  kernel.pieces,
                  std::clamp<Index>(kernel.elements / elementsPerThread, 1, cores),
                  {kernel.footprints.begin(), kernel.footprints.end()}};
  return &tasks.try_emplace({reinterpret_cast<std::uintptr_t>(task.run), task.members}, task)
              .first->second;
}

void Offloader::compute(Queue &queue, Task *task) {
  check(cudaLaunchHostFunc(claim(queue, Track::Host, task->footprints), runTask, task),
        "start a kernel on the host");
  uses.push_back({Track::Host, queue.mark(Track::Host, "the host to compute"), task->footprints});
}

cudaStream_t Offloader::claim(Queue &queue, Track track, std::span<const Footprint> footprints) {
  cudaStream_t stream = queue.fork(track);
  while (!uses.empty() && queue.hasPassed(uses.front().ticket))
    uses.pop_front();
  // The latest conflict on a track stands for those before it.
  std::array<bool, trackCount> isOrdered{};
  isOrdered[static_cast<int>(track)] = true;
  for (const Use &use : uses | std::views::reverse)
    if (bool &ordered = isOrdered[static_cast<int>(use.track)];
        !ordered &&
        std::ranges::find_first_of(footprints, use.footprints, conflict) != footprints.end()) {
      queue.hold(track, use.ticket);
      ordered = true;
    }
  return stream;
}

/// On a thread of CUDA's, where no CUDA call is allowed and no exception may escape.
void Offloader::runTask(void *erased) {
  const Task &task = *static_cast<const Task *>(erased);
  constexpr Index turnsPerThread = 8;
  const Index grain = std::max<Index>(task.pieces / (task.threads * turnsPerThread), 1);
  std::atomic<Index> next = 0;
  const auto work = [&] {
    for (Index first = 0; (first = next.fetch_add(grain)) < task.pieces;)
      task.run(task.members.data(), first, std::min(first + grain, task.pieces));
  };
  std::vector<std::jthread> helpers;
  try {
    while (std::ssize(helpers) + 1 < task.threads)
      helpers.emplace_back(work);
  } catch (const std::system_error &) {
    // The threads that did start take all the pieces.
  }
  work();
}

} // namespace partita::runtime::cuda

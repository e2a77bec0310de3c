// Copies between a rank's two arenas, and the kernels that run on the host's cores.
#pragma once

#include "DiskCopier.h"
#include "Queue.h"
#include "partita/runtime/cuda/Launch.h"

#include <deque>
#include <map>
#include <optional>
#include <vector>

namespace partita::runtime::cuda {

/// Copies down, host kernels and copies up each have a stream. One waits for another only where
/// their bytes overlap, so that a tensor is updated while the next comes down and the last goes up.
class Offloader {
public:
  explicit Offloader(const World &world);

  /// A host kernel, which a stream or a graph may hold the address of.
  struct Task {
    HostKernel::Run run;
    std::vector<std::byte> members;
    Index pieces, threads;
    std::vector<Footprint> footprints;
  };

  Queue::Ticket copy(Queue &queue, const Transfer &transfer);
  /// Equal kernels give one task, which lives as long as this object.
  Task *keep(const HostKernel &kernel);
  void compute(Queue &queue, Task *task);

  /// Takes all copies, if the host's arena is a file.
  std::optional<DiskCopier> disk;

private:
  struct Use {
    Track track;
    Queue::Ticket ticket;
    std::vector<Footprint> footprints;
  };

  /// The track's stream, held back until earlier work on the other two is done with `footprints`.
  cudaStream_t claim(Queue &queue, Track track, std::span<const Footprint> footprints);
  static void runTask(void *task);

  Index cores;
  std::map<std::pair<std::uintptr_t, std::vector<std::byte>>, Task> tasks;
  std::deque<Use> uses;
};

} // namespace partita::runtime::cuda

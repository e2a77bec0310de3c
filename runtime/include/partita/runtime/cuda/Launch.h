// Starts a kernel on a device's compute stream. Every kernel takes one struct, has a grid of one
// dimension and uses only dynamic shared memory, which is all that the emulator has to support.
#pragma once

#include "partita/runtime/Device.h"
#include "partita/runtime/Program.h"

#include <cuda_runtime.h>

namespace partita::runtime::cuda {

class Queue;

constexpr Index workspaceBytes = Index{32} << 20;
constexpr Index allocationAlignment = 256;

/// How far past an address that an allocation could have `data` lies.
inline Index misalignmentOf(const void *data) {
  return static_cast<Index>(reinterpret_cast<std::uintptr_t>(data) % allocationAlignment);
}

struct Grid {
  Index blocks;
  int threads;
  int sharedBytes = 0;
};

/// Bytes that a copy or a kernel reads or writes.
struct Footprint {
  const void *data;
  Index bytes;
  bool isWritten;
};

/// A generated kernel, with its type erased. `start` launches it.
struct GpuKernel {
  void (*start)(Queue &queue, const void *members);
  std::span<const std::byte> members;
};

/// A kernel for the host, with its type erased. `run` does a range of its `pieces`.
struct HostKernel {
  using Run = void (*)(const void *members, Index begin, Index end);

  Run run;
  std::span<const std::byte> members;
  Index pieces, elements;
  std::span<const Footprint> footprints;
};

/// What `Step::device` is on this target.
class KernelDevice : public Device {
public:
  virtual void startKernel(const GpuKernel &kernel) = 0;
  virtual void startOnHost(const HostKernel &kernel) = 0;
};

/// `runtime::run`, with this target's own flags.
int run(const Program &program, int argc, char **argv);

/// `device` must come from this target's `createDevice`.
Queue &queueOf(Device &device);
/// The compute stream, once it has room for one more launch.
cudaStream_t admitLaunch(Queue &queue);
/// `workspaceBytes` of device memory, which any later call may overwrite.
void *workspaceOf(Queue &queue);
/// Throws if a grid cannot have that many blocks.
dim3 gridDimensions(Index blocks);
/// Throws unless `status` is success. `action` continues "could not ...".
void check(cudaError_t status, const char *action);

template <class Arguments>
void launch(Queue &queue, void (*kernel)(Arguments), Grid grid, Arguments arguments) {
  if (grid.blocks == 0)
    return;
  if (constexpr int sharedWithoutAsking = 48 << 10; grid.sharedBytes > sharedWithoutAsking)
    check(cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel),
                               cudaFuncAttributeMaxDynamicSharedMemorySize, grid.sharedBytes),
          "give a kernel its shared memory");
  void *pointer = &arguments;
  check(cudaLaunchKernel(kernel, gridDimensions(grid.blocks), dim3(grid.threads), &pointer,
                         grid.sharedBytes, admitLaunch(queue)),
        "start a kernel");
}

/// Has the device call `start(queue, kernel)`, now or when the step ends.
template <auto start, class Kernel> void submit(Device &device, const Kernel &kernel) {
  static_cast<KernelDevice &>(device).startKernel({[](Queue &queue, const void *members) {
                                                     start(queue,
                                                           *static_cast<const Kernel *>(members));
                                                   },
                                                   std::as_bytes(std::span(&kernel, 1))});
}

} // namespace partita::runtime::cuda

// What nvcc builds into the language. It is included ahead of each .cu file that is compiled for
// the host; everything else comes from NVIDIA's headers.
#pragma once

// NVIDIA's headers keep these two definitions if they exist.
#define __shared__ __thread
#define __STORAGE__ extern

#include "partita/runtime/Scalars.h"

#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#define __launch_bounds__(...)

namespace partita::runtime::emulator {

enum class WarpOperation : std::uint8_t { Meet, Shuffle, Ballot, Instruction };

/// Blocks until all lanes in `mask` have called, and returns the `value` of `sourceLane`, or for a
/// ballot a bit for each lane's value.
std::uint64_t meetWarp(WarpOperation operation, unsigned mask, std::uint64_t value, int sourceLane);
void meetBlock();

/// Blocks until the whole warp has called, and runs `instruction` once, on all lanes' requests.
using WarpInstruction = void (*)(const void *const *requests);
void runForWarp(WarpInstruction instruction, const void *request);
/// Faults unless these are 16 aligned bytes of the block's shared memory.
void requireSharedVector(const void *shared);

void loadMatrices(bool transposes, unsigned *pairs, const void *row);
void multiplyAdd(bool isHalf, float *sums, const unsigned *a, unsigned b0, unsigned b1);

/// A kernel and its one argument, with their types erased.
struct KernelCall {
  void (*invoke)(void (*kernel)(), const void *argument);
  void (*kernel)();
  const void *argument;
  std::size_t argumentBytes;
};

cudaError_t launchKernel(const KernelCall &call, dim3 grid, dim3 block, std::size_t sharedBytes,
                         cudaStream_t stream);

inline int ownLane() { return static_cast<int>(threadIdx.x % 32); }

template <class T> T shuffle(unsigned mask, T value, int sourceLane) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) >= 4, "CUDA has no shuffle for this type");
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = meetWarp(WarpOperation::Shuffle, mask, bits, sourceLane);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

} // namespace partita::runtime::emulator

/// The instructions of cuda/TensorCoreInstructions.cuh.
namespace partita::runtime::cuda {

/// The target holds poison until the thread waits.
void copyVector(void *shared, const void *global, bool isInside);
void waitForCopies();

template <bool transposes> void loadMatrices(unsigned *pairs, const void *row) {
  emulator::loadMatrices(transposes, pairs, row);
}

template <class T> void multiplyAdd(float *sums, const unsigned *a, unsigned b0, unsigned b1) {
  emulator::multiplyAdd(std::is_same_v<T, Half>, sums, a, b0, b1);
}

template <class T> unsigned packPair(float first, float second) {
  return T(first).bits | unsigned{T(second).bits} << 16;
}

inline float fastExp(float value) { return std::exp(value); }

} // namespace partita::runtime::cuda

/// More specialised than the toolkit's template, and so chosen over it: without nvcc, only the
/// kernel's type tells how large its argument is.
template <class Argument>
cudaError_t cudaLaunchKernel(void (*kernel)(Argument), dim3 grid, dim3 block, void **arguments,
                             std::size_t sharedBytes, cudaStream_t stream) {
  static_assert(std::is_trivially_copyable_v<Argument> && alignof(Argument) <= 16);
  const auto invoke = [](void (*erased)(), const void *argument) {
    reinterpret_cast<void (*)(Argument)>(erased)(*static_cast<const Argument *>(argument));
  };
  return partita::runtime::emulator::launchKernel(
      {invoke, reinterpret_cast<void (*)()>(kernel), arguments[0], sizeof(Argument)}, grid, block,
      sharedBytes, stream);
}

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
inline void __syncthreads() { partita::runtime::emulator::meetBlock(); }

inline void __syncwarp(unsigned mask) {
  using namespace partita::runtime::emulator;
  meetWarp(WarpOperation::Meet, mask, 0, ownLane());
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  using namespace partita::runtime::emulator;
  return static_cast<unsigned>(meetWarp(WarpOperation::Ballot, mask, vote ? 1 : 0, ownLane()));
}

template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
  return partita::runtime::emulator::shuffle(mask, value, lane % 32);
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int laneBits) {
  using namespace partita::runtime::emulator;
  return shuffle(mask, value, ownLane() ^ laneBits);
}

template <class T> T __shfl_up_sync(unsigned mask, T value, int distance) {
  using namespace partita::runtime::emulator;
  return shuffle(mask, value, ownLane() < distance ? ownLane() : ownLane() - distance);
}

inline float __fmul_rn(float a, float b) {
  // No later addition fuses with it.
  const volatile float product = a * b;
  return product;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
// NOLINTEND(readability-identifier-naming)

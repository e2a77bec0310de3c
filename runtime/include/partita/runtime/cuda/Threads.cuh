// What all kernels build on: a thread's place, shared memory, sizes and reductions within a warp.
#pragma once

#include "partita/runtime/cuda/Launch.h"

#define PARTITA_DEVICE __device__ __forceinline__
/// Marks the body of a generated kernel, which may also run on the host.
#define PARTITA_KERNEL __host__ __device__ __forceinline__

/// Keeps small arrays in registers. On the emulator it would only slow compiling down.
#ifdef __CUDA_ARCH__
#define PARTITA_UNROLL _Pragma("unroll")
#else
#define PARTITA_UNROLL
#endif

/// Marks a kernel of `threads` threads a block. Unless it is told that few blocks need to run at
/// once, ptxas spills registers to make room for more.
#define PARTITA_GLOBAL(threads) __global__ void __launch_bounds__(threads, 1)

namespace partita::runtime::cuda {

constexpr int warpLanes = 32;
constexpr unsigned wholeWarp = 0xFFFFFFFFU;

extern __shared__ __align__(16) unsigned char sharedBytes[];

template <class T> PARTITA_DEVICE T *sharedMemory() { return reinterpret_cast<T *>(sharedBytes); }

PARTITA_DEVICE int threadInBlock() { return static_cast<int>(threadIdx.x); }
PARTITA_DEVICE Index threadInGrid() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }

__host__ __device__ constexpr Index divideUp(Index count, Index size) {
  return (count + size - 1) / size;
}

/// `high` wins if the two bounds conflict.
__host__ __device__ constexpr Index clamp(Index value, Index low, Index high) {
  const Index raised = value < low ? low : value;
  return raised < high ? raised : high;
}

/// The least power of two that is not below `value`.
__host__ __device__ constexpr Index powerOfTwoAbove(Index value) {
  Index power = 1;
  while (power < value)
    power *= 2;
  return power;
}

/// The lanes of this thread's warp that are in its aligned team of `size`, a power of two.
template <int size> PARTITA_DEVICE unsigned teamMask() {
  if constexpr (size >= warpLanes)
    return wholeWarp;
  else
    return ((1U << size) - 1) << (threadInBlock() % warpLanes / size * size);
}

/// Combines one value from each lane of such a team, and gives them all the total.
template <int size, class Reduction>
PARTITA_DEVICE typename Reduction::Type reduceInWarp(typename Reduction::Type value) {
#pragma unroll
  for (int distance = size / 2; distance > 0; distance /= 2)
    value = Reduction::combine(value, __shfl_xor_sync(teamMask<size>(), value, distance));
  return value;
}

/// The same for a whole block of `threads`, through an element of shared memory for each warp.
template <int threads, class Reduction, class T> PARTITA_DEVICE T reduceInBlock(T value) {
  constexpr int warps = threads / warpLanes;
  T *warpTotals = sharedMemory<T>();
  value = reduceInWarp<warpLanes, Reduction>(value);
  if (threadInBlock() % warpLanes == 0)
    warpTotals[threadInBlock() / warpLanes] = value;
  __syncthreads();
  value = warpTotals[threadInBlock() % warps];
  // The next reduction uses the same memory.
  __syncthreads();
  return reduceInWarp<warps, Reduction>(value);
}

} // namespace partita::runtime::cuda

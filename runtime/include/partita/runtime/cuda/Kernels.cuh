// All that a generated program includes on the CUDA target.
#pragma once

#include "partita/runtime/Scalars.h"
#include "partita/runtime/Step.h"
#include "partita/runtime/cuda/Batches.cuh"
#include "partita/runtime/cuda/Columns.cuh"
#include "partita/runtime/cuda/Host.cuh"
#include "partita/runtime/cuda/Math.cuh"
#include "partita/runtime/cuda/Rows.cuh"

/// Lies in device memory, so only kernels that run on the GPU may name it.
#define PARTITA_TABLE __device__ const
#define PARTITA_CALL_LIST [[gnu::noinline]]

/// A program's `main` is the same on all targets, and on this one starts at its own entry.
#define run(program, argc, argv) cuda::run(program, argc, argv)

// nvcc warns of each such use, because it compiles every kernel's body for the host too.
#ifdef __CUDACC__
#pragma nv_diag_suppress 20091
#endif

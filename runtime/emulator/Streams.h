// Emulated streams. Queued work runs as late as it may, only while the host polls, and different
// streams advance in a random order, so that a missing wait changes the result.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace partita::runtime::emulator {

/// `advance` is called at the head of the stream until it returns true, and never blocks. In a
/// graph, each launch calls a copy of it as it was when it was queued.
void enqueue(cudaStream_t stream, std::function<bool()> advance);

/// `work` runs at once when its turn comes, and may touch device memory.
void enqueueWork(cudaStream_t stream, std::function<void()> work);

/// Marks the end of what is on the stream. Each mark must follow the one before it.
void placeMark(cudaStream_t stream);
/// Whether the stream's later work is sure to follow the latest mark: because it is on this stream,
/// because of events, or because the host has seen it pass.
bool followsLatestMark(cudaStream_t stream);
/// Lets later work start afresh, when the marked work has been abandoned.
void forgetMarks();

} // namespace partita::runtime::emulator

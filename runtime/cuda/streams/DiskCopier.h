// Copies between a GPU and the file of offload=disk, through pinned memory and in stream order.
#pragma once

#include "Resources.h"
#include "core/execution/OffloadFile.h"
#include "partita/runtime/Calls.h"

#include <exception>
#include <mutex>
#include <set>

namespace partita::runtime::cuda {

class DiskCopier {
public:
  explicit DiskCopier(const OffloadFile &file);

  /// All copies of one direction must be on one stream.
  void copy(const Transfer &transfer, cudaStream_t stream);
  /// Throws what a finished copy has failed with, if any has.
  void rethrow();

private:
  /// The host's part in one piece of a copy, which a stream or a graph may hold the address of.
  struct Piece {
    DiskCopier *copier;
    bool isDown;
    void *target;
    const void *source;
    Index bytes;
    auto operator<=>(const Piece &) const = default;
  };

  void enqueue(const Piece &piece, cudaStream_t stream);
  static void run(void *piece);

  const OffloadFile &file;
  PinnedMemory down, up;
  std::set<Piece> pieces;
  std::mutex mutex;
  std::exception_ptr error;
};

} // namespace partita::runtime::cuda

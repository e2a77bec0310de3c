// A stream runs the host's part and the GPU's in turn, so one buffer serves each direction.
#include "DiskCopier.h"

#include "partita/runtime/cuda/Launch.h"

#include <algorithm>

namespace partita::runtime::cuda {

constexpr Index pieceBytes = Index{32} << 20;

DiskCopier::DiskCopier(const OffloadFile &file)
    : file(file), down(allocatePinned(pieceBytes)), up(allocatePinned(pieceBytes)) {}

void DiskCopier::copy(const Transfer &transfer, cudaStream_t stream) {
  constexpr const char *purpose = "copy between the GPU and the disk";
  const Index all = transfer.count * bytesOf(transfer.type);
  for (Index done = 0; done < all; done += pieceBytes) {
    const Index bytes = std::min(pieceBytes, all - done);
    std::byte *target = static_cast<std::byte *>(transfer.target) + done;
    const std::byte *source = static_cast<const std::byte *>(transfer.source) + done;
    if (transfer.kind == TransferKind::ToHost) {
      check(cudaMemcpyAsync(down.get(), source, bytes, cudaMemcpyDeviceToHost, stream), purpose);
      enqueue({this, true, target, down.get(), bytes}, stream);
    } else {
      enqueue({this, false, up.get(), source, bytes}, stream);
      check(cudaMemcpyAsync(target, up.get(), bytes, cudaMemcpyHostToDevice, stream), purpose);
    }
  }
}

void DiskCopier::enqueue(const Piece &piece, cudaStream_t stream) {
  check(cudaLaunchHostFunc(stream, run, const_cast<Piece *>(&*pieces.insert(piece).first)),
        "have the host use the disk");
}

/// On a thread of CUDA's, from which no exception may escape.
void DiskCopier::run(void *piece) {
  const auto &[copier, isDown, target, source, bytes] = *static_cast<const Piece *>(piece);
  try {
    isDown ? copier->file.write(target, source, bytes) : copier->file.read(target, source, bytes);
  } catch (const std::exception &) {
    const std::scoped_lock lock(copier->mutex);
    copier->error = std::current_exception();
  }
}

void DiskCopier::rethrow() {
  if (const std::scoped_lock lock(mutex); error)
    std::rethrow_exception(error);
}

} // namespace partita::runtime::cuda

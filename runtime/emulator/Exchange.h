// One NCCL operation in flight, carried by MPI. Ranks first compare what they have asked for, the
// target holds poison until the end, and a send completes only when its receive has begun.
#pragma once

#include "partita/runtime/Calls.h"

#include <mpi.h>
#include <nccl.h>

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace partita::runtime::emulator {

/// What all sides of an operation have to agree on.
struct Signature {
  TransferKind kind;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  std::size_t count;
  /// 0, or its number among the captured operations between these parties. Ranks may have different
  /// numbers of graphs, but each must launch the one that was captured together with the others'.
  int capture = 0;

  bool operator==(const Signature &) const = default;
};

std::size_t sizeOf(ncclDataType_t type);

class Exchange {
public:
  /// `peer` matters only to a send or receive.
  Exchange(MPI_Comm ranks, Signature signature, const void *source, void *target, int peer);

  [[nodiscard]] bool isCollective() const;
  /// Whether the buffers are apart, or in place as NCCL defines it.
  [[nodiscard]] bool hasLegalBuffers() const;
  /// Never blocks. Returns whether the operation is done, which it never is after a mismatch.
  bool advance();
  /// Empty unless another rank has asked for something else.
  [[nodiscard]] const std::string &mismatch() const { return disagreement; }

private:
  enum class Phase : std::uint8_t { Queued, Comparing, Moving, Done };

  void begin();
  void compareSignatures();
  void startMoving();
  void finish();
  [[nodiscard]] std::size_t fingerprint() const;

  MPI_Comm ranks;
  int rank = 0, rankCount = 0, peer;
  Signature signature;
  std::span<const std::byte> source;
  std::span<std::byte> target;

  Phase phase = Phase::Queued;
  std::vector<Signature> others;
  std::vector<std::byte> outgoing, incoming;
  /// Of the signature and of the data.
  std::array<MPI_Request, 2> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  std::size_t fingerprintAtStart = 0;
  std::string disagreement;
};

} // namespace partita::runtime::emulator

// The bytes return as they were, so that an evaluation changes nothing that training depends on.
#include "Drift.h"

#include "Shard.h"

#include <algorithm>
#include <cstring>

namespace partita::runtime {

DriftSetAside::DriftSetAside(const Job &job) : arena(job.arena) {
  for (const Tensor &tensor : job.program.tensors) {
    if (tensor.role != TensorRole::Optimizer ||
        !std::string_view(tensor.name).ends_with(".drift") || !arena.holds(tensor.slot))
      continue;
    const Shard shard(tensor, job.world.mesh(), job.world.coordinates());
    const Index total = shard.slotElements() * bytesOf(tensor.type);
    std::byte *slot = arena.address(tensor.slot);
    for (Index done = 0; done < total; done += Arena::windowBytes) {
      const Index size = std::min(total - done, Arena::windowBytes);
      const std::byte *bytes = arena.forReading(slot + done, size, slot + total);
      windows.push_back({slot + done, {bytes, bytes + size}});
      job.world.reportProgress();
    }
  }
  for (const auto &[address, bytes] : windows)
    std::memset(arena.forWriting(address, std::ssize(bytes)), 0, bytes.size());
}

void DriftSetAside::restore() const {
  for (const auto &[address, bytes] : windows)
    std::memcpy(arena.forWriting(address, std::ssize(bytes)), bytes.data(), bytes.size());
  arena.flush();
}

} // namespace partita::runtime

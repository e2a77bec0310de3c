// A rank's device memory: where each slot lies, and how the host reaches it between steps.
#pragma once

#include "OffloadFile.h"
#include "partita/runtime/Step.h"

#include <memory>
#include <vector>

namespace partita::runtime {

/// The host works in place where it can. On a GPU's memory and on a file it works in one window of
/// a fixed size, which merges accesses to adjacent addresses into few copies.
class Arena {
public:
  static constexpr Index windowBytes = Index{4} << 20;

  /// What is offloaded lies in `file`, if there is one.
  Arena(Device &device, const Program &program, int pipelineRank, const OffloadFile *file);

  [[nodiscard]] bool holds(int slot) const { return !copies[slot].empty(); }
  [[nodiscard]] std::byte *address(int slot, Index microBatch = 0) const;

  /// Where to put up to `windowBytes` that belong at `target`. Valid until the next call.
  std::byte *forWriting(std::byte *target, Index bytes);
  /// Up to `windowBytes` from `source`, valid until the next call. May read ahead as far as `end`.
  const std::byte *forReading(const std::byte *source, Index bytes, const std::byte *end);

  /// Copies any number of bytes.
  void write(std::byte *target, std::span<const std::byte> bytes);
  void read(const std::byte *source, std::span<std::byte> bytes);

  /// Completes the host's writes, and forgets what it has read.
  void flush();
  /// Flushes, and returns what the functions of a new step see of the arena.
  Step beginStep();

private:
  /// Whether the host can use the address itself.
  [[nodiscard]] bool isInReach(const std::byte *address) const;
  [[nodiscard]] bool isOffloaded(const std::byte *address) const;

  Device &device;
  const OffloadFile *file;
  const ArenaLayout &layout;
  std::byte *base, *scratch;
  /// The offloaded slots, which have offsets from `base` like the others.
  std::span<std::byte> host;
  /// Indexed by slot.
  std::vector<std::vector<Index>> offsets;
  std::vector<std::span<const Index>> copies;
  std::unique_ptr<bool[]> touched;

  std::vector<std::byte> window;
  /// The window mirrors the arena's `windowSize` bytes from this offset.
  Index windowOffset = 0, windowSize = 0;
  bool isWindowWritten = false;
};

} // namespace partita::runtime

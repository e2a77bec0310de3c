// What a generated function sees of the step that it runs in.
#pragma once

#include "partita/runtime/Device.h"
#include "partita/runtime/Program.h"

namespace partita::runtime {

/// A buffer in the arena, or in a function's frame.
template <class T> T *at(std::byte *base, Index offset) {
  return reinterpret_cast<T *>(base + offset);
}

/// The runtime fills the members in, and generated code only calls the methods.
class Step {
public:
  /// The current micro-batch's copy of a slot.
  template <class T> [[nodiscard]] T *slot(Index id) const {
    return at<T>(arena, copies[id][microBatch % copies[id].size()]);
  }

  /// False the first time that a step asks about a slot, so that a sum needs no clearing.
  bool accumulating(Index id) {
    const bool before = touched[id];
    touched[id] = true;
    return before;
  }

  [[nodiscard]] bool isLastMicroBatch() const { return microBatch + 1 == microBatchCount; }

  /// Under `--trace`, a device that shares the host's memory is seen through another.
  Device *device = nullptr;
  std::byte *arena = nullptr;
  std::byte *scratch = nullptr;
  /// Indexed by slot.
  std::span<const std::span<const Index>> copies;
  std::span<bool> touched;
  /// This rank's place on each mesh axis.
  std::span<const int> coordinates;
  Index microBatch = 0;
  Index microBatchCount = 1;
  /// The micro-batch's place in time, which with `coordinates` says which samples it has.
  Index round = 0;
  /// What the setting `training` says, for the host.
  bool isTraining = true;
  /// Of the sync method.
  int syncMode = 0;
};

} // namespace partita::runtime

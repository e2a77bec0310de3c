// The data of a program's inputs. Where a sample has several sequences, such as a chosen and a
// rejected answer, each has a `Dataset` of its own, and so its own width and padding.
#pragma once

#include "Dataset.h"

#include <deque>

namespace partita::runtime {

class Samples {
public:
  Samples(const std::string &path, const Program &program, const DataOptions &options);

  struct Side {
    /// Named as in the model, without the side's prefix.
    std::vector<Port> inputs;
    std::optional<Dataset> opened;

    [[nodiscard]] Dataset &data() { return opened.value(); }
    [[nodiscard]] const Dataset &data() const { return opened.value(); }
  };
  std::deque<Side> sides;

  [[nodiscard]] Index count() const { return sides.front().data().sampleCount(); }
  /// These are as in `Dataset`, over all sides.
  [[nodiscard]] std::optional<std::string> describeMadeUp() const;
  Index lengthOf(Index sample);
  std::uint64_t fingerprint();
  [[nodiscard]] std::vector<const StoredTensor *> storedTensors() const;
};

} // namespace partita::runtime

// Replicas that train locally compute with the last average plus a drift of their own. Checkpoints
// and exports give the average as the weights, so that is what an evaluation must score.
#pragma once

#include "Job.h"

#include <vector>

namespace partita::runtime {

/// Keeps this rank's drift in the host's memory, and leaves zeros in its place until `restore`.
class DriftSetAside {
public:
  explicit DriftSetAside(const Job &job);
  void restore() const;

private:
  struct Window {
    std::byte *address;
    std::vector<std::byte> bytes;
  };

  Arena &arena;
  std::vector<Window> windows;
};

} // namespace partita::runtime

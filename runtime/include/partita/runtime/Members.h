// Generated tables have one row for what all instances of a block have alike. These write them out.
#pragma once

#include "partita/runtime/Program.h"

#include <vector>

namespace partita::runtime {

/// Tensors in one slot after another. Each is called by one of `stems`, and then `first.name`.
struct TensorRun {
  std::span<const Name> stems;
  Tensor first;
};

/// Of one slot after another, `step` bytes apart.
struct AllocationRun {
  int count;
  Index step;
  Allocation first;
};

std::vector<Tensor> expand(std::span<const TensorRun> runs);
std::vector<Allocation> expand(std::span<const AllocationRun> runs);

} // namespace partita::runtime

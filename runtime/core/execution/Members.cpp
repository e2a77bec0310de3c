// These are out of line so that no generated program spends time on compiling them.
#include "partita/runtime/Members.h"

#include <deque>
#include <string>

namespace partita::runtime {

std::vector<Tensor> expand(std::span<const TensorRun> runs) {
  static std::deque<std::string> names;
  std::vector<Tensor> all;
  for (auto [stems, tensor] : runs)
    for (const std::string suffix = tensor.name; const Name stem : stems) {
      tensor.name = names.emplace_back(stem + suffix).c_str();
      all.push_back(tensor);
      ++tensor.slot;
    }
  return all;
}

std::vector<Allocation> expand(std::span<const AllocationRun> runs) {
  std::vector<Allocation> all;
  for (auto [count, step, allocation] : runs)
    for (; count > 0; --count, ++allocation.slot, allocation.offset += step)
      all.push_back(allocation);
  return all;
}

} // namespace partita::runtime

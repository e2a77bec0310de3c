// Pooled slots borrow a copy at their first user and return it after their last, as the schedule
// tables are played through once.
#include "Copies.h"

#include "partita/runtime/Error.h"

#include <map>
#include <ranges>

namespace partita::runtime {
namespace {

class Lender {
public:
  Lender(std::vector<std::vector<Index>> &offsets, Index hostOffset)
      : offsets(offsets), hostOffset(hostOffset), usesLeft(offsets.size()) {}

  void add(const Allocation &allocation) {
    std::vector<Index> &copies =
        allocation.users.empty() ? offsets[allocation.slot] : poolOf(allocation);
    const Index first = allocation.offset + (allocation.isOffloaded ? hostOffset : 0);
    for (Index copy = 0; copy < allocation.copies; ++copy)
      copies.push_back(first + copy * allocation.stride);
    for (const int function : allocation.users)
      borrowers[function].push_back(&allocation);
  }

  void run(int function) {
    const std::size_t microBatch = runs[function]++;
    for (const Allocation *allocation : borrowers[function])
      if (microBatch == offsets[allocation->slot].size())
        lend(*allocation);
    for (const Allocation *allocation : borrowers[function])
      if (--usesLeft[allocation->slot][microBatch] == 0)
        poolOf(*allocation).push_back(offsets[allocation->slot][microBatch]);
  }

private:
  std::vector<Index> &poolOf(const Allocation &allocation) {
    return pools[{allocation.isOffloaded, allocation.stride}];
  }

  void lend(const Allocation &allocation) {
    std::vector<Index> &pool = poolOf(allocation);
    if (pool.empty())
      throw failure("the program's arena has too few copies for its schedule");
    offsets[allocation.slot].push_back(pool.back());
    usesLeft[allocation.slot].push_back(allocation.users.size());
    pool.pop_back();
  }

  std::vector<std::vector<Index>> &offsets;
  Index hostOffset;
  std::vector<std::vector<std::size_t>> usesLeft;
  /// The free copies of each arena and stride.
  std::map<std::pair<bool, Index>, std::vector<Index>> pools;
  std::map<int, std::vector<const Allocation *>> borrowers;
  std::map<int, std::size_t> runs;
};

} // namespace

std::vector<std::vector<Index>> assignCopies(const Program &program, int pipelineRank,
                                             Index hostOffset) {
  std::vector<std::vector<Index>> offsets(program.slotCount);
  Lender lender(offsets, hostOffset);
  for (const Allocation &allocation : program.arenas[pipelineRank].allocations)
    lender.add(allocation);
  for (const Entry &entry : std::views::reverse(program.entries))
    for (const Schedule &schedule : entry.schedules)
      if (schedule.pipelineRank == pipelineRank)
        schedule.forEachRun([&](int function) { lender.run(function); });
  return offsets;
}

} // namespace partita::runtime

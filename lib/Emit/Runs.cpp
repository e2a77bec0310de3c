// Proves from strides and offsets which views are contiguous and aligned along a run.
#include "Runs.h"

#include "dialects/Exec/Walks.h"

using namespace mlir;

namespace partita::emit {

namespace {
constexpr int64_t vectorBytes = 16, longestRun = 8;
/// Edges cost a second copy of the kernel's body, which is not worth it for fewer runs in a row.
constexpr int64_t fewestRunsWithEdges = 4;

/// A vector that all rows share stays in the cache, and counts for little.
int64_t weightOf(const Walk &walk) {
  constexpr int64_t uncached = 16;
  const bool isShared = !walk.rows.collapsed().shape.empty() && !moves(walk.rows) && walk.jump == 0;
  return walk.elementBytes * (isShared ? 1 : uncached);
}
} // namespace

bool Runs::suit(const Walk &walk) const {
  const exec::Layout line = walk.columns.collapsed(), rows = walk.rows.collapsed();
  if (length == 1 || line.shape.empty() || line.strides.back() != 1)
    return false;
  const int64_t unit = std::min(length, vectorBytes / walk.elementBytes);
  const auto isAligned = [&](int64_t elements) { return elements % unit == 0; };
  if (!isAligned(walk.alignment) || !isAligned(walk.jump))
    return false;
  if (skew != 0)
    return line.shape.size() == 1 && rows.shape.size() == 1 && isAligned(rows.strides[0] - skew);
  return (line.shape.size() == 1 || line.shape.back() % length == 0) &&
         llvm::all_of(llvm::drop_end(line.strides), isAligned) &&
         llvm::all_of(rows.strides, isAligned);
}

Runs chooseRuns(ArrayRef<Walk> walks, int64_t columns, bool mayLeaveEdges) {
  int64_t total = 0, narrowest = vectorBytes;
  for (const Walk &walk : walks)
    if (moves(walk.columns)) {
      total += weightOf(walk);
      narrowest = std::min(narrowest, walk.elementBytes);
    }

  Runs best;
  int64_t bestWeight = total / 2;
  for (int64_t length = std::min(longestRun, vectorBytes / narrowest); length > 1; length /= 2) {
    if (columns % length != 0 && !(mayLeaveEdges && columns >= fewestRunsWithEdges * length))
      continue;
    for (const Runs runs : {Runs{length, 0}, Runs{length, columns % length}}) {
      int64_t weight = 0;
      for (const Walk &walk : walks)
        weight += runs.suit(walk) ? weightOf(walk) : 0;
      if (weight > bestWeight)
        std::tie(best, bestWeight) = std::pair(runs, weight);
    }
  }
  return best;
}

} // namespace partita::emit

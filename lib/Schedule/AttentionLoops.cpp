// Merges and pads loops, keeping the strides of all views in step.
#include "AttentionLoops.h"

using namespace mlir;
using partita::exec::Layout;

namespace partita {

namespace {
struct Loop {
  int64_t size;
  /// One for each view.
  SmallVector<int64_t> strides;

  [[nodiscard]] bool continues(const Loop &inner) const {
    return llvm::equal(strides, inner.strides,
                       [&](int64_t own, int64_t step) { return own == step * inner.size; });
  }
};

Loop loopAt(ArrayRef<Layout> views, size_t dimension) {
  return {views[0].shape[dimension],
          llvm::map_to_vector(views, [&](const Layout &view) { return view.strides[dimension]; })};
}

/// The fewest loops that walk some dimensions, after as many of one point as make them `count`.
SmallVector<Loop> mergedLoops(ArrayRef<Layout> views, size_t begin, size_t end, size_t count) {
  SmallVector<Loop> merged;
  for (const size_t dimension : llvm::seq(begin, end)) {
    const Loop loop = loopAt(views, dimension);
    if (loop.size == 1)
      continue;
    if (!merged.empty() && merged.back().continues(loop))
      merged.back() = {merged.back().size * loop.size, loop.strides};
    else
      merged.push_back(loop);
  }
  while (merged.size() < count)
    merged.insert(merged.begin(), Loop{1, SmallVector<int64_t>(views.size())});
  return merged;
}

/// Whether the heads of one group lie as far apart as those of the next.
bool hasEvenHeads(const Loop &keyHeads, const Loop &group) {
  return keyHeads.size == 1 || group.size == 1 ||
         llvm::all_of(llvm::zip(keyHeads.strides, group.strides), [&](auto strides) {
           const auto [between, within] = strides;
           return within == 0 || between == group.size * within;
         });
}

/// cuDNN takes no repeated elements, and walks the output and its gradient alike.
bool suitsCudnn(exec::AttentionOp op, ArrayRef<Layout> views) {
  const auto layoutOf = [&](StringRef role) {
    return views[llvm::find(op.getRoles().getAsValueRange<StringAttr>(), role) -
                 op.getRoles().getAsValueRange<StringAttr>().begin()];
  };
  const auto repeats = [&](StringRef role, ArrayRef<size_t> dimensions) {
    const Layout view = layoutOf(role);
    return llvm::any_of(dimensions,
                        [&](size_t at) { return view.shape[at] > 1 && view.strides[at] <= 0; });
  };
  return layoutOf("logSumExp").part(0, 4).isDense() &&
         exec::alignmentOf(op.getView("logSumExp")) % 4 == 0 && !repeats("query", {0, 1, 2, 3}) &&
         !repeats("key", {0, 1, 4}) && !repeats("value", {0, 1, 4}) &&
         (!op.isGradient() ||
          layoutOf("output").collapsed().strides == layoutOf("outputGradient").collapsed().strides);
}
} // namespace

LogicalResult restateAsHeads(exec::AttentionOp op) {
  const auto old = llvm::map_to_vector(op.getViews(), Layout::of);
  const size_t keys = exec::viewType(op.getView("query")).getRank() - 2;
  if (keys == op.getBatch())
    return failure();
  SmallVector<Loop> loops = mergedLoops(old, 0, op.getBatch(), 2);
  llvm::append_range(loops, mergedLoops(old, op.getBatch(), keys - 1, 1));
  loops.push_back(loopAt(old, keys - 1));
  // With one head of keys, the only loop of the batch counts samples.
  if (loops.size() == 4 && loops[0].size == 1 && !hasEvenHeads(loops[1], loops[2]))
    std::swap(loops[0], loops[1]);
  if (loops.size() != 4 || !hasEvenHeads(loops[1], loops[2]))
    return failure();

  SmallVector<Layout> views;
  for (auto [index, layout] : llvm::enumerate(old)) {
    Layout &view = views.emplace_back(layout.part(keys, layout.shape.size() - keys));
    for (const Loop &loop : llvm::reverse(loops)) {
      view.shape.insert(view.shape.begin(), loop.size);
      view.strides.insert(view.strides.begin(), loop.strides[index]);
    }
  }
  if (!suitsCudnn(op, views))
    return failure();
  OpBuilder b(op);
  for (auto [operand, layout] : llvm::zip(op.getViewsMutable(), views)) {
    Operation *before = operand.get().getDefiningOp<exec::ViewOp>();
    operand.set(exec::createView(b, op.getLoc(), exec::bufferOf(operand.get()), layout));
    if (before && before->use_empty())
      before->erase();
  }
  op.setBatch(2);
  return success();
}

} // namespace partita

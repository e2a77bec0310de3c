// Splits a kernel's body into what is done once a row, and what is done along the row.
#include "KernelForm.h"

#include "dialects/Exec/Walks.h"

using namespace mlir;
using partita::exec::Layout;

namespace partita::emit {

namespace {
/// Beyond this length, one reduction is worth sharing among all cores.
constexpr int64_t longRow = 1 << 16;
} // namespace

KernelForm::KernelForm(exec::KernelOp kernel, bool isBatched)
    : combines(llvm::to_vector(kernel.getBody()->getOps<exec::CombineOp>())),
      rows(ShapedType::getNumElements(kernel.getLoops().take_front(kernel.getOuter()))),
      columns(ShapedType::getNumElements(kernel.getLoops().drop_front(kernel.getOuter()))),
      body(*kernel.getBody()), outer(kernel.getOuter()) {
  for (Operation &op : body) {
    if (movesAlongRow(&op))
      alongRow.insert(&op);
    if (auto write = dyn_cast<exec::WriteOp>(op))
      (alongRow.contains(write) ? elementWrites : rowWrites).push_back(write);
  }
  byColumns = isBatched ? !combines.empty() : readsAcrossRows();
  if (byColumns)
    std::swap(rows, columns);

  std::vector<Walk> walks;
  for (Operation &op : body)
    if (const std::optional<Walk> walk = accessOf(&op))
      walks.push_back(*walk);
  runs = chooseRuns(walks, columns, /*mayLeaveEdges=*/!byColumns);
}

bool KernelForm::isInRun(Operation *op) const {
  const std::optional<Walk> walk = accessOf(op);
  return walk && runs.suit(*walk);
}

bool KernelForm::fits32Bits() const {
  constexpr int64_t limit = int64_t{1} << 30;
  const auto staysNear = [&](Operation &op) {
    const Layout walk = exec::walkOf(&op).value_or(Layout());
    int64_t reach = 0;
    for (auto [size, stride] : llvm::zip(walk.shape, walk.strides))
      reach += (size - 1) * std::min(std::abs(stride), limit);
    return reach < limit;
  };
  return rows < limit && columns < limit && rows * columns < limit && llvm::all_of(body, staysNear);
}

bool KernelForm::movesAlongRow(Operation *op) const {
  if (isa<exec::CombineOp>(op))
    return false;
  const std::optional<Layout> walk = exec::walkOf(op);
  return (walk && moves(lineOf(*walk))) || llvm::any_of(op->getOperands(), [&](Value value) {
           return alongRow.contains(value.getDefiningOp());
         });
}

/// Whether this is one reduction whose neighbouring elements belong to neighbouring results, as
/// in a bias gradient, or that has a single long row.
bool KernelForm::readsAcrossRows() const {
  if (combines.size() != 1)
    return false;
  DenseSet<Operation *> later{combines[0]};
  int64_t votes = 0;
  for (Operation &op : body) {
    if (llvm::any_of(op.getOperands(),
                     [&](Value value) { return later.contains(value.getDefiningOp()); })) {
      if (alongRow.contains(&op))
        return false;
      later.insert(&op);
    }
    if (const std::optional<Layout> walk = exec::walkOf(&op); walk && alongRow.contains(&op)) {
      auto endsAdjacent = [](const Layout &part) {
        return !part.strides.empty() && part.strides.back() == 1;
      };
      votes += endsAdjacent(rowsOf(*walk).collapsed())   ? 2
               : endsAdjacent(lineOf(*walk).collapsed()) ? -1
                                                         : 0;
    }
  }
  return votes > 0 || (rows == 1 && columns > longRow);
}

/// Nothing for an op that touches no memory, or whose place a thread cannot know for a whole run.
std::optional<Walk> KernelForm::accessOf(Operation *op) const {
  const auto *view = llvm::find_if(op->getOpOperands(), [](OpOperand &operand) {
    return isa<MemRefType>(operand.get().getType());
  });
  auto lookup = dyn_cast<exec::LookupOp>(op);
  auto write = dyn_cast<exec::WriteOp>(op);
  if (view == op->getOpOperands().end() || !alongRow.contains(op) || (write && write.getOffset()) ||
      exec::bufferOf(view->get()).getDefiningOp<exec::TableOp>() ||
      (lookup && (byColumns || lookup.getLimit() == 0 ||
                  alongRow.contains(lookup.getIndex().getDefiningOp()))))
    return std::nullopt;
  const Layout walk = Layout::of(view->get());
  return Walk{byColumns ? lineOf(walk) : rowsOf(walk), byColumns ? rowsOf(walk) : lineOf(walk),
              exec::alignmentOf(view->get()), lookup ? static_cast<int64_t>(lookup.getStride()) : 0,
              llvm::divideCeilSigned(exec::viewType(view->get()).getElementTypeBitWidth(), 8)};
}

} // namespace partita::emit

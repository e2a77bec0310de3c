// Reads from the masks of fused attention which tokens can affect which.
#include "partita/Normalize/Passes.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
bool comesFromPositions(Value segments, const SymbolTable &symbols) {
  llvm::SetVector<Value> values;
  values.insert(segments);
  for (size_t next = 0; next < values.size(); ++next) {
    Operation *op = values[next].getDefiningOp();
    if (isa<LoadOp>(op) && stateOf(op, symbols).getMemberName() == "position_ids")
      return true;
    values.insert_range(op->getOperands());
  }
  return false;
}

/// The second of two attentions that add up to one computes only rows that see no key at all.
bool isForCoveredRows(AttentionOp attention) {
  return attention.getKeyEnd() && attention.getKeyEnd().getDefiningOp<arith::SelectOp>() &&
         llvm::any_of(attention.getQuery().getUsers(),
                      [&](Operation *user) { return user != attention && isa<AttentionOp>(user); });
}
} // namespace

AttentionPattern attentionPatternOf(ModuleOp module) {
  const SymbolTable symbols(module);
  std::optional<AttentionPattern> all;
  module.walk([&](AttentionOp attention) {
    if (isForCoveredRows(attention))
      return;
    const Value segments = attention.getRowSegment();
    const AttentionPattern others = all.value_or(AttentionPattern{true, true});
    all = {others.isCausal && isCausal(attention),
           others.separatesRecords && segments && comesFromPositions(segments, symbols)};
  });
  return all.value_or(AttentionPattern());
}

} // namespace partita

// Matches pins with weights, and follows a dimension of the file to the factors that it became.
#include "WeightPins.h"

#include "dialects/Dist/Dist.h"
#include "partita/Plan/ShardPin.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
WeightPins::Dimensions factorsOf(StateOp state, unsigned storedDimension) {
  const auto view = dist::attr::view(state);
  const ArrayRef<int64_t> local = state.getTensorType().getShape();
  WeightPins::Dimensions factors;
  for (const ReshapeGroup &group : reshapeGroups(state.getStoredShape(), view ? view : local))
    if (llvm::is_contained(group.from, storedDimension))
      llvm::copy_if(group.to, std::back_inserter(factors),
                    [&](unsigned dimension) { return local[dimension] > 1; });
  return factors;
}
} // namespace

FailureOr<WeightPins> WeightPins::find(ModuleOp module, ArrayRef<std::string> pins) {
  WeightPins found;
  for (const std::string &text : pins) {
    const auto refuse = [&] { return emitError(module.getLoc()) << "--shard '" << text << "' "; };
    llvm::Expected<ShardPin> pin = ShardPin::parse(text);
    if (!pin)
      return emitError(module.getLoc(), toString(pin.takeError()));
    for (StateOp state : module.getOps<StateOp>()) {
      const auto names =
          llvm::map_to_vector(llvm::seq(state.getMemberCount()),
                              [&](int64_t member) { return state.getWeightName(member); });
      const auto *name = llvm::find_if(names, [&](StringRef each) { return pin->matches(each); });
      if (name == names.end() ||
          (state.getKind() != StateKind::Weight && state.getKind() != StateKind::Frozen))
        continue;
      const Dimensions dimensions =
          pin->dimension ? factorsOf(state, *pin->dimension) : Dimensions();
      if (pin->dimension && dimensions.empty())
        return refuse() << "cannot be honoured: '" << *name
                        << "' has nothing to split in dimension " << *pin->dimension;
      if (found.byState.try_emplace(state.getSymNameAttr(), dimensions).first->second != dimensions)
        return refuse() << "contradicts an earlier pin of '" << *name
                        << "', or of the same weight in another layer of its block";
    }
  }
  const SymbolTable symbols(module);
  for (StateOp state : module.getOps<StateOp>())
    if (StateOp weight = state.getWeight() ? symbols.lookup<StateOp>(*state.getWeight()) : nullptr;
        weight && found.of(weight) && weight.getStoredShape() == state.getStoredShape())
      found.byState.try_emplace(state.getSymNameAttr(), Dimensions(*found.of(weight)));
  return found;
}

const WeightPins::Dimensions *WeightPins::of(StateOp state) const {
  const auto found = byState.find(state.getSymNameAttr());
  return found == byState.end() ? nullptr : &found->second;
}

const WeightPins::Dimensions *WeightPins::of(Value value) const {
  if (isa_and_present<arith::ExtFOp, arith::TruncFOp>(value.getDefiningOp()))
    return of(value.getDefiningOp()->getOperand(0));
  auto load = value.getDefiningOp<LoadOp>();
  const auto found = load ? byState.find(load.getStateAttr().getAttr()) : byState.end();
  return found == byState.end() ? nullptr : &found->second;
}

} // namespace partita

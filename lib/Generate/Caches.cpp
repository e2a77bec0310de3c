// A cache of keys has its positions next to its last dimension, so that a head's keys are adjacent.
#include "Caches.h"

#include "dialects/Graph/Builder.h"
#include "dialects/Graph/Capture.h"

using namespace mlir;
using namespace partita::graph;

namespace partita::generation {

Caches::Caches(SymbolTable &symbols, int64_t groups, int64_t rows, int64_t width)
    : symbols(symbols), groups(groups), rows(rows) {
  Operation *module = symbols.getOp();
  if (mainEntryOf(module).getKind() != EntryKind::Train)
    for (StateOp input : statesOf(cast<ModuleOp>(module), StateKind::Input)) {
      Shape shape(input.getTensorType().getShape()), stored(input.getStoredShape());
      shape[0] = stored[0] = groups;
      input.setType(input.getTensorType().clone(shape));
      input.setShape(stored);
    }
  const Type index = IntegerType::get(module->getContext(), 64);
  StateOp own = stateWith(module, Role::Tokens);
  tokens = own.clone();
  own.removeRoleAttr();
  symbols.insert(tokens, std::next(own->getIterator()));
  tokens.setType(RankedTensorType::get({groups, width}, index));
  tokens.removeShapeAttr();
  positions = declarePort(Role::Positions, StateKind::Input, width, index);
  row = declarePort(Role::CacheRow, StateKind::Input, {}, index);
}

StateOp Caches::declarePort(Role role, StateKind kind, ArrayRef<int64_t> shape, Type element) {
  Shape all{groups};
  llvm::append_range(all, shape);
  StateOp port = Builder::declare(symbols, tokens.getLoc(), runtime::enumName(role), kind,
                                  RankedTensorType::get(all, element));
  port.setRole(role);
  return port;
}

StateOp Caches::of(Value value, Demand demand) {
  if (caches.contains(value))
    return caches[value].state;
  Shape shape{groups, rows};
  shape.append(demand.keptOf(Shape(shapeOf(value))));
  if (demand.position)
    shape.insert(shape.end() - 1, shapeOf(value)[*demand.position]);
  auto block = cast<func::FuncOp>(value.getParentBlock()->getParentOp());
  const std::string name = (block.getSymName() + ".cache" + Twine(in(block).size())).str();
  mlir::Builder b(value.getContext());
  const auto members = llvm::map_to_vector(callsOf(block), [&](CallOp call) -> Attribute {
    return b.getStringAttr(name + "." + Twine(call.getInstance()));
  });
  StateOp state = Builder::declare(symbols, value.getLoc(), name, StateKind::Cache,
                                   typeOf(value).clone(shape), b.getArrayAttr(members));
  state.setPerPosition(demand.position.has_value());
  return (caches[value] = {state, demand}).state;
}

SmallVector<std::pair<Value, Cache>> Caches::in(func::FuncOp block) const {
  return llvm::filter_to_vector(
      caches, [&](auto entry) { return entry.first.getParentBlock() == &block.front(); });
}

bool Caches::hasAny(bool perPosition) const {
  return llvm::any_of(llvm::make_second_range(caches), [&](const Cache &cache) {
    return cache.demand.position.has_value() == perPosition;
  });
}

} // namespace partita::generation

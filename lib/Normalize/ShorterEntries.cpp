// Joins the steps that one model gives at several lengths, over one set of states.
#include "dialects/Graph/Builder.h"
#include "dialects/Graph/Capture.h"
#include "partita/Normalize/Passes.h"

#include <set>

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
SmallVector<RandomOp> randomOpsOf(ModuleOp module) {
  SmallVector<RandomOp> all;
  module.walk([&](RandomOp random) { all.push_back(random); });
  return all;
}

/// For each call of the chain, the weights that it reads. A pipeline holds each with its layer.
std::vector<std::set<StringRef>> weightsByCall(const SymbolTable &symbols) {
  std::vector<std::set<StringRef>> all;
  for (CallOp call : bodyOf(symbols).getOps<CallOp>()) {
    std::set<StringRef> &own = all.emplace_back();
    for (const LoadOp load : symbols.lookup<func::FuncOp>(call.getCallee()).getOps<LoadOp>())
      if (StateOp state = stateOf(load, symbols);
          state.getKind() == StateKind::Weight || state.getKind() == StateKind::Copy)
        own.insert(
            state.getMemberName(state.getMemberFor(static_cast<int64_t>(call.getInstance()))));
  }
  return all;
}

class Linker {
public:
  Linker(ModuleOp module, ModuleOp shorter, int64_t length)
      : symbols(module), theirs(shorter), suffix("." + std::to_string(length)) {}

  /// Gives a copy of the shorter body, or null if it does not fit the module's states.
  func::FuncOp link() {
    if (weightsByCall(symbols) != weightsByCall(theirs))
      return {};
    func::FuncOp body = copy(bodyOf(theirs));
    for (CallOp call : body.getOps<CallOp>()) {
      func::FuncOp &block = blocks[call.getCalleeAttr()];
      if (!block) {
        block = copy(theirs.lookup<func::FuncOp>(call.getCallee()));
        if (!llvm::all_of(llvm::to_vector(block.getOps<StateAccessOp>()),
                          [&](StateAccessOp access) { return redirect(access); }))
          return {};
      }
      call.setCallee(block.getSymName());
    }
    return body;
  }

  SymbolTable symbols;

private:
  template <class Op> Op copy(Op op) {
    Op own = cast<Op>(op->clone());
    own.setSymName((op.getSymName() + suffix).str());
    symbols.insert(own);
    return own;
  }

  bool redirect(StateAccessOp access) {
    StateOp wanted = stateOf(access, theirs);
    // Each entry counts its own stray indices, whose limits may follow its length.
    if (wanted.getKind() == StateKind::Accumulator && wanted.getIndexLimit()) {
      access.setStateAttr(FlatSymbolRefAttr::get(copy(wanted)));
      return true;
    }
    auto state = symbols.lookup<StateOp>(wanted.getSymName());
    if (!state || state.getKind() != wanted.getKind() || state.getNames() != wanted.getNames())
      return false;
    if (state.getType() == wanted.getType())
      return true;
    const ArrayRef<int64_t> whole = state.getTensorType().getShape();
    const ArrayRef<int64_t> part = wanted.getTensorType().getShape();
    const auto dimension = std::ranges::mismatch(whole, part).in1 - whole.begin();
    if (!holdsSamples(state) || whole.size() != part.size() ||
        whole.drop_front(dimension + 1) != part.drop_front(dimension + 1))
      return false;
    Builder b = Builder::before(access);
    if (isa<LoadOp>(*access))
      access->replaceAllUsesWith(ValueRange(b.slice(b.load(state), dimension, 0, part[dimension])));
    else
      b.store(b.pad(access->getOperand(0), dimension, whole[dimension]), state);
    access.erase();
    return true;
  }

  SymbolTable theirs;
  std::string suffix;
  DenseMap<Attribute, func::FuncOp> blocks;
};
} // namespace

LogicalResult shareRandomNumbers(ModuleOp module, ModuleOp shorter) {
  const SmallVector<RandomOp> own = randomOpsOf(module), theirs = randomOpsOf(shorter);
  if (!llvm::equal(own, theirs, [](RandomOp a, RandomOp b) { return rankOf(a) == rankOf(b); }))
    return emitError(module.getLoc(), "--dim: the model draws other random numbers at each length");
  for (auto [longer, random] : llvm::zip(own, theirs))
    RandomOp(random).setStrides(RandomOp(longer).getStrides());
  return success();
}

LogicalResult addShorterEntry(ModuleOp module, ModuleOp shorter, int64_t length) {
  Linker linker(module, shorter, length);
  const func::FuncOp body = linker.link();
  if (!body) {
    InFlightDiagnostic error = emitError(module.getLoc(), "--dim: at the length ")
                               << length
                               << " the model has other blocks or tensors than at its longest";
    error.attachNote() << "leave that length out";
    return error;
  }
  EntryOp main = mainEntryOf(module), entry = main.clone();
  entry.setSymName((main.getSymName() + "." + Twine(length)).str());
  entry.setLength(length);
  entry.setFunction(EntryPart::Body, body);
  linker.symbols.insert(entry, std::next(main->getIterator()));
  return success();
}

} // namespace partita

// Mixed precision: a weight is cast once for each update, and not once for each use.
#include "dialects/Graph/Builder.h"
#include "partita/Train/Passes.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_CACHECASTS
#include "partita/Train/Passes.h.inc"

namespace {
struct CacheCasts : impl::CacheCastsBase<CacheCasts> {
  /// How the functions use one stored tensor.
  struct Uses {
    SmallVector<arith::TruncFOp> casts;
    SmallVector<StoreOp> stores;
    bool isReadWide = false;
  };

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    llvm::MapVector<StateOp, Uses> uses;
    getOperation().walk([&](StateAccessOp access) {
      StateOp state = stateOf(access, symbols);
      if (state.getKind() != StateKind::Weight && state.getKind() != StateKind::Frozen)
        return;
      if (auto store = dyn_cast<StoreOp>(*access))
        uses[state].stores.push_back(store);
      for (Operation *user : access->getUsers()) {
        if (auto cast = dyn_cast<arith::TruncFOp>(user))
          uses[state].casts.push_back(cast);
        else
          uses[state].isReadWide = true;
      }
    });
    for (auto &[state, use] : uses)
      if (!use.casts.empty() &&
          llvm::all_equal(
              llvm::map_range(use.casts, [](arith::TruncFOp cast) { return cast.getType(); })))
        cache(state, use, symbols);
  }

  static void cache(StateOp state, Uses &uses, SymbolTable &symbols) {
    const RankedTensorType half = typeOf(uses.casts[0]);
    StateOp holder = state;
    if (uses.isReadWide || !uses.stores.empty()) {
      holder = Builder::declare(symbols, state.getLoc(), (state.getSymName() + ".half").str(),
                                StateKind::Copy, half, state.getNames());
      holder.setShape(state.getStoredShape());
      holder.setWeight(state.getSymName());
    }
    holder.setType(half);
    for (arith::TruncFOp cast : uses.casts) {
      Operation *load = cast.getIn().getDefiningOp();
      cast.replaceAllUsesWith(Builder::before(cast).load(holder));
      cast.erase();
      if (load->use_empty())
        load->erase();
    }
    for (StoreOp store : uses.stores) {
      Builder b = Builder::before(store);
      const Value narrow = b.cast(store.getValue(), half.getElementType());
      b.setInsertionPointAfter(store);
      b.store(narrow, holder);
    }
  }
};
} // namespace

} // namespace partita

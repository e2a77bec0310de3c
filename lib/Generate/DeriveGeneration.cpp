// Builds each entry's chain from its end: a block is rewritten for what later blocks ask of it.
#include "TokenRewriter.h"
#include "dialects/Exec/Exec.h"
#include "dialects/Graph/Capture.h"
#include "partita/Generate/Passes.h"

#include <set>

using namespace mlir;
using namespace partita::graph;
using namespace partita::generation;

namespace partita {

#define GEN_PASS_DEF_DERIVEGENERATION
#include "partita/Generate/Passes.h.inc"

namespace {
/// So few tokens that reading the weights takes most of the time, and so many that it takes little.
constexpr std::array<int64_t, 2> prefillLengthsOnCpu{32, 128}, prefillLengthsOnGpu{128, 1024};

/// Stores the logits, and what a greedy choice needs of them.
void storeChoice(Builder &b, Value logits, Caches &caches) {
  const Shape perRow(shapeOf(logits).take_front(2));
  const int64_t vocabulary = typeOf(logits).getNumElements() / (perRow[0] * perRow[1]);
  const Shape shape{perRow[0], perRow[1], vocabulary};
  logits = b.cast(b.reshape(logits, shape), b.getF32Type());
  const Value peak = b.broadcast(b.reduce(Combiner::Max, logits, {2}), shape, {0, 1});
  const Value candidates = b.select(b.compare(Builder::Relation::Equal, logits, peak),
                                    b.iota(shape, 2), static_cast<double>(vocabulary));
  const Value best = b.reduce(Combiner::Min, candidates, {2});
  const Value sum = b.reduce(Combiner::Add, b.apply<math::ExpOp>(b.subtract(logits, peak)), {2});
  for (auto [role, value] : {std::pair(Role::Logits, logits),
                             {Role::BestToken, best},
                             {Role::BestLogProbability, b.negate(b.apply<math::LogOp>(sum))}})
    b.store(value, caches.declarePort(role, StateKind::Output, shapeOf(value).drop_front(),
                                      elementTypeOf(value)));
}

class EntryBuilder {
public:
  EntryBuilder(Tokens tokens, const Origins &origins, Caches &caches)
      : tokens(tokens), origins(origins), caches(caches), symbols(caches.symbols) {}

  /// Each layer keeps its call, even if it has nothing to do, so that all entries have one chain.
  LogicalResult build(func::FuncOp model, std::optional<int64_t> length) {
    entry = declareEntry(symbols, tokens.kind);
    entry.setLength(length);
    const auto calls = llvm::to_vector(model.getOps<CallOp>());
    SmallVector<const Block *> chain;
    for (CallOp call : llvm::reverse(calls)) {
      chain.push_back(blockFor(call));
      if (!chain.back())
        return failure();
      for (const auto &[argument, demand] : chain.back()->arguments)
        demands[call.getArguments()[argument]].insert(demand);
    }

    func::FuncOp body = declareFunction(symbols, model.getLoc(), entry.getSymName() + ".model");
    body.setPublic();
    entry.setFunction(EntryPart::Body, body);
    std::map<std::pair<const void *, Demand>, Value> values;
    for (auto [call, block] : llvm::zip(SmallVector<CallOp>(calls), llvm::reverse(chain))) {
      SmallVector<Value> arguments;
      for (const auto &[argument, demand] : block->arguments)
        arguments.push_back(
            values.at({call.getArguments()[argument].getAsOpaquePointer(), demand}));
      func::FuncOp callee = block->function;
      auto own = Builder::atEnd(body).create<CallOp>(call.getLoc(), callee.getResultTypes(),
                                                     callee.getSymName(), call.getInstance(),
                                                     arguments, call.getKind(), call.getLayer());
      for (auto [asked, result] : llvm::zip(resultsAskedOf(call), own.getResults()))
        values[{call.getResult(asked.first).getAsOpaquePointer(), asked.second}] = result;
    }
    return success();
  }

private:
  struct Block {
    func::FuncOp function;
    SmallVector<Asked> arguments;
  };

  std::vector<Asked> resultsAskedOf(CallOp call) {
    std::vector<Asked> asked;
    for (const OpResult result : call.getResults())
      for (const Demand demand : demands[result])
        asked.emplace_back(result.getResultNumber(), demand);
    return asked;
  }

  /// Instances of which the same is asked share a function. Null after a refusal.
  const Block *blockFor(CallOp call) {
    const std::vector<Asked> asked = resultsAskedOf(call);
    const auto [known, isNew] = blocks.try_emplace({call.getCallee(), asked});
    Block &block = known->second;
    if (!isNew)
      return &block;
    auto old = symbols.lookup<func::FuncOp>(call.getCallee());
    block.function =
        declareFunction(symbols, old.getLoc(), old.getSymName() + "." + entry.getSymName());
    TokenRewriter rewriter(block.function, tokens, origins, caches);
    SmallVector<Value> results;
    for (const auto &[result, demand] : asked)
      if (!results.emplace_back(rewriter.rewrite(resultsOf(old)[result], demand)))
        return nullptr;
    if (failed(tokens.kind == EntryKind::Decode ? giveLogits(old, rewriter)
                                                : fillCaches(old, rewriter)))
      return nullptr;
    setResults(block.function, results);
    block.arguments = std::move(rewriter.arguments);
    return &block;
  }

  LogicalResult giveLogits(func::FuncOp old, TokenRewriter &rewriter) {
    for (StoreOp store : old.getOps<StoreOp>()) {
      if (stateOf(store, symbols).getRole() != Role::Logits)
        continue;
      const Value logits = rewriter.rewrite(store.getValue(), {0, 1});
      if (!logits)
        return failure();
      rewriter.b.setLoc(store.getLoc());
      storeChoice(rewriter.b, logits, caches);
    }
    return success();
  }

  LogicalResult fillCaches(func::FuncOp old, TokenRewriter &rewriter) {
    auto cached = caches.in(old);
    llvm::erase_if(cached, [&](const auto &each) {
      return each.second.demand.position.has_value() != (tokens.kind == EntryKind::Prefill);
    });
    return rewriter.update(cached);
  }

  Tokens tokens;
  const Origins &origins;
  Caches &caches;
  SymbolTable &symbols;
  EntryOp entry;
  DenseMap<Value, std::set<Demand>> demands;
  std::map<std::pair<StringRef, std::vector<Asked>>, Block> blocks;
};

struct DeriveGeneration : impl::DeriveGenerationBase<DeriveGeneration> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    StateOp tokens = stateWith(getOperation(), Role::Tokens);
    StateOp logits = stateWith(getOperation(), Role::Logits);
    if (!tokens || !logits || tokens.getTensorType().getRank() != 2 ||
        logits.getTensorType().getShape().take_front(2) != tokens.getTensorType().getShape()) {
      emitError(getOperation().getLoc(),
                "the model is not causal in a way that a cache can follow: its tokens and logits "
                "need one dimension each for several samples and for several positions");
      return signalPassFailure();
    }
    const int64_t length = tokens.getStoredShape()[1];
    const std::set<int64_t> widths = prefillLengthsWithin(length);
    const bool trains = mainEntryOf(getOperation()).getKind() == EntryKind::Train;
    SmallVector<Operation *> replaced;
    for (Operation &op : getOperation().getOps())
      if (auto state = dyn_cast<StateOp>(op);
          trains ? state == logits
                 : !state || state == tokens || state.getKind() == StateKind::Output)
        replaced.push_back(&op);

    func::FuncOp model = bodyOf(symbols);
    const Origins origins(symbols);
    Caches caches(symbols, groups, rows, std::max<int64_t>(rows, *widths.rbegin()));
    const auto add = [&](Tokens own, std::optional<int64_t> ownLength) {
      return succeeded(EntryBuilder(own, origins, caches).build(model, ownLength));
    };
    // Decoding comes first, since it finds the caches that the others fill.
    if (!add({EntryKind::Decode, rows}, length) ||
        (caches.hasAny(/*perPosition=*/true) &&
         !llvm::all_of(widths,
                       [&](int64_t width) { return add({EntryKind::Prefill, width}, width); })) ||
        (caches.hasAny(/*perPosition=*/false) && !add({EntryKind::Encode, 1}, std::nullopt)))
      return signalPassFailure();
    getOperation().walk([&](StoreOp store) {
      if (stateOf(store, symbols) == logits)
        store.erase();
    });
    for (Operation *op : replaced)
      symbols.erase(op);
  }

  [[nodiscard]] std::set<int64_t> prefillLengthsWithin(int64_t length) {
    SmallVector<int64_t> wanted(prefillLengths.begin(), prefillLengths.end());
    if (wanted.empty())
      llvm::append_range(wanted, exec::targetOf(getOperation()).isGpu() ? prefillLengthsOnGpu
                                                                        : prefillLengthsOnCpu);
    std::set<int64_t> widths;
    for (const int64_t width : wanted)
      widths.insert(std::min(width, length));
    return widths;
  }
};
} // namespace

} // namespace partita

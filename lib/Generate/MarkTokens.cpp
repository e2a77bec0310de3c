// Inputs are known by the names that transformers gives them, as they are to the runtime.
#include "dialects/Graph/Builder.h"
#include "partita/Generate/Passes.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_MARKTOKENS
#include "partita/Generate/Passes.h.inc"

namespace {
constexpr StringLiteral decoderPrefix = "decoder_";

bool isCompanion(StringRef name) {
  return name == "attention_mask" || name == "position_ids" || name == "token_type_ids";
}

StateOp findTokens(ModuleOp module) {
  StateOp found;
  for (StateOp input : statesOf(module, StateKind::Input))
    if (input.getStoredShape().size() == 2 && input.getTensorType().getElementType().isInteger() &&
        (found ? input.getMemberName() == "decoder_input_ids"
               : !isCompanion(input.getMemberName())))
      found = input;
  return found;
}

/// What a companion of the tokens holds in a row without padding.
Value unpadded(LoadOp load, StringRef name) {
  Builder b = Builder::before(load);
  if (name == "position_ids")
    return b.cast(b.iota(shapeOf(load), rankOf(load) - 1), elementTypeOf(load));
  return b.splatLike(load, name == "attention_mask" ? 1 : 0);
}

struct MarkTokens : impl::MarkTokensBase<MarkTokens> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    StateOp tokens = findTokens(getOperation());
    const SmallVector<StateOp> outputs = statesOf(getOperation(), StateKind::Output);
    StateOp logits = outputs.empty() ? nullptr : outputs.front();
    if (!tokens || !logits || logits.getStoredShape().size() != 3 ||
        logits.getStoredShape().take_front(2) != tokens.getStoredShape() ||
        !isa<FloatType>(logits.getTensorType().getElementType())) {
      emitError(getOperation().getLoc(), "--generate needs a causal language model").attachNote()
          << "it must take tokens of the shape [batch, seq], and give logits of the shape [batch, "
             "seq, vocabulary] as its first output";
      return signalPassFailure();
    }
    tokens.setRole(Role::Tokens);
    logits.setRole(Role::Logits);

    const StringRef prefix =
        tokens.getMemberName().starts_with(decoderPrefix) ? StringRef(decoderPrefix) : "";
    DenseSet<StateOp> replaced;
    getOperation().walk([&](LoadOp load) {
      StateOp state = stateOf(load, symbols);
      if (StringRef name = state.getMemberName();
          state.getKind() == StateKind::Input && name.consume_front(prefix) && isCompanion(name)) {
        load.replaceAllUsesWith(unpadded(load, name));
        load.erase();
        replaced.insert(state);
      }
    });
    for (const StateOp state : replaced)
      symbols.erase(state);
  }
};
} // namespace

} // namespace partita

// Replaces each load of a frozen weight by its expansion from codes and scales.
#include "LayerWeights.h"
#include "dialects/Graph/Blocks.h"
#include "dialects/Graph/Capture.h"
#include "partita/Train/Passes.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_ENCODEWEIGHTS
#include "partita/Train/Passes.h.inc"

namespace {
std::optional<runtime::Encoding> encodingFor(const LayerWeight &weight, Storage storage) {
  StateOp state = weight.state;
  const Layer &layer = weight.layers[0];
  if (!isFixedWeight(state) || !state.getTensorType().getElementType().isF32() ||
      isa<ConvolutionOp>(layer.matmul) || !weight.findOtherUse().empty())
    return std::nullopt;
  if (storage == Storage::Bf16)
    return runtime::Encoding{storage, static_cast<int>(state.getStoredShape().size() - 1)};
  const auto groups = reshapeGroups(state.getStoredShape(), state.getTensorType().getShape());
  for (const ReshapeGroup &group : llvm::reverse(groups)) {
    const unsigned axis = group.from.back();
    const auto block = blockSizeFor(state.getStoredShape()[axis], storage == Storage::Nf4 ? 2 : 1);
    if (block && layer.axes[group.to.back()].isSummed)
      return runtime::Encoding{storage, static_cast<int>(axis), *block};
  }
  return std::nullopt;
}

class EncodedWeight {
public:
  EncodedWeight(StateOp weight, runtime::Encoding encoding, SymbolTable &symbols)
      : weight(weight), storage(encoding.storage) {
    mlir::Builder types(weight.getContext());
    const RankedTensorType type = weight.getTensorType();
    if (storage == Storage::Bf16) {
      codes = declare(encoding, type.clone(type.getShape(), types.getBF16Type()), symbols);
      return;
    }
    blocks.emplace(weight, encoding.axis, encoding.block);
    Shape shape = blocks->shape;
    shape[blocks->dimension] /= encoding.span();
    codes = declare(encoding, type.clone(shape, types.getI8Type()), symbols);
    encoding.isScales = true;
    scales = declare(encoding, type.clone(blocks->outerShape()), symbols);
  }

  /// The cast comes before the reshape, so that one kernel does all.
  Value expand(Builder b, Type element) const {
    if (!blocks)
      return b.cast(b.load(codes), element);
    const unsigned dimension = blocks->dimension;
    Value levels = b.load(codes), scale = b.load(scales);
    if (storage == Storage::Int8) {
      levels = b.cast(levels, b.getF32Type());
      scale = blocks->spread(b, b.multiply(scale, 1 / runtime::int8Levels));
    } else {
      constexpr int64_t halves = 2, bits = 4;
      scale = repeat(b, repeat(b, scale, dimension, shapeOf(levels)[dimension]), dimension, halves);
      const Value shift =
          b.cast(b.multiply(b.iota(shapeOf(scale), dimension), bits), b.getI8Type());
      levels = b.create<Nf4Op>(
          scale.getType(), b.apply<arith::ShRSIOp>(repeat(b, levels, dimension, halves), shift));
    }
    return b.reshape(b.cast(b.multiply(levels, scale), element),
                     StateOp(weight).getTensorType().getShape());
  }

private:
  StateOp declare(const runtime::Encoding &encoding, RankedTensorType type, SymbolTable &symbols) {
    mlir::Builder b(weight.getContext());
    StateOp state = Builder::declare(
        symbols, weight.getLoc(), (weight.getSymName() + "." + encoding.suffix()).str(),
        StateKind::Frozen, type,
        b.getArrayAttr(b.getStringAttr(weight.getMemberName() + "#" + encoding.suffix())));
    Shape stored(weight.getStoredShape());
    stored[encoding.axis] /= encoding.span();
    state.setShape(stored);
    state.setExperts(weight.getExperts());
    state.setEncodingAttr(
        b.getAttr<EncodingAttr>(storage, encoding.axis, encoding.block, encoding.isScales));
    return state;
  }

  StateOp weight, codes, scales;
  Storage storage;
  std::optional<Blocks> blocks;
};

struct EncodeWeights : impl::EncodeWeightsBase<EncodeWeights> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    SmallVector<StateOp> replaced;
    for (const LayerWeight &weight : findLayerWeights(getOperation())) {
      const std::optional<runtime::Encoding> encoding = encodingFor(weight, storage);
      if (!encoding)
        continue;
      const EncodedWeight encoded(replaced.emplace_back(weight.state), *encoding, symbols);
      for (LoadOp load : weight.loads) {
        for (Operation *user : load->getUsers())
          if (auto cast = dyn_cast<arith::TruncFOp>(user))
            cast.replaceAllUsesWith(encoded.expand(Builder::before(cast), elementTypeOf(cast)));
        load.replaceAllUsesWith(encoded.expand(Builder::before(load), elementTypeOf(load)));
      }
    }
    if (replaced.empty()) {
      emitError(getOperation().getLoc(),
                "--frozen-precision: no matmul has a frozen weight to store")
              .attachNote()
          << "freeze some with --lora or --freeze; int8 and nf4 also need rows of 8 or more";
      return signalPassFailure();
    }
    eraseDeadOps(bodyOf(symbols));
    for (const StateOp state : replaced)
      symbols.erase(state);
  }
};
} // namespace

} // namespace partita

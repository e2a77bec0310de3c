// All that a survey collects is a sum: the rows of some samples are the whole with zeros elsewhere.
#include "dialects/Graph/Builder.h"
#include "dialects/Graph/Capture.h"
#include "lib/Train/SampleDimensions.h"
#include "partita/Train/Passes.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_SURVEYBATCH
#include "partita/Train/Passes.h.inc"

namespace {
/// The same value, as a sum over the samples that its dimension `sample` counts.
Value asSum(Builder &b, Value value, char sample) {
  const std::string own = firstLetters(rankOf(value)), row(1, letter(own.size()));
  const size_t dimension = own.find(sample);
  Shape shape(shapeOf(value));
  shape.push_back(shape[dimension]);
  const Value isOwn =
      b.compare(Builder::Relation::Equal, b.iota(shape, dimension), b.iota(shape, own.size()));
  return b.reduce(Combiner::Add, b.select(isOwn, b.broadcast(value, own, own + row, shape), 0),
                  own + row, std::string(own).replace(dimension, 1, row));
}

struct SurveyBatch : impl::SurveyBatchBase<SurveyBatch> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    const SampleDimensions samples(bodyOf(symbols), symbols, /*outermostOnly=*/true);
    llvm::SetVector<Operation *> terms;
    for (func::FuncOp block : samples.blocks())
      for (AcrossSamplesOp use : block.getOps<AcrossSamplesOp>())
        terms.insert(collect(use, samples.lettersOf(use.getInput()), symbols));
    if (terms.empty())
      return;

    const auto sums =
        llvm::map_to_vector(terms, [&](Operation *op) { return stateOf(op, symbols); });
    EntryOp main = mainEntryOf(getOperation()), survey = declareEntry(symbols, EntryKind::Survey);
    for (const EntryPart part : {EntryPart::Count, EntryPart::Prologue})
      survey.setFunction(part, main.getFunction(part, symbols));
    survey.setFunction(EntryPart::Body,
                       sliceChain(bodyOf(symbols), "survey", symbols, [&](Operation *write) {
                         return llvm::is_contained(sums, stateOf(write, symbols));
                       }));
    func::FuncOp epilogue = declareFunction(symbols, survey.getLoc(), "end_survey");
    epilogue.setPublic();
    survey.setFunction(EntryPart::Epilogue, epilogue);
    for (StateOp sum : sums)
      for (const int64_t member : llvm::seq(sum.getMemberCount()))
        Builder::atEnd(epilogue).finalize(sum, member);
    for (Operation *term : terms)
      term->erase();
    for (const func::FuncOp block : samples.blocks())
      eraseDeadOps(block);
  }

  /// Returns the op that adds a micro-batch's term.
  static Operation *collect(AcrossSamplesOp use, StringRef samples, SymbolTable &symbols) {
    Builder b = Builder::before(use);
    Value term = isFloat(use) ? use.getInput() : b.cast(use.getInput(), b.getF64Type());
    if (!samples.empty())
      term = asSum(b, term, samples.front());
    const SmallVector<StringRef> members(callsOf(use->getParentOfType<func::FuncOp>()).size(),
                                         "surveyed");
    StateOp sum = Builder::declare(symbols, use.getLoc(), "surveyed", StateKind::Accumulator,
                                   typeOf(term), b.getStrArrayAttr(members));
    use.getKnownMutable().assign(b.cast(b.load(sum), elementTypeOf(use)));
    return b.create<AccumulateOp>(term, sum.getSymName(), nullptr);
  }
};
} // namespace

} // namespace partita

// Puts the target's questions to each heavy call, and gives it the answer and a workspace.
#include "AttentionLoops.h"
#include "partita/Schedule/Passes.h"
#include "partita/Target/Selection.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using partita::exec::Layout;
using partita::exec::TargetAttr;
using partita::exec::viewType;

namespace partita {

#define GEN_PASS_DEF_SELECTIMPLEMENTATIONS
#include "partita/Schedule/Passes.h.inc"

namespace {
/// Whether the view is made of whole, aligned vectors of a half type, along one of its dimensions.
bool isAligned(Value view) {
  const auto isWhole = [](int64_t elements) { return elements % runtime::halvesPerVector == 0; };
  const Layout layout = Layout::of(view);
  return isWhole(exec::alignmentOf(view)) &&
         llvm::all_of(llvm::zip(layout.shape, layout.strides), [&](auto dimension) {
           const auto [size, stride] = dimension;
           return size == 1 || isWhole(stride == 1 ? size : stride);
         });
}

Value workspaceFor(Operation *call, int64_t bytes) {
  OpBuilder b(call);
  return b.create<exec::AllocOp>(call->getLoc(), MemRefType::get(bytes, b.getI8Type()), nullptr);
}

void select(TargetAttr target, exec::GemmOp op) {
  op.setImplementationAttr(
      selectGemm(target, viewType(op.getA()).getElementType(),
                 isAligned(op.getA()) && isAligned(op.getB()) && isAligned(op.getC())));
}

template <class Op> void selectGrouped(TargetAttr target, Op op) {
  const bool fillsVectors =
      llvm::all_of(ValueRange{op.getA(), op.getB(), op.getC()}, [](Value view) {
        return viewType(view).getShape().back() > 1 && isAligned(view);
      });
  op.setImplementationAttr(
      selectGroupedGemm(target, viewType(op.getA()).getElementType(), fillsVectors));
}

void select(TargetAttr target, exec::ConvolutionOp op) {
  const MemRefType filter = viewType(op.getFilter());
  const exec::ImplementationAttr chosen =
      selectConvolution(target, filter.getElementType(), op.getWindow(), filter.getDimSize(0),
                        filter.getDimSize(2), filter.getDimSize(1));
  op.setImplementationAttr(chosen);
  if (chosen.getKind() == exec::ImplementationKind::Cudnn)
    op.getWorkspaceMutable().assign(
        workspaceFor(op, runtime::cudnnWorkspaceBytes(graph::bytesOf(op.getInput().getType()),
                                                      graph::bytesOf(filter),
                                                      graph::bytesOf(op.getOutput().getType()))));
}

void select(TargetAttr target, exec::AttentionOp op) {
  const bool hasEvenHeads = succeeded(restateAsHeads(op));
  const MemRefType query = viewType(op.getView("query"));
  const ArrayRef<int64_t> batch = query.getShape().take_front(op.getBatch());
  const ArrayRef<int64_t> rows = query.getShape().drop_front(op.getBatch()).drop_back(2);
  const int64_t keyHeads = batch.empty() ? 1 : batch.back();
  const int64_t sequenceLength = op.getPositionCount();
  AttentionProblem problem{.type = query.getElementType(),
                           .sizes = {ShapedType::getNumElements(batch) / keyHeads, keyHeads,
                                     ShapedType::getNumElements(rows) / sequenceLength,
                                     sequenceLength, query.getShape().drop_back().back(),
                                     query.getShape().back(),
                                     viewType(op.getView("value")).getShape().back()},
                           .isGradient = op.isGradient(),
                           .band = op.getBandAttr(),
                           .bandRanks = exec::ranksAlong(op.getBandAttr(), op),
                           .modifiesScores = op.getSoftCap().has_value(),
                           .hasEvenHeads = hasEvenHeads};
  problem.hasDrawsOrSegments = op.getView("draws") || op.getView("rowSegment");
  for (auto [role, view] : llvm::zip(op.getRoles().getAsValueRange<StringAttr>(), op.getViews())) {
    if (viewType(view).getRank() == query.getRank())
      problem.isAligned &= isAligned(view);
    else
      problem.modifiesScores |= role != "logSumExp";
  }
  const exec::ImplementationAttr chosen = selectAttention(target, problem);
  op.setImplementationAttr(chosen);
  op.getWorkspaceMutable().assign(workspaceFor(op, workspaceBytesOf(chosen, problem)));
}

struct SelectImplementations : impl::SelectImplementationsBase<SelectImplementations> {
  void runOnOperation() override {
    const TargetAttr target = exec::targetOf(getOperation());
    if (!target.isGpu())
      return;
    getOperation().walk([&](Operation *op) {
      TypeSwitch<Operation *>(op)
          .Case<exec::GemmOp, exec::ConvolutionOp, exec::AttentionOp>(
              [&](auto typed) { select(target, typed); })
          .Case<exec::GroupedGemmOp, exec::GroupedGemmGradientOp>(
              [&](auto typed) { selectGrouped(target, typed); });
    });
  }
};
} // namespace

} // namespace partita

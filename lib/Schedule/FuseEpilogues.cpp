// Moves a bias, a GELU or its gradient from the kernel that reads a product into the product.
#include "Gelu.h"
#include "dialects/Graph/Capture.h"
#include "partita/Schedule/Passes.h"
#include "partita/runtime/Implementations.h"

using namespace mlir;
using partita::exec::Activation;
using partita::exec::GemmOp;
using partita::exec::KernelOp;
using partita::exec::Layout;
using partita::exec::ReadOp;
using partita::exec::viewType;
using partita::exec::WriteOp;

namespace partita {

#define GEN_PASS_DEF_FUSEEPILOGUES
#include "partita/Schedule/Passes.h.inc"

namespace {
/// A view is seen through, and is no user itself.
SmallVector<Operation *> usersOf(Value buffer) {
  SmallVector<Operation *> users;
  for (Operation *user : buffer.getUsers())
    if (isa<exec::ViewOp>(user))
      llvm::append_range(users, user->getUsers());
    else
      users.push_back(user);
  return users;
}

/// The read that a scalar is, perhaps widened.
ReadOp readBehind(Value scalar) {
  auto widen = scalar.getDefiningOp<arith::ExtFOp>();
  return (widen ? widen.getIn() : scalar).getDefiningOp<ReadOp>();
}

/// One product, and the first kernel that reads it.
class EpilogueFuser {
public:
  EpilogueFuser(GemmOp gemm, KernelOp kernel) : gemm(gemm), kernel(kernel) {}

  void run() {
    for (const arith::AddFOp sum : llvm::to_vector(kernel.getOps<arith::AddFOp>()))
      if (!gemm.getBias() && (fuseBias(sum, 0) || fuseBias(sum, 1)))
        break;
    if (llvm::hasSingleElement(kernel.getOps<WriteOp>()))
      fuseActivation(*kernel.getOps<WriteOp>().begin());
    if (kernel.getOps<WriteOp>().empty())
      kernel.erase();
  }

private:
  [[nodiscard]] MemRefType resultType() { return viewType(gemm.getC()); }

  /// Whether the kernel walks a view as the product's result is laid out.
  bool isLikeResult(Value view) {
    return Layout::of(view).isDense() && exec::alignmentOf(view) % runtime::halvesPerVector == 0 &&
           viewType(view).getNumElements() == resultType().getNumElements() &&
           viewType(view).getElementType() == resultType().getElementType();
  }

  bool readsResult(ReadOp read) {
    return read && exec::bufferOf(read.getView()) == exec::bufferOf(gemm.getC()) &&
           isLikeResult(read.getView());
  }

  /// Whether nothing but this read needs the product as it is now.
  bool isOnlyReader(ReadOp read) {
    const Value buffer = exec::bufferOf(gemm.getC());
    return buffer.getDefiningOp<exec::AllocOp>() &&
           llvm::all_of(usersOf(buffer),
                        [&](Operation *user) { return user == gemm || user == read; });
  }

  /// A state may still be read between the product and the kernel, but nothing else that is
  /// written.
  bool isFreshTarget(WriteOp write) {
    return !write.getAccumulate() && isLikeResult(write.getView()) &&
           !exec::bufferOf(write.getView()).getDefiningOp<exec::StateOp>();
  }

  /// Also moves the product to the kernel, where all that the view needs is defined.
  Value viewAs(Value view, ArrayRef<int64_t> shape) {
    gemm->moveBefore(kernel);
    OpBuilder b(gemm);
    return exec::createView(
        b, gemm.getLoc(), exec::bufferOf(view),
        {graph::Shape(shape), graph::rowMajorStrides(shape), Layout::of(view).offset});
  }

  bool fuseBias(arith::AddFOp sum, unsigned side) {
    const Value term = sum->getOperand(side);
    ReadOp product = readBehind(term), bias = readBehind(sum->getOperand(1 - side));
    if (!readsResult(product) || !isOnlyReader(product) || !term.hasOneUse() ||
        !product->hasOneUse() || !bias)
      return false;
    const Layout walk = Layout::of(bias.getView()).collapsed();
    // The library rounds the sum, so the program must have done that too.
    Value biased = sum.getType() == product.getType() ? sum.getResult()
                   : sum->hasOneUse() && isa<arith::TruncFOp>(*sum->user_begin())
                       ? sum->user_begin()->getResult(0)
                       : Value();
    if (!biased || biased.getType() != product.getType() || bias.getType() != product.getType() ||
        ArrayRef(walk.shape) != resultType().getShape() || walk.strides != graph::Shape{0, 1} ||
        exec::alignmentOf(bias.getView()) % runtime::halvesPerVector != 0)
      return false;

    gemm.getBiasMutable().assign(viewAs(bias.getView(), walk.shape.back()));
    biased.replaceAllUsesWith(product);
    for (Operation *user : llvm::to_vector(product->getUsers()))
      if (auto write = dyn_cast<WriteOp>(user); write && isFreshTarget(write)) {
        gemm.getCMutable().set(viewAs(write.getView(), resultType().getShape()));
        product.getViewMutable().set(write.getView());
        write.erase();
        break;
      }
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*kernel.getBody())))
      if (isOpTriviallyDead(&op))
        op.erase();
    return true;
  }

  void fuseActivation(WriteOp write) {
    SmallVector<ReadOp> reads = llvm::to_vector(kernel.getOps<ReadOp>());
    llvm::stable_sort(reads, [&](ReadOp a, ReadOp b) { return readsResult(a) > readsResult(b); });
    if (reads.empty() || !readsResult(reads[0]) || !isFreshTarget(write))
      return;
    const ArrayRef<int64_t> shape = resultType().getShape();
    if (reads.size() == 1 && isGelu(write.getValue(), reads[0])) {
      if (!isOnlyReader(reads[0]))
        gemm.getPreActivationMutable().assign(gemm.getC());
      gemm.setActivation(Activation::Gelu);
    } else if (reads.size() == 2 && !gemm.getBias() && isOnlyReader(reads[0]) &&
               isLikeResult(reads[1].getView()) &&
               isGeluGradient(write.getValue(), reads[1], reads[0])) {
      gemm.getPreActivationMutable().assign(viewAs(reads[1].getView(), shape));
      gemm.setActivation(Activation::GeluGradient);
    } else {
      return;
    }
    gemm.getCMutable().set(viewAs(write.getView(), shape));
    write.erase();
  }

  GemmOp gemm;
  KernelOp kernel;
};

bool takesEpilogue(GemmOp gemm) {
  const MemRefType result = viewType(gemm.getC());
  const Layout layout = Layout::of(gemm.getC());
  return !gemm.getAccumulate() && result.getRank() == 2 && layout.isDense() && layout.offset == 0 &&
         result.getDimSize(1) % runtime::halvesPerVector == 0 && !result.getElementType().isF64() &&
         result.getElementType() == viewType(gemm.getA()).getElementType() &&
         result.getNumElements() == viewType(exec::bufferOf(gemm.getC())).getNumElements();
}

/// Null unless the product can wait until then. A transfer might overwrite its operands meanwhile.
KernelOp firstReaderOf(GemmOp gemm) {
  for (Operation *op = gemm->getNextNode(); !isa<func::ReturnOp>(op); op = op->getNextNode()) {
    if (llvm::is_contained(exec::buffersOf(op), exec::bufferOf(gemm.getC())))
      return dyn_cast<KernelOp>(op);
    if (isa<exec::StartOp, exec::CallOp, KernelOp>(op))
      break;
  }
  return {};
}

struct FuseEpilogues : impl::FuseEpiloguesBase<FuseEpilogues> {
  void runOnOperation() override {
    if (!exec::targetOf(getOperation()).isGpu())
      return;
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      for (const GemmOp gemm : llvm::to_vector(function.getOps<GemmOp>()))
        if (const KernelOp kernel = takesEpilogue(gemm) ? firstReaderOf(gemm) : nullptr)
          EpilogueFuser(gemm, kernel).run();
      graph::eraseDeadOps(function);
    }
  }
};
} // namespace

} // namespace partita

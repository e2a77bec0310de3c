// Reads the work of kernels and library calls from their views.
#include "Roofline.h"
#include "partita/Target/Operations.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using partita::exec::Layout;

namespace partita {

namespace {
/// A dimension of stride 0 repeats its elements, which are fetched once.
int64_t distinctElements(const Layout &layout) {
  int64_t elements = 1;
  for (auto [size, stride] : llvm::zip(layout.shape, layout.strides))
    elements *= stride == 0 ? 1 : size;
  return elements;
}

double elementBytes(Value view) {
  return static_cast<double>(graph::bytesOf(exec::viewType(view).getElementType()));
}

double bytesIn(Value view) {
  return static_cast<double>(distinctElements(Layout::of(view))) * elementBytes(view);
}

exec::StateOp stateOf(Value view) { return exec::bufferOf(view).getDefiningOp<exec::StateOp>(); }

void addView(Traffic &traffic, Value view, double passes = 1) {
  traffic.add(passes * bytesIn(view), stateOf(view) != nullptr);
}

void addResult(Traffic &traffic, Value view, Value accumulate) {
  addView(traffic, view);
  traffic.overwrites += accumulate ? bytesIn(view) : 0;
}

/// The values of a kernel's body that differ along a row. All others are computed once for it.
DenseSet<Value> valuesAlongRow(exec::KernelOp kernel) {
  const auto moves = [&](ArrayRef<int64_t> strides) {
    return llvm::any_of(strides.drop_front(kernel.getOuter()), [](int64_t by) { return by != 0; });
  };
  DenseSet<Value> along;
  for (Operation &op : *kernel.getBody()) {
    auto index = dyn_cast<exec::IndexOp>(op);
    const bool differs =
        index ? moves(index.getStrides()) : llvm::any_of(op.getOperands(), [&](Value operand) {
          return isa<MemRefType>(operand.getType()) ? moves(Layout::of(operand).strides)
                                                    : along.contains(operand);
        });
    if (differs && !isa<exec::CombineOp>(op))
      along.insert_range(op.getResults());
  }
  return along;
}

/// A kernel makes a pass along its row for each reduction, and one for its writes. It keeps nothing
/// of an element from one pass to the next, so each computes all that it needs again.
DenseMap<Operation *, int> passesOf(exec::KernelOp kernel, const DenseSet<Value> &along) {
  DenseMap<Operation *, int> passes;
  const auto countPass = [&](ArrayRef<Value> results) {
    llvm::SetVector<Operation *> needed;
    const auto need = [&](ValueRange values) {
      for (const Value value : values)
        if (along.contains(value))
          needed.insert(value.getDefiningOp());
    };
    need(results);
    for (size_t next = 0; next < needed.size(); ++next) {
      ++passes[needed[next]];
      need(needed[next]->getOperands());
    }
  };
  for (exec::CombineOp combine : kernel.getOps<exec::CombineOp>()) {
    passes[combine] = 1;
    countPass(combine.getInput());
  }
  SmallVector<Value> written;
  for (const exec::WriteOp write : kernel.getOps<exec::WriteOp>())
    llvm::append_range(written, write->getOperands());
  countPass(written);
  return passes;
}

KernelWork workOf(exec::KernelOp kernel) {
  const auto points = static_cast<double>(ShapedType::getNumElements(kernel.getLoops()));
  const auto rows = static_cast<double>(
      ShapedType::getNumElements(kernel.getLoops().take_front(kernel.getOuter())));
  const DenseMap<Operation *, int> passes = passesOf(kernel, valuesAlongRow(kernel));
  KernelWork work;
  DenseSet<Value> read;
  for (Operation &op : *kernel.getBody()) {
    const double elements = passes.contains(&op) ? points : rows;
    const double times = elements * std::max(passes.lookup(&op), 1);
    TypeSwitch<Operation *>(&op)
        .Case([&](exec::ReadOp load) {
          if (read.insert(load.getView()).second)
            addView(work.traffic, load.getView());
        })
        .Case([&](exec::LookupOp lookup) {
          work.traffic.states += elements * elementBytes(lookup.getView());
        })
        .Case([&](exec::WriteOp write) {
          exec::StateOp state = stateOf(write.getView());
          const auto isSameState = [&](Value view) {
            exec::StateOp other = stateOf(view);
            return other && other.getState() == state.getState();
          };
          if (write.getOffset())
            work.traffic.states += elements * elementBytes(write.getView());
          else if (state && !write.getAccumulate() && llvm::any_of(read, isSameState))
            work.traffic.overwrites += bytesIn(write.getView());
          else
            addResult(work.traffic, write.getView(), write.getAccumulate());
        })
        .Default([&](Operation *) { work.operations += times * operationsOf(&op); });
  }
  return work;
}

/// As a kernel would count them: a tanh, and the polynomials around it.
double epilogueOperationsOf(exec::Activation activation) {
  constexpr double gelu = 20 + 8, slope = 20 + 16;
  return activation == exec::Activation::None   ? 0
         : activation == exec::Activation::Gelu ? gelu
                                                : slope;
}

MatmulWork workOf(exec::GemmOp gemm) {
  const ArrayRef<int64_t> result = exec::viewType(gemm.getC()).getShape();
  MatmulWork work{.operandType = exec::viewType(gemm.getA()).getElementType(),
                  .batch = ShapedType::getNumElements(result.drop_back(2)),
                  .rows = result.drop_back().back(),
                  .columns = result.back(),
                  .inner = exec::viewType(gemm.getA()).getShape().back(),
                  .implementation = gemm.getImplementationAttr(),
                  .epilogueOperations = epilogueOperationsOf(gemm.getActivation())};
  addView(work.traffic, gemm.getA());
  addView(work.traffic, gemm.getB());
  addResult(work.results, gemm.getC(), gemm.getAccumulate());
  if (gemm.getPreActivation())
    addView(work.results, gemm.getPreActivation());
  return work;
}

template <class Op> MatmulWork withViewsOf(Op call, Value result, MatmulWork work) {
  work.operandType = exec::viewType(call->getOperand(0)).getElementType();
  work.implementation = call.getImplementationAttr();
  for (const Value operand : call->getOperands())
    if (isa<MemRefType>(operand.getType()) && operand != call.getWorkspace())
      addView(operand == result ? work.results : work.traffic, operand);
  return work;
}

MatmulWork workOf(exec::ConvolutionOp convolution) {
  const ArrayRef<int64_t> filter = exec::viewType(convolution.getFilter()).getShape();
  return withViewsOf(convolution,
                     convolution->getOperand(static_cast<unsigned>(convolution.getComputes())),
                     matmulOf(convolution.getComputes(), convolution.getWindow(),
                              exec::viewType(convolution.getInput()).getDimSize(0), filter[0],
                              filter[2], filter[1]));
}

/// Under expert parallelism, a rank's groups get only its share of the rows that it sees.
template <class Op> MatmulWork groupedWorkOf(Op op) {
  const ArrayRef<int64_t> a = exec::viewType(op.getA()).getShape();
  const int64_t ranks = dist::axisSize(op->template getParentOfType<ModuleOp>(), dist::expertAxis);
  constexpr bool isGradient = std::is_same_v<Op, exec::GroupedGemmGradientOp>;
  return withViewsOf(op, isGradient ? op.getB() : op.getC(),
                     groupedMatmulOf(isGradient, llvm::divideCeilSigned(a[0], ranks),
                                     exec::viewType(op.getB()).getDimSize(0),
                                     exec::viewType(op.getC()).getDimSize(1), a[1]));
}

KernelWork workOf(exec::PoolOp pool) {
  KernelWork work;
  for (const Value view : pool->getOperands())
    addView(work.traffic, view);
  return work;
}

AttentionWork workOf(exec::AttentionOp attention) {
  const MemRefType query = exec::viewType(attention.getView("query"));
  AttentionWork work{.operandType = query.getElementType(),
                     .rows = ShapedType::getNumElements(query.getShape().drop_back(2)),
                     .keys = query.getShape().drop_back().back(),
                     .headDim = query.getShape().back(),
                     .valueHeadDim = exec::viewType(attention.getView("value")).getShape().back(),
                     .sequenceLength = attention.getPositionCount(),
                     .isCausal = attention.getView("keyEnd") != nullptr,
                     .isGradient = attention.isGradient(),
                     .hasDropout = attention.getDropout().isNonZero(),
                     .implementation = attention.getImplementationAttr()};
  work.limitTo(attention.getBandAttr(), attention);
  for (const Value view : attention.getViews())
    addView(work.traffic, view);
  return work;
}

/// Each update reads and writes a row of the target. A target that is no sum is cleared first.
KernelWork workOf(exec::ScatterOp scatter) {
  KernelWork work;
  addView(work.traffic, scatter.getUpdates(), 3);
  addView(work.traffic, scatter.getTarget(), scatter.getAccumulate() ? 0 : 1);
  return work;
}

/// One pass finds the peak, and a second casts.
KernelWork workOf(exec::CastFp8Op cast) {
  KernelWork work{.operations =
                      operationsPerFp8Cast *
                      static_cast<double>(exec::viewType(cast.getSource()).getNumElements())};
  addView(work.traffic, cast.getSource(), 2);
  for (const Value target : {cast.getPlain(), cast.getTransposed()})
    if (target)
      addView(work.traffic, target);
  return work;
}

KernelWork workOf(exec::ScanOp scan) {
  KernelWork work{.operations =
                      static_cast<double>(exec::viewType(scan.getSource()).getNumElements())};
  addView(work.traffic, scan.getSource(), 2);
  return work;
}
} // namespace

std::optional<Work> execWorkOf(Operation *op) {
  return TypeSwitch<Operation *, std::optional<Work>>(op)
      .Case<exec::KernelOp, exec::GemmOp, exec::AttentionOp, exec::ScatterOp, exec::ScanOp,
            exec::ConvolutionOp, exec::PoolOp, exec::CastFp8Op>(
          [&](auto typed) { return workOf(typed); })
      .Case<exec::GroupedGemmOp, exec::GroupedGemmGradientOp>(
          [&](auto typed) { return groupedWorkOf(typed); })
      .Default([](Operation *) { return std::nullopt; });
}

double execSeconds(Operation *op, const Device &device) {
  const std::optional<Work> work = execWorkOf(op);
  return work ? std::visit([&](const auto &typed) { return secondsOf(typed, device); }, *work) : 0;
}

} // namespace partita

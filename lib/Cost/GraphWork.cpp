// Estimates a block before its kernels are formed. As in form-kernels, a light op joins the kernel
// of its first user, and only what crosses between kernels is traffic.
#include "Roofline.h"
#include "dialects/Graph/MatmulFactors.h"
#include "partita/Target/Bands.h"
#include "partita/Target/Forecast.h"
#include "partita/Target/Operations.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
/// The value whose elements a view shows, and how many bytes of it are seen.
std::pair<Value, int64_t> originOf(Value value) {
  int64_t bytes = bytesOf(value.getType());
  while (value.getDefiningOp() && isView(value.getDefiningOp())) {
    value = value.getDefiningOp()->getOperand(0);
    bytes = std::min(bytes, bytesOf(value.getType()));
  }
  return {value, bytes};
}

/// Constants and sequences are computed where they are used.
bool isGenerated(Operation *op) { return isa_and_present<arith::ConstantOp, IotaOp>(op); }

void addRead(Traffic &traffic, Value value) {
  const auto [origin, bytes] = originOf(value);
  if (!isGenerated(origin.getDefiningOp()))
    traffic.add(static_cast<double>(bytes), origin.getDefiningOp<LoadOp>() != nullptr);
}

/// Whether the op is a library call that adds straight onto an accumulator.
bool accumulates(Operation *op) {
  return isa_and_present<ContractOp, ScatterOp, GroupedContractGradientOp>(op) && op->hasOneUse() &&
         isa<AccumulateOp>(*op->user_begin());
}

void addOperands(Traffic &traffic, Operation *call) {
  for (const Value operand : call->getOperands())
    addRead(traffic, operand);
}

void addResults(Traffic &traffic, Operation *call) {
  const bool adds = accumulates(call);
  for (const Type type : call->getResultTypes())
    traffic.add(static_cast<double>(bytesOf(type)) * (adds ? 2 : 1), adds);
}

Traffic trafficOf(Operation *call) {
  Traffic traffic;
  addOperands(traffic, call);
  addResults(traffic, call);
  return traffic;
}

MatmulWork sizesOfMatmul(Operation *op) {
  const auto along = [&](StringRef letters) { return sizeAlong(op, letters); };
  if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
    const ConvolutionFactors factors(convolution);
    return matmulOf(convolution.getComputes(), convolution.getWindow(), along(factors.batch),
                    along(factors.groups), along(factors.inputChannels),
                    along(factors.outputChannels));
  }
  if (!isa<ContractOp>(op)) {
    const GroupedFactors factors(op);
    const int64_t ranks = dist::axisSize(op->getParentOfType<ModuleOp>(), dist::expertAxis);
    return groupedMatmulOf(
        isa<GroupedContractGradientOp>(op), llvm::divideCeilSigned(along(factors.rows), ranks),
        along(factors.batch + factors.group), along(factors.columns), along(factors.summed));
  }
  const Equation &equation = equationOf(op);
  const StringRef lhs = equation.operands[0], rhs = equation.operands[1];
  return {.batch = along(common(common(lhs, rhs), equation.results[0])),
          .rows = along(without(lhs, rhs)),
          .columns = along(without(rhs, lhs)),
          .inner = along(without(lhs, equation.results[0]))};
}

template <class Op> AttentionWork attentionOf(Op op) {
  const AttentionFactors factors(equationOf(op));
  AttentionWork work{trafficOf(op),
                     elementTypeOf(op.getQuery()),
                     sizeAlong(op, factors.batch + factors.rows),
                     sizeAlong(op, factors.keys),
                     sizeAlong(op, factors.headDim),
                     sizeAlong(op, factors.valueHeadDim)};
  work.sequenceLength = sequenceLengthOf(op);
  work.isCausal = op.getKeyEnd() != nullptr;
  work.limitTo(ScoreModifiers(op).band, op);
  work.isGradient = isa<AttentionGradientOp>(op.getOperation());
  work.hasDropout = op.getDraws() != nullptr;
  work.implementation = forecastImplementation(op);
  return work;
}

bool isLight(Operation *op) {
  if (isa<AccumulateOp>(op))
    return !accumulates(op->getOperand(0).getDefiningOp());
  return isElementwise(op) || isa<ReduceOp, GatherOp, ConcatOp, RandomOp, StoreOp, UpdateOp,
                                  SoftmaxOp, NormOp, CrossEntropyOp, exec::CopyOp>(op);
}

class BlockEstimate {
public:
  explicit BlockEstimate(const Device &device) : device(device) {}

  double secondsOf(Block &block) {
    double seconds = 0;
    for (Operation &op : llvm::reverse(block)) {
      if (isView(&op))
        continue;
      if (isLight(&op)) {
        fuse(&op);
        continue;
      }
      seconds += callSeconds(&op) + castSeconds(&op);
      for (const Value operand : op.getOperands())
        noteUse(operand, outside);
    }
    for (Kernel &kernel : kernels) {
      for (const Value input : llvm::make_second_range(kernel.inputs))
        addRead(kernel.work.traffic, input);
      seconds += partita::secondsOf(kernel.work, device);
    }
    return seconds;
  }

private:
  static constexpr size_t outside = -1;

  struct Kernel {
    int64_t points = 0;
    KernelWork work;
    /// By origin, the view that is read of each value from elsewhere.
    llvm::MapVector<Value, Value> inputs;
  };
  struct Uses {
    size_t first;
    bool areApart = false;
  };

  double callSeconds(Operation *op) const {
    if (isMatmul(op)) {
      MatmulWork work = sizesOfMatmul(op);
      addOperands(work.traffic, op);
      addResults(work.results, op);
      work.operandType = forecastOperandType(op);
      work.implementation = forecastImplementation(op);
      return partita::secondsOf(work, device);
    }
    if (auto attention = dyn_cast<AttentionOp>(op))
      return partita::secondsOf(attentionOf(attention), device);
    if (auto gradient = dyn_cast<AttentionGradientOp>(op))
      return partita::secondsOf(attentionOf(gradient), device);
    if (!isa<ScatterOp, ScanOp, PoolOp, PoolGradientOp>(op))
      return 0;
    // Adding to an accumulator touches only the rows that are updated.
    const Traffic updates{0, 3 * static_cast<double>(bytesOf(op->getOperand(0).getType()))};
    return partita::secondsOf(KernelWork{accumulates(op) ? updates : trafficOf(op)}, device);
  }

  /// The matmuls of a block share the cast of an operand, which reads it twice and writes half.
  double castSeconds(Operation *op) {
    double seconds = 0;
    for (const Value operand : op->getOperands())
      if (exec::attr::fp8(op) && castToFp8.insert(operand).second)
        seconds += partita::secondsOf(
            KernelWork{{2.5 * static_cast<double>(originOf(operand).second)}}, device);
    return seconds;
  }

  /// Uses are seen last to first.
  void noteUse(Value value, size_t kernel) {
    Uses &known = uses.try_emplace(originOf(value).first, Uses{kernel}).first->second;
    known = {kernel, known.areApart || known.first != kernel};
  }

  size_t kernelFor(Operation *op, int64_t points) {
    const auto found = op->getNumResults() ? uses.find(op->getResult(0)) : uses.end();
    if (found != uses.end() && found->second.first != outside)
      return found->second.first;
    // Stores of one shape share a pass, as those of an optimizer do.
    if (!isa<StoreOp>(op) || kernels.empty() || kernels.back().points != points)
      kernels.push_back({points});
    return kernels.size() - 1;
  }

  void fuse(Operation *op) {
    const bool walksOperand = op->getNumResults() != 1 || isa<ReduceOp>(op);
    auto type =
        dyn_cast<RankedTensorType>((walksOperand ? op->getOperand(0) : op->getResult(0)).getType());
    const int64_t points = type ? type.getNumElements() : 1;
    const size_t index = kernelFor(op, points);
    Kernel &kernel = kernels[index];
    kernel.work.operations += static_cast<double>(points) * operationsOf(op);
    if (op->getNumResults() == 0)
      kernel.work.traffic.states +=
          static_cast<double>(bytesOf(type)) * (isa<AccumulateOp>(op) ? 2 : 1);
    for (const Value result : op->getResults()) {
      kernel.inputs.erase(result);
      if (const auto found = uses.find(result);
          found != uses.end() && (found->second.areApart || found->second.first != index))
        kernel.work.traffic.temporaries += static_cast<double>(bytesOf(result.getType()));
    }
    // A gather reads as much of its table as it gives.
    const bool gathers = isa<GatherOp>(op);
    if (gathers)
      kernel.work.traffic.states += static_cast<double>(bytesOf(type));
    for (const Value operand : op->getOperands().drop_front(gathers)) {
      kernel.inputs.try_emplace(originOf(operand).first, operand);
      noteUse(operand, index);
    }
    if (gathers)
      noteUse(op->getOperand(0), outside);
  }

  const Device &device;
  std::vector<Kernel> kernels;
  DenseMap<Value, Uses> uses;
  DenseSet<Value> castToFp8;
};
} // namespace

double graphSeconds(Block &block, const Device &device) {
  return BlockEstimate(device).secondsOf(block);
}

} // namespace partita

// Evaluates each member of a kernel at one point of its loop nest.
#include "Scalarize.h"

#include "dialects/Exec/Walks.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

#include <map>

using namespace mlir;
using namespace partita::graph;
using partita::exec::Layout;

namespace partita {

namespace {
/// start + step * the counter of a loop
struct Coordinate {
  unsigned loop = 0;
  int64_t step = 0, start = 0;
  auto operator<=>(const Coordinate &) const = default;
};

/// An element of a tensor.
using Point = std::vector<Coordinate>;

Point pointOf(const LoopMap &loops) {
  Point point;
  for (const unsigned loop : loops)
    point.push_back({loop, 1});
  return point;
}

/// The element of a view's operand that the view shows at `point`.
Point behind(Operation *view, const Point &point) {
  const Equation &equation = equationOf(view);
  const std::string &result = equation.results[0];
  Point source;
  for (const char name : equation.operands[0]) {
    if (has(result, name)) {
      source.push_back(point[result.find(name)]);
      continue;
    }
    auto slice = cast<SliceOp>(view);
    const size_t own = result.find_first_not_of(equation.operands[0]);
    const Coordinate at = own == std::string::npos ? Coordinate() : point[own];
    const auto step = static_cast<int64_t>(slice.getStep());
    source.push_back(
        {at.loop, at.step * step, at.start * step + static_cast<int64_t>(slice.getStart())});
  }
  return source;
}

class KernelBuilder {
public:
  KernelBuilder(const Step &step, const InlinedValues &inlined, Buffers &buffers, Builder &outside)
      : step(step), inlined(inlined), buffers(buffers), outside(outside), b(outside) {}

  void build() {
    const OpBuilder::InsertionGuard guard(outside);
    auto kernel = outside.create<exec::KernelOp>(step.loops, step.outer.value_or(0));
    outside.setInsertionPoint(kernel);
    b.setInsertionPointToEnd(&kernel.getRegion().emplaceBlock());
    for (const auto &[op, loops] : llvm::reverse(step.members)) {
      b.setLoc(op->getLoc());
      if (op->getNumResults() > 0)
        members[op->getResult(0)] = compute(op, loops);
      else
        stored[op] = at(op->getOperand(0), pointOf(loops));
    }
    for (const auto &[op, loops] : llvm::reverse(step.members))
      write(op, pointOf(loops));
    if (!step.outer)
      kernel.setOuter(outerLoopsOf(kernel));
  }

private:
  /// Strides over a tensor's dimensions, as strides over the loops.
  [[nodiscard]] Layout alongLoops(const Layout &layout, const Point &point) const {
    Layout walked{step.loops, Shape(step.loops.size(), 0), layout.offset};
    for (auto [stride, coordinate] : llvm::zip(layout.strides, point)) {
      walked.offset += stride * coordinate.start;
      if (coordinate.step != 0)
        walked.strides[coordinate.loop] += stride * coordinate.step;
    }
    return walked;
  }

  Value viewAt(const Buffers::Place &place, const Point &point) {
    return buffers.view(place.buffer, alongLoops(place.layout, point));
  }

  Value at(Value tensor, const Point &point) {
    if (const Value member = members.lookup(locate(tensor).root))
      return member;
    const auto key = std::pair(tensor.getAsOpaquePointer(), point);
    if (!known.contains(key)) {
      const Value scalar = inlined.contains(tensor)
                               ? computeAt(tensor.getDefiningOp(), point)
                               : b.create<exec::ReadOp>(elementTypeOf(tensor),
                                                        viewAt(buffers.placeOf(tensor), point));
      known[key] = scalar;
    }
    return known.at(key);
  }

  Value computeElementwise(Operation *op, const Point &point) {
    const auto operands =
        llvm::map_to_vector(op->getOperands(), [&](Value operand) { return at(operand, point); });
    if (isa<exec::CopyOp>(op))
      return operands[0];
    Operation *scalar = mlir::clone(b, op, elementTypeOf(op->getResult(0)), operands);
    scalar->setDiscardableAttrs(ArrayRef<NamedAttribute>());
    return scalar->getResult(0);
  }

  Value computeAt(Operation *op, const Point &point) {
    if (isView(op))
      return at(op->getOperand(0), behind(op, point));
    if (auto constant = dyn_cast<arith::ConstantOp>(op))
      return b.create<arith::ConstantOp>(
          cast<DenseElementsAttr>(constant.getValue()).getSplatValue<TypedAttr>());
    if (auto coordinate = dyn_cast<dist::CoordinateOp>(op))
      return outside.create<exec::CoordinateOp>(coordinate.getAxis());
    if (auto number = dyn_cast<PerInstanceOp>(op))
      return outside.create<exec::PerInstanceOp>(number.getValues());
    auto sequence = dyn_cast<SequenceOp>(op);
    if (!sequence)
      return computeElementwise(op, point);
    const Layout walked = alongLoops({{}, Shape(sequence.getStrides())}, point);
    const Value start = b.createOrFold<arith::AddIOp>(
        at(sequence.getOffset(), {}),
        b.create<arith::ConstantOp>(b.getI64IntegerAttr(walked.offset)));
    const Value counter =
        b.createOrFold<arith::AddIOp>(b.create<exec::IndexOp>(walked.strides), start);
    return isa<RandomOp>(op) ? b.create<exec::UniformOp>(counter) : counter;
  }

  Value computeGather(GatherOp gather, const LoopMap &loops) {
    const Equation &equation = equationOf(gather);
    const std::string &result = equation.results[0];
    Point row;
    for (const char name : equation.operands[0])
      row.push_back(has(result, name) ? Coordinate{loops[result.find(name)], 1} : Coordinate());
    const size_t indexed = equation.operands[0].find_first_not_of(result);
    const Buffers::Place table = buffers.placeOf(gather.getTable());
    return b.create<exec::LookupOp>(elementTypeOf(gather), viewAt(table, row),
                                    at(gather.getIndices(), pointOf(step.operandLoops(gather, 1))),
                                    table.layout.strides[indexed], table.layout.shape[indexed]);
  }

  Value compute(Operation *op, const LoopMap &loops) {
    if (auto gather = dyn_cast<GatherOp>(op))
      return computeGather(gather, loops);
    if (auto reduce = dyn_cast<ReduceOp>(op))
      return b.create<exec::CombineOp>(reduce.getCombiner(),
                                       at(reduce.getInput(), pointOf(step.operandLoops(op, 0))));
    return computeAt(op, pointOf(loops));
  }

  [[nodiscard]] bool escapes(Value value) const {
    return llvm::any_of(value.getUsers(), [&](Operation *user) {
      return isView(user) ? escapes(user->getResult(0)) : !step.members.contains(user);
    });
  }

  /// The view walks the cache's first row and position, and the indices move it on from there.
  void writeUpdate(UpdateOp update, Point point) {
    const Buffers::Place cache = buffers.placeOfAccess(update);
    const Point token{point[0], point[1]};
    const auto number = [&](int64_t value) -> Value {
      return b.create<arith::ConstantOp>(b.getI64IntegerAttr(value));
    };
    const auto moved = [&](Value index, size_t dimension) -> Value {
      return b.create<arith::MulIOp>(at(index, token), number(cache.layout.strides[dimension]));
    };
    // The positions of one row span less than its stride, so a negative row keeps its sign.
    Value offset = moved(update.getRows(), 1);
    point[1] = {};
    if (update.getPositions()) {
      offset = b.create<arith::AddIOp>(offset, moved(update.getPositions(), point.size() - 1));
      point.insert(point.end() - 1, Coordinate());
    }
    b.create<exec::WriteOp>(stored.at(update), viewAt(cache, point), Value(), offset);
  }

  void write(Operation *op, const Point &point) {
    if (auto update = dyn_cast<UpdateOp>(op)) {
      writeUpdate(update, point);
    } else if (op->getNumResults() == 0) {
      const Buffers::Place place = buffers.placeOfAccess(op);
      const Value adds =
          isa<AccumulateOp>(op) ? outside.create<exec::AccumulatingOp>(place.buffer) : Value();
      b.create<exec::WriteOp>(stored.at(op), viewAt(place, point), adds);
    } else if (const Value result = op->getResult(0); escapes(result)) {
      b.create<exec::WriteOp>(members.at(result), viewAt(buffers.placeOf(result), point), Value());
    }
  }

  /// Without reductions, a row is the longest run of inner loops that every access walks evenly.
  static unsigned outerLoopsOf(exec::KernelOp kernel) {
    SmallVector<Layout> walks;
    for (Operation &op : *kernel.getBody())
      if (const std::optional<Layout> walk = exec::walkOf(&op))
        walks.push_back(*walk);
    unsigned outer = 0;
    while (llvm::any_of(walks, [&](const Layout &walk) {
      return walk.part(outer, walk.shape.size() - outer).collapsed().shape.size() > 1;
    }))
      ++outer;
    return outer;
  }

  const Step &step;
  const InlinedValues &inlined;
  Buffers &buffers;
  Builder &outside;
  Builder b;
  DenseMap<Value, Value> members;
  DenseMap<Operation *, Value> stored;
  std::map<std::pair<const void *, Point>, Value> known;
};
} // namespace

void buildKernel(const Step &step, const InlinedValues &inlined, Buffers &buffers,
                 Builder &builder) {
  KernelBuilder(step, inlined, buffers, builder).build();
}

} // namespace partita

// Walks a function backwards, and puts each op into the kernel of its first user where it can.
#include "Fusion.h"

#include "llvm/ADT/SetOperations.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

namespace {
LoopMap firstLoops(unsigned count) { return llvm::to_vector<6>(llvm::seq(count)); }

LoopMap pickLoops(StringRef wanted, StringRef letters, const LoopMap &loops) {
  return llvm::map_to_vector<6>(wanted, [&](char name) { return loops[letters.find(name)]; });
}

/// The tensor that a fusible op gives or stores.
Value subjectOf(Operation *op) {
  return op->getNumResults() ? op->getResult(0) : op->getOperand(0);
}

Attribute stateName(Operation *access) { return cast<StateAccessOp>(access).getStateAttr(); }

/// Calls `visit` for each use of the value, or of a view of it, by an op that is no view.
void forEachRealUse(Value value, function_ref<void(OpOperand &)> visit) {
  for (OpOperand &use : value.getUses()) {
    if (isView(use.getOwner()))
      forEachRealUse(use.getOwner()->getResult(0), visit);
    else
      visit(use);
  }
}

/// Whether the state is done being read by the time that `producer` has run.
bool isFreeFor(Operation *producer, StoreOp store) {
  bool isFree = true;
  for (LoadOp load : store->getBlock()->getOps<LoadOp>())
    if (load.getStateAttr() == store.getStateAttr())
      forEachRealUse(load,
                     [&](OpOperand &use) { isFree &= use.getOwner()->isBeforeInBlock(producer); });
  return isFree;
}

/// What a kernel takes from outside. Nothing unless it only maps elements to new tensors.
DenseSet<Value> inputsOfMap(const Step &step, const InlinedValues &inlined) {
  DenseSet<Value> inputs;
  for (Operation *member : llvm::make_first_range(step.members)) {
    if (step.outer || isa<StateAccessOp, GatherOp>(member))
      return {};
    for (const Value operand : member->getOperands())
      if (!inlined.contains(operand) && !step.members.contains(operand.getDefiningOp()))
        inputs.insert(operand);
  }
  return inputs;
}

/// A kernel moves up past calls into the one before it, if that reads all that it does. So the two
/// gradients of a gate take one pass.
void joinSiblings(std::vector<Step> &steps, const InlinedValues &inlined) {
  Step *earlier = nullptr;
  for (Step &step : steps) {
    if (step.call)
      continue;
    const DenseSet<Value> inputs = inputsOfMap(step, inlined);
    if (earlier && earlier->loops == step.loops && !inputs.empty() &&
        llvm::set_is_subset(inputs, inputsOfMap(*earlier, inlined))) {
      for (auto &member : earlier->members)
        step.members.insert(member);
      earlier->members = std::exchange(step.members, {});
    } else {
      earlier = &step;
    }
  }
  std::erase_if(steps, [](const Step &step) { return !step.call && step.members.empty(); });
}

class Fuser {
public:
  Fuser(const InlinedValues &inlined, const DirectWrites &direct)
      : inlined(inlined), direct(direct) {}

  std::vector<Step> run(func::FuncOp function) {
    const DenseSet<Operation *> replaced(llvm::from_range, llvm::make_second_range(direct));
    for (Operation &op : llvm::reverse(function.front().without_terminator())) {
      if (isView(&op) || isa<LoadOp, arith::ConstantOp>(op) || replaced.contains(&op) ||
          (op.getNumResults() == 1 && inlined.contains(op.getResult(0))))
        continue;
      if (isFusible(&op))
        place(&op);
      else
        addCall(&op);
    }
    std::ranges::reverse(steps);
    return std::move(steps);
  }

private:
  void addCall(Operation *op) {
    stepOf[op] = nextCall = steps.size();
    nextRingStep = isa<dist::RotateOp>(op) ? steps.size() : nextRingStep;
    for (const Value result : op->getResults())
      if (Operation *write = direct.lookup(result)) {
        nextWrite[stateName(write)] = write;
        stepOf[write] = steps.size();
      }
    steps.push_back({op});
  }

  void addKernel(Operation *op) {
    steps.push_back({nullptr, Shape(shapeOf(subjectOf(op)))});
    [[maybe_unused]] const bool joined =
        join(op, steps.size() - 1, firstLoops(rankOf(subjectOf(op))));
    assert(joined && "an empty kernel takes any op");
  }

  /// The loops in which a member sees the value behind one of its operands, if it sees each element
  /// at a fixed place of the nest.
  static std::optional<LoopMap> loopsSeenBy(const Step &step, OpOperand &use) {
    if (isa<GatherOp>(use.getOwner()) && use.getOperandNumber() == 0)
      return std::nullopt;
    LoopMap loops = step.operandLoops(use.getOwner(), use.getOperandNumber());
    for (Operation *view = use.get().getDefiningOp(); view && isView(view);
         view = view->getOperand(0).getDefiningOp()) {
      if (!isa<BroadcastOp>(view))
        return std::nullopt;
      const Equation &equation = equationOf(view);
      loops = pickLoops(equation.operands[0], equation.results[0], loops);
    }
    return loops;
  }

  void place(Operation *op) {
    SmallVector<OpOperand *> uses;
    for (const Value result : op->getResults())
      forEachRealUse(result, [&](OpOperand &use) {
        if (stepOf.contains(use.getOwner()))
          uses.push_back(&use);
      });
    std::optional<size_t> first;
    for (OpOperand *use : uses)
      first = std::max(first.value_or(0), stepOf.at(use->getOwner()));
    // A lookup that waited for a later kernel would keep its whole table alive until then.
    const bool mayWait =
        !isa<GatherOp>(op) || locate(op->getOperand(0)).root.getDefiningOp<LoadOp>();
    if (first && *first >= nextRingStep && (mayWait || first == steps.size() - 1) &&
        joinUser(op, *first, uses))
      return;
    if (first == steps.size() - 1 || !joinNeighbour(op))
      addKernel(op);
  }

  /// A kernel that gathered the reductions of a chain of calls would keep all their operands alive.
  [[nodiscard]] bool reducesAfterNextCall(size_t index) const {
    Operation *call = index < nextCall ? steps[nextCall].call : nullptr;
    return call &&
           llvm::any_of(llvm::make_first_range(steps[index].members), [&](Operation *member) {
             return isa<ReduceOp>(member) && call->isBeforeInBlock(member);
           });
  }

  bool joinUser(Operation *op, size_t index, ArrayRef<OpOperand *> uses) {
    if (steps[index].call || (isa<ReduceOp>(op) && reducesAfterNextCall(index)))
      return false;
    SmallVector<std::optional<LoopMap>> seen;
    for (OpOperand *use : uses)
      if (stepOf.at(use->getOwner()) == index)
        seen.push_back(loopsSeenBy(steps[index], *use));
    const std::optional<LoopMap> &loops = seen.front();
    return loops && llvm::all_equal(seen) && join(op, index, *loops);
  }

  /// Elementwise work of one shape shares a pass over memory, as the stores of an optimizer do.
  bool joinNeighbour(Operation *op) {
    if (steps.empty() || isa<AccumulateOp, ReduceOp>(op))
      return false;
    const Step &last = steps.back();
    // Any other kernel might read the cache.
    if (isa<UpdateOp>(op) && (last.call || !isa<UpdateOp>(last.members.front().first)))
      return false;
    return !last.call && !last.outer && ArrayRef(last.loops) == shapeOf(subjectOf(op)) &&
           join(op, steps.size() - 1, firstLoops(last.loops.size()));
  }

  /// Fits the nest to an op whose result runs over `loops`: all of them, or just those of a row.
  static bool fit(Step &step, Operation *op, const LoopMap &loops) {
    const bool coversAll = loops.size() == step.loops.size();
    auto reduce = dyn_cast<ReduceOp>(op);
    if (coversAll && !reduce)
      return true;
    if (!llvm::all_of(loops, [&](unsigned loop) { return loop < loops.size(); }) ||
        step.outer.value_or(loops.size()) != loops.size() ||
        (loops.empty() && !coversAll && !step.outer))
      return false;
    if (reduce) {
      const Equation &equation = equationOf(op);
      const std::string reduced = without(equation.operands[0], equation.results[0]);
      const Shape sizes = sizesOf(reduced, equation.operands[0], shapeOf(reduce.getInput()));
      // A reduction across rows in memory needs a loop order of its own.
      if (coversAll && !step.outer)
        step.loops.append(sizes);
      else if (!StringRef(equation.operands[0]).ends_with(reduced) ||
               ArrayRef(step.loops).drop_front(loops.size()) != ArrayRef(sizes))
        return false;
    }
    step.outer = loops.size();
    return true;
  }

  /// A state must be read before it is overwritten, or in the same kernel at the same element.
  bool readsInTime(Operation *op, size_t index, const LoopMap &loops) const {
    return llvm::all_of(op->getOperands(), [&](Value operand) {
      auto load = locate(operand).root.getDefiningOp<LoadOp>();
      Operation *write = load ? nextWrite.lookup(load.getStateAttr()) : nullptr;
      if (!write || stepOf.at(write) != index)
        return !write || stepOf.at(write) < index;
      return operand == load.getResult() && !isa<GatherOp, ReduceOp>(op) &&
             steps[index].members.lookup(write) == loops;
    });
  }

  bool join(Operation *op, size_t index, const LoopMap &loops) {
    if (!readsInTime(op, index, loops) || !fit(steps[index], op, loops))
      return false;
    steps[index].members[op] = loops;
    stepOf[op] = index;
    if (isa<StoreOp>(op))
      nextWrite[stateName(op)] = op;
    return true;
  }

  const InlinedValues &inlined;
  const DirectWrites &direct;
  /// Last first.
  std::vector<Step> steps;
  DenseMap<Operation *, size_t> stepOf;
  DenseMap<Attribute, Operation *> nextWrite;
  /// Work that waited past the steps of a ring would keep what each of them computed alive.
  size_t nextRingStep = 0;
  size_t nextCall = 0;
};
} // namespace

LoopMap Step::operandLoops(Operation *member, unsigned operand) const {
  LoopMap own = members.lookup(member);
  if (isa<UpdateOp>(member) && operand > 0)
    return {own[0], own[1]};
  if (!isa<StructuredOp>(member))
    return isa<SequenceOp>(member) ? LoopMap() : own;
  const Equation &equation = equationOf(member);
  if (isa<ReduceOp>(member))
    llvm::append_range(own, llvm::seq<unsigned>(own.size(), loops.size()));
  const std::string letters =
      equation.results[0] + without(equation.operands[operand], equation.results[0]);
  return pickLoops(equation.operands[operand], letters, own);
}

DirectWrites findDirectWrites(func::FuncOp function) {
  DenseSet<Value> returned;
  for (const Value result : function.front().getTerminator()->getOperands())
    returned.insert(locate(result).root);
  DirectWrites direct;
  for (Operation &op : function.getOps()) {
    if (auto sum = dyn_cast<AccumulateOp>(op)) {
      if (isa_and_present<ContractOp, ScatterOp, GroupedContractGradientOp>(
              sum.getValue().getDefiningOp()) &&
          sum.getValue().hasOneUse())
        direct[sum.getValue()] = sum;
    } else if (auto store = dyn_cast<StoreOp>(op)) {
      const auto [root, layout] = locate(store.getValue());
      Operation *producer = root.getDefiningOp();
      const bool isWhole = bytesOf(root.getType()) == bytesOf(store.getValue().getType());
      // A gather of padded pieces may run past the state's end, since its slot grows to hold that.
      if (isa_and_present<CallOp, ContractOp, dist::AllGatherOp, dist::AllReduceOp,
                          dist::FromHostOp>(producer) &&
          layout.isDense() && layout.offset == 0 && (isWhole || isa<dist::AllGatherOp>(producer)) &&
          !returned.contains(root) && isFreeFor(producer, store))
        direct.try_emplace(root, store);
    }
  }
  return direct;
}

std::vector<Step> fuse(func::FuncOp function, const InlinedValues &inlined,
                       const DirectWrites &direct) {
  std::vector<Step> steps = Fuser(inlined, direct).run(function);
  joinSiblings(steps, inlined);
  return steps;
}

} // namespace partita

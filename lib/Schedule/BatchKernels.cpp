// Finds runs of calls that each launch one flat kernel on states, and that need no order.
#include "dialects/Exec/Walks.h"
#include "partita/Schedule/Passes.h"

using namespace mlir;

namespace partita {

#define GEN_PASS_DEF_BATCHKERNELS
#include "partita/Schedule/Passes.h.inc"

namespace {
enum class Form : uint8_t { Other, Elementwise, Sum };

bool writesEachElement(exec::WriteOp write) {
  return exec::moves(exec::Layout::of(write.getView()));
}

Form formOf(func::FuncOp function) {
  exec::KernelOp kernel = exec::onlyKernelOf(function);
  if (!kernel || kernel.getOuter() != 0 || function.getNumArguments() > 0 ||
      !function->getDiscardableAttrDictionary().empty() ||
      !function.getOps<exec::AllocOp>().empty())
    return Form::Other;
  auto combines = kernel.getOps<exec::CombineOp>();
  if (combines.empty())
    return llvm::all_of(kernel.getOps<exec::WriteOp>(), writesEachElement) ? Form::Elementwise
                                                                           : Form::Other;
  exec::CombineOp sum = *combines.begin();
  return llvm::hasSingleElement(combines) && sum.getCombiner() == graph::Combiner::Add &&
                 sum.getType().isF32() &&
                 llvm::none_of(kernel.getOps<exec::WriteOp>(), writesEachElement)
             ? Form::Sum
             : Form::Other;
}

/// The members of states that some calls read and write.
struct Footprint {
  using Member = std::pair<Operation *, int64_t>;
  DenseSet<Member> reads, writes;

  Footprint() = default;
  Footprint(exec::CallOp call, const SymbolTable &symbols) {
    for (Operation &op :
         *exec::onlyKernelOf(symbols.lookup<func::FuncOp>(call.getCallee())).getBody())
      for (const Value buffer : exec::buffersOf(&op))
        if (auto use = buffer.getDefiningOp<exec::StateOp>()) {
          auto state = symbols.lookup<graph::StateOp>(use.getState());
          (isa<exec::WriteOp>(op) ? writes : reads)
              .insert({state, state.getMemberFor(static_cast<int64_t>(call.getInstance()),
                                                 use.getMember())});
        }
  }

  /// The sums of a batch are written one after the other, so they may go to one place.
  [[nodiscard]] bool conflictsWith(const Footprint &next, Form form) const {
    const auto meet = [](const DenseSet<Member> &few, const DenseSet<Member> &many) {
      return llvm::any_of(few, [&](const Member &member) { return many.contains(member); });
    };
    return meet(next.reads, writes) || meet(next.writes, reads) ||
           (form != Form::Sum && meet(next.writes, writes));
  }
};

struct BatchKernels : impl::BatchKernelsBase<BatchKernels> {
  void runOnOperation() override {
    if (!exec::targetOf(getOperation()).isGpu())
      return;
    const SymbolTable symbols(getOperation());
    int64_t batch = 0;
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      Form open = Form::Other;
      Footprint all;
      for (Operation &op : function.getOps()) {
        auto call = dyn_cast<exec::CallOp>(op);
        const Form form =
            call ? formOf(symbols.lookup<func::FuncOp>(call.getCallee())) : Form::Other;
        if (form != Form::Other) {
          const Footprint own(call, symbols);
          if (form != open || all.conflictsWith(own, form)) {
            ++batch;
            all = {};
          }
          all.reads.insert_range(own.reads);
          all.writes.insert_range(own.writes);
          call.setBatch(batch);
        }
        open = form;
      }
    }
  }
};
} // namespace

} // namespace partita

// Finds how often each function runs, and then adds up the work of its ops.
#include "partita/Cost/Inventory.h"

#include "Roofline.h"
#include "dialects/Dist/Dist.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace partita {

namespace {
using RunCounts = llvm::MapVector<func::FuncOp, double>;

void countRuns(func::FuncOp function, double runs, const SymbolTable &symbols, RunCounts &counts) {
  runs *= dist::shareOf(function);
  counts[function] += runs;
  for (exec::CallOp call : function.getOps<exec::CallOp>())
    countRuns(symbols.lookup<func::FuncOp>(call.getCallee()), runs, symbols, counts);
}

RunCounts runCountsOf(ModuleOp scheduled) {
  const SymbolTable symbols(scheduled);
  RunCounts entries, all;
  for (const graph::EntryOp each : graph::stepEntriesOf(scheduled))
    for (dist::ScheduleOp table : dist::schedulesOf(each))
      for (const func::FuncOp entry : table.getRuns(symbols))
        ++entries[entry];
  for (const auto [entry, runs] : entries)
    countRuns(entry, runs, symbols, all);
  return all;
}

StringRef kindOf(Operation *call) {
  return TypeSwitch<Operation *, StringRef>(call)
      .Case([](exec::GemmOp) { return "matmul"; })
      .Case([](exec::ConvolutionOp) { return "convolution"; })
      .Case([](exec::AttentionOp) { return "attention"; })
      .Default([](Operation *) { return "grouped matmul"; });
}

void note(std::vector<HeavyOp> &all, Operation *call, exec::ImplementationAttr implementation,
          double flops) {
  // How cuDNN's calls are sliced is no matter here.
  if (implementation)
    implementation = exec::ImplementationAttr::get(call->getContext(), implementation.getKind(),
                                                   implementation.getObstacle(), {});
  HeavyOp own{std::string(graph::nodeNameOf(call->getLoc())), kindOf(call), implementation};
  const auto known = llvm::find_if(all, [&](const HeavyOp &other) {
    return other.node == own.node && other.kind == own.kind &&
           other.implementation == implementation;
  });
  (known == all.end() ? all.emplace_back(std::move(own)) : *known).flops += flops;
}
} // namespace

Inventory::Inventory(ModuleOp scheduled) {
  for (auto [function, runs] : runCountsOf(scheduled))
    for (Operation &op : function.getOps()) {
      launches -= exec::continuesBatch(&op) ? runs : 0;
      const std::optional<Work> work = execWorkOf(&op);
      if (!work)
        continue;
      launches += runs;
      std::visit(
          [&]<class Kind>(const Kind &typed) {
            bytes += runs * typed.traffic.total();
            if constexpr (std::is_same_v<Kind, MatmulWork>)
              bytes += runs * typed.results.total();
            if constexpr (!std::is_same_v<Kind, KernelWork>)
              note(heavyOps, &op, typed.implementation, runs * typed.flops());
          },
          *work);
    }
}

double Inventory::flops() const {
  double all = 0;
  for (const HeavyOp &op : heavyOps)
    all += op.flops;
  return all;
}

double Inventory::tensorCoreShare() const {
  double onTensorCores = 0;
  for (const HeavyOp &op : heavyOps)
    onTensorCores += op.implementation && op.implementation.usesTensorCores() ? op.flops : 0;
  return onTensorCores / std::max(flops(), 1.0);
}

int64_t communicatorCountOf(ModuleOp scheduled, int64_t pipelineRank) {
  DenseSet<std::pair<ArrayAttr, Attribute>> groups;
  scheduled.walk([&](exec::StartOp start) {
    const std::optional<ArrayRef<int64_t>> members = start.getPipelineRanks();
    if (start.getAxes() && (!members || llvm::is_contained(*members, pipelineRank)))
      groups.insert(start.getGroup());
  });
  return groups.size() + (dist::axisSize(scheduled, dist::pipelineAxis) > 1 ? 1 : 0);
}

} // namespace partita

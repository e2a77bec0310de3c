// Gathers what `--html` shows, and puts it into Page.html as one JSON value.
#include "Report.h"

#include "llvm/ADT/StringExtras.h"

#include <numeric>

using namespace mlir;
using partita::graph::StateKind;
namespace json = llvm::json;

namespace partita::driver {

namespace {
constexpr llvm::StringLiteral pageTemplate =
#include "lib/Driver/Page.html.inc"
    ;
constexpr llvm::StringLiteral dataMarker = "{\"filled in\": \"by partita plan\"}";

class Gatherer {
public:
  explicit Gatherer(const Realization &best)
      : best(best), module(best.scheduled.get()), symbols(module) {}

  /// For each pipeline rank, its functions and their runs as [function, micro-batch, start, end].
  json::Array ranks() {
    json::Array all;
    for (auto [arena, timeline] :
         llvm::zip(module.getOps<exec::ArenaOp>(), best.prediction.timeline)) {
      llvm::MapVector<StringRef, int64_t> functions;
      json::Array runs;
      const auto ticksOf = [&](double seconds) {
        return std::llround(seconds / best.prediction.stepSeconds * ticks);
      };
      for (const TimedRun &run : timeline)
        runs.push_back({functions.try_emplace(run.function, functions.size()).first->second,
                        run.microBatch, ticksOf(run.start), ticksOf(run.end)});
      all.push_back(json::Object{
          {"functions", functionsOf(llvm::to_vector(llvm::make_first_range(functions)), arena)},
          {"runs", std::move(runs)}});
    }
    return all;
  }

  /// The weights and the forward pass of the block that has the most instances.
  json::Object block() {
    llvm::MapVector<StringRef, int64_t> instances;
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      if (function.isPublic() && dist::taskOf(function) == runtime::Task::Compute)
        for (exec::CallOp call : function.getOps<exec::CallOp>())
          ++instances[call.getCallee()];
    const auto *commonest = llvm::max_element(instances, llvm::less_second());
    if (commonest == instances.end())
      return {};
    return json::Object{{"weights", weights()}, {"operations", operationsOf(commonest->first)}};
  }

  /// A step's length in the times of runs, which as integers keep the page small.
  static constexpr double ticks = 1e6;

private:
  [[nodiscard]] func::FuncOp functionNamed(StringRef name) const {
    return symbols.lookup<func::FuncOp>(name);
  }

  /// The live temporaries at each of a function's calls or, if it has none, at their peak.
  const std::vector<int64_t> &frameOf(func::FuncOp function) {
    if (const auto known = frames.find(function); known != frames.end())
      return known->second;
    const auto ops = llvm::to_vector(llvm::make_pointer_range(function.getOps()));
    DenseMap<Value, std::pair<size_t, size_t>> lifetimes;
    for (const auto [time, op] : llvm::enumerate(ops))
      for (const Value buffer : exec::buffersOf(op))
        if (buffer.getDefiningOp<exec::AllocOp>())
          lifetimes.try_emplace(buffer, time, time).first->second.second = time;
    std::vector<int64_t> live(ops.size() + 1);
    for (const auto &[buffer, span] : lifetimes) {
      live[span.first] += graph::bytesOf(buffer.getType());
      live[span.second + 1] -= graph::bytesOf(buffer.getType());
    }
    std::partial_sum(live.begin(), live.end(), live.begin());
    std::vector<int64_t> atCalls;
    for (const auto [op, bytes] : llvm::zip(ops, live))
      if (auto call = dyn_cast<exec::CallOp>(op))
        atCalls.push_back(bytes + *llvm::max_element(frameOf(functionNamed(call.getCallee()))));
    return frames[function] = atCalls.empty() ? std::vector{*llvm::max_element(live)} : atCalls;
  }

  /// A stash is taken by the first function that uses it, and released by the last.
  json::Array functionsOf(ArrayRef<StringRef> names, exec::ArenaOp arena) {
    DenseMap<Attribute, std::pair<size_t, size_t>> users;
    for (const auto [index, name] : llvm::enumerate(names))
      for (exec::StateOp use : functionNamed(name).getOps<exec::StateOp>())
        users.try_emplace(use.getStateAttr(), index, index).first->second.second = index;
    std::vector<int64_t> taken(names.size()), released(names.size());
    for (const exec::SlotAttr slot : arena.getSlots().getAsRange<exec::SlotAttr>()) {
      const auto span = users.find(slot.getState());
      if (span != users.end() &&
          symbols.lookup<graph::StateOp>(slot.getState().getAttr()).getKind() == StateKind::Stash) {
        taken[span->second.first] += slot.getBytes();
        released[span->second.second] += slot.getBytes();
      }
    }
    json::Array functions;
    for (const auto [index, name] : llvm::enumerate(names))
      functions.push_back(json::Object{{"name", json::fixUTF8(name)},
                                       {"takes", taken[index]},
                                       {"releases", released[index]},
                                       {"frame", frameOf(functionNamed(name))}});
    return functions;
  }

  /// Each dimension as its local size, and then the axes that split it.
  static json::Array pieceOf(graph::StateOp state) {
    json::Array dimensions;
    for (const int64_t size : state.getTensorType().getShape())
      dimensions.push_back(json::Array{size});
    if (const auto splits = dist::attr::splits(state))
      for (const dist::SplitAttr split : splits.getAsRange<dist::SplitAttr>())
        dimensions[split.getDimension()].getAsArray()->push_back(split.getAxis().str());
    return dimensions;
  }

  json::Array weights() {
    SmallVector<graph::StateOp> all = graph::statesOf(module, StateKind::Weight);
    llvm::append_range(all, graph::statesOf(module, StateKind::Frozen));
    int64_t most = 0;
    for (graph::StateOp weight : all)
      most = std::max(most, weight.getMemberCount());
    json::Array rows;
    for (graph::StateOp weight : all) {
      if (weight.getMemberCount() < most)
        continue;
      json::Object row{{"name", json::fixUTF8(weight.getMemberName())},
                       {"shape", json::Array(weight.getStoredShape())},
                       {"copy", pieceOf(weight)}};
      for (graph::StateOp state : module.getOps<graph::StateOp>())
        if (state.getWeight() == weight.getSymName())
          row[stringifyStateKind(state.getKind())] = pieceOf(state);
      rows.push_back(std::move(row));
    }
    return rows;
  }

  json::Array operationsOf(StringRef block) {
    json::Array rows;
    for (Operation &op : functionNamed(block).getOps()) {
      json::Object row{{"node", json::fixUTF8(graph::nodeNameOf(op.getLoc()))}};
      if (auto start = dyn_cast<exec::StartOp>(op); start && start.getAxes()) {
        row["kind"] = stringifyTransferKind(start.getKind());
        row["axis"] = cast<StringAttr>((*start.getAxes())[0]).str();
        row["bytes"] = start.getBytes();
      } else if (isa<exec::GemmOp, exec::AttentionOp>(op)) {
        row["kind"] = op.getName().stripDialect();
        row["shapes"] = {json::Array(exec::viewType(op.getOperand(0)).getShape()),
                         json::Array(exec::viewType(op.getOperand(1)).getShape())};
      } else {
        continue;
      }
      rows.push_back(std::move(row));
    }
    return rows;
  }

  const Realization &best;
  ModuleOp module;
  SymbolTable symbols;
  std::map<Operation *, std::vector<int64_t>> frames;
};
} // namespace

std::string planPage(const Planned &planned, const Subject &subject, StringRef modelName) {
  Gatherer gatherer(planned.outcome.best);
  json::Object data = planReport(planned, subject);
  data["model"] = json::fixUTF8(modelName);
  data["batch"] = subject.job.batchSize;
  data["strategy_text"] = planned.outcome.best.plan.strategy.str();
  data["ticks"] = Gatherer::ticks;
  data["timeline"] = gatherer.ranks();
  data["block"] = gatherer.block();

  const auto [before, after] = pageTemplate.split(dataMarker);
  const std::string text = llvm::formatv("{0}", json::Value(std::move(data)));
  // Names come from the model. Without '<', none of them can end the element that holds the data.
  return (before + llvm::join(llvm::split(text, "<"), "\\u003c") + after).str();
}

} // namespace partita::driver

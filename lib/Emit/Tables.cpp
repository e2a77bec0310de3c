// The constant tables of `runtime::Program`.
#include "Tables.h"

#include "Extents.h"
#include "Spelling.h"
#include "dialects/Dist/Dist.h"
#include "partita/Optimizers/Optimizer.h"

#include <format>
#include <map>

using namespace mlir;
using namespace partita::graph;

namespace partita::emit {

namespace {
std::optional<std::string> roleOf(StateOp state, const SymbolTable &symbols) {
  if ((state.getWeight() ? symbols.lookup<StateOp>(*state.getWeight()) : state).getRole() ==
      Role::Initial)
    return "Initial";
  // An export needs every addition, and so they are saved with the weights.
  const StateKind kind = state.getIsAdded() || state.getKind() == StateKind::Statistic
                             ? StateKind::Weight
                             : state.getKind();
  return llvm::is_contained(
             {StateKind::Weight, StateKind::Frozen, StateKind::Copy, StateKind::Optimizer}, kind)
             ? std::optional(enumerator(stringifyEnum(kind)))
             : std::nullopt;
}

/// The fields of a `Tensor` from `initial` on.
std::string startOf(StateOp state, bool isConstant) {
  if (const EncodingAttr encoding = state.getEncodingAttr())
    return render("0, Initializer::Constant, 0, false, 0, {0}, {{Storage::{1}, {2}, {3}, {4}}",
                  isConstant, enumerator(enumName(encoding.getFormat())), encoding.getAxis(),
                  encoding.getBlock(), encoding.getScales());
  if (isConstant)
    return "0, Initializer::Constant, 0, false, 0, true";
  const auto fanIn = state.getFanInAttr();
  const bool isRandom = fanIn && !state.getInitialAttr();
  const std::string initial = state.getInitialAttr() ? literal(state.getInitialAttr()) : "0";
  if (state.getIsAdded())
    return render("{0}, Initializer::{1}, {2}, true, {3}", initial,
                  isRandom ? "Matrix" : "Constant", isRandom ? fanIn.getInt() : 0,
                  state.getGroupStride().value_or(0));
  if (isRandom)
    return fanIn.getInt() > 0 ? render("0, Initializer::Matrix, {0}", fanIn.getInt())
                              : "0, Initializer::Table";
  return initial;
}

/// Whether it is a worker's copy of what the servers save.
bool isPulled(StateOp state) { return dist::attr::pull(state) && !dist::attr::onServer(state); }

/// Into how many micro-batches of all replicas a batch is cut.
int64_t piecesOfBatch(ModuleOp module) {
  int64_t pieces = dist::axisSize(module, dist::microAxis);
  for (const StringRef axis : dist::replicaAxes)
    pieces *= dist::axisSize(module, axis);
  return pieces;
}

class ProgramPrinter {
public:
  ProgramPrinter(ModuleOp module, const Numbering &numbering, const ProgramLabels &labels)
      : module(module), numbering(numbering), labels(labels) {}

  std::string print() {
    // The schedules come first, since they decide which functions are listed.
    const auto entries =
        llvm::map_to_vector(module.getOps<EntryOp>(), [&](EntryOp each) { return entry(each); });
    const auto arenas = llvm::map_to_vector(module.getOps<exec::ArenaOp>(),
                                            [&](exec::ArenaOp each) { return arena(each); });
    const SmallVector<std::string> groups = groupRows();

    StateOp input = statesOf(module, StateKind::Input).front();
    const ArrayRef<int64_t> shape = input.getStoredShape();
    const bool holdsTokens = shape.size() == 2 && input.getIndexLimit();
    // Generation's ports count groups of rows.
    StateOp chosen = stateWith(module, Role::BestToken);
    const int64_t batchSize =
        ShapedType::getNumElements(chosen ? chosen.getStoredShape() : shape.take_front());
    const DenseI64ArrayAttr shares = dist::attr::shares(module);
    const std::pair<StringRef, std::string> fields[] = {
        {"model", quoted(labels.model)},
        {"strategy", quoted(labels.strategy)},
        {"optimizer", optimizer()},
        {"batchSize", std::to_string(batchSize)},
        {"microBatchSize", std::to_string(batchSize / piecesOfBatch(module))},
        {"tokensPerSample", std::to_string(holdsTokens ? shape[1] : 0)},
        {"slotCount", std::to_string(numbering.slotCount)},
        {"channelCount", std::to_string(numbering.channelCount)},
        {"mesh", meshAxes()},
        {"groups", array("Group", groups)},
        {"tensors", tensors()},
        {"inputs", ports(StateKind::Input)},
        {"outputs", ports(StateKind::Output)},
        {"settings", scalars(StateKind::Setting)},
        {"metrics", scalars(StateKind::Metric)},
        {"functions", functions()},
        {"entries", array("Entry", entries)},
        {"arenas", array("ArenaLayout", arenas)},
        {"gradients", gradients()},
        {"activations", activations()},
        {"lossFlags", lossFlags()},
        {"sync", sync()},
        {"sequence", sequence()},
        {"indexChecks", indexChecks()},
        {"shares", shares ? array("Index", shares.asArrayRef()) : "{}"},
        {"offloadsToDisk", dist::attr::onDisk(module) ? "true" : "false"},
        {"idealStepSeconds", std::format("{}", labels.idealStepSeconds)}};
    std::string text = arrays + "\nconst Program program{\n";
    for (const auto &[name, value] : fields)
      text += render(".{0} = {1},\n", name, value);
    return text + "};\n";
  }

private:
  template <class Range> std::string array(StringRef type, const Range &items) {
    if (items.empty())
      return "{}";
    if constexpr (std::is_convertible_v<decltype(*items.begin()), std::string>)
      return define(type, "{\n" + llvm::join(items, ",\n") + ",\n}");
    return define(type, braced(items));
  }

  /// An array that is defined once, however often it is asked for.
  std::string define(StringRef type, const std::string &initializer) {
    const auto [entry, isNew] =
        arrayNames.try_emplace(type.str() + initializer, identifier(type, arrayNames.size()));
    if (isNew)
      arrays += render("{0} {1} {2}s[] = {3};\n", type == "ArenaLayout" ? "const" : "constexpr",
                       type, entry->second, initializer);
    return entry->second + "s";
  }

  /// The table that a constant one of runs is written out into, when the program starts.
  std::string expanded(StringRef type, ArrayRef<std::string> runs) {
    if (runs.empty())
      return "{}";
    const std::string name = array(type, runs);
    arrays += arrayNames.try_emplace(name).second
                  ? render("const auto {0}_all = expand({0});\n", name)
                  : "";
    return name + "_all";
  }

  std::string namesOf(StateOp state) {
    return define("Name", braced(llvm::map_to_vector(state.getNames().getAsValueRange<StringAttr>(),
                                                     quoted)));
  }

  /// `rest` is the fields after the splits.
  std::string tensorRow(StateOp state, int64_t member, StringRef name, StringRef kind,
                        const Extent &extent, StringRef rest) {
    SmallVector<std::string> splits;
    for (const auto &[axis, dimension, isJoined] : extent.splits)
      splits.push_back(render("{{{0}, {1}{2}}", axis, dimension, isJoined ? ", true" : ""));
    const std::string shapes[] = {array("Index", extent.shape), array("Index", extent.view),
                                  array("Split", splits)};
    return render("{{{0}, TensorKind::{1}, {2}, {3}, {4}, {5}}", quoted(name), kind,
                  elementType(state.getTensorType().getElementType()),
                  numbering.firstSlots.lookup(state) + member, llvm::join(ArrayRef(shapes), ", "),
                  rest);
  }

  /// The members of a state that belongs to a weight are named after those of the weight.
  std::string tensorRun(StateOp state, StringRef kind, const Extent &extent, StringRef rest) {
    StateOp owner =
        state.getWeight() ? numbering.symbols.lookup<StateOp>(*state.getWeight()) : state;
    const StringRef suffix = state.getMemberName().substr(owner.getMemberName().size());
    const std::string stems = namesOf(owner);
    return render("{{{0}, {1}}", stems, tensorRow(state, 0, suffix, kind, extent, rest));
  }

  std::string tensors() {
    SmallVector<std::string> rows;
    for (StateOp state : llvm::make_first_range(numbering.firstSlots))
      if (const std::optional<std::string> role = roleOf(state, numbering.symbols))
        rows.push_back(tensorRun(
            state, isPulled(state) ? "Copy" : *role, savedExtentOf(state, numbering),
            startOf(state, labels.constants.contains(state.getWeightName()) && role == "Frozen")));
    return expanded("TensorRun", rows);
  }

  std::string gradients() {
    SmallVector<std::string> rows;
    for (StateOp state : llvm::make_first_range(numbering.firstSlots)) {
      if (state.getKind() != StateKind::Accumulator || !state.getWeight() ||
          dist::attr::onServer(state))
        continue;
      auto weight = numbering.symbols.lookup<StateOp>(state.getWeightAttr().getAttr());
      Extent extent = extentOf(state, numbering);
      extent.shape = Shape(weight.getStoredShape());
      if (weight.getKind() == StateKind::Weight && weight.getNames() == state.getNames())
        rows.push_back(tensorRun(
            state, dist::attr::scattered(state) ? "ScatteredGradient" : "Gradient", extent, "0"));
    }
    return expanded("TensorRun", rows);
  }

  /// `direction` is the attribute that marks both ends of a way between workers and servers.
  SmallVector<std::string> routeRows(function_ref<StringAttr(Operation *)> direction) {
    DenseMap<Attribute, StateOp> onServers;
    for (const StateOp state : llvm::make_first_range(numbering.firstSlots))
      if (direction(state) && dist::attr::onServer(state))
        onServers[direction(state)] = state;
    const auto endsOf = [&](StateOp state) {
      Extent extent = extentOf(state, numbering);
      extent.shape = extent.view;
      return llvm::map_to_vector(llvm::seq(state.getMemberCount()), [&](int64_t member) {
        return tensorRow(state, member, state.getMemberName(member), "Copy", extent, "0");
      });
    };

    SmallVector<std::string> rows;
    for (StateOp worker : llvm::make_first_range(numbering.firstSlots)) {
      if (!direction(worker) || dist::attr::onServer(worker))
        continue;
      StateOp server = onServers.at(direction(worker));
      const auto name = dist::attr::rows(dist::attr::rows(worker) ? worker : server);
      StateOp marks = name ? numbering.symbols.lookup<StateOp>(name.getAttr()) : nullptr;
      for (auto [member, own, served] : llvm::enumerate(endsOf(worker), endsOf(server))) {
        std::string row =
            render("{0}, {1}, {2}", own, served, static_cast<bool>(dist::attr::perReplica(worker)));
        if (marks)
          row += render(", {0}, {1}", numbering.firstSlots.lookup(marks) + member,
                        bytesOf(marks.getType()) / marks.getTensorType().getDimSize(0));
        rows.push_back("{" + row + "}");
      }
    }
    return rows;
  }

  [[nodiscard]] SmallVector<int64_t> rankSlots() const {
    SmallVector<int64_t> slots;
    for (auto [state, first] : numbering.firstSlots)
      if (dist::attr::perRank(state))
        llvm::append_range(slots, llvm::seq(first, first + state.getMemberCount()));
    return slots;
  }

  std::string sync() {
    const dist::SyncAttr sync = dist::attr::sync(module);
    if (!sync)
      return "{}";
    const std::string lists[] = {array("Route", routeRows(dist::attr::push)),
                                 array("Route", routeRows(dist::attr::pull)),
                                 array("int", rankSlots())};
    return render("{{{{*enumNamed<SyncMethod>({0})}, {1}, {2}, {3}}",
                  quoted(enumName(sync.getMethod())), sync.getPeriod(), sync.getLastMode(),
                  llvm::join(ArrayRef(lists), ", "));
  }

  std::string optimizer() {
    const Optimizer *known = findOptimizer(mainEntryOf(module).getOptimizer().value_or(""));
    if (!known)
      return "nullptr";
    const runtime::OptimizerFlags &flags = known->flags;
    const auto rows =
        llvm::map_to_vector(flags.hyperparameters, [](const runtime::Hyperparameter &each) {
          return std::format("{{{}, {}, {}, Hyperparameter::Range::{}, {}, {}}}", quoted(each.name),
                             quoted(each.flag), each.initial, enumerator(enumName(each.range)),
                             quoted(each.help), quoted(each.choices));
        });
    return array("OptimizerFlags", std::array{std::format("{{{}, {}, {}, {}}}", quoted(flags.name),
                                                          flags.learningRate, flags.weightDecay,
                                                          array("Hyperparameter", rows))});
  }

  std::string sequence() {
    const std::string sides = array("Name", llvm::map_to_vector(labels.sides, quoted));
    return render("{{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}, {8}}", labels.isCausal,
                  labels.separatesRecords, labels.padToken, labels.isPadAmbiguous,
                  labels.tokenizer.empty() ? "nullptr" : quoted(labels.tokenizer),
                  labels.startToken, array("Index", ArrayRef(labels.stopTokens)), sides,
                  labels.areSamplesInterchangeable);
  }

  std::string indexChecks() {
    SmallVector<std::string> rows;
    for (auto [state, slot] : numbering.firstSlots)
      if (const auto limit = state.getIndexLimit();
          limit && state.getKind() == StateKind::Accumulator)
        rows.push_back(render("{{{0}, {1}, {2}}", quoted(state.getMemberName()), slot, *limit));
    return array("IndexCheck", rows);
  }

  std::string activations() {
    SmallVector<std::string> rows;
    for (auto [state, slot] : numbering.firstSlots)
      if (auto shape = state.getActivationAttr())
        rows.push_back(render("{{{0}, {1}, {2}}", quoted(state.getMemberName()), slot,
                              array("Index", shape.asArrayRef())));
    return array("Activation", rows);
  }

  std::string ports(StateKind kind) {
    SmallVector<std::string> rows;
    for (auto [state, slot] : numbering.firstSlots)
      if (state.getKind() == kind && !state.getActivation())
        rows.push_back(
            render("{{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}, {8}, {9}{10}}",
                   quoted(state.getMemberName()),
                   state.getFallbackAttr() ? quoted(state.getFallbackAttr()) : "nullptr",
                   elementType(state.getTensorType().getElementType()), slot,
                   array("Index", state.getStoredShape().drop_front()),
                   state.getIndexLimit().value_or(0), state.getIsLabel(), state.getNonNegative(),
                   labels.perPosition.contains(state.getMemberName()),
                   labels.withNamedSize.contains(state.getMemberName()),
                   state.getRole() ? ", Role::" + enumerator(enumName(*state.getRole())) : ""));
    return array("Port", rows);
  }

  std::string scalars(StateKind kind) {
    SmallVector<std::string> rows;
    for (auto [state, slot] : numbering.firstSlots) {
      const std::optional<Role> role = state.getRole();
      if (state.getKind() != kind || !role)
        continue;
      std::string row = render("Role::{0}, {1}", enumerator(enumName(*role)), slot);
      if (role == Role::LrScale || role == Role::DecayScale || role == Role::Figure)
        row += ", 0, " + namesOf(state);
      else if (const std::optional<uint64_t> index = state.getHyperparameter())
        row += render(", {0}", *index);
      rows.push_back("{" + row + "}");
    }
    return array("Scalar", rows);
  }

  std::string numbered(ArrayRef<FlatSymbolRefAttr> functions) {
    return array("int", llvm::map_to_vector(functions, [&](FlatSymbolRefAttr name) {
                   const auto function = numbering.symbols.lookup<func::FuncOp>(name.getAttr());
                   return scheduled.try_emplace(function, scheduled.size()).first->second;
                 }));
  }

  std::string entry(EntryOp op) {
    SmallVector<std::string> schedules;
    for (dist::ScheduleOp schedule : dist::schedulesOf(op)) {
      SmallVector<std::string> rows;
      for (const dist::RowAttr row : schedule.getRows().getAsRange<dist::RowAttr>())
        rows.push_back(render("{{{0}, {1}}", row.getRepeat(), numbered(row.getFunctions())));
      schedules.push_back(render("{{{0}, {1}, {2}}", schedule.getPipelineRank(), array("Row", rows),
                                 braced(schedule.getPredicted().value_or(ArrayRef<double>()))));
    }
    return render("{{EntryKind::{0}, {1}{2}}", enumerator(enumName(op.getKind())),
                  array("Schedule", schedules),
                  op.getLength() ? render(", {0}", *op.getLength()) : "");
  }

  std::string arena(exec::ArenaOp op) {
    llvm::MapVector<Attribute, SmallVector<exec::SlotAttr>> byState;
    for (const exec::SlotAttr slot : op.getSlots().getAsRange<exec::SlotAttr>())
      byState[slot.getState()].push_back(slot);
    SmallVector<std::string> runs;
    for (auto &[name, slots] : byState) {
      std::ranges::sort(slots, {}, &exec::SlotAttr::getMember);
      for (ArrayRef rest = slots; !rest.empty();)
        runs.push_back(takeRun(rest));
    }
    return render(
        "{{.arenaBytes = {0}, .scratchOffset = {1}, .allocations = {2}, .hostBytes = {3}}",
        op.getBytes(), op.getScratchOffset(), expanded("AllocationRun", runs), op.getHostBytes());
  }

  /// As many of a state's first members as follow one another at equal steps.
  std::string takeRun(ArrayRef<exec::SlotAttr> &slots) {
    const exec::SlotAttr first = slots.front();
    const int64_t step = slots.size() > 1 ? slots[1].getOffset() - first.getOffset() : 0;
    int64_t count = 0;
    for (; !slots.empty() && slots[0].getMember() == first.getMember() + count &&
           slots[0].getOffset() == first.getOffset() + count * step &&
           slots[0].getCopies() == first.getCopies();
         ++count)
      slots = slots.drop_front();
    auto state = numbering.symbols.lookup<StateOp>(first.getState().getAttr());
    return render("{{{0}, {1}, {{{2}, {3}, {4}, {5}, {6}{7}}}", count, step,
                  numbering.firstSlots.lookup(state) + first.getMember(), first.getOffset(),
                  first.getBytes(), first.getCopies(), numbered(first.getUsers()),
                  dist::attr::offloaded(state) ? ", true" : "");
  }

  SmallVector<std::string> groupRows() {
    return llvm::map_to_vector(numbering.groups, [&](Numbering::Group group) {
      auto axes = llvm::map_to_vector(group.first.getAsValueRange<StringAttr>(),
                                      [&](StringRef axis) { return numbering.axisIndex(axis); });
      llvm::sort(axes);
      const std::string along = array("int", axes);
      return render("{{{0}, {1}}", along,
                    group.second ? array("int", cast<DenseI64ArrayAttr>(group.second).asArrayRef())
                                 : "{}");
    });
  }

  std::string meshAxes() {
    SmallVector<std::string> rows;
    for (const dist::AxisAttr axis : numbering.mesh)
      rows.push_back(render("{{{0}, {1}}", quoted(axis.getName()), axis.getSize()));
    return array("MeshAxis", rows);
  }

  std::string lossFlags() {
    SmallVector<std::string> rows;
    for (const auto &[name, value] : labels.lossFlags)
      rows.push_back(render("{{{0}, {1}}", quoted(name), quoted(value)));
    return array("CompiledFlag", rows);
  }

  std::string functions() {
    SmallVector<std::string> rows;
    for (func::FuncOp each : llvm::make_first_range(scheduled))
      rows.push_back(render("{{{0}, {1}, Task::{2}}", numbering.functionName(each),
                            quoted(each.getSymName()), enumerator(enumName(dist::taskOf(each)))));
    return array("Function", rows);
  }

  ModuleOp module;
  const Numbering &numbering;
  const ProgramLabels &labels;
  /// The functions that schedules name, with their numbers there.
  llvm::MapVector<func::FuncOp, size_t> scheduled;
  std::map<std::string, std::string> arrayNames;
  std::string arrays;
};
} // namespace

std::string printSlots(const Numbering &numbering) {
  std::string text = "namespace slot {\n";
  for (auto [state, first] : numbering.firstSlots)
    text += render("constexpr int {0} = {1};\n", numbering.slotName(state), first);
  return text + "} // namespace slot\n\n";
}

std::string printProgram(ModuleOp module, const Numbering &numbering, const ProgramLabels &labels) {
  return ProgramPrinter(module, numbering, labels).print();
}

} // namespace partita::emit

// One list serves the refusals, the planner and the manual.
#include "partita/Plan/Conflicts.h"

#include "partita/Optimizers/Optimizer.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using llvm::StringRef;

namespace partita {

namespace {
using Names = std::vector<std::string>;

struct Feature {
  /// As it is asked for. Those of one flag exclude each other.
  std::string flag, value;
  std::function<bool(const Job &, const Strategy &)> isUsed;

  [[nodiscard]] std::string name() const {
    return value.empty() || !flag.starts_with("--") ? flag + value : flag + " " + value;
  }
};

void addMethods(std::vector<Feature> &all) {
  for (const Optimizer &each : optimizers())
    all.push_back({"--optimizer", each.flags.name,
                   [&each](auto &job, auto &) { return job.optimizer == each.flags.name; }});
  for (auto [index, name] : llvm::drop_begin(llvm::enumerate(runtime::enumNames<SyncMethod>)))
    all.push_back({"--sync", name, [wanted = SyncMethod(index)](auto &job, auto &) {
                     return job.sync.method == wanted;
                   }});
  for (auto [flag, globs] : {std::pair("--lora", &Adaptation::lora),
                             {"--sparse", &Adaptation::sparse},
                             {"--quantize", &Adaptation::quantize}})
    all.push_back(
        {flag, "", [globs](auto &job, auto &) { return !(job.adaptation.*globs).empty(); }});
  all.push_back({"--frozen-precision", "",
                 [](auto &job, auto &) { return job.frozenPrecision != Storage::Fp32; }});
  for (const Storage storage : {Storage::Bf16, Storage::Int8})
    all.push_back({"--optimizer-precision", enumName(storage),
                   [storage](auto &job, auto &) { return job.optimizerPrecision == storage; }});
  all.push_back(
      {"--dim", "seq=A,B", [](auto &job, auto &) { return !job.shorterLengths.empty(); }});
  all.push_back({"--generate", "", [](auto &job, auto &) { return job.generates; }});
  all.push_back({"--update", "", [](auto &job, auto &) { return !job.objective.updates.empty(); }});
}

void addLayouts(std::vector<Feature> &all) {
  for (const Precision type : {Precision::Bf16, Precision::Fp16, Precision::Fp8})
    all.push_back({"--precision", runtime::enumName(type),
                   [type](auto &job, auto &) { return job.precision == type; }});
  all.push_back({"dp=1", "", [](auto &, auto &strategy) { return strategy.dp == 1; }});
  for (auto [key, degree] : {std::pair("dp", &Strategy::dp),
                             {"tp", &Strategy::tp},
                             {"pp", &Strategy::pp},
                             {"cp", &Strategy::cp},
                             {"ep", &Strategy::ep}})
    all.push_back({key, ">1", [degree](auto &, auto &strategy) { return strategy.*degree > 1; }});
  all.push_back({"zero", ">0", [](auto &, auto &strategy) { return strategy.zero > 0; }});
  all.push_back({"attention=", "plain", [](auto &, auto &strategy) {
                   return strategy.attention == AttentionKind::Plain;
                 }});
  all.push_back({"recompute", "",
                 [](auto &, auto &strategy) { return strategy.recompute != Recompute::None; }});
  for (auto [name, kind] : offloadKinds)
    all.push_back({"offload=", name, [kind](auto &, auto &own) { return own.offload.*kind; }});
}

/// Each of `first` conflicts with each of `second`.
struct Conflict {
  Names first, second;
  StringRef reason;
};

Names withFlag(StringRef flag, const Names &values) {
  Names names;
  for (const std::string &value : values)
    names.push_back((flag + " " + value).str());
  return names;
}

Names optimizersWhere(llvm::function_ref<bool(const Optimizer &)> holds) {
  Names names;
  for (const Optimizer &each : llvm::make_filter_range(optimizers(), holds))
    names.emplace_back(each.flags.name);
  return withFlag("--optimizer", names);
}

const std::vector<Conflict> &conflicts() {
  const auto syncs = [](const Names &values) { return withFlag("--sync", values); };
  const auto without = [](SyncMethod method) {
    return optimizersWhere([&](const Optimizer &each) { return each.compression != method; });
  };
  static const Names ownState =
      syncs({"dgc", "1bit-adam", "local-sgd", "adaptive-local-sgd", "geo-server"});
  static const Names served = syncs({"server", "async-server"});
  static const std::vector<Conflict> all{
      {syncs({"dgc"}), without(SyncMethod::Dgc),
       "DGC is defined on SGD's momentum: give --optimizer sgd"},
      {syncs({"1bit-adam"}), without(SyncMethod::OneBitAdam),
       "1-bit Adam is defined on Adam's moments: give --optimizer adam or adamw"},
      {syncs({"fp16", "bf16", "dgc", "1bit-adam", "local-sgd", "adaptive-local-sgd"}),
       {"dp=1"},
       "a single replica has nothing to exchange: give more ranks, or a larger dp"},
      {ownState,
       {"zero>0"},
       "each replica keeps optimizer state of its own, which ZeRO cannot share out"},
      {ownState,
       {"ep>1"},
       "the replicas along ep trade tokens, and so have no gradient of their own"},
      {ownState,
       {"offload=optimizer"},
       "the host's one pass over a weight can neither exchange nor keep a replica's own state"},
      {served,
       {"zero>0", "offload=optimizer"},
       "the servers already hold the optimizer, in shards and off the workers"},
      {served, {"ep>1"}, "workers pull whole replicas of the model, and experts are not routed"},
      {served,
       {"--precision fp16"},
       "workers need the loss scale before the servers know of an overflow: give --precision bf16"},
      {optimizersWhere([](const Optimizer &each) { return each.needsNorms; }),
       {"offload=optimizer"},
       "the host makes one elementwise pass over a weight, and this optimizer needs norms"},
      {syncs({"server", "async-server", "geo-server"}),
       {"offload=weights", "offload=disk"},
       "workers pull weights straight into the device's memory"},
      {withFlag("--optimizer-precision", {"bf16", "int8"}), syncs({"dgc", "1bit-adam"}),
       "the method keeps the errors of its own rounding in the moments"},
      {{"--optimizer-precision int8"},
       {"offload=optimizer"},
       "the host makes one elementwise pass over a weight, and a block needs its largest element"},
      {{"--frozen-precision"},
       {"--sparse", "--quantize"},
       "those start from a weight's own values, and export them"},
      {{"--quantize"},
       {"--precision fp8"},
       "fp8 would round the 8-bit levels again, to fewer bits: give --precision bf16"},
      {{"--generate"},
       {"cp>1", "zero>0"},
       "a step of one token has no positions to split, and no work to hide a gather of the weights "
       "behind: give tp or pp"},
      {{"--generate"}, {"attention=plain"}, "a cache is derived from fused attention"},
      {{"--generate"},
       {"--precision fp8"},
       "the rows of a matmul would share its scale, and an answer depend on its neighbours: give "
       "--precision bf16"},
      {{"--dim seq=A,B"},
       {"--precision fp8", "--quantize"},
       "scales are taken over all positions, and would differ with the padding"},
      {{"--update"},
       {"--lora", "--sparse", "--quantize", "--dim seq=A,B", "--generate"},
       "that applies to a step of one update"},
      {{"--dim seq=A,B", "--generate", "--update"},
       syncs({"dgc", "1bit-adam", "local-sgd", "adaptive-local-sgd", "server", "async-server",
              "geo-server"}),
       "the method edits a step that is one entry"}};
  return all;
}

/// A conflict with its names looked up, since the planner asks about every candidate.
struct Clash {
  std::vector<Feature> first, second;
  llvm::StringRef reason;
};

std::vector<Clash> resolveConflicts() {
  std::vector<Feature> all;
  addMethods(all);
  addLayouts(all);
  const auto named = [&](const Names &names) {
    std::vector<Feature> features;
    for (const std::string &name : names) {
      const auto found = std::ranges::find(all, name, &Feature::name);
      if (found == all.end())
        llvm::reportFatalInternalError("a conflict names the unknown feature " + StringRef(name));
      features.push_back(*found);
    }
    return features;
  };
  std::vector<Clash> clashes;
  for (const auto &[first, second, reason] : conflicts())
    clashes.push_back({named(first), named(second), reason});
  return clashes;
}

std::optional<std::string> findConflict(const Job &job, const Strategy &strategy) {
  static const std::vector<Clash> clashes = resolveConflicts();
  const auto used = [&](const Feature &feature) { return feature.isUsed(job, strategy); };
  for (const auto &[first, second, reason] : clashes)
    if (const auto one = std::ranges::find_if(first, used); one != first.end())
      if (const auto other = std::ranges::find_if(second, used); other != second.end())
        return one->name() + " cannot go with " + other->name() + "\n" + reason.str();
  return std::nullopt;
}

std::string cellOf(const Feature &a, const Feature &b) {
  if (a.flag == b.flag)
    return "";
  for (auto [index, conflict] : llvm::enumerate(conflicts()))
    for (auto [one, other] : {std::pair(&a, &b), {&b, &a}})
      if (llvm::is_contained(conflict.first, one->name()) &&
          llvm::is_contained(conflict.second, other->name()))
        return "**" + std::to_string(index + 1) + "**";
  return "✓";
}

void printTable(llvm::ArrayRef<Feature> rows, llvm::ArrayRef<Feature> columns,
                llvm::raw_ostream &out) {
  out << "| |";
  for (const Feature &column : columns)
    out << " `" << column.name() << "` |";
  out << "\n|---|" << llvm::join(Names(columns.size(), ":-:|"), "") << "\n";
  for (const Feature &row : rows) {
    out << "| `" << row.name() << "` |";
    for (const Feature &column : columns)
      out << " " << cellOf(row, column) << " |";
    out << "\n";
  }
  out << "\n";
}
} // namespace

bool hasConflict(const Job &job, const Strategy &strategy) {
  return findConflict(job, strategy).has_value();
}

llvm::Error checkConflicts(const Job &job, const Strategy &strategy) {
  const std::optional<std::string> message = findConflict(job, strategy);
  return message ? refusal(*message) : llvm::Error::success();
}

void printConflictTable(llvm::raw_ostream &out) {
  std::vector<Feature> methods, layouts;
  addMethods(methods);
  addLayouts(layouts);
  printTable(methods, layouts, out);
  printTable(methods, llvm::ArrayRef(methods).drop_front(optimizers().size()), out);
  for (auto [index, conflict] : llvm::enumerate(conflicts()))
    out << llvm::formatv("{0}. Refused, since {1}.\n", index + 1, conflict.reason);
}

} // namespace partita

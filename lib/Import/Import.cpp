// The steps of an import or a rehearsal, and the advice that a failed one gives.
#include "partita/Import/Import.h"

#include "Operators/Operators.h"
#include "TrainingNotes.h"
#include "Translation.h"

#include "mlir/IR/Verifier.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace partita::importer;

namespace partita {

namespace {
/// What the Python package found that a module does in training, and its graph does not.
constexpr StringLiteral untrainableKey = "partita.untrainable";

/// In order of appearance.
std::vector<UnsupportedOperator> findUnsupported(const Model &model) {
  llvm::MapVector<std::string, UnsupportedOperator, llvm::StringMap<unsigned>> found;
  model.graph.walk([&](const Node &node) {
    const Operator *entry = findOperator(node.type);
    const StringRef form =
        entry && entry->findUnsupportedForm ? entry->findUnsupportedForm(node) : "";
    if (form.empty() && isSupported(node, model.opset))
      return;
    const std::string name = form.empty() ? node.type : node.type + " " + form.str();
    ++found.insert({name, {name, node.name.str()}}).first->second.count;
  });
  const auto entries = llvm::make_second_range(found);
  return {entries.begin(), entries.end()};
}

LogicalResult checkOperators(const Model &model) {
  SmallVector<std::string> missing;
  for (const auto &[name, firstNode, count] : findUnsupported(model))
    missing.push_back(llvm::formatv("{0} ({1} x, first at node '{2}')", name, count, firstNode));
  if (missing.empty())
    return success();
  return model.refuse(
      "unsupported operators: " + llvm::join(missing, ", "),
      "docs/reference/models.md lists the supported ones; export the model without these");
}

/// A job like `job` at which the model translates, with sizes taken from `candidates`.
std::optional<Job> findWorkingSizes(const Model &model, const Dataflow &dataflow,
                                    const Weights &weights, const Job &job, Sizes candidates) {
  constexpr size_t mostCandidates = 6;
  const ScopedDiagnosticHandler silence(model.context, [](Diagnostic &) { return success(); });
  // Zero stands for the job's own size.
  llvm::SmallSetVector<int64_t, 8> choices;
  choices.insert(0);
  // The largest first, since a size of 1 works with most graphs and is of no use to anyone.
  Shape sorted(candidates);
  llvm::sort(sorted, std::greater());
  for (const int64_t size : sorted)
    if (size > 0 && choices.size() <= mostCandidates)
      choices.insert(size);
  const Sizes sizes = choices.getArrayRef();
  for (const int64_t batch : model.fixedBatch() ? sizes.take_front() : sizes) {
    for (const int64_t size : job.sizes.empty() ? sizes.take_front() : sizes) {
      if (batch == 0 && size == 0)
        continue;
      Job trial = job;
      trial.batchSize = batch == 0 ? job.batchSize : batch;
      for (auto &[name, value] : trial.sizes)
        value = size == 0 ? value : size;
      const FailureOr<Binding> binding = bindSizes(model, trial);
      if (succeeded(binding) && std::holds_alternative<ImportedModel>(
                                    translate(model, dataflow, weights, *binding, job.trains())))
        return trial;
    }
  }
  return std::nullopt;
}

/// "--batch 2 --dim seq=16".
std::string spellSizes(const Job &job) {
  std::string flags = "--batch " + std::to_string(job.batchSize);
  for (const auto &[name, size] : job.sizes)
    flags += llvm::formatv(" --dim {0}={1}", name, size);
  return flags;
}

void adviseOnSizes(Obstacle &obstacle, const Model &model, const Dataflow &dataflow,
                   const Weights &weights, const Job &job) {
  if (!obstacle.advice.empty())
    return;
  if (const auto working = findWorkingSizes(model, dataflow, weights, job, obstacle.tracedSizes))
    obstacle.advice = "the file holds sizes that were fixed when it was traced, and works with " +
                      spellSizes(*working) + "; for others, export it again with dynamic shapes";
}

/// Leaves out the short lists of integers that only describe shapes.
ImportReport reportOn(const Model &model, const Weights &weights, const Job &job) {
  constexpr int64_t longestList = 8;
  ImportReport report{.batchSize = model.fixedBatch().value_or(job.batchSize),
                      .fixedBatch = model.fixedBatch().has_value(),
                      .notes = weights.notes};
  for (const Weight &weight : weights.all)
    if (isFloating(weight.source->type) || weight.elementCount() > longestList)
      report.tensors.push_back(weight);
  return report;
}

/// Reports as frozen the weights that only an untaken branch or a dead node reads.
void reportUnused(ImportedModel &imported) {
  llvm::StringSet<> used;
  for (const StoredTensor &state : imported.states)
    used.insert(state.name);
  for (StoredTensor &tensor : imported.report.tensors) {
    if (tensor.trained && !used.contains(tensor.name)) {
      tensor.trained = tensor.guessed = false;
      tensor.reason = "no output depends on it";
    }
  }
}

Job withPlaceholderSizes(const Model &model, Job job) {
  constexpr int64_t placeholderBatch = 2;
  constexpr int64_t placeholderSize = 8;
  if (job.batchSize == 0)
    job.batchSize = model.fixedBatch().value_or(placeholderBatch);
  for (const std::string &symbol : model.symbols())
    job.sizes.try_emplace(symbol, placeholderSize);
  return job;
}
} // namespace

int64_t ImportReport::trainableCount() const {
  int64_t count = 0;
  for (const StoredTensor &tensor : tensors)
    count += tensor.trained ? tensor.elementCount() : 0;
  return count;
}

FailureOr<ImportedModel> importModel(const Model &model, const Job &job) {
  if (failed(checkOperators(model)))
    return failure();
  if (const std::optional<StringRef> why = model.findMetadata(untrainableKey); why && job.trains())
    return model.refuse("training would give another model than PyTorch does: " + *why,
                        "the graph cannot hold that; change the module, or only infer with it");
  const FailureOr<Binding> binding = bindSizes(model, job);
  if (failed(binding))
    return failure();
  const Dataflow dataflow(model);
  const FailureOr<Weights> weights = Weights::find(model, dataflow, job);
  if (failed(weights))
    return failure();

  auto outcome = translate(model, dataflow, *weights, *binding, job.trains());
  if (auto *obstacle = std::get_if<Obstacle>(&outcome)) {
    adviseOnSizes(*obstacle, model, dataflow, *weights, job);
    return model.refuse(obstacle->text, obstacle->advice, obstacle->location);
  }
  ImportedModel imported = std::move(std::get<ImportedModel>(outcome));
  if (failed(verify(*imported.module)))
    return model.refuse("the imported graph is not valid");
  imported.report = reportOn(model, *weights, job);
  reportUnused(imported);
  if (job.trains())
    addTrainingNotes(model, dataflow, imported);
  return imported;
}

FailureOr<Rehearsal> rehearseImport(const Model &model, Job job) {
  const Dataflow dataflow(model);
  const FailureOr<Weights> weights = Weights::find(model, dataflow, job);
  if (failed(weights))
    return failure();
  Rehearsal rehearsal{findUnsupported(model), reportOn(model, *weights, job)};
  if (const std::optional<StringRef> why = model.findMetadata(untrainableKey))
    rehearsal.report.notes.push_back("the model infers, but cannot be trained: " + why->str());
  if (!rehearsal.unsupported.empty())
    return rehearsal;
  job = withPlaceholderSizes(model, std::move(job));
  // Any loss makes it an import for training.
  job.loss = Loss::CrossEntropy;
  const FailureOr<Binding> binding = bindSizes(model, job);
  if (failed(binding))
    return failure();

  auto outcome = translate(model, dataflow, *weights, *binding, job.trains());
  if (const auto *obstacle = std::get_if<Obstacle>(&outcome)) {
    const auto working = findWorkingSizes(model, dataflow, *weights, job, obstacle->tracedSizes);
    rehearsal.report.notes.push_back("the model does not import with " + spellSizes(job) +
                                     (working ? ", but does with " + spellSizes(*working) : "") +
                                     ": " + obstacle->text);
    return rehearsal;
  }
  auto &imported = std::get<ImportedModel>(outcome);
  imported.report = std::move(rehearsal.report);
  reportUnused(imported);
  addTrainingNotes(model, dataflow, imported);
  return Rehearsal{{}, std::move(imported.report), std::move(imported.module)};
}

} // namespace partita

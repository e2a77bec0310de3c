// The runtime can only tell how long a row of tokens is, and only labels can be left out of a loss.
#include "Lengths.h"

#include "dialects/Graph/Graph.h"
#include "partita/Plan/Plan.h"

using namespace mlir;
using namespace partita::graph;

namespace partita::driver {

namespace {
/// The name of the size that counts an input's positions.
StringRef lengthNameOf(const model::Model &model, StringRef input) {
  const auto port = std::ranges::find(model.inputs, input, &model::Port::name);
  return port != model.inputs.end() && port->sizes.size() > 1 ? StringRef(port->sizes[1].symbol)
                                                              : "";
}

/// Empty if there is none.
std::string findObstacle(const model::Model &model, ModuleOp normalized, ProgramLabels labels,
                         const Job &job, bool hasPenalty) {
  if (StateOp tokens = stateWith(normalized, Role::Tokens))
    return lengthNameOf(model, tokens.getMemberName()) == job.lengthName
               ? ""
               : "it is not the length of '" + tokens.getMemberName().str() +
                     "', which is generated";
  int64_t sequences = 0;
  bool takesMask = false;
  for (StateOp input : statesOf(normalized, StateKind::Input)) {
    StringRef name = input.getMemberName();
    const bool isPerPosition = labels.perPosition.contains(name);
    // The sides of a pair are alike.
    if (!labels.sides.empty() && !name.consume_front(labels.sides[0]))
      continue;
    const bool isRow = isPerPosition && input.getStoredShape().size() == 2 &&
                       input.getTensorType().getElementType().isInteger();
    if (isPerPosition ? !isRow : lengthNameOf(model, name) == job.lengthName)
      return "'" + name.str() + "' has that size, and does not say where a row's tokens end";
    takesMask |= name == "attention_mask";
    if (!isRow || input.getIsLabel() ||
        llvm::is_contained({"attention_mask", "position_ids", "token_type_ids"}, name))
      continue;
    if (++sequences > 1 || lengthNameOf(model, name) != job.lengthName)
      return "it is not the length of the model's one sequence of tokens";
  }
  addDataflowLabels(labels, normalized, job);
  if (sequences == 0 || !(takesMask || labels.isCausal))
    return "the model's tokens would see their padding, as it neither is causal nor takes an "
           "attention_mask";
  if (job.loss == Loss::Output || !job.objective.metrics.empty() || (job.trains() && hasPenalty) ||
      !statesOf(normalized, StateKind::Statistic).empty())
    return "the model averages over all positions, padding too";
  return "";
}
} // namespace

llvm::Error checkLengths(const model::Model &model, ModuleOp normalized, ProgramLabels labels,
                         const Job &job, bool hasPenalty) {
  const std::string obstacle =
      job.shorterLengths.empty()
          ? ""
          : findObstacle(model, normalized, std::move(labels), job, hasPenalty);
  if (obstacle.empty())
    return llvm::Error::success();
  return refusal("--dim: '" + job.lengthName + "' cannot have several lengths: " + obstacle +
                 "\ngive it one");
}

} // namespace partita::driver

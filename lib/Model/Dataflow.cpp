// One pass over the nodes, in their order.
#include "partita/Model/Dataflow.h"

using namespace mlir;

namespace partita::model {

namespace {
bool readsElements(const Node &node, size_t slot) {
  return node.type != "Shape" && node.type != "Size" && (node.type != "CastLike" || slot == 0);
}

bool isEmbedding(const Node &node, const Model &model) {
  if (node.type == "com.microsoft.EmbedLayerNormalization")
    return true;
  const Initializer *table = node.type == "Gather" && !node.inputs.empty()
                                 ? model.findInitializer(node.inputs[0])
                                 : nullptr;
  return table && isFloating(table->type);
}
} // namespace

Dataflow::Dataflow(const Model &model) {
  for (const Port &input : model.inputs)
    facts[input.name] = {.dependsOnData = true, .isActivation = isFloating(input.type)};
  // What a Loop carries follows its counter and condition. It may start as a constant, but becomes
  // whatever the body makes of it.
  model.graph.walk([&](const Node &node) {
    for (const Graph &body : node.branches)
      for (size_t slot = node.type == "Loop" ? 2 : 0; slot < body.inputs.size(); ++slot)
        facts[body.inputs[slot]] = {.dependsOnData = true, .isActivation = true};
  });
  model.graph.walk([&](const Node &node) { add(node, model); });
  for (const StringRef output : model.graph.outputs)
    facts[output].isOutput = true;
}

void Dataflow::add(const Node &node, const Model &model) {
  bool data = false;
  bool activation = isEmbedding(node, model);
  const auto inherit = [&](const Facts &source) {
    data |= source.dependsOnData;
    activation |= source.isActivation;
  };
  for (auto [slot, name] : llvm::enumerate(node.inputs)) {
    Facts &input = facts[name];
    input.isOperand = true;
    if (name.empty() || !readsElements(node, slot))
      continue;
    input.uses.push_back({&node, static_cast<unsigned>(slot)});
    inherit(input);
  }
  for (const Graph &branch : node.branches) {
    for (const StringRef name : branch.outputs) {
      facts[name].isOutput = true;
      inherit(facts[name]);
    }
  }
  for (const StringRef name : node.outputs) {
    Facts &output = facts[name];
    output.producer = &node;
    output.dependsOnData = data;
    output.isActivation = activation;
  }
}

const Dataflow::Facts &Dataflow::of(StringRef name) const {
  static const Facts none;
  const auto found = facts.find(name);
  return found == facts.end() ? none : found->second;
}

} // namespace partita::model

// Follows each layer's weight back through Transpose and Identity nodes.
#include "partita/Model/QuantizableNodes.h"

using namespace mlir;

namespace partita::model {

namespace {
/// The first with a scale for each channel.
constexpr int64_t firstOpset = 13;

std::optional<int64_t> channelAxisOf(Use use) {
  const Node &node = *use.node;
  if (node.type == "MatMul" || node.type == "Gemm")
    return node.integer(use.slot == 0 ? "transA" : "transB", 0) != 0 ? 1 - use.slot : use.slot;
  if (node.type == "Conv" && use.slot == 1)
    return 0;
  // With groups, the output channels of its filter lie along two axes.
  if (node.type == "ConvTranspose" && use.slot == 1 && node.integer("group", 1) == 1)
    return 1;
  return std::nullopt;
}

std::optional<QuantizableNode> traceWeight(Use use, const Model &model, const Dataflow &dataflow) {
  const std::optional<int64_t> axis = channelAxisOf(use);
  if (!axis)
    return std::nullopt;
  QuantizableNode found{use, *axis, use.node->inputs[use.slot], use, *axis};
  SmallVector<const Node *> transposes;
  while (!model.findInitializer(found.initializer)) {
    const Node *source = dataflow.producerOf(found.initializer);
    if (!source || source >= found.firstUse.node || source->inputs.size() != 1 ||
        (source->type != "Identity" && source->type != "Transpose"))
      return std::nullopt;
    if (source->type == "Transpose")
      transposes.push_back(source);
    found.initializer = source->inputs[0];
    found.firstUse = {source, 0};
  }
  const Initializer &weight = *model.findInitializer(found.initializer);
  const auto rank = static_cast<int64_t>(weight.shape.size());
  if (weight.type != DataType::Float || rank < 2 || (use.node->type == "MatMul" && rank != 2))
    return std::nullopt;
  for (const Node *transpose : transposes) {
    const Shape order = transpose->integers("perm");
    found.storedAxis =
        std::ssize(order) == rank ? order[found.storedAxis] : rank - 1 - found.storedAxis;
    if (found.storedAxis < 0 || found.storedAxis >= rank)
      return std::nullopt;
  }
  return found;
}
} // namespace

std::vector<QuantizableNode> findQuantizableNodes(const Model &model, const Dataflow &dataflow) {
  std::vector<QuantizableNode> found;
  if (model.opset < firstOpset)
    return found;
  llvm::StringMap<unsigned> namesakes;
  model.graph.walk([&](const Node &node) { ++namesakes[node.name]; });
  for (const Node &node : model.graph.nodes) {
    if (node.inputs.size() < 2 || namesakes[node.name] > 1)
      continue;
    const unsigned slot = dataflow.dependsOnData(node.inputs[0]) ? 1 : 0;
    if (const auto quantizable = traceWeight({&node, slot}, model, dataflow))
      found.push_back(*quantizable);
  }
  return found;
}

} // namespace partita::model

// The scales are those of lib/Train/Quantize.cpp, to the bit.
#include "Quantization.h"

#include "dialects/Graph/Additions.h"

#include <onnx/onnx_pb.h>

using namespace mlir;
using namespace partita::model;

namespace partita::exporter {

namespace {
llvm::Expected<std::vector<float>> channelRangesOf(const QuantizedNode &node,
                                                   const Checkpoint &checkpoint) {
  const Sizes shape = node.weight.source->shape;
  const auto run = static_cast<size_t>(elementCount(shape.drop_front(node.storedAxis + 1)));
  std::vector<float> ranges(shape[node.storedAxis]);
  llvm::Error error = node.weight.read(checkpoint, [&](StringRef bytes) {
    for (size_t i = 0; i < bytes.size() / sizeof(float); ++i) {
      float element = 0;
      std::memcpy(&element, bytes.data() + i * sizeof(float), sizeof(float));
      float &range = ranges[i / run % ranges.size()];
      range = std::max(range, std::abs(element));
    }
  });
  if (error)
    return error;
  return ranges;
}

/// Appends the pair to `graph`, and has `node` read its result. `axis` is absent for one range.
void insertPair(onnx::GraphProto &graph, onnx::NodeProto &node, int slot, ArrayRef<float> ranges,
                std::optional<int64_t> axis) {
  const std::string stem = node.output(0) + (axis ? "#weight" : "#input");
  const auto addInitializer = [&](StringRef role, onnx::TensorProto::DataType type) {
    onnx::TensorProto *tensor = graph.add_initializer();
    tensor->set_name(stem + role.str());
    tensor->set_data_type(type);
    if (axis)
      tensor->add_dims(std::ssize(ranges));
    return tensor;
  };
  onnx::TensorProto *scales = addInitializer("_scale", onnx::TensorProto::FLOAT);
  onnx::TensorProto *zeros = addInitializer("_zero_point", onnx::TensorProto::INT8);
  // Any scale keeps a channel of zeros.
  for (const float range : ranges)
    scales->add_float_data(range * graph::stepPerRange > 0 ? range * graph::stepPerRange : 1);
  zeros->set_raw_data(std::string(ranges.size(), '\0'));

  for (const auto &[type, role] :
       {std::pair("QuantizeLinear", "_quantized"), {"DequantizeLinear", "_dequantized"}}) {
    onnx::NodeProto &added = *graph.add_node();
    added.set_op_type(type);
    added.set_name(stem + role);
    for (const std::string &input : {node.input(slot), scales->name(), zeros->name()})
      added.add_input(input);
    added.add_output(added.name());
    node.set_input(slot, added.name());
    if (!axis)
      continue;
    onnx::AttributeProto &attribute = *added.add_attribute();
    attribute.set_name("axis");
    attribute.set_type(onnx::AttributeProto::INT);
    attribute.set_i(*axis);
  }
}

llvm::Error quantize(onnx::GraphProto &graph, onnx::NodeProto &node, const QuantizedNode &quantized,
                     const Checkpoint &checkpoint) {
  std::vector<float> range, channelRanges;
  if (auto error = checkpoint.readFloats((quantized.use.node->name + graph::rangeSuffix).str())
                       .moveInto(range))
    return error;
  if (llvm::Error error = channelRangesOf(quantized, checkpoint).moveInto(channelRanges))
    return error;
  const auto slot = static_cast<int>(quantized.use.slot);
  // Training does not round an activation that has only ever been zero.
  if (range[0] * graph::stepPerRange > 0)
    insertPair(graph, node, 1 - slot, range, std::nullopt);
  insertPair(graph, node, slot, channelRanges, quantized.axis);
  return llvm::Error::success();
}
} // namespace

llvm::Error insertQuantization(onnx::GraphProto &graph, const Checkpoint &checkpoint,
                               ArrayRef<QuantizedNode> nodes) {
  llvm::StringMap<const QuantizedNode *> byResult;
  for (const QuantizedNode &node : nodes)
    byResult[node.use.result()] = &node;
  google::protobuf::RepeatedPtrField<onnx::NodeProto> original;
  graph.mutable_node()->Swap(&original);
  for (onnx::NodeProto &node : original) {
    if (const auto *quantized = node.output().empty() ? nullptr : byResult.lookup(node.output(0)))
      if (llvm::Error error = quantize(graph, node, *quantized, checkpoint))
        return error;
    *graph.add_node() = std::move(node);
  }
  return llvm::Error::success();
}

} // namespace partita::exporter

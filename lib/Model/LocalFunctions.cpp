// Measures what inlining would give, fills in default attributes, and leaves the rest to libonnx.
#include "LocalFunctions.h"

#include <onnx/inliner/inliner.h>
#include <onnx/shape_inference/attribute_binder.h>

#include <map>

using namespace mlir;

namespace partita::model {

namespace {
constexpr int64_t deepestNesting = 32;

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using Functions = google::protobuf::RepeatedPtrField<onnx::FunctionProto>;

class Library {
public:
  /// Once either figure is past its limit, neither is exact.
  struct Extent {
    int64_t nodeCount = 0, depth = 0;
  };

  explicit Library(const Functions &functions) {
    for (const onnx::FunctionProto &function : functions)
      byName[{function.domain(), function.name(), function.overload()}] = &function;
  }

  /// Of `nodes` with all calls inlined. They lie within `level` calls and branches.
  Extent measure(const Nodes &nodes, int64_t level = 0) {
    if (level > deepestNesting)
      return {0, level};
    Extent total{nodes.size(), 0};
    const auto include = [&](Extent inner) {
      total = {std::min(total.nodeCount + inner.nodeCount, mostNodes + 1),
               std::max(total.depth, inner.depth + 1)};
    };
    for (const onnx::NodeProto &node : nodes) {
      for (const onnx::AttributeProto &attribute : node.attribute())
        if (attribute.has_g())
          include(measure(attribute.g().node(), level + 1));
      if (const onnx::FunctionProto *callee = find(node)) {
        if (!measured.contains(callee))
          measured.emplace(callee, measure(callee->node(), level + 1));
        include(measured[callee]);
      }
    }
    return total;
  }

  /// Gives each call a copy of its function in which the attributes are bound.
  void specialize(Nodes &nodes, Functions &copies) const {
    for (onnx::NodeProto &node : nodes) {
      for (onnx::AttributeProto &attribute : *node.mutable_attribute())
        if (attribute.has_g())
          specialize(*attribute.mutable_g()->mutable_node(), copies);
      const onnx::FunctionProto *callee = find(node);
      if (!callee)
        continue;
      onnx::internal::AttributeMap attributes;
      for (const auto *given : {&callee->attribute_proto(), &node.attribute()})
        for (const onnx::AttributeProto &attribute : *given)
          attributes[attribute.name()] = &attribute;
      onnx::FunctionProto copy = *callee;
      onnx::internal::AttributeBinder(attributes).VisitFunction(&copy);
      specialize(*copy.mutable_node(), copies);
      node.set_overload(std::to_string(copies.size()));
      copy.set_overload(node.overload());
      copies.Add(std::move(copy));
    }
  }

private:
  [[nodiscard]] const onnx::FunctionProto *find(const onnx::NodeProto &node) const {
    const auto found = byName.find({node.domain(), node.op_type(), node.overload()});
    return found == byName.end() ? nullptr : found->second;
  }

  std::map<std::array<StringRef, 3>, const onnx::FunctionProto *> byName;
  std::map<const onnx::FunctionProto *, Extent> measured;
};
} // namespace

llvm::Error inlineLocalFunctions(onnx::ModelProto &model) {
  Library library(model.functions());
  const auto [nodeCount, depth] = library.measure(model.graph().node());
  if (depth > deepestNesting)
    return llvm::createStringError("a function calls itself, or functions and branches nest more "
                                   "than " +
                                   Twine(deepestNesting) + " deep");
  if (nodeCount > mostNodes)
    return llvm::createStringError("with its functions inlined it has more than " +
                                   Twine(mostNodes) + " nodes");
  // libonnx's inliner drops an attribute that the call leaves out, even if it has a default.
  if (llvm::any_of(model.functions(), [](auto &each) { return each.attribute_proto_size() > 0; })) {
    Functions copies;
    library.specialize(*model.mutable_graph()->mutable_node(), copies);
    model.mutable_functions()->Swap(&copies);
  }
  if (model.functions_size() > 0)
    onnx::inliner::InlineLocalFunctions(model, /*convert_version=*/true);
  return llvm::Error::success();
}

} // namespace partita::model

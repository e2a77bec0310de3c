// Walks the nodes: checks each against its schema, then lowers it or expands its function body.
#include "Translation.h"

#include "States.h"
#include "Tensors/NumberFormats.h"
#include "dialects/Graph/Capture.h"

#include "mlir/Interfaces/SideEffectInterfaces.h"

#include <onnx/onnx_pb.h>

using namespace mlir;

namespace partita::importer {

namespace {
/// ONNX has no operator that stops a gradient, so a mark makes an Identity into one.
bool detaches(const Node &node) {
  return node.type == "Identity" && llvm::any_of(node.proto->metadata_props(), [](auto &entry) {
           return entry.key() == "partita.gradient" && entry.value() == "stop";
         });
}

class Translator {
public:
  Translator(ImportScope &scope, const Weights &weights)
      : states(scope), scope(scope), builder(scope.builder), ir(builder.ir), weights(weights) {
    scope.translateBranch = [this](const Graph &branch, int64_t opset, ArrayRef<Operand> inputs) {
      return translateBranch(branch, opset, inputs);
    };
  }

  LogicalResult translateModel(const Binding &binding) {
    for (auto [input, shape] : llvm::zip(scope.model.inputs, binding.shapes))
      loadInput(input, shape, binding);
    for (const Node &node : scope.model.graph.nodes) {
      locate(node.name, "node '" + node.name + "' (" + node.type + ")");
      if (!deferIdentity(node) && failed(translateNode(node, scope.model.opset)))
        return failure();
    }
    ArrayRef<Port> others = scope.model.outputs;
    if (binding.tokens) {
      if (failed(storeLogits(others.front(), values.at(binding.tokens->name).tensor.shape)))
        return failure();
      others = builder.training ? others.drop_front() : ArrayRef<Port>();
    }
    return success(
        llvm::all_of(others, [&](const Port &output) { return succeeded(storeOutput(output)); }));
  }

  [[nodiscard]] Obstacle obstacle() const {
    return {place + ": " + builder.problem->text, builder.problem->advice, ir.getLoc(),
            tracedSizes};
  }

  States states;

private:
  void locate(StringRef name, const Twine &description) {
    ir.setLoc(NameLoc::get(ir.getStringAttr(name)));
    place = description.str();
  }

  LogicalResult refuse(const Twine &text, const Twine &advice = "") {
    builder.refuse(text, advice);
    return failure();
  }

  void loadInput(const Port &input, Sizes shape, const Binding &binding) {
    locate(input.name, "input '" + input.name + "'");
    const Type element = builder.elementFor(input.type);
    const StringRef companion = binding.companionOf(input);
    Tensor tensor = Tensor::splat(shape, element, companion == "attention_mask" ? 1 : 0);
    if (companion == "position_ids") {
      tensor = builder.broadcastTo(builder.cast(builder.iota(shape.back()), element), shape);
    } else if (companion.empty() && !tensor.isEmpty()) {
      // The runtime converts the data to a type that the IR has.
      const Type given = elementTypeFor(input.type, ir.getContext());
      graph::StateOp state =
          states.declare(input.name, graph::StateKind::Input, shape, given ? given : element);
      if (&input == binding.tokens)
        state.setRole(graph::Role::Tokens);
      tensor = Tensor::of(ir.cast(ir.load(state), element));
    }
    values[input.name] = {tensor, input.type};
  }

  LogicalResult storeLogits(const Port &output, Sizes tokens) {
    locate(output.name, "output '" + output.name + "'");
    if (const Shape shape = read(output.name, {}).tensor.shape;
        shape.size() != 3 || Sizes(shape).take_front(2) != tokens || !isFloating(output.type))
      return refuse("--generate needs a causal language model",
                    "its first output must be logits of the shape [batch, seq, vocabulary]");
    return storeOutput(output, graph::Role::Logits);
  }

  LogicalResult storeOutput(const Port &output, std::optional<graph::Role> role = {}) {
    const bool isPenalty = scope.model.findMetadata("partita.penalty") == output.name;
    if (isPenalty && !builder.training)
      return success();
    locate(output.name, "output '" + output.name + "'");
    const Tensor tensor = read(output.name, {}).tensor;
    if (builder.problem || tensor.isEmpty() || tensor.items)
      return refuse(tensor.items ? "it is a sequence" : "it has no elements",
                    "remove it from the model's outputs");
    const Value value = builder.materialize(tensor);
    graph::StateOp state =
        states.declare(output.name, graph::StateKind::Output, tensor.shape, tensor.element);
    state.setIsPenalty(isPenalty);
    state.setRole(role);
    ir.store(value, state);
    return success();
  }

  /// Exporters put the Identity nodes of merged weights first, far from the layers that they serve.
  bool deferIdentity(const Node &node) {
    if (node.type != "Identity" || node.inputs.size() != 1 || node.outputs.size() != 1 ||
        detaches(node) || !scope.model.findInitializer(node.inputs[0]))
      return false;
    deferred[node.outputs[0]] = &node;
    return true;
  }

  Operand read(StringRef name, Use use) {
    if (const auto found = values.find(name); found != values.end())
      return found->second;
    if (const Node *identity = deferred.lookup(name)) {
      name = identity->inputs[0];
      use = {identity, 0};
    }
    const Initializer *stored = scope.model.findInitializer(name);
    if (!stored)
      return {builder.refuse("'" + name + "' is not defined before it")};
    if (const Weights::Reference reference = weights.resolve(name, use); reference.weight)
      return {states.read(reference), stored->type};
    // Nothing reads its elements, only its shape or type.
    return {Tensor::splat(stored->shape, ir.getF32Type(), 0), stored->type};
  }

  void bind(StringRef name, Tensor tensor, DataType type) {
    if (isUnsigned(type) && !tensor.triangle && !tensor.items)
      tensor = wrapAround(builder, tensor, type);
    values[name] = {std::move(tensor), type};
  }

  LogicalResult translateGraph(const Graph &graph, int64_t opset) {
    return success(llvm::all_of(
        graph.nodes, [&](const Node &node) { return succeeded(translateNode(node, opset)); }));
  }

  LogicalResult translateNode(const Node &node, int64_t opset) {
    SmallVector<Operand, 3> inputs;
    for (auto [slot, name] : llvm::enumerate(node.inputs))
      inputs.push_back(name.empty() ? Operand() : read(name, {&node, static_cast<unsigned>(slot)}));
    // Range needs scalars, but exporters and ONNX's own function bodies also give lists of one.
    for (Operand &input : inputs)
      if (node.type == "Range" && input.tensor.shape == Shape{1})
        input.tensor = builder.take(input.tensor, 0, 0);
    const auto operands = llvm::map_to_vector(
        inputs, [](const Operand &input) { return input.tensor.element ? &input : nullptr; });
    if (builder.problem)
      return failure();

    const Operator *entry = findOperator(node.type);
    const bool hasSignature = entry && entry->signature;
    if (!hasSignature && !operands.empty() && !operands[0])
      return refuse("its first input is missing");
    if (!hasSignature && llvm::any_of(inputs, [](auto &input) { return !!input.tensor.items; }))
      return refuse("it takes no sequence");
    if (entry && failed(checkConstants(*entry, node, operands)))
      return failure();
    llvm::Expected<InferredTypes> inferred = hasSignature
                                                 ? checkSignature(*entry->signature, node, operands)
                                                 : inferTypes(node, opset, operands);
    if (!inferred)
      builder.refuse(toString(inferred.takeError()) + "; its inputs are " + describe(operands));
    else if (succeeded(checkResults(*inferred)))
      lower(entry, Call(scope, node, opset, operands, *inferred));
    if (builder.problem)
      noteTracedSizes(entry, operands);
    return failure(builder.problem.has_value());
  }

  void lower(const Operator *entry, Call call) {
    const auto isEmpty = [](auto &type) { return type.shape && elementCount(*type.shape) == 0; };
    std::vector<Tensor> results;
    if (llvm::all_of(call.inferred, isEmpty)) {
      for (const InferredType &type : call.inferred)
        results.push_back(Tensor::splat(*type.shape, builder.elementFor(type.type), 0));
    } else if (entry) {
      const bool isUnsigned = call.has(0) && call.operands[0]->type == DataType::UInt64;
      results.push_back(isUnsigned ? lowerUnsigned(builder, *entry, call)
                                   : entry->lower(builder, call));
      llvm::append_range(results, call.moreResults);
      if (builder.training && detaches(call.node))
        results[0] = detach(results[0]);
    }
    if (results.empty() || call.declined)
      return expand(call);
    results.resize(call.node.outputs.size());
    for (const size_t slot : llvm::seq(results.size()))
      if (!builder.problem)
        bindResult(call, slot, results[slot]);
  }

  Tensor detach(const Tensor &input) {
    if (input.items || !input.value || input.known || !input.isFloat())
      return input;
    return builder.map(input, input.element, nullptr, [&](ArrayRef<Value> x) {
      return ir.create<graph::StopGradientOp>(x[0]).getResult();
    });
  }

  void bindResult(const Call &call, size_t slot, const Tensor &tensor) {
    const StringRef name = call.node.outputs[slot];
    const auto &[type, shape] = call.inferred[slot];
    if (!tensor.element) {
      if (call.needs(slot))
        builder.refuse("its output '" + name + "' is not supported");
    } else if (shape && *shape != tensor.shape) {
      builder.refuse("its inputs " + describe(call.operands) + " do not give the shape " +
                     spell(*shape));
    } else if (slot < call.resultTypes.size()) {
      bind(name, tensor, call.resultTypes[slot]);
    } else {
      bind(name, tensor, type == DataType::Undefined ? call.operands[0]->type : type);
    }
  }

  void expand(const Call &call) {
    auto body = findFunctionBody(call.node, call.opset, call.operands);
    if (!body) {
      builder.refuse(toString(body.takeError()));
      return;
    }
    llvm::StringMap<Operand> outer = std::exchange(values, {});
    for (auto [slot, name] : llvm::enumerate(body->inputs))
      values[name] = call.has(slot) ? *call.operands[slot] : Operand();
    if (succeeded(translateGraph(body->graph, body->opset)))
      for (auto [slot, name] : llvm::enumerate(body->graph.outputs))
        if (slot == 0 || call.needs(slot))
          outer[call.node.outputs[slot]] = read(name, {});
    values = std::move(outer);
  }

  std::vector<Operand> translateBranch(const Graph &branch, int64_t opset,
                                       ArrayRef<Operand> inputs) {
    // A body's inputs may have the names of values outside it.
    llvm::StringMap<Operand> hidden;
    for (auto [name, input] : llvm::zip(branch.inputs, inputs)) {
      if (const auto outer = values.find(name); outer != values.end())
        hidden.try_emplace(name, outer->second);
      values[name] = input;
    }
    std::vector<Operand> outputs;
    if (succeeded(translateGraph(branch, opset)))
      for (const StringRef name : branch.outputs)
        outputs.push_back(read(name, {}));
    for (const StringRef name : branch.inputs)
      values.erase(name);
    for (const auto &[name, outer] : hidden)
      values[name] = outer;
    return outputs;
  }

  LogicalResult checkConstants(const Operator &entry, const Node &node, Operands operands) {
    constexpr int64_t longestList = 1 << 16;
    for (const unsigned slot : entry.constants) {
      const Operand *operand = slot < operands.size() ? operands[slot] : nullptr;
      if (operand && (!operand->tensor.known || elementCount(operand->tensor.shape) > longestList))
        return refuse("its input '" + node.inputs[slot] + "' is not known at compile time",
                      "shapes may depend on sizes and constants, but not on the data");
    }
    return success();
  }

  LogicalResult checkResults(ArrayRef<InferredType> types) {
    for (const InferredType &result : types) {
      if (result.type != DataType::Undefined && !isSupported(result.type))
        return refuse("it gives elements of " + nameOf(result.type) + ", which is not supported");
      if (result.shape && !checkedElementCount(*result.shape))
        return refuse("it gives the impossible shape " + spell(*result.shape));
    }
    return success();
  }

  /// Sizes that disagree most often come from constants that hold those of the traced example.
  void noteTracedSizes(const Operator *entry, Operands operands) {
    for (auto [slot, operand] : llvm::enumerate(operands)) {
      if (!operand || !operand->tensor.element)
        continue;
      const Tensor &tensor = operand->tensor;
      if (entry && llvm::is_contained(entry->constants, slot))
        for (const Number size : tensor.elements())
          tracedSizes.push_back(static_cast<int64_t>(roundTo(ir.getI64Type(), size)));
      else
        llvm::append_range(tracedSizes, tensor.shape);
    }
  }

  static std::string describe(Operands operands) {
    SmallVector<std::string> types;
    for (const Operand *operand : operands)
      types.push_back(operand ? nameOf(operand->type) + spell(operand->tensor.shape) : "none");
    return llvm::join(types, ", ");
  }

  ImportScope &scope;
  TensorBuilder &builder;
  graph::Builder &ir;
  const Weights &weights;
  llvm::StringMap<Operand> values;
  llvm::StringMap<const Node *> deferred;
  std::string place;
  Shape tracedSizes;
};

void eraseDeadOps(Block &body) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (op.getNumResults() > 0 && op.use_empty())
      op.erase();
}
} // namespace

std::variant<ImportedModel, Obstacle> translate(const Model &model, const Dataflow &dataflow,
                                                const Weights &weights, const Binding &binding,
                                                bool training) {
  model.context->loadDialect<graph::GraphDialect>();
  const Location location = UnknownLoc::get(model.context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(location);
  SymbolTable symbols(*module);
  func::FuncOp function = graph::entryFunction(symbols, graph::EntryPart::Body);
  graph::Builder ir = graph::Builder::atEnd(function);
  TensorBuilder builder(ir, training);
  ImportScope scope{model, dataflow, builder, symbols};
  Translator translator(scope, weights);
  if (failed(translator.translateModel(binding)))
    return translator.obstacle();
  eraseDeadOps(function.front());
  std::vector<StoredTensor> states = translator.states.prune(function.front());
  return ImportedModel{std::move(module), {}, std::move(states)};
}

} // namespace partita::importer

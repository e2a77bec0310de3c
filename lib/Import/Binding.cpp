// The first axis of every input is the batch. Other symbolic sizes come from the job by name.
#include "Binding.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace partita::importer {

namespace {
LogicalResult checkGivenSizes(const Model &model, const Job &job) {
  const std::vector<std::string> symbols = model.symbols();
  for (const auto &[name, size] : job.sizes) {
    if (model.namesBatch(name) && size != job.batchSize)
      return model.refuse(formatv("--dim {0}={1} names the batch axis", name, size),
                          "give it with --batch alone");
    if (!model.namesBatch(name) && !llvm::is_contained(symbols, name))
      return model.refuse(formatv("--dim {0}={1} names no size of the model", name, size),
                          symbols.empty() ? "all its sizes but the batch are fixed"
                                          : "its sizes are: " + llvm::join(symbols, ", "));
    if (size < 0)
      return model.refuse(formatv("--dim {0}={1} is negative", name, size));
  }
  return success();
}

FailureOr<Shape> bindInput(const Model &model, const Job &job, const Port &input, int64_t batch) {
  constexpr const char *samplesFirst =
      "export it with the samples on the first axis of every input";
  if (input.sizes.empty())
    return model.refuse("input '" + input.name + "' has no batch axis", samplesFirst);
  Shape shape;
  for (const auto &[symbol, value] : input.sizes) {
    const auto given = job.sizes.find(symbol);
    if (symbol.empty())
      shape.push_back(value);
    else if (model.namesBatch(symbol))
      shape.push_back(batch);
    else if (given != job.sizes.end())
      shape.push_back(given->second);
    else
      return model.refuse("input '" + input.name + "' has the unbound size '" + symbol + "'",
                          "give it with --dim " + symbol + "=N");
  }
  if (shape[0] != batch)
    return model.refuse(formatv("input '{0}' has a first axis of {1}, but the batch is {2}",
                                input.name, shape[0], batch),
                        samplesFirst);
  if (!checkedElementCount(shape))
    return model.refuse("input '" + input.name + "' would have the impossible shape " +
                        spell(shape));
  return shape;
}

bool isCompanion(StringRef name) {
  return name == "attention_mask" || name == "position_ids" || name == "token_type_ids";
}

/// Inputs are known by the names that transformers gives them, as they are to the runtime.
const Port *findTokens(const Model &model) {
  const Port *found = nullptr;
  for (const Port &input : model.inputs)
    if (input.sizes.size() == 2 && !isFloating(input.type) &&
        (found ? input.name == "decoder_input_ids" : !isCompanion(input.name)))
      found = &input;
  return found;
}
} // namespace

StringRef Binding::companionOf(const Port &input) const {
  StringRef name = input.name;
  if (!tokens || (tokens->name.starts_with("decoder_") && !name.consume_front("decoder_")))
    return {};
  return isCompanion(name) ? name : "";
}

FailureOr<Binding> bindSizes(const Model &model, const Job &job) {
  if (model.inputs.empty() || model.outputs.empty())
    return model.refuse("the model needs at least one input and one output");
  const std::optional<int64_t> fixed = model.fixedBatch();
  if (job.batchSize < 0 || (!fixed && job.batchSize == 0))
    return model.refuse("the batch size is not bound", "give it with --batch N");
  if (fixed && job.batchSize % *fixed != 0)
    return model.refuse(formatv("--batch {0} is no multiple of {1}, the batch that the model was "
                                "exported at",
                                job.batchSize, *fixed),
                        "choose a multiple, or export the model with a dynamic batch axis");
  if (failed(checkGivenSizes(model, job)))
    return failure();
  Binding binding;
  for (const Port &input : model.inputs) {
    if (!isSupported(input.type))
      return model.refuse("input '" + input.name + "' has elements of " + nameOf(input.type),
                          "inputs must be tensors of floats, integers or booleans");
    const FailureOr<Shape> shape = bindInput(model, job, input, fixed.value_or(job.batchSize));
    if (failed(shape))
      return failure();
    binding.shapes.push_back(*shape);
  }
  binding.tokens = job.generates ? findTokens(model) : nullptr;
  if (job.generates && !binding.tokens)
    return model.refuse("--generate needs a causal language model",
                        "it must take tokens of the shape [batch, seq]");
  for (const Port &input : model.inputs)
    if (job.generates && job.trains() && &input != binding.tokens &&
        binding.companionOf(input).empty())
      return model.refuse("--loss grpo needs a model of one sequence of tokens, and this one also "
                          "takes '" +
                          input.name + "'");
  return binding;
}

} // namespace partita::importer

// Stored tensors become states, unless they are small integers, scalars, iotas or causal masks.
#include "States.h"

using namespace mlir;

namespace partita::importer {

namespace {
std::string identifierFrom(StringRef name) {
  constexpr size_t longest = 80;
  std::string identifier;
  for (const char character : name.take_back(longest))
    if (llvm::isAlnum(character))
      identifier += character;
    else if (!identifier.empty() && identifier.back() != '_')
      identifier += '_';
  return identifier.empty() || llvm::isDigit(identifier[0]) ? "t_" + identifier : identifier;
}

/// Compares bytes, since a stored mask can be too large to turn into numbers.
std::optional<Tensor::Triangle> findTriangle(const Initializer &stored) {
  const Sizes shape = stored.shape;
  if (shape.size() < 2 || shape.back() < 2 || shape.back() != shape.drop_back().back())
    return std::nullopt;
  const Bytes buffer = stored.readIfPresent();
  if (!buffer)
    return std::nullopt;
  const StringRef bytes = buffer->getBuffer();
  const size_t size = shape.back();
  const size_t width = bytesOf(stored.type);
  // Each row is a window into a run of the lower value followed by a run of the upper.
  std::string runs;
  for (const size_t i : llvm::seq(2 * size - 1))
    runs += bytes.substr(i < size ? 0 : width, width);
  for (const size_t row : llvm::seq(bytes.size() / width / size))
    if (bytes.substr(row * size * width, size * width) !=
        StringRef(runs).substr((size - 1 - row % size) * width, size * width))
      return std::nullopt;
  const Tensor::Triangle triangle{readElement(stored.type, bytes, 0),
                                  readElement(stored.type, bytes, 1)};
  return triangle.lower == triangle.upper ? std::nullopt : std::optional(triangle);
}

graph::StateKind kindOf(const Weight &weight, bool training) {
  if (weight.trained)
    return graph::StateKind::Weight;
  return weight.purpose.isStatistic && training ? graph::StateKind::Statistic
                                                : graph::StateKind::Frozen;
}
} // namespace

graph::StateOp States::declare(StringRef name, graph::StateKind kind, Sizes shape, Type element) {
  graph::Builder &ir = scope.builder.ir;
  return graph::Builder::declare(scope.symbols, NameLoc::get(ir.getStringAttr(name)),
                                 identifierFrom(name), kind, RankedTensorType::get(shape, element),
                                 ir.getStrArrayAttr(name));
}

std::optional<Tensor> States::recognise(const Weight &weight) {
  constexpr int64_t mostIntegers = 1 << 20;
  const Initializer &stored = *weight.source;
  // A weight that the user froze stays a state, so that its layer still looks like the others.
  if (weight.trained || weight.purpose.trained || weight.purpose.isStatistic || !stored.present)
    return std::nullopt;
  if (const auto triangle = findTriangle(stored))
    return Tensor::triangular(stored.shape, scope.builder.elementFor(stored.type), *triangle);
  if (weight.elementCount() > (isFloating(stored.type) ? smallElementCount : mostIntegers))
    return std::nullopt;
  return readConstant(scope.builder, stored);
}

Tensor States::read(Weights::Reference reference) {
  const Weight &weight = *reference.weight;
  TensorBuilder &builder = scope.builder;
  const Type element = builder.elementFor(weight.source->type);
  if (!element)
    return builder.refuse("'" + weight.name + "' has elements of " + nameOf(weight.source->type) +
                          ", which is not supported");
  if (weight.elementCount() == 0)
    return Tensor::splat(weight.shape, element, 0);
  if (!recognised.contains(&weight))
    recognised[&weight] = recognise(weight);
  const std::optional<Tensor> &constant = recognised[&weight];
  if (constant && (constant->triangle || constant->isSimple()))
    return *constant;

  graph::StateOp &state = declared[&weight];
  if (!state) {
    state = declare(weight.name, kindOf(weight, builder.training), weight.shape, element);
    state.setIsConstant(weight.isConstant && !weight.trained);
  }
  Tensor loaded = Tensor::of(builder.ir.load(state));
  if (constant)
    loaded.known = std::make_shared<std::vector<Number>>(constant->elements());
  return reference.transposed ? builder.transpose(loaded, {1, 0}) : loaded;
}

std::vector<StoredTensor> States::prune(Block &body) {
  llvm::DenseSet<StringAttr> loaded;
  for (graph::LoadOp load : body.getOps<graph::LoadOp>())
    loaded.insert(load.getStateAttr().getAttr());
  std::vector<StoredTensor> kept;
  for (auto [weight, state] : declared) {
    if (loaded.contains(state.getSymNameAttr()))
      kept.push_back(*weight);
    else
      scope.symbols.erase(state);
  }
  return kept;
}

} // namespace partita::importer

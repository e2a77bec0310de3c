// Writes the initial weights that an executable loads, one tensor and one piece at a time.
#include "partita/Import/Import.h"

#include "dialects/Graph/Graph.h"
#include "formats/EncodedWeights.h"
#include "partita/Model/TensorFiles.h"

#include <map>

using namespace mlir;
using namespace partita::model;

namespace partita {

namespace {
constexpr int64_t pieceElements = 1 << 20;

/// The runtime widens the half types itself.
DataType typeInFile(DataType type) {
  return type == DataType::BFloat16 || type == DataType::Float16 ? type : widened(type);
}

using Derivation = std::function<runtime::StoredTensor(const runtime::StoredTensor &)>;

/// Writes what `derive` makes of a tensor.
llvm::Error write(const Initializer &tensor, runtime::StoredTensor whole, const Derivation &derive,
                  raw_ostream &out) {
  llvm::Expected<Bytes> bytes = tensor.read();
  if (!bytes)
    return bytes.takeError();
  whole.compute = [&](int64_t first, int64_t count, std::byte *target) {
    const size_t width = bytesOf(tensor.type);
    const StringRef piece = (*bytes)->getBuffer().substr(first * width, count * width);
    const DataType type = typeInFile(tensor.type);
    llvm::copy(type == tensor.type ? piece : StringRef(convertElements(piece, tensor.type, type)),
               reinterpret_cast<char *>(target));
  };
  const runtime::StoredTensor derived = derive(whole);
  const int64_t elements = runtime::elementCount(derived.shape);
  std::string piece;
  for (int64_t first = 0; first < elements; first += pieceElements) {
    const int64_t count = std::min(pieceElements, elements - first);
    piece.resize(count * bytesOf(derived.type));
    derived.read(first, count, reinterpret_cast<std::byte *>(piece.data()));
    out << piece;
  }
  return llvm::Error::success();
}

/// By weight. One that is not listed is written as it is.
std::map<StringRef, SmallVector<Derivation>> encodersOf(ModuleOp program) {
  std::map<StringRef, SmallVector<Derivation>> all;
  for (graph::StateOp state : program.getOps<graph::StateOp>())
    for (const int64_t member : llvm::seq(state.getEncoding() ? state.getMemberCount() : 0))
      all.try_emplace(state.getWeightName(member), 1, runtime::sampleOf)
          .first->second.emplace_back([encoding = state.getEncodingAttr().getValue()](auto &whole) {
            return runtime::Encoder().encode(whole, encoding);
          });
  return all;
}

DataType dataTypeOf(runtime::StoredType type) {
  return type == runtime::StoredType::I8     ? DataType::Int8
         : type == runtime::StoredType::BF16 ? DataType::BFloat16
                                             : DataType::Float;
}
} // namespace

LogicalResult writeWeights(ArrayRef<WeightsOf> models, ModuleOp program, StringRef path) {
  auto derivations = encodersOf(program);
  std::vector<TensorToWrite> tensors;
  for (const auto &[model, states] : models)
    for (const StoredTensor &state : states) {
      const Initializer &tensor = *model.findInitializer(state.initializer);
      if (!tensor.present)
        return model.refuse("its weights file '" + tensor.dataPath + "' is missing",
                            "put it beside the model; only inspect and plan work without it");
      const DataType type = typeInFile(tensor.type);
      const runtime::StoredTensor whole{
          .name = state.name, .type = storedTypeOf(type), .shape = state.shape};
      for (const Derivation &derive :
           derivations.try_emplace(state.name, 1, std::identity()).first->second) {
        const runtime::StoredTensor derived = derive(whole);
        tensors.push_back(
            {derived.name, derived.type == whole.type ? type : dataTypeOf(derived.type),
             Shape(derived.shape.begin(), derived.shape.end()),
             [=, &tensor](raw_ostream &out) { return write(tensor, whole, derive, out); }});
      }
    }
  if (llvm::Error error =
          writeSafetensors(path, {{"format", "partita-weights"}, {"version", "1"}}, tensors))
    return models.front().model.refuse(toString(std::move(error)));
  return success();
}

} // namespace partita

// Writes the initial weights that an executable loads, in the types that it computes in.
#include "partita/Import/Import.h"

#include "partita/Model/TensorFiles.h"

using namespace mlir;
using namespace partita::model;

namespace partita {

namespace {
llvm::Error writeWidened(const Initializer &tensor, raw_ostream &out) {
  constexpr size_t pieceBytes = size_t{1} << 22;
  llvm::Expected<Bytes> bytes = tensor.read();
  if (!bytes)
    return bytes.takeError();
  const DataType type = widened(tensor.type);
  for (StringRef rest = (*bytes)->getBuffer(); !rest.empty(); rest = rest.substr(pieceBytes)) {
    if (type == tensor.type)
      out << rest.take_front(pieceBytes);
    else
      out << convertElements(rest.take_front(pieceBytes), tensor.type, type);
  }
  return llvm::Error::success();
}
} // namespace

LogicalResult writeWeights(ArrayRef<WeightsOf> models, StringRef path) {
  std::vector<TensorToWrite> tensors;
  for (const auto &[model, states] : models)
    for (const StoredTensor &state : states) {
      const Initializer &tensor = *model.findInitializer(state.initializer);
      if (!tensor.present)
        return model.refuse("its weights file '" + tensor.dataPath + "' is missing",
                            "put it beside the model; only inspect and plan work without it");
      tensors.push_back({state.name, widened(tensor.type), state.shape,
                         [&tensor](raw_ostream &out) { return writeWidened(tensor, out); }});
    }
  if (llvm::Error error =
          writeSafetensors(path, {{"format", "partita-weights"}, {"version", "1"}}, tensors))
    return models.front().model.refuse(toString(std::move(error)));
  return success();
}

} // namespace partita

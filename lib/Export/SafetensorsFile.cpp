// Writes weights by name, without a graph.
#include "Formats.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace partita::model;

namespace partita::exporter {

llvm::Error writeSafetensors(const Checkpoint &checkpoint, ArrayRef<Replacement> tensors,
                             StringRef path, const PretrainedRecord &record) {
  llvm::json::Object wholes;
  std::vector<TensorToWrite> all;
  for (const Replacement &tensor : tensors) {
    const auto write = [&checkpoint, &tensor](raw_ostream &out) {
      return tensor.read(checkpoint, [&](StringRef bytes) { out << bytes; });
    };
    const auto parts = record.parts.find(tensor.name);
    if (parts == record.parts.end() || parts->second.empty()) {
      all.push_back({tensor.name, tensor.source->type, tensor.source->shape, write});
      continue;
    }
    // The parts lie end to end, so the first writes the bytes of all.
    llvm::json::Array names;
    for (const auto &[name, shape] : parts->second) {
      all.push_back({name, tensor.source->type, Shape(shape.begin(), shape.end()), write});
      if (!names.empty())
        all.back().write = [](raw_ostream &) { return llvm::Error::success(); };
      names.push_back(name);
    }
    wholes[tensor.name] = llvm::json::Object{{"shape", llvm::json::Array(tensor.source->shape)},
                                             {"parts", std::move(names)}};
  }
  // Loaders of the PyTorch family ask for this mark.
  std::map<std::string, std::string> metadata = {{"format", "pt"}};
  if (!wholes.empty())
    metadata[runtime::wholesKey] = llvm::formatv("{0}", llvm::json::Value(std::move(wholes)));
  return model::writeSafetensors(path, metadata, all);
}

} // namespace partita::exporter

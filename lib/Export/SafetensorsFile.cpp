// Writes weights by name, without a graph.
#include "Formats.h"

using namespace mlir;
using namespace partita::model;

namespace partita::exporter {

llvm::Error writeSafetensors(const Checkpoint &checkpoint, ArrayRef<Replacement> tensors,
                             StringRef path) {
  std::vector<TensorToWrite> widestFirst;
  for (const Replacement &tensor : tensors) {
    const auto write = [&checkpoint, &tensor](raw_ostream &out) {
      return tensor.read(checkpoint, [&](StringRef bytes) { out << bytes; });
    };
    widestFirst.push_back({tensor.name, tensor.source->type, tensor.source->shape, write});
  }
  // The format allows no gaps, so only this order keeps every tensor aligned.
  llvm::stable_sort(widestFirst, [](const TensorToWrite &left, const TensorToWrite &right) {
    return bytesOf(left.type) > bytesOf(right.type);
  });
  // Loaders of the PyTorch family ask for this mark.
  return model::writeSafetensors(path, {{"format", "pt"}}, widestFirst);
}

} // namespace partita::exporter

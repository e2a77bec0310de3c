// Reads two files that the runtime wrote, element by element.
#include "Differences.h"

#include "partita/Model/Safetensors.h"
#include "partita/Plan/Plan.h"

#include <cmath>

using namespace partita::model;

namespace partita::driver {

namespace {
llvm::Expected<SafetensorsHeader> readHeader(llvm::StringRef path) {
  llvm::Expected<SafetensorsHeader> header = SafetensorsHeader::read(path);
  return header ? std::move(header) : llvm::createFileError(path, header.takeError());
}

void addElements(Difference &difference, DataType type, llvm::StringRef found,
                 llvm::StringRef wanted) {
  const size_t count = wanted.size() / bytesOf(type);
  for (size_t i = 0; i < count; ++i)
    difference.add(static_cast<double>(readElement(type, found, i)),
                   static_cast<double>(readElement(type, wanted, i)));
}
} // namespace

void Difference::add(double found, double reference) {
  if (std::isfinite(reference))
    scale = std::max(scale, std::abs(reference));
  if (found == reference || (std::isnan(found) && std::isnan(reference)))
    return;
  const double gap = std::abs(found - reference);
  largest = std::isnan(gap) ? std::numeric_limits<double>::infinity() : std::max(largest, gap);
}

llvm::Expected<std::vector<Difference>> compareFiles(llvm::StringRef path,
                                                     llvm::StringRef referencePath) {
  llvm::Expected<SafetensorsHeader> file = readHeader(path);
  llvm::Expected<SafetensorsHeader> reference = readHeader(referencePath);
  if (llvm::Error error = llvm::joinErrors(file.takeError(), reference.takeError()))
    return error;
  std::vector<Difference> differences;
  for (const auto &[name, tensor] : reference->tensors) {
    const SafetensorsHeader::Tensor &own = file->tensors[name];
    if (own.type != tensor.type || own.shape != tensor.shape)
      return refusal(path + " lacks the tensor '" + name + "' in its type and shape");
    llvm::Expected<Bytes> found = readTensor(path, own);
    llvm::Expected<Bytes> wanted = readTensor(referencePath, tensor);
    if (llvm::Error error = llvm::joinErrors(found.takeError(), wanted.takeError()))
      return error;
    addElements(differences.emplace_back(Difference{name}), tensor.type, (*found)->getBuffer(),
                (*wanted)->getBuffer());
  }
  return differences;
}

} // namespace partita::driver

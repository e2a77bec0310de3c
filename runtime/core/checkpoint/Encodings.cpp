// An encoded weight has the fingerprint of its values, so a run knows its model in any storage.
#include "Encodings.h"

#include "core/execution/TensorIO.h"
#include "core/options/WeightNames.h"
#include "formats/EncodedWeights.h"
#include "partita/runtime/Hash.h"

namespace partita::runtime {
namespace {

std::vector<Index> weightShapeOf(const Tensor &tensor) {
  std::vector<Index> shape(tensor.shape.begin(), tensor.shape.end());
  if (tensor.encoding)
    shape[tensor.encoding.axis] *= tensor.encoding.span();
  return shape;
}

} // namespace

std::uint64_t fingerprintOf(const Tensor &tensor, const StoredTensor &source,
                            ElementReader &reader) {
  const StoredTensor sample = sampleOf(source);
  std::vector<std::byte> bytes(sample.shape[0] * sizeof(float));
  reader.read(sample, 0, sample.shape[0], ElementType::F32, bytes.data());
  return Hash()
      .addText(weightNameOf(tensor))
      .addText(printShape(weightShapeOf(tensor)))
      .addBytes(bytes)
      .value();
}

void provideEncoded(const Program &program, StoredTensors &file) {
  const Encoder encoder;
  for (const Tensor &tensor : program.tensors) {
    if (!tensor.encoding)
      continue;
    const std::string weight(weightNameOf(tensor));
    if (const auto whole = file.find(weight); whole == file.end()) {
      if (auto sample = file.extract(weight + std::string(sampleSuffix)))
        file.emplace(weight, std::move(sample.mapped()));
    } else if (!whole->second.name.ends_with(sampleSuffix)) {
      const std::vector<Index> shape = weightShapeOf(tensor);
      Tensor asWhole = tensor;
      asWhole.shape = shape;
      requireShape(asWhole, whole->second);
      file.emplace(tensor.name, encoder.encode(whole->second, tensor.encoding));
    }
  }
}

} // namespace partita::runtime

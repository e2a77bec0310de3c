// The arithmetic is that of lib/Train/AddAdapters.cpp and Sparsify.cpp, in float32.
#include "Additions.h"

#include "dialects/Graph/Additions.h"

using namespace mlir;
using namespace partita::model;

namespace partita::exporter {

namespace {
llvm::Error mergeAdapter(const Checkpoint &checkpoint, const std::string &weight,
                         std::string &floats) {
  std::vector<float> left, right, scale;
  for (const auto &[name, values] : {std::pair(weight + graph::leftSuffix.str(), &left),
                                     {weight + graph::rightSuffix.str(), &right},
                                     {graph::scaleSuffix.str(), &scale}})
    if (llvm::Error error = checkpoint.readFloats(name).moveInto(*values))
      return error;
  const Sizes shape = checkpoint.additions.at(weight + graph::leftSuffix.str()).shape;
  const size_t rank = shape.back(), rows = shape.drop_back().back();
  std::vector<float> row(right.size() / rank / (left.size() / rank / rows));
  const size_t rowBytes = row.size() * sizeof(float);
  for (const size_t i : llvm::seq(left.size() / rank)) {
    std::memcpy(row.data(), &floats[i * rowBytes], rowBytes);
    for (const size_t k : llvm::seq(rank)) {
      const float factor = scale[0] * left[i * rank + k];
      const float *change = &right[(i / rows * rank + k) * row.size()];
      for (size_t j = 0; j < row.size(); ++j)
        row[j] += factor * change[j];
    }
    std::memcpy(&floats[i * rowBytes], row.data(), rowBytes);
  }
  return llvm::Error::success();
}

llvm::Error applyMask(const Checkpoint &checkpoint, const std::string &name, std::string &floats) {
  llvm::Expected<Bytes> mask = checkpoint.read(name);
  if (!mask)
    return mask.takeError();
  for (auto [i, isKept] : llvm::enumerate((*mask)->getBuffer()))
    if (isKept == 0)
      std::memset(&floats[i * sizeof(float)], 0, sizeof(float));
  return llvm::Error::success();
}
} // namespace

bool isAdapted(const Checkpoint &checkpoint, const std::string &weight) {
  return checkpoint.additions.contains(weight + graph::leftSuffix.str()) ||
         checkpoint.additions.contains(weight + graph::maskSuffix.str());
}

bool suitsWeight(const Checkpoint &checkpoint, const std::string &addition, Sizes shape) {
  const std::string weight = StringRef(addition).rsplit('#').first.str();
  const auto shapeOf = [&](const std::string &name) {
    const auto found = checkpoint.additions.find(name);
    return found == checkpoint.additions.end() ? Sizes() : Sizes(found->second.shape);
  };
  if (StringRef(addition).ends_with(graph::maskSuffix))
    return shapeOf(addition) == shape && checkpoint.additions.at(addition).type == DataType::Bool;
  const Sizes left = shapeOf(weight + graph::leftSuffix.str());
  const Sizes right = shapeOf(weight + graph::rightSuffix.str());
  if (left.size() < 2 || left.size() > shape.size())
    return false;
  Shape wanted(shape);
  wanted[left.size() - 2] = left.back();
  return left.drop_back() == shape.take_front(left.size() - 1) && right == Sizes(wanted);
}

llvm::Error applyAdditions(const Checkpoint &checkpoint, const std::string &weight,
                           std::string &floats) {
  if (checkpoint.additions.contains(weight + graph::leftSuffix.str()))
    if (llvm::Error error = mergeAdapter(checkpoint, weight, floats))
      return error;
  const std::string mask = weight + graph::maskSuffix.str();
  return checkpoint.additions.contains(mask) ? applyMask(checkpoint, mask, floats)
                                             : llvm::Error::success();
}

} // namespace partita::exporter

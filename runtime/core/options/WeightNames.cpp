// An encoding's tensors have their weight's name, and a suffix after '#'.
#include "WeightNames.h"

namespace partita::runtime {

std::string_view weightNameOf(const Tensor &tensor) {
  const std::string_view name = tensor.name;
  return tensor.encoding ? name.substr(0, name.rfind('#')) : name;
}

std::vector<std::string> weightNamesOf(const Program &program) {
  std::vector<std::string> names;
  for (const Tensor &tensor : program.tensors)
    names.emplace_back(weightNameOf(tensor));
  return names;
}

} // namespace partita::runtime

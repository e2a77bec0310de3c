// PEFT's A is the factor that meets the activation. That is the left one, transposed, for a weight
// that is stored with its inputs first.
#include "PeftAdapters.h"

#include "formats/Json.h"

#include <cmath>
#include <cstring>
#include <filesystem>
#include <format>

namespace partita::runtime {
namespace {

constexpr std::string_view wrapperPrefix = "base_model.model.";

float readScale(const std::string &path) try {
  const File file(path, File::Mode::Read);
  const Json config = Json::parse(file.readText(0, file.size()));
  if (config.at("peft_type") != "LORA")
    throw badInput(
        std::format("{}: its peft_type is {}, and not LORA", path, print(config["peft_type"])));
  for (const char *key :
       {"use_dora", "lora_bias", "rank_pattern", "alpha_pattern", "layer_replication",
        "target_parameters", "trainable_token_indices", "alora_invocation_tokens"})
    if (const Json value = config.value(key, Json()); !value.empty() && value != false)
      throw badInput(std::format("{}: it has {}, which plain LoRA lacks", path, key),
                     "merge the adapters with PEFT, and import the result");
  const float rank = config.at("r"), alpha = config.at("lora_alpha");
  return alpha / (config.value("use_rslora", false) ? std::sqrt(rank) : rank);
} catch (const Json::exception &error) {
  throw badInput(std::format("{}: it is not a configuration of PEFT: {}", path, error.what()));
}

StoredTensor asFactor(StoredTensor tensor, const std::string &weight, bool isA,
                      const Program &program) {
  const auto left =
      std::ranges::find(program.tensors, weight + std::string(leftSuffix), &Tensor::name);
  const bool hasInputsFirst =
      left != program.tensors.end() && left->initializer == Initializer::Matrix;
  const bool isLeft = isA == hasInputsFirst;
  tensor.name = weight + std::string(isLeft ? leftSuffix : rightSuffix);
  // A convolution's B is a filter of one position.
  while (isLeft && tensor.shape.size() > 2 && tensor.shape.back() == 1)
    tensor.shape.pop_back();
  if (hasInputsFirst) {
    std::ranges::reverse(tensor.shape);
    tensor.isColumnMajor = true;
  }
  return tensor;
}

} // namespace

Safetensors readPeftAdapters(const std::string &path, const Program &program) {
  const float scale =
      readScale(std::filesystem::path(path).replace_filename("adapter_config.json"));
  Safetensors file = readSafetensors(path);
  std::shared_ptr<const File> source;
  for (auto [name, tensor] : std::exchange(file.tensors, {})) {
    source = tensor.file;
    tensor.name = name.substr(name.starts_with(wrapperPrefix) ? wrapperPrefix.size() : 0);
    for (const std::string_view ending : {".lora_A.weight", ".lora_B.weight"})
      if (tensor.name.ends_with(ending))
        tensor =
            asFactor(tensor, tensor.name.substr(0, tensor.name.size() - ending.size()) + ".weight",
                     ending == ".lora_A.weight", program);
    file.tensors.emplace(tensor.name, tensor);
  }
  const auto give = [scale](Index, Index, std::byte *target) {
    std::memcpy(target, &scale, sizeof scale);
  };
  if (source)
    file.tensors["#lora_scale"] = {
        .name = "#lora_scale", .file = source, .shape = {}, .compute = give};
  return file;
}

} // namespace partita::runtime

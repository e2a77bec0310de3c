// Reads a folder that PEFT has saved, as the tensors that a checkpoint of the same adapters has.
#pragma once

#include "formats/Safetensors.h"
#include "partita/runtime/Program.h"

namespace partita::runtime {

constexpr std::string_view leftSuffix = "#lora_left", rightSuffix = "#lora_right";
constexpr const char *peftFileName = "adapter_model.safetensors";

/// `path` is that of the folder's `peftFileName`.
Safetensors readPeftAdapters(const std::string &path, const Program &program);

} // namespace partita::runtime

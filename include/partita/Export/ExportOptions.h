// What `partita export` is to write.
#pragma once

#include "partita/runtime/Contract.h"

namespace partita {

/// The Python package writes the last two.
enum class ExportFormat : uint8_t { Onnx, Safetensors, Pretrained, Peft, Gguf };
template <>
inline constexpr std::array runtime::enumNames<ExportFormat>{"onnx", "safetensors", "pretrained",
                                                             "peft", "gguf"};

struct ExportOptions {
  /// If absent, it follows from the output's name.
  std::optional<ExportFormat> format;
  /// An ONNX graph's Dropout and BatchNormalization leave training mode, in a way that Partita
  /// reverses when it reads the file. These two have them leave it for good, or keep it.
  bool inference = false, training = false;
  /// Whether a format without a graph may have the weights of a run with `--quantize`.
  bool floatWeights = false;
};

} // namespace partita

// Opens what --data names: a safetensors file, a folder of .npy files, or a token file.
#pragma once

#include "formats/StoredTensor.h"

#include <functional>

namespace partita::runtime {

struct DataFile {
  /// For a token file, one tensor of all its tokens.
  StoredTensors tensors;
  bool isTokenFile = false;
  /// Whether it says that a row may hold several records.
  bool isPacked = false;
  /// The fingerprint of the tokenizer that made it, if it says.
  std::string tokenizer;
};

/// In a folder, a file that cannot be read is passed over unless its tensor `isNeeded`.
DataFile openData(const std::string &path, const std::function<bool(std::string_view)> &isNeeded);

} // namespace partita::runtime

// The safetensors format, in which programs get their weights and leave their results.
#pragma once

#include "partita/Model/Model.h"

#include <map>

namespace partita::model {

struct SafetensorsHeader {
  struct Tensor {
    [[nodiscard]] uint64_t byteCount() const { return elementCount(shape) * bytesOf(type); }

    DataType type = DataType::Undefined;
    std::vector<int64_t> shape;
    /// From the start of the file.
    uint64_t offset = 0;
  };

  /// Checks that every tensor lies within the file. An error leaves it to the caller to name that.
  static llvm::Expected<SafetensorsHeader> read(llvm::StringRef path);

  std::map<std::string, std::string> metadata;
  std::map<std::string, Tensor> tensors;
};

/// Maps one tensor of the file whose header it is from.
llvm::Expected<Bytes> readTensor(llvm::StringRef path, const SafetensorsHeader::Tensor &tensor);

struct TensorToWrite {
  std::string name;
  DataType type;
  Sizes shape;
  /// Gives its bytes, so that only one tensor need be in memory at a time.
  std::function<llvm::Error(llvm::raw_ostream &)> write;
};

/// Replaces `path` all at once. The tensors lie in the given order.
llvm::Error writeSafetensors(llvm::StringRef path,
                             const std::map<std::string, std::string> &metadata,
                             llvm::ArrayRef<TensorToWrite> tensors);

} // namespace partita::model

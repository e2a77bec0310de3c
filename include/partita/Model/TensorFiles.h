// Writes a model's tensors through the formats library, which has element types of its own.
#pragma once

#include "formats/Safetensors.h"
#include "partita/Files/Reading.h"
#include "partita/Model/Model.h"

namespace partita::model {

runtime::StoredType storedTypeOf(DataType type);

struct TensorToWrite {
  std::string name;
  DataType type;
  Shape shape;
  /// Gives its bytes, so that only one tensor need be in memory at a time.
  std::function<llvm::Error(llvm::raw_ostream &)> write;
};

/// Replaces `path` all at once. Tensors of one width lie in the given order.
llvm::Error writeSafetensors(llvm::StringRef path,
                             const std::map<std::string, std::string> &metadata,
                             llvm::ArrayRef<TensorToWrite> tensors);

} // namespace partita::model

// A user's choice of how some weights lie along the tensor axis.
#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>

namespace partita {

struct ShardPin {
  /// `GLOB=DIMENSION` or `GLOB=replicated`.
  static llvm::Expected<ShardPin> parse(llvm::StringRef text);

  [[nodiscard]] bool matches(llvm::StringRef name) const;

  std::string glob;
  /// The dimension to split, of the shape in the model's file. Absent if replicated.
  std::optional<unsigned> dimension;
};

} // namespace partita

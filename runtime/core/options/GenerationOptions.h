// The flags of a program that generates.
#pragma once

#include "partita/runtime/Types.h"

#include <vector>

namespace partita::runtime {

struct GenerationOptions {
  Index maxNewTokens = 0;
  /// -1 if it is not known.
  Index startToken = -1;
  std::vector<Index> stopTokens;
  /// 0 takes the likeliest token.
  double temperature = 0;
  /// 0 for no limit.
  Index topK = 0;
  double topP = 1;
  bool streams = false;
};

} // namespace partita::runtime

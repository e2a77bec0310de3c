// Rows of tokens in a data file, without their padding.
#pragma once

#include "core/data/Padding.h"

namespace partita::runtime {

class TokenRows {
public:
  /// The padding is where the tensor `maskName` is 0 or, without that, `padToken` at a row's ends.
  /// Throws unless `tensors` has rows for `input`.
  TokenRows(const std::string &path, const StoredTensors &tensors, const char *input,
            const std::string &maskName, Index padToken);

  [[nodiscard]] Index sampleCount() const { return tensor.shape[0]; }
  void read(Index sample, std::vector<Index> &tokens);
  /// Throws for the first sample that is empty, has more than `mostTokens`, which `why` explains,
  /// or has a token that is not below `vocabulary`.
  void check(Index mostTokens, const std::string &why, Index vocabulary);

private:
  StoredTensor tensor;
  Padding padding;
  ElementReader reader;
  std::vector<Index> row;
};

} // namespace partita::runtime

// Draws a token from logits, as transformers does: by temperature, then top-k, then top-p.
#pragma once

#include "core/options/GenerationOptions.h"
#include "partita/runtime/Hash.h"

namespace partita::runtime {

class Sampler {
public:
  Sampler(const GenerationOptions &options, Index vocabulary);

  /// The result depends on the logits and `key` alone. The largest logit must be finite.
  Index draw(std::span<const float> logits, Hash key);

private:
  [[nodiscard]] float leastKeptWeight();

  const GenerationOptions &options;
  /// Proportional to the probabilities, by token and in any order.
  std::vector<float> weights, ranked;
};

} // namespace partita::runtime

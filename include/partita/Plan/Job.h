// What the user wants computed, apart from how it is spread over ranks.
#pragma once

#include "partita/Plan/EnumValues.h"
#include "partita/Plan/Sync.h"

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace partita {

enum class Loss : uint8_t {
  None,
  CrossEntropy,
  CausalLanguageModel,
  MeanSquaredError,
  BinaryCrossEntropy,
  BinaryCrossEntropyWithLogits,
  Output
};
template <>
inline constexpr std::array runtime::enumNames<Loss>{"none", "cross-entropy",   "causal-lm", "mse",
                                                     "bce",  "bce-with-logits", "output"};
enum class Precision : uint8_t { Fp32, Bf16, Fp16, Fp8 };
template <>
inline constexpr std::array runtime::enumNames<Precision>{"fp32", "bf16", "fp16", "fp8"};

/// How training changes the model. Each method takes globs of weight names.
struct Adaptation {
  std::vector<std::string> lora, sparse, quantize;
  int64_t loraRank = 8;
  /// Adapters are scaled by alpha / rank. 0 stands for the rank.
  double loraAlpha = 0;
  /// The nodes that an export could quantise, which the driver finds in the model.
  std::vector<std::string> quantizableNodes;

  [[nodiscard]] double loraScale() const {
    return loraAlpha > 0 ? loraAlpha / static_cast<double>(loraRank) : 1;
  }
};

struct Job {
  /// Samples in one step, over all ranks.
  int64_t batchSize = 0;
  /// The model's other symbolic sizes.
  std::map<std::string, int64_t> sizes;
  /// One of them may have shorter lengths too, in rising order.
  std::string lengthName;
  std::vector<int64_t> shorterLengths;
  /// Whether the program extends sequences token by token, `batchSize` of them at once.
  bool generates = false;
  /// `None` means inference.
  Loss loss = Loss::None;
  /// The output that is trained, or that holds the loss. Empty for the model's first.
  std::string lossOutput;
  /// One for each class of a cross-entropy, or none.
  std::vector<double> classWeights;
  std::string optimizer = "adamw";
  Sync sync;
  Precision precision = Precision::Fp32;
  /// Globs of node names that stay in fp32 under a lower precision.
  std::vector<std::string> keepFp32;
  /// Globs of initializer names that override what is trained.
  std::vector<std::string> freeze, train;
  /// Whether weights that the file holds as equal copies are trained apart.
  bool untie = false;
  /// Globs of the nodes whose results a training run can report on.
  std::vector<std::string> inspectedNodes;
  Adaptation adaptation;

  [[nodiscard]] bool trains() const { return loss != Loss::None; }
};

} // namespace partita

// What the user wants computed, apart from how it is spread over ranks.
#pragma once

#include "partita/Plan/EnumValues.h"
#include "partita/Plan/Sync.h"
#include "partita/runtime/Encoding.h"

#include <array>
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
  Output,
  MaskedLanguageModel,
  Distillation,
  Dpo,
  Grpo,
  Contrastive,
  Ctc
};
template <>
inline constexpr std::array runtime::enumNames<Loss>{
    "none",   "cross-entropy", "causal-lm", "mse", "bce",  "bce-with-logits",
    "output", "masked-lm",     "distill",   "dpo", "grpo", "contrastive",
    "ctc"};
enum class Precision : uint8_t { Fp32, Bf16, Fp16, Fp8 };
template <>
inline constexpr std::array runtime::enumNames<Precision>{"fp32", "bf16", "fp16", "fp8"};

using runtime::Storage;

/// In the place of a glob of `--lora`: the weights of all layers but the head.
inline constexpr const char *allLinear = "all-linear";

/// How training changes the model. Each method takes globs of weight names.
struct Adaptation {
  std::vector<std::string> lora, sparse, quantize;
  int64_t loraRank = 8;
  /// Adapters are scaled by alpha / rank. 0 stands for the rank.
  double loraAlpha = 0;
  double loraDropout = 0;
  /// The nodes that an export could quantise, which the driver finds in the model.
  std::vector<std::string> quantizableNodes;

  [[nodiscard]] double loraScale() const {
    return loraAlpha > 0 ? loraAlpha / static_cast<double>(loraRank) : 1;
  }
};

/// What some losses take beyond their name.
struct Objective {
  /// One for each class of a cross-entropy, or none.
  std::vector<double> classWeights;
  double labelSmoothing = 0;
  /// How closely DPO and GRPO keep to the initial model.
  double beta = 0;
  /// The ONNX file that distillation learns from.
  std::string teacher;
  double temperature = 1;
  /// -1 if it is not known.
  int64_t maskToken = -1;
  /// Those that are never masked.
  std::vector<int64_t> specialTokens;
  double maskRatio = 0.15;
  /// CTC's, or -1 if it is not given.
  int64_t blankToken = -1;
  /// The outputs whose means are logged.
  std::vector<std::string> metrics;
  /// Each is "OUTPUT=GLOB". The outputs' losses take turns in a step, and each trains its weights.
  std::vector<std::string> updates;
};

/// Where a sample is a pair of sequences: what the names of their inputs begin with.
inline std::vector<std::string> sidesOf(Loss loss) {
  if (loss == Loss::Dpo)
    return {"chosen_", "rejected_"};
  return loss == Loss::Contrastive ? std::vector<std::string>{"anchor_", "positive_"}
                                   : std::vector<std::string>();
}
/// What those of a teacher's tensors do.
inline constexpr const char *teacherPrefix = "teacher/";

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
  Objective objective;
  std::string optimizer = "adamw";
  Sync sync;
  Precision precision = Precision::Fp32;
  Storage frozenPrecision = Storage::Fp32, optimizerPrecision = Storage::Fp32;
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
  [[nodiscard]] bool onlyGenerates() const { return generates && !trains(); }
  /// Whether the loss also runs a frozen model: the teacher, or the initial one.
  [[nodiscard]] bool hasReference() const {
    return loss == Loss::Distillation || objective.beta > 0;
  }
};

} // namespace partita

// The vocabulary that the compiler and the runtime share. The IR's attributes hold these types, the
// emitter prints them, and the runtime acts on them, so none of the three goes by a name.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace partita::runtime {

/// The names of an enumeration's values, in their order, as the IR and the command line spell them.
template <class Enum> constexpr std::array<const char *, 0> enumNames;

template <class Enum> constexpr const char *enumName(Enum value) {
  return enumNames<Enum>[static_cast<std::size_t>(value)];
}

template <class Enum> constexpr std::optional<Enum> enumNamed(std::string_view name) {
  const auto found = std::ranges::find(enumNames<Enum>, name);
  return found == enumNames<Enum>.end()
             ? std::nullopt
             : std::optional(static_cast<Enum>(found - enumNames<Enum>.begin()));
}

/// What an entry point of a program does. Parameter servers run `Serve` while workers run `Train`.
/// To generate, `Encode` and `Prefill` fill a row of the caches, and `Decode` extends every row.
/// `Survey` runs before `Train` and `Evaluate`, and sums what their loss needs of the whole batch.
enum class EntryKind : std::uint8_t {
  Infer,
  Train,
  Evaluate,
  Serve,
  Decode,
  Prefill,
  Encode,
  Survey
};
template <>
inline constexpr std::array enumNames<EntryKind>{"infer",  "train",   "evaluate", "serve",
                                                 "decode", "prefill", "encode",   "survey"};

/// What a function in a schedule does. Workers pull from their servers after the prologue.
enum class Task : std::uint8_t { Compute, Prologue, Message, Epilogue };
template <>
inline constexpr std::array enumNames<Task>{"compute", "prologue", "message", "epilogue"};

/// What a state means to a pass, or to the runtime.
enum class Role : std::uint8_t {
  // Settings, which the runtime writes before an entry runs, as F64.
  LearningRate,
  WeightDecay,
  Clip,
  Hyperparameter,
  DenseSteps,
  SyncMode,
  IsTraining,
  /// A hash of seed and step, as I64.
  RandomKey,
  /// Factors for each trained weight, as F32.
  LrScale,
  DecayScale,

  // Metrics, which it reads afterwards as F32, on the last worker or the last server.
  Loss,
  GradNorm,
  /// Under fp16.
  UsedLossScale,
  EvalLoss,
  /// The weight of that mean among batches.
  EvalWeight,
  /// Of a classifier: its right answers, and all of them.
  EvalCorrect,
  EvalJudged,
  /// A further result of the loss, which is logged under its name.
  Figure,

  // The ports of generation. Each has a row for each micro-batch of each replica.
  /// Tokens, and the position of each in its sequence, as I64.
  Tokens,
  Positions,
  /// The row of the caches that `Encode` and `Prefill` fill, or -1 for none.
  CacheRow,
  /// For each row of the caches: its logits, the first of the likeliest tokens, and the logarithm
  /// of that one's probability.
  Logits,
  BestToken,
  BestLogProbability,

  // The rest concern only passes.
  LossSum,
  LossScale,
  /// A sum that only an evaluation adds to.
  EvalSum,
  FigureSum,
  /// Stands for the output of a frozen model, until that is attached.
  Reference,
  /// A weight of such a model, which has the values that the trained one starts from.
  Initial,
  GradSquares,
  /// Whether the step's loss and gradient norm are, so that it makes an update.
  IsFinite,
  Momentum,
  Variance,
  SparsityMask,
  ActivationRange
};
template <>
inline constexpr std::array enumNames<Role>{
    "learning_rate",   "weight_decay", "clip",          "hyperparameter",
    "dense_steps",     "sync_mode",    "is_training",   "random_key",
    "lr_scale",        "decay_scale",  "loss",          "grad_norm",
    "used_loss_scale", "eval_loss",    "eval_weight",   "eval_correct",
    "eval_judged",     "figure",       "tokens",        "positions",
    "cache_row",       "logits",       "best_token",    "best_log_probability",
    "loss_sum",        "loss_scale",   "eval_sum",      "figure_sum",
    "reference",       "initial",      "grad_squares",  "is_finite",
    "momentum",        "variance",     "sparsity_mask", "activation_range"};

/// Of the metrics with the role `Figure`.
constexpr std::size_t mostFigures = 32;

/// How replicas keep in step.
enum class SyncMethod : std::uint8_t {
  Exact,
  Fp16,
  Bf16,
  Dgc,
  OneBitAdam,
  LocalSgd,
  AdaptiveLocalSgd,
  Server,
  AsyncServer,
  GeoServer
};
template <>
inline constexpr std::array enumNames<SyncMethod>{
    "exact",  "fp16",         "bf16",      "dgc", "1bit-adam", "local-sgd", "adaptive-local-sgd",
    "server", "async-server", "geo-server"};

struct Sync {
  using enum SyncMethod;

  SyncMethod method = Exact;

  [[nodiscard]] const char *name() const { return enumName(method); }
  [[nodiscard]] bool halves() const { return method == Fp16 || method == Bf16; }
  [[nodiscard]] bool compresses() const { return method == Dgc || method == OneBitAdam; }
  [[nodiscard]] bool trainsLocally() const {
    return method == LocalSgd || method == AdaptiveLocalSgd || method == GeoServer;
  }
  [[nodiscard]] bool hasServers() const { return method >= Server; }
};

/// A number that an optimizer takes from the command line. Neighbours with one flag are a list.
struct Hyperparameter {
  enum class Range : std::uint8_t { NotNegative, Positive, Fraction, Choice };

  const char *name, *flag;
  double initial;
  Range range;
  const char *help = "";
  /// Of a choice: the words for 0, 1 and so on, with commas between them.
  const char *choices = "";
};
template <>
inline constexpr std::array enumNames<Hyperparameter::Range>{"not_negative", "positive", "fraction",
                                                             "choice"};

/// All that the runtime knows of an optimizer: its flags, and their defaults.
struct OptimizerFlags {
  const char *name;
  double learningRate, weightDecay;
  std::span<const Hyperparameter> hyperparameters = {};
};

} // namespace partita::runtime

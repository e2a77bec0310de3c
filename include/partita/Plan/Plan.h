// How a job is spread over ranks: plain values, which carry decisions from Search to Partition.
#pragma once

#include "partita/Plan/EnumValues.h"

#include "llvm/Support/Error.h"
#include "llvm/Support/JSON.h"

#include <set>

namespace partita {

enum class ScheduleKind : uint8_t { GPipe, OneForwardOneBackward, Interleaved, ZeroBubble };
enum class Recompute : uint8_t { None, Selective, Full, Auto };
enum class AttentionKind : uint8_t { Fused, Plain };
enum class ContextMethod : uint8_t { AllGather, Ring, Ulysses };

namespace runtime {
template <>
inline constexpr std::array enumNames<ScheduleKind>{"gpipe", "1f1b", "interleaved", "zero-bubble"};
template <> inline constexpr std::array enumNames<Recompute>{"none", "selective", "full", "auto"};
template <> inline constexpr std::array enumNames<AttentionKind>{"fused", "plain"};
template <> inline constexpr std::array enumNames<ContextMethod>{"all-gather", "ring", "ulysses"};
} // namespace runtime

/// What leaves the device's memory.
struct Offload {
  bool optimizer = false, activations = false, weights = false;
  /// Weights, gradients and moments all do, and all that leaves goes to a file.
  bool disk = false;

  [[nodiscard]] bool movesWeights() const { return weights || disk; }
  explicit operator bool() const { return *this != Offload(); }
  auto operator<=>(const Offload &) const = default;
};
inline constexpr std::array offloadKinds{
    std::pair("optimizer", &Offload::optimizer), std::pair("activations", &Offload::activations),
    std::pair("weights", &Offload::weights), std::pair("disk", &Offload::disk)};

/// The keys of `--strategy`.
struct Strategy {
  int64_t dp = 1, tp = 1, pp = 1, cp = 1, ep = 1;
  int64_t zero = 0;
  bool sp = false;
  /// Samples per replica in one pass.
  int64_t microBatchSize = 1;
  ScheduleKind schedule = ScheduleKind::OneForwardOneBackward;
  /// Stages per rank, if the schedule is interleaved.
  int64_t chunks = 1;
  Recompute recompute = Recompute::None;
  Offload offload = {};
  AttentionKind attention = AttentionKind::Fused;
  /// How many of the `dp` x `cp` ranks share one copy of what ZeRO shards. 0 stands for all.
  int64_t zeroGroup = 0;
  ContextMethod cpMethod = ContextMethod::AllGather;

  /// A group of ZeRO as the ranks that it spans along `cp`, along `ep`, and of the other replicas.
  struct ZeroSpan {
    int64_t cp = 1, ep = 1, replicas = 1;
    [[nodiscard]] int64_t size() const { return cp * ep * replicas; }
  };
  /// The nearest ranks come first. It is smaller than `zeroGroup` if that is no possible group.
  [[nodiscard]] ZeroSpan zeroSpan() const;
  /// The size of the mesh axis "fsdp", which is there only if a group spans some but not all
  /// replicas.
  [[nodiscard]] int64_t fsdp() const {
    return zeroSpan().replicas < dp / ep ? zeroSpan().replicas : 1;
  }

  [[nodiscard]] int64_t rankCount() const { return dp * tp * pp * cp; }
  [[nodiscard]] int64_t stageCount() const {
    return pp > 1 && schedule == ScheduleKind::Interleaved ? pp * chunks : pp;
  }
  /// Into how many pieces a model without repeated blocks must be cut. Recompute saves only what
  /// lies between pieces.
  [[nodiscard]] int64_t leastLayers() const {
    return std::max<int64_t>(stageCount(), recompute >= Recompute::Full ? 2 : 1);
  }
  [[nodiscard]] int64_t microBatchCount(int64_t batchSize) const {
    return batchSize / (dp * microBatchSize);
  }

  bool operator==(const Strategy &) const = default;

  /// Every key, as `--strategy` takes them.
  [[nodiscard]] std::string str() const;
  [[nodiscard]] llvm::json::Value toJson() const;
};

/// The part of a strategy that the user has fixed.
struct Pins {
  Strategy values;
  std::set<std::string, std::less<>> keys;

  static llvm::Expected<Pins> parse(llvm::StringRef text);
  [[nodiscard]] bool has(llvm::StringRef key) const { return keys.contains(key); }
};

struct Plan {
  static constexpr int64_t defaultBucketBytes = int64_t{25} << 20;

  Strategy strategy;
  /// `tp` as a product of mesh axes, so that it can span both key heads and their groups.
  std::vector<int64_t> tensorAxes;
  /// For each stage, one past its last layer of the model's chain.
  std::vector<int64_t> stageEnds;
  /// What `Recompute::Auto` comes to for each layer. Empty means that nothing is recomputed.
  std::vector<Recompute> recomputeByLayer;
  /// As `ShardPin` parses them.
  std::vector<std::string> shardPins;
  /// The cluster's nodes in the order that ranks fill them. Empty means as listed.
  std::vector<int64_t> nodeOrder;
  /// Gradients are reduced together until they reach this size.
  int64_t bucketBytes = defaultBucketBytes;
  /// From ZeRO 2 on, a rank still sums so many bytes of gradients whole, to reduce them once a
  /// step.
  int64_t wholeGradientBytes = 0;
  /// How many of a step's micro-batches each replica takes. Empty if all take as many.
  std::vector<int64_t> batchShares;
};

/// An error whose first line says what is wrong, and whose further lines say what to do.
inline llvm::Error refusal(const llvm::Twine &message) { return llvm::createStringError(message); }

} // namespace partita

// Matches a checkpoint's tensors to the places in a model that must hold them.
#pragma once

#include "Checkpoint.h"
#include "partita/Model/QuantizableNodes.h"

namespace partita::exporter {

/// A tensor of the exported model.
struct Replacement {
  /// A weight that has an adapter or a mask.
  struct Adapted {
    std::string name;
    const model::Initializer *initial;
  };

  /// The contents of `initial` as the checkpoint has changed them, if it has.
  static Replacement of(const std::string &name, const model::Initializer *initial,
                        const Checkpoint &checkpoint);
  [[nodiscard]] bool isChanged() const { return trained || adapted; }
  /// Gives its bytes to `take`. They are in memory only during that call.
  llvm::Error read(const Checkpoint &checkpoint,
                   llvm::function_ref<void(llvm::StringRef)> take) const;

  std::string name;
  /// Has its type and shape, and its contents unless it is changed.
  const model::Initializer *source;
  /// The checkpoint's name for it.
  std::optional<std::string> trained;
  std::optional<Adapted> adapted;
  bool transposed = false;
  /// For a weight that was merged with others: the use that must now read `name`.
  std::optional<model::Use> use;
};

struct QuantizedNode : model::QuantizableNode {
  Replacement weight;
};

struct Replacements {
  /// Refuses a checkpoint that was not trained from this model.
  static mlir::FailureOr<Replacements> find(const model::Model &model,
                                            const Checkpoint &checkpoint);

  /// The initializers that are new, or have new contents.
  std::vector<Replacement> initializers;
  /// Each trained and each frozen weight once, under the name that an executable knows it by.
  std::vector<Replacement> weights;
  std::vector<QuantizedNode> quantized;
};

} // namespace partita::exporter

// Finds the weights that multiply activations, which LoRA, sparsity and rounding change.
#pragma once

#include "dialects/Graph/Additions.h"
#include "dialects/Graph/Builder.h"

namespace partita {

/// What a matmul does with an axis of a weight. An axis that it cuts up can have several parts.
struct AxisUse {
  bool isSummed = false;
  /// Whether it counts output features, which the activation lacks.
  bool isFeature = false;
  /// Whether the activation and the result have it too, as the groups of a convolution, or
  /// whether rows pick along it.
  bool isShared = false;

  bool operator==(const AxisUse &) const = default;
};

/// A contraction or convolution of a weight with an activation.
struct Layer {
  mlir::Operation *matmul;
  /// The operand that is the weight.
  unsigned side;
  graph::LoadOp load;
  /// One for each axis of the stored weight.
  llvm::SmallVector<AxisUse> axes;
  /// Whether the matmul alone reads the load, and sees whole matrices, at most transposed.
  bool isPlain = true;
};

struct LayerWeight {
  [[nodiscard]] llvm::StringRef name() const;
  /// Why a change to the stored weight would do more than change its layers, or nothing.
  [[nodiscard]] llvm::StringRef findOtherUse() const;

  /// Whether it has a matrix for each of several experts.
  [[nodiscard]] bool isStack() const;

  graph::StateOp state;
  llvm::SmallVector<graph::LoadOp> loads;
  llvm::SmallVector<Layer> layers;
};

/// Blocks must not be outlined yet.
llvm::SmallVector<LayerWeight> findLayerWeights(mlir::ModuleOp module);

/// Says why a method cannot take a weight, or returns nothing.
using ObstacleFinder = llvm::function_ref<std::string(const LayerWeight &)>;

/// The layers' weights that match a glob and have no obstacle. Warns of those that have one, and
/// fails if a glob leaves nothing. `--lora` also takes PEFT's names of layers, and `allLinear`.
mlir::FailureOr<llvm::SmallVector<LayerWeight>> chooseWeights(mlir::ModuleOp module,
                                                              llvm::StringRef flag,
                                                              llvm::ArrayRef<std::string> globs,
                                                              ObstacleFinder findObstacle);

/// Declares the state called `owner` + `suffix`.
graph::StateOp declareAddition(mlir::SymbolTable &symbols, mlir::Location location,
                               llvm::StringRef owner, llvm::StringRef suffix, graph::StateKind kind,
                               mlir::RankedTensorType type);

} // namespace partita

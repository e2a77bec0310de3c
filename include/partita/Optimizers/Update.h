// The update of one weight, as an optimizer's rule sees it.
#pragma once

#include "dialects/Graph/Builder.h"

#include <map>

namespace partita {

/// The scalars that all updates share, which are computed once a step and in `f64`.
struct Coefficients {
  Builder &b;
  /// Counts from 1.
  mlir::Value step;
  /// At first `lr`, `weight_decay` and the optimizer's hyperparameters.
  std::map<llvm::StringRef, mlir::Value> values;

  mlir::Value &operator[](llvm::StringRef name) { return values[name]; }
};

/// What all updates of a program have in common.
struct UpdateContext {
  mlir::SymbolTable &symbols;
  std::map<llvm::StringRef, graph::StateOp> coefficients;
  /// The type that matmuls compute in, or null for their operands' own.
  mlir::Type half;
  /// Whether a sync method will compress the momentum.
  bool exposesMomentum = false;
  /// Of the moments of matrices.
  runtime::Storage storage = runtime::Storage::Fp32;
  llvm::MapVector<mlir::Type, mlir::func::FuncOp> matrixFunctions;
};

/// The states that an update reads, beside those that its rule keeps.
struct UpdateInputs {
  graph::StateOp weight, gradient;
  /// Settings: factors for the rate and the decay of each member.
  graph::StateOp rateScale, decayScale;
};

/// Writes the functions of an update. Nothing is stored in a step that is not finite.
class Update {
public:
  using Value = mlir::Value;
  using Next = llvm::function_ref<Value(Value old)>;

  Update(UpdateContext &context, const UpdateInputs &inputs);

  [[nodiscard]] graph::StateOp state() const { return inputs.weight; }
  Value weight() { return load(inputs.weight); }
  /// Unscaled and clipped.
  Value gradient();
  /// One of the coefficients.
  Value operator[](llvm::StringRef name);
  /// The weight decay, or 0 for a weight that is spared it.
  Value decay();

  /// Gives the next value of a moment, which has the weight's shape and starts at zero.
  Value advance(llvm::StringRef name, Next next, std::optional<graph::Role> role = {});
  /// The same for a moment that has one element along a dimension of the weight's stored shape.
  Value advance(llvm::StringRef name, unsigned without, Next next);
  /// The letters of the weight's factors that make up one dimension of its stored shape.
  [[nodiscard]] std::string lettersOf(unsigned dimension) const;

  /// Applies `body` to a value as one stored matrix, which no axis may split. Values from before
  /// cannot be used afterwards. `body` also gets the type that its matmuls compute in.
  Value onWholeMatrix(llvm::StringRef name, Value matrix,
                      Value (*body)(Builder &, Value, mlir::Type));
  /// Takes `change` from the weight. Returns the functions, each of which hands on to the next.
  llvm::SmallVector<mlir::func::FuncOp> finish(Value change);

  Builder b;

private:
  Value load(graph::StateOp state);
  Value scalar(graph::StateOp state);
  graph::StateOp declare(const llvm::Twine &name, mlir::RankedTensorType type,
                         llvm::ArrayRef<int64_t> storedShape);
  Value advance(graph::StateOp moment, Next next);
  Value advanceInBlocks(llvm::StringRef name, Next next, int64_t block, bool isSquare);
  /// Uniform numbers of the weight's shape, which no other moment has.
  Value noise();
  void begin(llvm::StringRef verb);
  void end();

  UpdateContext &context;
  UpdateInputs inputs;
  llvm::SmallVector<mlir::func::FuncOp> functions;
  int64_t noiseCount = 0;
  /// Of the function in hand.
  llvm::DenseMap<mlir::Operation *, Value> loaded;
  llvm::SmallVector<std::pair<graph::StateOp, Value>> stores;
};

} // namespace partita

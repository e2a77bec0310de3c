// Writes each loss as it is defined on the whole batch. `split-loss` makes that hold in pieces.
#pragma once

#include "dialects/Graph/Builder.h"
#include "partita/Train/Passes.h"

namespace partita {

class LossBuilder {
public:
  using Value = mlir::Value;
  using Sizes = llvm::ArrayRef<int64_t>;

  LossBuilder(mlir::SymbolTable &symbols, const AddLossOptions &options);

  /// The loss on one of the model's outputs, as a scalar.
  mlir::FailureOr<Value> build(Loss loss, graph::StateOp output, Value value);
  /// Adds the entry that reports the module's first `loss_sum`.
  void addEvaluation();

  /// All sums come after the model's last value, so that no stage can end between them.
  graph::Builder b;
  /// What is logged beside the loss, by name.
  llvm::SmallVector<std::pair<std::string, Value>> figures;

private:
  using Relation = graph::Builder::Relation;
  static constexpr double ignoredLabel = -100;

  // What all losses share.
  int64_t batchSize() { return firstInput.getStoredShape()[0]; }
  graph::Shape batchShape(Sizes perSample);
  Value perBatch(Value value, Sizes perSample);
  graph::StateOp declareInput(const llvm::Twine &name, Sizes perSample, mlir::Type element);
  /// `tokens`, if given, is the input that stands in for the labels of data that has none.
  Value loadLabels(const llvm::Twine &name, Sizes perSample, int64_t classes,
                   const llvm::Twine &tokens = "");
  /// Position t predicts token t + 1. The labels move, since they are far smaller than the logits.
  Value shifted(Value labels);
  Value isCounted(Value labels) { return b.compare(Relation::NotEqual, labels, ignoredLabel); }
  /// The negative log-probability of each label, and 0 where it does not count.
  Value surprisal(Value logits, Value labels);
  /// Repeats a value along a new last dimension, to the shape of `like`.
  Value spread(Value value, Value like);
  Value reduceLast(graph::Combiner combiner, Value value);
  Value softplus(Value x);
  Value mean(Value values);
  /// The sum of `values` over that of `weights`, or 0 if no weight is positive.
  Value weightedMean(Value values, Value weights);
  /// An evaluation divides the first count by the second.
  void judge(Value isCorrect, Value isJudged);
  mlir::InFlightDiagnostic refuseCopies(graph::StateOp output);

  // Losses on labels.
  Value meanSquaredError(Value prediction, Sizes perSample);
  mlir::FailureOr<Value> binaryCrossEntropy(Loss loss, graph::StateOp output, Value value,
                                            Sizes perSample);
  Value logitsOf(Value probabilities);
  Value crossEntropy(Value logits, Value labels);
  Value classWeightsFor(Value logits);
  /// Hides some of the model's tokens from it, and gives those as labels.
  Value maskTokens(int64_t vocabulary);

  // Losses that match two things up.
  Value contrastive(Value embeddings, int64_t width);
  Value ctc(Value logits, Sizes perSample);

  // Losses that compare with a frozen model.
  Value loadReference(graph::StateOp output, Value like);
  Value logSoftmax(Value logits);
  Value distillation(graph::StateOp output, Value logits, Sizes perSample);
  Value dpo(graph::StateOp output, Value logits, Sizes perSample);
  Value grpo(graph::StateOp output, Value logits, Sizes perSample);

  mlir::SymbolTable &symbols;
  const AddLossOptions &options;
  graph::StateOp firstInput;
  graph::Shape sampleShape;
  /// The sums that an evaluation reports beside the loss.
  llvm::SmallVector<std::pair<graph::Role, Value>> counts;
};

} // namespace partita

// Turns an ONNX model into the graph dialect, and its stored tensors into a weights file.
#pragma once

#include "partita/Model/Model.h"
#include "partita/Model/StoredTensor.h"
#include "partita/Plan/Job.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <string>
#include <vector>

namespace partita {

/// A trained weight that the outputs depend on only through what has no derivative.
struct MissingGradient {
  std::string weight;
  /// Where the gradient stops.
  std::string node;
};

struct ImportReport {
  /// The first dimension of every input in the module: `Job::batchSize`, or a divisor of it if the
  /// file was exported at a fixed batch.
  int64_t batchSize = 0;
  bool fixedBatch = false;
  /// In order of first use. Constants that were folded into the IR are listed as frozen too.
  std::vector<StoredTensor> tensors;
  /// Only an import for training looks for these.
  std::vector<MissingGradient> missingGradients;
  /// What the user should know: ties that were made or could not be checked, for example.
  std::vector<std::string> notes;

  /// Trained elements, tied ones once.
  [[nodiscard]] int64_t trainableCount() const;
};

struct ImportedModel {
  /// The states, and one flat `@model` that loads inputs and weights and stores outputs. Floats of
  /// half precision are widened to `f32` throughout, except in the states of inputs.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  ImportReport report;
  /// The `weight` and `frozen` states as imported, for `writeWeights`.
  std::vector<StoredTensor> states;
};

/// Loads the dialects that it needs into the model's context. `job.batchSize` may be 0 for a file
/// with a fixed batch.
mlir::FailureOr<ImportedModel> importModel(const model::Model &model, const Job &job);

/// An operator, or a form of one.
struct UnsupportedOperator {
  std::string name, firstNode;
  int64_t count = 0;
};

/// What an import for training would find.
struct Rehearsal {
  /// While there are any, the model cannot be compiled and `report` rests on its structure alone.
  std::vector<UnsupportedOperator> unsupported;
  ImportReport report;
  /// Null if the model does not import, which `unsupported` or a note of the report explains.
  mlir::OwningOpRef<mlir::ModuleOp> module;
};

/// Makes up the sizes that `job` lacks. It fails only for a job that does not suit the model.
mlir::FailureOr<Rehearsal> rehearseImport(const model::Model &model, Job job);

/// Some of `ImportedModel::states`, and the model that has their values.
struct WeightsOf {
  const model::Model &model;
  std::vector<StoredTensor> states;
};

/// Writes the safetensors file `path`, all at once, with the weights encoded as `program` has them.
mlir::LogicalResult writeWeights(llvm::ArrayRef<WeightsOf> models, mlir::ModuleOp program,
                                 llvm::StringRef path);

} // namespace partita

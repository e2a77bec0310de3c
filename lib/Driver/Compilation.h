// One model on its way through the compiler, as `plan`, `compile` and `verify` share it.
#pragma once

#include "Labels.h"
#include "Planning.h"
#include "partita/Plan/PlanFile.h"

namespace partita::driver {

class Compilation {
public:
  /// Imports and normalizes the model. All failures, here and below, have been reported.
  static mlir::FailureOr<Compilation> open(const Options &options, mlir::MLIRContext &context,
                                           const Observer &observer = {});

  /// Realizes the saved plan, or the best that the flags leave.
  [[nodiscard]] mlir::FailureOr<Planned> plan(const Observer &observer = {}) const;
  /// Searches for a plan that uses all of another cluster.
  [[nodiscard]] mlir::FailureOr<Planned> planOn(Cluster cluster) const;
  /// What a plan file records of the model and the job.
  [[nodiscard]] runtime::PlanSubject describe() const;

  /// Writes the executable, and its weights beside it.
  mlir::LogicalResult writeExecutable(const Realization &realization, Target target,
                                      llvm::StringRef path) const;
  mlir::LogicalResult writeSource(const Realization &realization, llvm::StringRef folder) const;

  [[nodiscard]] Subject subject() const;

private:
  Compilation(const Options &options, model::Model model, ImportedModel imported)
      : options(options), model(std::move(model)), imported(std::move(imported)) {}

  mlir::LogicalResult checkPorts() const;
  /// Imports the frozen model that the job's loss needs, if any, and normalizes the two as one.
  mlir::LogicalResult normalize(mlir::ModuleOp module, const Job &job, int64_t copies,
                                const Observer &observer = {});
  /// Imports and normalizes the model again for each of the job's shorter lengths.
  mlir::LogicalResult addShorterLengths(int64_t copies);
  [[nodiscard]] mlir::FailureOr<std::string> sourceOf(const Realization &realization,
                                                      Target target) const;
  /// Writes the weights as `draft`, and renames that to `path` only once `writeProgram` is done, so
  /// that a failure leaves an earlier program with its own weights.
  mlir::LogicalResult writeWithWeights(const Realization &realization, const std::string &draft,
                                       const std::string &path,
                                       llvm::function_ref<llvm::Error()> writeProgram) const;

  Options options;
  model::Model model;
  ImportedModel imported;
  std::optional<model::Model> teacher;
  /// The tensors that only the reference has.
  std::vector<StoredTensor> referenceStates;
  std::vector<mlir::OwningOpRef<mlir::ModuleOp>> shorter;
  ProgramLabels labels;
};

} // namespace partita::driver

// The unsharded step of a job, and the way from it to a program.
#pragma once

#include "partita/Search/Search.h"

namespace partita::search {

/// Builds each variant of the step once, however many plans start from it.
class Steps {
public:
  Steps(const Subject &subject, const Platform &platform, Observer observer = {})
      : subject(subject), observer(std::move(observer)),
        target(platform.target(subject.normalized->getContext())) {}

  /// Null, after a diagnostic, if it cannot be built. Callers change only clones of it.
  mlir::ModuleOp get(const Strategy &strategy, int64_t granularity);

  const Subject &subject;
  const Observer observer;

private:
  /// The kind of attention, and `ep`.
  using Variant = std::pair<AttentionKind, int64_t>;
  using Modules = std::vector<mlir::OwningOpRef<mlir::ModuleOp>>;

  /// The model at its longest, and then at each shorter length. Empty if it cannot be prepared.
  [[nodiscard]] Modules prepare(const Strategy &strategy) const;
  [[nodiscard]] mlir::OwningOpRef<mlir::ModuleOp>
  build(const Modules &forward, const Strategy &strategy, int64_t granularity) const;

  static bool findsMixture(mlir::ModuleOp normalized);

  exec::TargetAttr target;
  bool lossMixesSamples = findsMixture(subject.normalized);
  std::map<Variant, Modules> prepared;
  /// Also by granularity, for generation by micro-batch, and by whether there is a survey.
  std::map<std::tuple<Variant, int64_t, int64_t, bool>, mlir::OwningOpRef<mlir::ModuleOp>> built;
};

int64_t layerCountOf(mlir::ModuleOp step);
/// The multiply-adds of a step's matmuls and attention.
double workOf(mlir::ModuleOp step);
/// One axis will do unless the heads of a grouped-query attention only divide as two factors.
std::vector<int64_t> tensorAxesFor(mlir::ModuleOp step, int64_t tp);

mlir::FailureOr<Realization> realize(Steps &steps, const Platform &platform, Plan plan);

} // namespace partita::search

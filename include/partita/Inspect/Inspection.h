// What `partita inspect` says about a model.
#pragma once

#include "partita/Import/Import.h"

#include "llvm/Support/raw_ostream.h"

namespace partita {

struct Inspection {
  /// An input or output. Each size is a number or a name.
  struct Port {
    std::string name, elementType;
    std::vector<std::string> sizes;
  };
  /// What becomes one operation, in a model that imports.
  struct Fusions {
    int64_t attentionCount = 0, normCount = 0;
    /// The nodes of the softmaxes that are no part of a fused attention.
    std::vector<std::string> plainSoftmaxes;
  };

  std::string path;
  int64_t opset = 0, nodeCount = 0;
  std::vector<Port> inputs, outputs;
  /// The symbolic sizes that need a `--dim`.
  std::vector<std::string> sizes;
  /// These two are those of a `Rehearsal`.
  std::vector<UnsupportedOperator> unsupported;
  ImportReport report;
  std::optional<Fusions> fusions;

  void printText(llvm::raw_ostream &out) const;
  void printJson(llvm::raw_ostream &out) const;
};

/// Needs no sizes in `job`, and succeeds for a model with unsupported operators.
mlir::FailureOr<Inspection> inspectModel(const model::Model &model, const Job &job);

} // namespace partita

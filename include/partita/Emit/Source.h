// Prints a scheduled module as the source of a program.
#pragma once

#include "partita/Plan/Target.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringSet.h"

namespace partita {

/// What a program tells its user about itself, and the module does not say.
struct ProgramLabels {
  std::string model, strategy;
  /// By name, the tensors and ports of which `runtime::Program` says so.
  llvm::StringSet<> constants, perPosition, withNamedSize;
  /// As `runtime::Sequence`.
  bool isCausal = false, separatesRecords = false;
  int64_t padToken = -1;
  bool isPadAmbiguous = false;
  std::string tokenizer;
  int64_t startToken = -1;
  std::vector<int64_t> stopTokens;
  std::vector<std::string> sides;
  bool areSamplesInterchangeable = false;
  double idealStepSeconds = 0;
  /// Each flag's name and value.
  std::vector<std::pair<std::string, std::string>> lossFlags;
};

/// The text is the same for all targets but for the header that it includes.
mlir::FailureOr<std::string> emitSource(mlir::ModuleOp module, Target target,
                                        const ProgramLabels &labels);

} // namespace partita

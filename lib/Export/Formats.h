// The formats that a trained model is written in. Each holds one tensor in memory at a time, and
// changes nothing if it fails.
#pragma once

#include "Replacements.h"

namespace partita::exporter {

/// Whether a Dropout or BatchNormalization node would make another runtime act as in training.
bool hasTrainingMode(const model::Model &model);
/// Tensors go to `path` + ".data" if the source has external data or is too large for one file.
llvm::Error writeOnnx(const model::Model &model, const Checkpoint &checkpoint,
                      const Replacements &replacements, llvm::StringRef path, bool inference);

llvm::Error writeSafetensors(const Checkpoint &checkpoint, llvm::ArrayRef<Replacement> tensors,
                             llvm::StringRef path);

/// Whether `partita import` made the model, and so recorded what `writePretrained` needs.
bool wasImported(const model::Model &model);
/// `path` must be new, or an empty folder.
llvm::Error writePretrained(const model::Model &model, const Checkpoint &checkpoint,
                            llvm::StringRef path);

} // namespace partita::exporter

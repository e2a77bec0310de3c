// Writes a trained model back: as ONNX, as a file of tensors, or as a folder for transformers.
#pragma once

#include "partita/Export/ExportOptions.h"
#include "partita/Model/Model.h"

namespace partita {

/// Writes `model` to `outputPath` with the weights of a checkpoint. `run` is a checkpoint folder,
/// or the folder of a run, whose newest checkpoint is taken. On failure nothing is changed.
mlir::LogicalResult exportModel(const model::Model &model, llvm::StringRef run,
                                llvm::StringRef outputPath, const ExportOptions &options);

} // namespace partita

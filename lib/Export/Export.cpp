// Chooses a format, checks that nothing would be lost, and writes.
#include "partita/Export/Export.h"

#include "Formats.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;
using namespace partita::model;
using namespace partita::exporter;

namespace partita {

namespace {
ExportFormat formatOf(StringRef path, bool wasImported) {
  if (path.ends_with("/") || llvm::sys::fs::is_directory(path))
    return ExportFormat::Pretrained;
  if (path.ends_with(".safetensors"))
    return ExportFormat::Safetensors;
  return wasImported && !path.ends_with_insensitive(".onnx") ? ExportFormat::Pretrained
                                                             : ExportFormat::Onnx;
}

LogicalResult checkFiles(const Model &model, const Checkpoint &checkpoint, StringRef outputPath) {
  // A trained tensor's values in the model serve only to compare the fingerprint.
  for (const Initializer &tensor : llvm::make_second_range(model.initializers))
    if (!tensor.present &&
        (checkpoint.fingerprint || !checkpoint.tensors.contains(tensor.name.str())))
      return model.refuse("its weights file '" + tensor.dataPath + "' is missing",
                          "put it beside the model");
  for (const std::string &output : {outputPath.str(), (outputPath + ".data").str()})
    if (const std::optional<std::string> source = llvm::sys::fs::equivalent(checkpoint.path, output)
                                                      ? checkpoint.path
                                                      : model.findOwnFile(output))
      return model.refuse("exporting to '" + outputPath + "' would overwrite '" + *source + "'",
                          "choose another name with -o");
  return success();
}

LogicalResult checkInference(const Model &model, ExportFormat format) {
  if (format != ExportFormat::Onnx)
    return model.refuse("--inference changes a graph, and this output has none",
                        "leave it out, or export to an .onnx file");
  const Dataflow dataflow(model);
  const Node *needed = nullptr;
  model.graph.walk([&](const Node &node) {
    const auto isRead = [&](StringRef name) { return !name.empty() && dataflow.isMentioned(name); };
    if (node.type == "BatchNormalization" && llvm::any_of(llvm::drop_begin(node.outputs), isRead))
      needed = &node;
  });
  return needed ? model.refuse("--inference: the statistics that node '" + needed->name +
                               "' gives in training mode are used")
                : success();
}

void warnOfWeights(const Checkpoint &checkpoint, StringRef outputPath, MLIRContext *context) {
  if (const std::optional<std::string> name = checkpoint.findNotFinite())
    emitWarning(UnknownLoc::get(context))
        << outputPath << " has weights that are not finite, as in '" << *name
        << "'; the run has diverged, so export an earlier checkpoint";
  if (checkpoint.localSteps > 0)
    emitWarning(UnknownLoc::get(context))
        << outputPath << " has the replicas' last average, without the " << checkpoint.localSteps
        << (checkpoint.localSteps == 1 ? " step" : " steps")
        << " since; to include all, end the run on an averaging";
}
} // namespace

LogicalResult exportModel(const Model &model, StringRef run, StringRef outputPath,
                          const ExportOptions &options) {
  const ExportFormat format = options.format.value_or(formatOf(outputPath, wasImported(model)));
  if (format == ExportFormat::Pretrained && !wasImported(model))
    return model.refuse("it is not from 'partita import', and so cannot become a folder",
                        "give -o a name that ends in .onnx or .safetensors");
  const FailureOr<Checkpoint> checkpoint = Checkpoint::open(run, *model.context);
  if (failed(checkpoint) || failed(checkFiles(model, *checkpoint, outputPath)) ||
      (options.inference && failed(checkInference(model, format))))
    return failure();
  const FailureOr<Replacements> found = Replacements::find(model, *checkpoint);
  if (failed(found))
    return failure();

  const auto write = [&] {
    if (format == ExportFormat::Onnx)
      return writeOnnx(model, *checkpoint, *found, outputPath, options.inference);
    return format == ExportFormat::Safetensors
               ? writeSafetensors(*checkpoint, found->weights, outputPath)
               : writePretrained(model, *checkpoint, outputPath);
  };
  if (llvm::Error error = write())
    return refuseFile(*model.context, outputPath, "not written: " + toString(std::move(error)));
  warnOfWeights(*checkpoint, outputPath, model.context);
  if (format != ExportFormat::Onnx && !found->quantized.empty())
    emitWarning(UnknownLoc::get(model.context))
        << outputPath << " has the weights before rounding, and no ranges; only an .onnx file "
        << "holds the quantisation that they were trained for";
  if (format == ExportFormat::Onnx && !options.inference && hasTrainingMode(model))
    emitWarning(UnknownLoc::get(model.context))
        << outputPath << " keeps Dropout or BatchNormalization in training mode; to run it "
        << "outside Partita, export with --inference";
  return success();
}

} // namespace partita

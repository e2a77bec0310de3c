// Sets the compiler up, and hands over to a command.
#include "partita/Driver/Driver.h"

#include "Commands.h"
#include "Flags/Messages.h"
#include "partita/Export/Export.h"
#include "partita/Inspect/Inspection.h"
#include "partita/Pipeline/Pipeline.h"

#include "llvm/Support/FileSystem.h"

using namespace mlir;

namespace partita {

namespace {
using namespace driver;

Status runInspect(const Options &options, MLIRContext &context) {
  const FailureOr<model::Model> file = model::Model::open(options.model, context);
  const FailureOr<Inspection> inspection =
      failed(file) ? FailureOr<Inspection>() : inspectModel(*file, options.job);
  if (failed(inspection))
    return Status::BadInput;
  if (options.json)
    inspection->printJson(llvm::outs());
  else
    inspection->printText(llvm::outs());
  return Status::Done;
}

/// `partita train` keeps it in the run's folder. Empty if it is not there.
std::string findModelOf(StringRef run) {
  for (const char *folder : {"/", "/../"})
    if (const std::string path = (run + folder + "model/model.onnx").str();
        llvm::sys::fs::exists(path))
      return path;
  return "";
}

Status runExport(Options options, MLIRContext &context) {
  if (options.model.empty())
    options.model = findModelOf(options.run);
  if (options.model.empty()) {
    printError("--model is required\nonly a run of 'partita train' has its model with it");
    return Status::BadInput;
  }
  std::optional<ExportFormat> &format = options.exporting.format;
  if (!format && StringRef(options.output).ends_with_insensitive(".gguf"))
    format = ExportFormat::Gguf;
  if (format && *format >= ExportFormat::Peft)
    return runPython(
        {"export", runtime::enumName(*format), options.run, options.model, options.output});
  const FailureOr<model::Model> file = model::Model::open(options.model, context);
  return failed(file) || failed(exportModel(*file, options.run, options.output, options.exporting))
             ? Status::BadInput
             : Status::Done;
}

Status run(const Options &options) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.loadAllAvailableDialects();
  context.getDiagEngine().registerHandler(printDiagnostic);
  switch (options.command) {
  case Command::Inspect:
    return runInspect(options, context);
  case Command::Plan:
    return runPlan(options, context);
  case Command::Size:
    return runSize(options, context);
  case Command::Compile:
    return runCompile(options, context);
  case Command::Verify:
    return runVerify(options, context);
  case Command::Export:
    return runExport(options, context);
  case Command::Calibrate:
    return runCalibrate(options);
  case Command::Python:
    return runPython(options.words);
  }
  llvm_unreachable("unknown command");
}
} // namespace

int runDriver(int argc, char **argv) {
  const std::variant<Options, Status> parsed = parseOptions(argc, argv);
  const auto *options = std::get_if<Options>(&parsed);
  return static_cast<int>(options ? run(*options) : std::get<Status>(parsed));
}

} // namespace partita

// Runs one translation into or out of the IR, for tests and for looking at a model.
#include "partita/Emit/Source.h"
#include "partita/Export/Export.h"
#include "partita/Import/OperatorTable.h"
#include "partita/Inspect/Inspection.h"
#include "partita/Pipeline/Pipeline.h"
#include "partita/Plan/Conflicts.h"

#include "mlir/Tools/mlir-translate/MlirTranslateMain.h"
#include "mlir/Tools/mlir-translate/Translation.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace partita;
namespace cl = llvm::cl;

namespace {
cl::opt<int64_t> batch("batch", cl::desc("Samples in one step"));
cl::list<std::string> dims("dim", cl::desc("Binds a symbolic size"), cl::value_desc("NAME=N"));
cl::opt<bool> training("training", cl::desc("Import for training, with dropout"));
cl::list<std::string> freeze("freeze", cl::desc("Tensors not to train"), cl::value_desc("GLOB"));
cl::list<std::string> train("train", cl::desc("Tensors to train"), cl::value_desc("GLOB"));
cl::opt<bool> untie("untie", cl::desc("Keep equal copies of a weight apart"));
cl::opt<bool> asJson("json", cl::desc("Describe the model as JSON"));
cl::opt<std::string> weights("weights", cl::desc("Also write the imported weights to this file"));
cl::opt<std::string> checkpoint("checkpoint", cl::desc("The run whose weights to export"));
cl::opt<std::string> exported("exported", cl::desc("Where to export the model"));
cl::opt<bool> cuda("cuda", cl::desc("Emit for CUDA, not for the CPU"));

FailureOr<Job> jobFromFlags(MLIRContext &context) {
  Job job;
  job.batchSize = batch;
  job.loss = training ? Loss::CrossEntropy : Loss::None;
  job.freeze = freeze;
  job.train = train;
  job.untie = untie;
  for (const StringRef binding : dims) {
    const auto [name, size] = binding.rsplit('=');
    if (size.getAsInteger(10, job.sizes[name.str()]))
      return emitError(UnknownLoc::get(&context)) << "--dim " << binding << " is not NAME=N";
  }
  return job;
}

FailureOr<model::Model> modelFrom(const llvm::SourceMgr &sources, MLIRContext &context) {
  const llvm::MemoryBuffer &buffer = *sources.getMemoryBuffer(sources.getMainFileID());
  return model::Model::parse(buffer.getBuffer(), buffer.getBufferIdentifier(), context);
}

OwningOpRef<Operation *> importOnnx(llvm::SourceMgr &sources, MLIRContext *context) {
  const FailureOr<Job> job = jobFromFlags(*context);
  const FailureOr<model::Model> file = modelFrom(sources, *context);
  if (failed(job) || failed(file))
    return nullptr;
  FailureOr<ImportedModel> imported = importModel(*file, *job);
  if (failed(imported) || (!weights.empty() && failed(writeWeights({{*file, imported->states}},
                                                                   *imported->module, weights))))
    return nullptr;
  return imported->module.release().getOperation();
}

using Sources = const std::shared_ptr<llvm::SourceMgr> &;

LogicalResult inspectOnnx(Sources sources, raw_ostream &out, MLIRContext *context) {
  const FailureOr<Job> job = jobFromFlags(*context);
  const FailureOr<model::Model> file = modelFrom(*sources, *context);
  if (failed(job) || failed(file))
    return failure();
  const FailureOr<Inspection> inspection = inspectModel(*file, *job);
  if (failed(inspection))
    return failure();
  if (asJson)
    inspection->printJson(out);
  else
    inspection->printText(out);
  return success();
}

LogicalResult exportOnnx(Sources sources, raw_ostream &, MLIRContext *context) {
  const FailureOr<model::Model> file = modelFrom(*sources, *context);
  return failed(file) ? failure() : exportModel(*file, checkpoint, exported, {});
}

LogicalResult emitProgram(ModuleOp module, raw_ostream &out) {
  const FailureOr<std::string> source = emitSource(module, cuda ? Target::Cuda : Target::Cpu, {});
  if (succeeded(source))
    out << *source;
  return source;
}

LogicalResult documentOperators(Sources sources, raw_ostream &out, MLIRContext *) {
  refreshOperatorTable(sources->getMemoryBuffer(sources->getMainFileID())->getBuffer(), out);
  return success();
}

LogicalResult documentPairs(Sources, raw_ostream &out, MLIRContext *) {
  printConflictTable(out);
  return success();
}
} // namespace

int main(int argc, char **argv) {
  const TranslateToMLIRRegistration importing(
      "import-onnx", "Import an ONNX model, binary or textual", importOnnx);
  const TranslateRegistration inspecting("inspect-onnx", "Describe an ONNX model", inspectOnnx);
  const TranslateRegistration exporting(
      "export-onnx", "Write an ONNX model to --exported with the weights of --checkpoint",
      exportOnnx);
  const TranslateFromMLIRRegistration emitting(
      "emit-source", "Print a scheduled module as C++ or CUDA", emitProgram, registerDialects);
  const TranslateRegistration documenting(
      "document-operators", "Copy a page of the manual, with its operator table made current",
      documentOperators);
  const TranslateRegistration pairing(
      "document-pairs", "Print which methods and layouts go together, whatever the input",
      documentPairs);
  return failed(mlirTranslateMain(argc, argv, "Partita's translations"));
}

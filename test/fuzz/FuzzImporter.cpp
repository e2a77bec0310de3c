// Any file either imports into valid IR or is refused with a diagnostic.
#include "partita/Import/Import.h"

#include "mlir/IR/Diagnostics.h"

#include <cstdint>
#include <cstdlib>

using namespace mlir;
using namespace partita;

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): libFuzzer's names.

/// LLVM and protobuf are not instrumented, so they do not undo the marks that their headers make.
extern "C" const char *__asan_default_options() {
  return "allow_user_poisoning=0:detect_container_overflow=0";
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  int errorCount = 0;
  context.getDiagEngine().registerHandler([&](Diagnostic &diagnostic) {
    ++errorCount;
    if (StringRef(diagnostic.str()).ends_with("the imported graph is not valid"))
      std::abort();
  });
  // No external data lies beside a model in a folder that does not exist.
  const FailureOr<model::Model> file = model::Model::parse(
      {reinterpret_cast<const char *>(data), size}, "absent/model.onnx", context);
  if (succeeded(file)) {
    Job job;
    job.batchSize = file->fixedBatch().value_or(2);
    job.loss = size % 2 == 0 ? Loss::None : Loss::CrossEntropy;
    for (const std::string &symbol : file->symbols())
      job.sizes[symbol] = 3;
    if (succeeded(importModel(*file, job)))
      return 0;
  }
  if (errorCount == 0)
    std::abort();
  return 0;
}

// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

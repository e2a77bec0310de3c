// The commands of `partita`. Each reports its own failures.
#pragma once

#include "Flags/Options.h"

#include "mlir/IR/MLIRContext.h"

namespace partita::driver {

Status runPlan(const Options &options, mlir::MLIRContext &context);
Status runSize(const Options &options, mlir::MLIRContext &context);
Status runCompile(const Options &options, mlir::MLIRContext &context);
Status runVerify(const Options &options, mlir::MLIRContext &context);
/// These two return only if they fail.
Status runCalibrate(const Options &options);
/// `words` are the name of a command of the Python package, and its flags.
Status runPython(const std::vector<std::string> &words);

} // namespace partita::driver

// Recognises GELU's approximation by tanh in a kernel's body, however an exporter has spelled it.
#pragma once

#include "mlir/IR/Value.h"

namespace partita {

bool isGelu(mlir::Value result, mlir::Value input);
/// Whether `result` is `outputGradient` times the slope of GELU at `input`.
bool isGeluGradient(mlir::Value result, mlir::Value input, mlir::Value outputGradient);

} // namespace partita

// Replaces the calls of a model's own functions by their bodies.
#pragma once

#include "partita/Model/Model.h"

namespace partita::model {

/// Refuses a model that would be too large or too deeply nested, before any of it is built.
/// libonnx may throw for a malformed one.
llvm::Error inlineLocalFunctions(onnx::ModelProto &model);

} // namespace partita::model

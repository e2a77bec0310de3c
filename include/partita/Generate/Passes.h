// The passes that turn a causal model into the entries of a program that generates.
#pragma once

#include "dialects/Graph/Graph.h"
#include "mlir/Pass/Pass.h"

namespace partita {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "partita/Generate/Passes.h.inc"

} // namespace partita

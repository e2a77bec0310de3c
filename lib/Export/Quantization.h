// Writes what quantisation-aware training saw into an ONNX graph.
#pragma once

#include "Replacements.h"

namespace partita::exporter {

/// Puts a QuantizeLinear and a DequantizeLinear before both inputs of each of the nodes.
llvm::Error insertQuantization(onnx::GraphProto &graph, const Checkpoint &checkpoint,
                               llvm::ArrayRef<QuantizedNode> nodes);

} // namespace partita::exporter

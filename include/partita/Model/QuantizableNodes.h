// The nodes whose two inputs an export can put QuantizeLinear and DequantizeLinear on. Training
// quantises no others.
#pragma once

#include "partita/Model/Dataflow.h"

namespace partita::model {

struct QuantizableNode {
  /// The node, and its input that is the weight.
  Use use;
  /// The axis of that input that counts output channels.
  int64_t axis;
  /// The initializer behind that input, its use that leads there, and the same axis in it.
  llvm::StringRef initializer;
  Use firstUse;
  int64_t storedAxis;
};

std::vector<QuantizableNode> findQuantizableNodes(const Model &model, const Dataflow &dataflow);

} // namespace partita::model

// The tensors that LoRA, sparsity and quantisation add to a model. A checkpoint holds them beside
// the trained weights, and their names are all that an export needs to apply them.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <array>

namespace partita::graph {

/// These follow a weight's name. An adapter adds `scale * left * right` to the weight, seen as a
/// matrix with the rows of its first axis. A stack of matrices has stacks of factors.
constexpr llvm::StringLiteral leftSuffix = "#lora_left";
constexpr llvm::StringLiteral rightSuffix = "#lora_right";
constexpr llvm::StringLiteral maskSuffix = "#mask";
/// All adapters share one scale, which has only this for a name.
constexpr llvm::StringLiteral scaleSuffix = "#lora_scale";
/// Follows a node's name: the moving abs-max of the activation that it takes.
constexpr llvm::StringLiteral rangeSuffix = "#range";
constexpr std::array additionSuffixes{leftSuffix, rightSuffix, maskSuffix, scaleSuffix,
                                      rangeSuffix};

/// The levels of an int8. A range ends at the highest.
constexpr double lowestLevel = -128, highestLevel = 127;
constexpr float stepPerRange = 1 / highestLevel;

} // namespace partita::graph

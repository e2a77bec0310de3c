// The model's weight that a program's tensor stands for, which differs where that is encoded.
#pragma once

#include "formats/StoredTensor.h"
#include "partita/runtime/Program.h"

namespace partita::runtime {

std::string_view weightNameOf(const Tensor &tensor);
std::vector<std::string> weightNamesOf(const Program &program);

/// A hash of the weight's name and shape, and of the middle values of `source` as F32.
std::uint64_t fingerprintOf(const Tensor &tensor, const StoredTensor &source,
                            ElementReader &reader);

/// Lets a file serve a program with encoded weights, whether it has those encoded or whole. It then
/// has their tensors, and under each weight's own name what its fingerprint is taken from.
void provideEncoded(const Program &program, StoredTensors &file);

} // namespace partita::runtime

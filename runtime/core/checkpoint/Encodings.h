// Lets files with whole weights and files with encoded ones stand for each other.
#pragma once

#include "formats/StoredTensor.h"
#include "partita/runtime/Program.h"

namespace partita::runtime {

/// A hash of the weight's name and shape, and of the middle values of `source` as F32.
std::uint64_t fingerprintOf(const Tensor &tensor, const StoredTensor &source,
                            ElementReader &reader);

/// Lets a file serve a program with encoded weights, whether it has those encoded or whole. It then
/// has their tensors, and under each weight's own name what its fingerprint is taken from.
void provideEncoded(const Program &program, StoredTensors &file);

} // namespace partita::runtime

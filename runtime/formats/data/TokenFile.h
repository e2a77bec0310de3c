// Reads a Megatron token file: raw tokens in PREFIX.bin, described by PREFIX.idx.
#pragma once

#include "formats/StoredTensor.h"

namespace partita::runtime {

/// All sequences end to end, as one dimension.
StoredTensor readTokenFile(const std::string &prefix);

} // namespace partita::runtime

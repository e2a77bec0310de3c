// Reads the header of a NumPy .npy file.
#pragma once

#include "formats/StoredTensor.h"

namespace partita::runtime {

StoredTensor readNpy(const std::string &path, const std::string &name);

} // namespace partita::runtime

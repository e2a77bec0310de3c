// The model's weight that a program's tensor stands for, which differs where that is encoded.
#pragma once

#include "partita/runtime/Program.h"

#include <string>
#include <vector>

namespace partita::runtime {

std::string_view weightNameOf(const Tensor &tensor);
std::vector<std::string> weightNamesOf(const Program &program);

} // namespace partita::runtime

// The flags that choose a loss, and set it up.
#pragma once

#include "partita/Plan/Job.h"

#include <CLI/CLI.hpp>

namespace partita::driver {

void addLossFlags(CLI::App &app, Job &job);

/// The loss and its numbers, by the names of their flags.
std::vector<std::pair<std::string, std::string>> spellLoss(const Job &job);

} // namespace partita::driver

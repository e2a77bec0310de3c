// The one file that inference and generation write.
#pragma once

#include "core/execution/RunningJob.h"
#include "formats/Safetensors.h"

#include <functional>

namespace partita::runtime {

/// Collective, as `fill` is. Any rank may write to the file that `fill` gets.
void writeOutputsFile(const RunningJob &job, const SafetensorsLayout &layout,
                      const std::function<void(const File &)> &fill);

} // namespace partita::runtime

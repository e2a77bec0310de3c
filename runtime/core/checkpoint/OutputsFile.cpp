// A draft takes the file's name only when it is complete.
#include "OutputsFile.h"

#include "OutputFolder.h"
#include "core/comm/Agreement.h"

#include <cstdio>
#include <filesystem>

namespace partita::runtime {
namespace {

constexpr const char *operation = "the outputs to be written";

void checkIsNoInput(const Options &options, const std::string &output) {
  std::error_code absent;
  for (const std::string &input : {options.data, options.weights})
    if (std::filesystem::equivalent(input, output, absent))
      throw badInput(input + " is an input, and the outputs would replace it",
                     "choose another --out");
}

} // namespace

void writeOutputsFile(const RunningJob &job, const SafetensorsLayout &layout,
                      const std::function<void(const File &)> &fill) {
  const OutputFolder folder(job);
  const std::string path = folder.pathOf("outputs.safetensors"), draft = path + ".partial";
  onLeader(job.world, operation, [&] { checkIsNoInput(job.options, path); });
  try {
    onLeader(job.world, operation, [&] { layout.create(draft); });
    const auto file = makeTogether(
        job.world, operation, [&] { return std::make_unique<File>(draft, File::Mode::Update); });
    fill(*file);
    job.trace.finish();
    together(job.world, operation,
             [&] { await(job.world, std::async(std::launch::async, [&] { file->sync(); })); });
    onLeader(job.world, operation, [&] { commitRename(draft, path); });
  } catch (const Error &) {
    if (job.isLeader())
      std::remove(draft.c_str());
    throw;
  }
  job.note("wrote " + path);
}

} // namespace partita::runtime

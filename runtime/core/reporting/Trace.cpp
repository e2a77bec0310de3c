// Ranks set their clocks as they leave one collective, and each writes its own part of the file.
#include "Trace.h"

#include "core/comm/Agreement.h"
#include "formats/File.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <format>
#include <numeric>
#include <utility>

namespace partita::runtime {
namespace {

constexpr const char *operation = "the trace to be written";

double sumOf(std::span<const double> times) {
  return std::accumulate(times.begin(), times.end(), 0.0);
}

std::optional<ActivityTimes> predictionFor(const Program &program, int pipelineRank) {
  const StepTimes times = program.scheduleOf(program.entries[0], pipelineRank).predicted;
  const ActivityTimes all = {times.compute, times.communication, times.idle, times.optimizer, 0};
  return sumOf(all) > 0 ? std::optional(all) : std::nullopt;
}

std::string asRow(const std::string &title, std::span<const double> times) {
  std::string text = std::format("{:<22}", title);
  for (const double seconds : times)
    text += std::format("{:>15.3f}", seconds * 1e3);
  return text + std::format("{:>15.3f}\n", sumOf(times) * 1e3);
}

void printSummaries(std::span<const TraceSummary> summaries) {
  std::string text = std::format("{:<22}", "milliseconds a step");
  for (const char *name : activityNames)
    text += std::format("{:>15}", name);
  text += std::format("{:>15}\n", "in all");
  const bool isPipelined = summaries.size() > 1;
  for (int rank = 0; const auto &[measured, predicted] : summaries) {
    text += asRow(isPipelined ? std::format("pipeline rank {}", rank++) : "measured", measured);
    if (predicted)
      text += asRow(isPipelined ? "  predicted" : "predicted", *predicted);
  }
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

} // namespace

Trace::Trace(const Program &program, const Options &options, World &world)
    : program(program), options(options), world(world), isPending(options.traces) {}

Trace::Opening Trace::open() { return {clock.seconds(), std::exchange(covered, 0)}; }

void Trace::close(Opening opening, const char *name, Activity activity) {
  const double seconds = clock.seconds() - opening.start;
  times[static_cast<std::size_t>(activity)] += seconds - covered;
  covered = opening.outerCovered + seconds;
  spans.push_back({name, activity, opening.start, seconds});
}

void Trace::beginStep() {
  if (!isPending)
    return;
  if (steps == 0) {
    together(world, "the trace to begin", [] {});
    clock = {};
  }
  // The first step warms caches and touches memory, so it counts only if there is no other.
  if (steps == 1)
    times = {};
  recording = true;
  step = open();
}

void Trace::endStep() {
  if (!std::exchange(recording, false))
    return;
  close(step, "step", Activity::Other);
  if (++steps > options.tracedSteps)
    finish();
}

void Trace::finish() {
  if (!std::exchange(isPending, false) || steps == 0)
    return;
  const std::vector<TraceSummary> summaries = summarize();
  write(printTracePart(world.rank(), world.rankCount(), ownName(), spans, summaries));
  spans = std::vector<TraceSpan>();
  if (world.rank() == 0)
    printSummaries(summaries);
}

std::vector<TraceSummary> Trace::summarize() {
  constexpr std::size_t activityCount = activityNames.size();
  Index count = std::max<Index>(steps - 1, 1);
  for (const MeshAxis &axis : world.mesh().subspan(1))
    count *= axis.size;
  std::vector<double> sums(program.arenas.size() * activityCount);
  for (std::size_t index = 0; index < activityCount; ++index)
    sums[world.coordinates()[0] * activityCount + index] =
        times[index] / static_cast<double>(count);
  sumOverRanks(world, operation, sums);
  std::vector<TraceSummary> summaries(program.arenas.size());
  for (int rank = 0; rank < std::ssize(summaries); ++rank) {
    std::copy_n(&sums[rank * activityCount], activityCount, summaries[rank].measured.begin());
    summaries[rank].predicted = predictionFor(program, rank);
  }
  return summaries;
}

std::string Trace::ownName() const {
  std::string name = std::format("rank {}", world.rank());
  for (std::size_t axis = 0; axis < program.mesh.size(); ++axis)
    if (program.mesh[axis].size > 1)
      name += std::format(", {} {}", program.mesh[axis].name, world.coordinates()[axis]);
  return name;
}

void Trace::write(const std::string &ownText) {
  std::vector<std::uint64_t> sizes(world.rankCount());
  sizes[world.rank()] = ownText.size();
  sumOverRanks(world, operation, sizes);
  const auto offset = static_cast<Index>(std::reduce(sizes.begin(), sizes.begin() + world.rank()));

  const std::string path = std::filesystem::path(options.out) / "trace.json";
  const std::string draft = path + ".partial";
  onLeader(world, operation, [&] { File(draft, File::Mode::Replace).sync(); });
  together(world, operation, [&] { File(draft, File::Mode::Update).writeText(offset, ownText); });
  onLeader(world, operation, [&] { commitRename(draft, path); });
}

} // namespace partita::runtime

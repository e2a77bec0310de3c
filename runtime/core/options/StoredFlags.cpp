// Stored flags go before the given ones, and so pass the same checks.
#include "StoredFlags.h"

#include "formats/CheckpointFolder.h"

#include <CLI/CLI.hpp>
#include <mpi.h>
#include <nlohmann/json.hpp>

#include <filesystem>
#include <format>
#include <ranges>

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// These concern one launch, and not what the run computes.
const std::set<std::string> &unstoredFlags() {
  static const std::set<std::string> names = {
      "out",      "timeout",   "trace",     "trace-steps", "max-time", "new-data",   "forget",
      "no-cudnn", "no-graphs", "self-test", "share-gpus",  "caller",   "offload-dir"};
  return names;
}

/// The flags of a command line, each with the word that follows it if it has no '='.
Flags skim(int argc, const char *const *argv) {
  Flags flags;
  for (int index = 1; index < argc; ++index) {
    const std::string_view word = argv[index];
    const std::size_t sign = word.find('=');
    const char *next = index + 1 < argc ? argv[index + 1] : "";
    if (word.starts_with("--"))
      flags[std::string(word.substr(2, sign - 2))].emplace_back(
          sign == std::string_view::npos ? next : word.substr(sign + 1));
  }
  return flags;
}

/// The resume itself reports a checkpoint that is damaged.
Flags flagsOfRun(const std::string &run) try {
  const std::vector<Index> steps = savedSteps(run);
  for (const Index step : std::views::reverse(steps)) {
    try {
      return readManifest(fs::path(checkpointPath(run, step)) / manifestFileName).identity.flags;
    } catch (const Error &) {
      continue;
    }
  }
  return {};
} catch (const fs::filesystem_error &) {
  return {};
}

void dropSuperseded(const CLI::App &app, const Flags &given, Flags &stored) {
  for (const std::string &word : given.contains("forget") ? given.at("forget") : Words())
    stored.erase(word.substr(std::min(word.find_first_not_of('-'), word.size())));
  // A checkpoint may do without the file that the run started from, and says if it cannot.
  if (stored.contains("weights") && !fs::exists(stored["weights"].back()))
    stored.erase("weights");
  const auto isGiven = [&](const CLI::Option *flag) {
    return given.contains(flag->get_single_name());
  };
  std::erase_if(stored, [&](const auto &entry) {
    const CLI::Option *flag = app.get_option_no_throw("--" + entry.first);
    return !flag || isGiven(flag) || std::ranges::any_of(flag->get_excludes(), isGiven);
  });
  const Flags kept = stored;
  std::erase_if(stored, [&](const auto &entry) {
    return std::ranges::any_of(
        app.get_option("--" + entry.first)->get_needs(), [&](const CLI::Option *needed) {
          return !isGiven(needed) && !kept.contains(needed->get_single_name());
        });
  });
}

Words valuesOf(const CLI::Option &flag) {
  Words values = flag.reduced_results();
  if (flag.get_type_name().starts_with("PATH"))
    return {fs::absolute(values.back())};
  if (const char delimiter = flag.get_delimiter())
    return {CLI::detail::join(values, std::string(1, delimiter))};
  return values;
}

} // namespace

Flags findStoredFlags(int argc, const char *const *argv) {
  using Json = nlohmann::json;
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const Flags given = skim(argc, argv);
  const bool looks = rank == 0 && given.contains("out");
  std::string text = Json(looks ? flagsOfRun(given.at("out").back()) : Flags()).dump();
  auto length = static_cast<int>(text.size());
  MPI_Bcast(&length, 1, MPI_INT, 0, MPI_COMM_WORLD);
  text.resize(length);
  MPI_Bcast(text.data(), length, MPI_BYTE, 0, MPI_COMM_WORLD);
  return Json::parse(text);
}

void parseWithStored(CLI::App &app, int argc, const char *const *argv, Flags stored,
                     Options &options) {
  dropSuperseded(app, skim(argc, argv), stored);
  Words words;
  for (const auto &[name, values] : stored) {
    options.recalled.insert(name);
    for (const std::string &value : values)
      words.push_back(std::format("--{}={}", name, value));
  }
  std::vector<const char *> line = {argv[0]};
  for (const std::string &word : words)
    line.push_back(word.c_str());
  line.insert(line.end(), argv + 1, argv + argc);
  app.parse(static_cast<int>(line.size()), line.data());

  for (const CLI::Option *flag : app.get_options())
    if (flag->count() > 0 && !unstoredFlags().contains(flag->get_single_name()))
      options.flags[flag->get_single_name()] = valuesOf(*flag);
}

std::string spellRecalled(const Options &options) {
  Words words;
  for (const std::string &name : options.recalled)
    for (const std::string &value : options.flags.at(name))
      words.push_back("--" + name + (value == "true" ? "" : " " + value));
  return CLI::detail::join(words, " ");
}

} // namespace partita::runtime

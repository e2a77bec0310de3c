// The command line as plain values.
#pragma once

#include "partita/Cost/Cluster.h"
#include "partita/Export/ExportOptions.h"
#include "partita/Plan/Job.h"
#include "partita/Plan/Plan.h"
#include "partita/Plan/Target.h"

#include <variant>

namespace partita::driver {

enum class Status : uint8_t { Done = 0, Failed = 1, BadInput = 2, DoesNotFit = 3 };
enum class Command : uint8_t { Inspect, Plan, Size, Compile, Verify, Export, Calibrate, Python };
enum class Emit : uint8_t { Executable, Source, Mlir };

/// The most that a batch, a size or any other count may be.
constexpr int64_t largestSize = int64_t{1} << 24;

/// What `size` is asked.
struct Sizing {
  /// That of a preset, which has its name.
  Device device;
  /// 0 where the flag is absent.
  double tokens = 0, samples = 0, days = 0;
};

struct Options {
  Command command = Command::Inspect;
  std::string model, output;
  Job job;
  bool json = false;

  Pins pins;
  /// 0 where the flag is absent.
  int64_t ranks = 0, memoryBytes = 0;
  std::optional<int64_t> bucketBytes;
  std::optional<Cluster> cluster;
  std::vector<std::string> shardPins;
  std::string planFile, pageFile;
  /// What `--cluster` and `--config` were given, which no output may replace.
  std::string clusterName, jobFile;
  Target target = Target::Cpu;
  /// Empty for this machine's.
  std::string processor;
  Emit emit = Emit::Executable;
  bool bundles = false;
  /// After which the chosen plan's IR is printed.
  std::vector<std::string> printedPasses;
  bool timesPasses = false;

  /// For `plan`: "batch", the name of a size, or empty.
  std::string largest;
  Sizing sizing;
  /// For `calibrate`: how long a GPU is held at each kind of work.
  double loadSeconds = 10;
  /// For `verify`.
  std::string data;
  std::optional<int64_t> steps;
  /// For `export`.
  std::string run;
  ExportOptions exporting;
  /// For a command of the Python package: its name and its flags, unparsed. For `verify`, the
  /// flags that it hands on to its programs.
  std::vector<std::string> words;
};

/// Gives a status if there is nothing to do, after printing the help or an error.
std::variant<Options, Status> parseOptions(int argc, char **argv);

/// As `--loss` spells it.
std::string lossName(const Job &job);

} // namespace partita::driver

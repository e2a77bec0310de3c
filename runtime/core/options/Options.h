// The executable's command line, parsed once into plain values.
#pragma once

#include "DataOptions.h"
#include "GenerationOptions.h"
#include "GpuOptions.h"
#include "LearningRate.h"
#include "formats/Manifest.h"
#include "partita/runtime/Program.h"

#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

namespace partita::runtime {

struct LrScale {
  std::string glob;
  double factor;
};

struct Options {
  std::string data, out;
  /// The socket of the process that drives a live program, or empty.
  std::string caller;
  /// Empty for the weights beside the executable.
  std::string weights;
  /// Globs of the tensors that --weights may lack.
  std::vector<std::string> keptCompiled;
  DataOptions reading;
  std::uint64_t seed = 0;
  std::string offloadFolder = ".";
  double timeoutSeconds = 600;
  bool traces = false;
  /// Not counting the first.
  Index tracedSteps = 3;

  GpuOptions gpu;
  /// If so, `data` and `out` may be empty.
  bool testsItself = false;

  /// Globs of the outputs that inference keeps. Empty for all.
  std::vector<std::string> outputs;
  bool keepsLastPosition = false;
  std::optional<Index> topK;

  GenerationOptions generation;

  bool initializesRandomly = false;
  std::optional<double> initDeviation;

  /// With neither, training takes one epoch.
  std::optional<Index> steps;
  std::optional<double> epochs;
  std::optional<double> maxSeconds;
  bool shuffle = true;
  Index saveEvery = 1000;
  double saveSeconds = 180;
  Index keep = 3;
  bool hasNewData = false;

  LearningRate lr;
  /// The last that matches a weight counts.
  std::vector<LrScale> lrScales;
  double weightDecay = 0, clip = 0;
  /// One for each of the optimizer's.
  std::vector<double> hyperparameters;
  /// Globs of the weights that do not decay.
  std::vector<std::string> undecayed;

  /// Under compression: the updates before it begins, and those at each of DGC's sparsities.
  Index denseSteps = 0, rampSteps = 100;

  /// Empty for no evaluation.
  std::string evalData;
  Index evalEvery = 1000;
  bool evaluatesFirst = false;
  /// By how much an evaluation's loss must fall to count as a gain.
  double leastGain = 1e-4;
  std::optional<Index> earlyStop;
  bool keepsBest = false;

  /// Globs of weights.
  std::vector<std::string> inspected;
  Index inspectEvery = 100;
  Index compareEvery = 1000;
  double largestJump = 100;
  /// By default, a run stops if it is sure that the state is bad, and warns of a mere jump.
  enum class OnCorruption : std::uint8_t { Default, Warn, Stop };
  OnCorruption onCorruption = OnCorruption::Default;

  /// Those that a checkpoint keeps, and the ones of them that came from one.
  Flags flags;
  std::set<std::string> recalled;

  /// A flag that comes from a checkpoint may have been left without an effect by the given ones.
  [[nodiscard]] bool isGiven(const std::string &flag) const {
    return flags.contains(flag) && !recalled.contains(flag);
  }
  [[nodiscard]] bool evaluatesAt(Index step) const { return isMultiple(step, evalEvery); }
  /// False for step 0, and for a period of 0.
  static bool isMultiple(Index step, Index period) {
    return step > 0 && period > 0 && step % period == 0;
  }
};

/// The optimizer's own flags, each with its value as a user would give it.
std::map<std::string, std::string> spellHyperparameters(const OptimizerFlags &optimizer,
                                                        std::span<const double> values);

/// A server beside CUDA workers is built for the CPU, and cannot tell what they were built for.
enum class Side : std::uint8_t { CpuWorker, CudaWorker, Server };

/// What `--help` or `--describe` prints.
struct Answer {
  std::string text;
};

/// Throws an `Error` for a bad flag. Which flags exist, and their defaults, depend on the program.
/// `stored` stands in for those that the command line leaves out.
std::variant<Options, Answer> parseOptions(const Program &program, Side side, int argc,
                                           const char *const *argv, const Flags &stored = {});
/// The options for one run of a live program's entry: its own, but for the flags in `words`.
Options parseRequest(const Program &program, EntryKind kind, Options own,
                     std::vector<std::string> words);

} // namespace partita::runtime

// The files in which the leader records a run for programs: JSON Lines, and TensorBoard's events.
#pragma once

#include "formats/RunPosition.h"
#include "formats/logs/EventFile.h"

#include <filesystem>
#include <optional>
#include <span>
#include <vector>

namespace partita::runtime {

/// A further result of the loss.
using Figure = EventFile::Scalar;

struct StepMetrics {
  Index step;
  double loss, gradientNorm, lr = 0, seconds = 0;
  std::optional<double> lossScale;
  /// By all ranks together.
  Index sentBytes = 0;
  std::span<const Figure> figures = {};
  /// In samples of the full length.
  double samples = 0;
  /// 0 where there are no tokens, or the peak is not known.
  double tokensPerSecond = 0, mfu = 0;
};

struct Description {
  /// "weight", "gradient" or "activation".
  const char *kind;
  const char *name;
  std::span<const Index> shape;
  double mean, deviation, minimum, maximum;
};

/// Lines that start with their step. The file is created with the first.
class StepLines {
public:
  /// Drops the lines after `lastKeptStep`, which will be run again, and any half-written one.
  StepLines(std::string path, Index lastKeptStep);

  void append(std::string_view lines);
  void sync() const;

private:
  std::string path;
  std::optional<File> file;
  Index end = 0;
};

/// One field of each step's line. A value that was not finite is NaN.
std::vector<double> readMetric(const std::filesystem::path &folder, const std::string &name);

class RunLog {
public:
  RunLog(const std::filesystem::path &folder, const RunPosition &position);

  /// Allocates nothing.
  void addStep(const StepMetrics &metrics);
  void addScore(Index step, const Score &score);
  void addDescriptions(Index step, std::span<const Description> descriptions);
  void sync() const;

private:
  StepLines steps, scores, inspections;
  EventFile events;
};

} // namespace partita::runtime

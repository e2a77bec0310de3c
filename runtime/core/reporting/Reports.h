// What a job tells people as it goes. Nothing here allocates.
#pragma once

#include "formats/RunPosition.h"

#include <chrono>
#include <optional>

namespace partita::runtime {

class Stopwatch {
public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

private:
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

void printScore(Index step, const Score &score);

/// Prints whole lines, at a pace that suits a log file: under mpirun, a rank cannot tell whether
/// its output ends up on a terminal.
class ProgressLine {
public:
  /// Work is counted in `unit`, such as "step", and goes from `done` to `total`.
  ProgressLine(const char *unit, Index done, Index total, Index tokensPerSample);

  /// `samples` were handled since the last call.
  void advance(Index done, double samples, std::optional<double> loss, double mfu = 0);

private:
  const char *unit;
  Index first, total, tokensPerSample;
  Stopwatch sinceStart, sincePrinted;
  double samplesSincePrinted = 0;
  bool hasPrinted = false;
};

} // namespace partita::runtime

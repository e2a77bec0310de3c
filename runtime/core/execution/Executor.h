// Runs an entry: puts settings into the arena, walks the schedule table, and reads
// metrics. After construction it allocates nothing.
#pragma once

#include "RunningJob.h"
#include "ServerLink.h"

namespace partita::runtime {

class Executor {
public:
  Executor(const RunningJob &job, bool isTraining);

  void writeSettings(Index step, double lr, int stepMode = 0);
  /// Collective. Returns when this rank's part of the step is done.
  void run(const Entry &entry);

  [[nodiscard]] bool hasMetric(Role role) const;
  /// The value on one rank and 0 on all others, so that a sum shares it.
  double metricShare(Role role);
  double shareOf(const Scalar &metric);

private:
  void writeWeightFactors();
  template <class T> void writeScalar(int slot, T value);
  void runFunction(int number, Step &step);
  void checkIndices();
  float readScalar(int slot);

  const RunningJob &job;
  bool isTraining;
  int mode = 0;
  /// If there are parameter servers.
  std::optional<ServerLink> link;
  /// How often each function has run in this step.
  std::vector<Index> runs;
  /// This rank's, or those of the replica whose micro-batch it has taken over.
  std::vector<int> coordinates;
};

} // namespace partita::runtime

// The rows of the caches, each of which serves one sequence at a time, and the entries that work
// on them. Every rank follows every row, so all take the same decisions.
#pragma once

#include "Prompts.h"
#include "Sampler.h"
#include "core/execution/Executor.h"

namespace partita::runtime {

class Rows {
public:
  struct Row {
    /// -1 while the row is free.
    Index sample = -1;
    /// The prompt, and then the answer so far. The caches hold all but the last.
    std::vector<Index> tokens;
    /// One for each token of the answer.
    std::vector<float> logProbabilities;
  };

  Rows(const RunningJob &job, Prompts &prompts);

  /// Collective. Gives every free row the next prompt, while there are any.
  void admit();
  /// Collective. Adds a token to each row that has a sample.
  void decode();

  [[nodiscard]] bool isIdle() const;
  std::span<Row> all() { return rows; }

private:
  /// Calls `visit` with each of this rank's micro-batches, and the number of its group of rows.
  void forOwnGroups(const auto &visit) const;
  /// Returns whether any group has a new row in `admitted`.
  bool admitOnePerGroup();
  void encode();
  void prefill();
  [[nodiscard]] const Entry &prefillFor(Index tokenCount) const;
  void write(Role role, Index microBatch, std::span<const Index> values);
  template <class T> void read(Role role, Index microBatch, Index first, std::span<T> values);
  void choose(Index microBatch, Index group);

  const RunningJob &job;
  Prompts &prompts;
  Executor executor;
  Index groupSize, nextSample = 0;
  std::vector<Row> rows;
  /// For each group, the place of the row that is being filled, or -1.
  std::vector<Index> admitted;
  std::vector<Index> tokens, positions;
  std::vector<float> logits, bestLogProbabilities;
  /// For each row, a token and the logarithm of its probability. One rank gives them, and all sum.
  std::vector<double> choices;
  Sampler sampler;
};

} // namespace partita::runtime

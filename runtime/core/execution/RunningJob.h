// What training, inference and checkpoints all work with.
#pragma once

#include "Arena.h"
#include "Shard.h"
#include "core/comm/World.h"
#include "core/options/Options.h"
#include "core/reporting/Trace.h"

namespace partita::runtime {

struct RunningJob {
  const Program &program;
  const Options &options;
  World &world;
  Arena &arena;
  Trace &trace;

  /// The rank that speaks to the user and keeps the output folder in order.
  [[nodiscard]] bool isLeader() const { return world.rank() == 0; }
  [[nodiscard]] Index microBatchCount() const {
    return program.shares.empty()
               ? program.batchSize / (world.replicaCount() * program.microBatchSize)
               : program.shares[world.replica()];
  }
  /// Which of the step's micro-batches, counted over all replicas, one of this rank's is.
  [[nodiscard]] Index pieceOf(Index microBatch) const;
  /// One rank of each data-parallel replica does: the last, which is on the last pipeline rank.
  [[nodiscard]] bool readsOutputs() const;
  [[nodiscard]] Shard shardOf(const Tensor &tensor) const {
    return {tensor, world.mesh(), world.coordinates()};
  }
  /// Every rank may call these, and the leader prints.
  void note(const std::string &message) const;
  void warn(const std::string &message) const;
};

/// Prints a line such as "warning: ...", in one write.
void say(const char *kind, const std::string &message);

/// Each is collective, and runs the whole job.
void train(const RunningJob &job);
void infer(const RunningJob &job);
void generate(const RunningJob &job);

} // namespace partita::runtime

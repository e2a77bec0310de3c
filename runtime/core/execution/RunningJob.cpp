// A job's messages go to the standard error stream.
#include "RunningJob.h"

#include <cstdio>

namespace partita::runtime {

void say(const char *kind, const std::string &message) {
  std::fputs((kind + (": " + message) + "\n").c_str(), stderr);
}

/// Pieces are dealt in rounds, to the replicas that still take any. A replica works through its
/// own backwards, so that it ends on the one that an equal deal would have given it too.
Index RunningJob::pieceOf(Index microBatch) const {
  if (program.shares.empty())
    return microBatch * world.replicaCount() + world.replica();
  const Index round = microBatchCount() - 1 - microBatch;
  Index piece = 0;
  for (Index replica = 0; const Index share : program.shares)
    piece += std::min(share, round + (replica++ < world.replica() ? 1 : 0));
  return piece;
}

bool RunningJob::readsOutputs() const {
  for (std::size_t axis = 0; axis < program.mesh.size(); ++axis)
    if (!program.mesh[axis].splitsSamples() &&
        world.coordinates()[axis] + 1 != program.mesh[axis].size)
      return false;
  return true;
}

void RunningJob::note(const std::string &message) const {
  if (isLeader())
    say("note", message);
}

void RunningJob::warn(const std::string &message) const {
  if (isLeader())
    say("warning", message);
}

} // namespace partita::runtime

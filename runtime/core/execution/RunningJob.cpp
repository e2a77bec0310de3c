// A job's messages go to the standard error stream.
#include "RunningJob.h"

#include <cstdio>

namespace partita::runtime {

void say(const char *kind, const std::string &message) {
  std::fputs((kind + (": " + message) + "\n").c_str(), stderr);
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

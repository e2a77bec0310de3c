// Decides between running, capturing and replaying, and marks each for profilers with NVTX.
#include "Recorder.h"

#include "Queue.h"
#include "Settings.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <utility>

namespace partita::runtime::cuda {
namespace {

class ProfiledRange {
public:
  explicit ProfiledRange(const char *name) { nvtxRangePushA(name); }
  ~ProfiledRange() { nvtxRangePop(); }
  ProfiledRange(const ProfiledRange &) = delete;
  ProfiledRange &operator=(const ProfiledRange &) = delete;
};

} // namespace

/// A pipeline is never captured. Its messages and collectives would be two branches of a graph,
/// which CUDA may run one after the other, in an order that differs between ranks.
Recorder::Recorder(Queue &queue, World & /*world*/, const Program &program)
    : queue(queue), replays(settings().usesGraphs && program.mesh[0].size == 1),
      isHolding(replays) {}

void Recorder::run(const Entry &entry) {
  const ProfiledRange range(entry.name);
  entry.call();
}

void Recorder::release() {
  isHolding = false;
  transcript.clear();
  for (const Entry &entry : std::exchange(held, {}))
    run(entry);
}

/// NCCL wants all ranks to capture and replay alike. They do: without a pipeline their calls differ
/// only in constants, so their transcripts recur at the same steps.
void Recorder::endStep() {
  if (holdsCalls()) {
    const ProfiledRange range("step");
    const auto step = std::ranges::find(known, transcript.text(), &KnownStep::transcript);
    if (step == known.end()) {
      if (known.size() == mostKnownSteps)
        known.erase(known.begin());
      known.push_back({transcript.text(), nullptr});
      release();
    } else {
      if (!step->graph)
        step->graph = queue.capture([&] { release(); });
      queue.replay(step->graph);
      std::rotate(step, step + 1, known.end());
    }
  }
  held.clear();
  transcript.clear();
  isHolding = replays;
}

} // namespace partita::runtime::cuda

// Holds a step's calls back until the step ends, and replays them as a CUDA graph if they recur.
#pragma once

#include "Resources.h"
#include "Transcript.h"
#include "World.h"

#include <functional>
#include <string>
#include <vector>

namespace partita::runtime::cuda {

class Queue;

/// A step runs call by call the first time, which lets the libraries choose and load their kernels.
/// It is captured the second time. Steps are told apart by their transcripts, so one that evaluates
/// gets a graph of its own, and a graph never stands in for other work.
class Recorder {
public:
  Recorder(Queue &queue, World &world, const Program &program);

  /// `name` is shown by profilers. `parts` are all that `call` depends on.
  template <class Call, class... Parts>
  void record(const char *name, Call call, const Parts &...parts) {
    if (!isHolding)
      return run({name, std::move(call)});
    transcript.add(name, parts...);
    held.push_back({name, std::move(call)});
    if (held.size() > mostCalls)
      release();
  }

  /// Runs the calls so far, and the rest of this step, one by one.
  void release();
  [[nodiscard]] bool holdsCalls() const { return !held.empty(); }
  /// Starts all calls that are held back. Earlier steps must have ended, since their graphs may go.
  void endStep();

private:
  struct Entry {
    const char *name;
    std::function<void()> call;
  };

  struct KnownStep {
    std::string transcript;
    Graph graph;
  };

  /// A graph takes GPU memory for each call, and a step this long is not bound by its launches.
  static constexpr std::size_t mostCalls = 20'000;
  /// At most two phases of a sync method take turns, beside an evaluation. Other phases pass for
  /// good, so the step that has not run for the longest gives up its place.
  static constexpr std::size_t mostKnownSteps = 4;

  static void run(const Entry &entry);

  Queue &queue;
  bool replays, isHolding;
  std::vector<Entry> held;
  Transcript transcript;
  /// The latest to have run comes last.
  std::vector<KnownStep> known;
};

} // namespace partita::runtime::cuda

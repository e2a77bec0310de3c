// Holds a step's calls back until the step ends, and replays them as a CUDA graph if they recur.
#pragma once

#include "Resources.h"
#include "Stages.h"
#include "Transcript.h"
#include "core/comm/World.h"

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace partita::runtime::cuda {

class Queue;

/// A step runs call by call the first time, which lets the libraries choose and load their kernels.
/// It is captured the second time. Steps are told apart by their transcripts, so one that evaluates
/// gets a graph of its own, and a graph never stands in for other work.
///
/// NCCL wants all parties to a transfer to capture it together, and then to replay those graphs
/// together. The ranks of one stage do so unasked: their calls differ only in constants, so their
/// transcripts recur at the same steps. Stages have different calls, so they vote on each step that
/// passes messages, which every stage must then take part in.
class Recorder {
public:
  /// Collective.
  Recorder(Queue &queue, World &world, const Program &program);

  /// `name` is shown by profilers. `parts` are all that `call` depends on.
  template <class Call, class... Parts>
  void record(const char *name, Call call, const Parts &...parts) {
    (widenReach(parts), ...);
    if (!isHolding) {
      veto();
      return run({name, std::move(call)});
    }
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
  /// The latest to have run comes last.
  using KnownSteps = std::vector<KnownStep>;

  /// Who takes part in a step's transfers. A collective may span only some of the stages.
  enum class Reach : std::uint8_t { OwnStage, SomeStages, AllStages };

  /// Has bit i set if a step is the same as known step i.
  using Matches = std::uint64_t;
  /// A further bit in a vote: the step was held back to its end, and so could be captured.
  static constexpr Matches isWhole = Matches{1} << 63;

  /// A graph takes GPU memory for each call, and a step this long is not bound by its launches.
  static constexpr std::size_t mostCalls = 20'000;
  /// A program's entries take turns, and at most two phases of a sync method. Other phases pass for
  /// good, so the step that has not run for the longest gives up its place.
  static constexpr std::size_t mostKnownSteps = 10;

  template <class Part> void widenReach(const Part & /*part*/) {}
  void widenReach(const std::vector<Transfer> &transfers);
  Matches vote(Matches own);
  void veto();
  [[nodiscard]] Matches matchesIn(const KnownSteps &known) const;
  void startStep();
  void runOrReplay(KnownSteps &known, Matches matches);
  void runHeld();
  static void run(const Entry &entry);

  Queue &queue;
  std::span<const Group> groups;
  /// Only where a pipeline's steps may be captured.
  std::optional<Stages> stages;
  bool replays, isHolding, hasVoted = false;
  Reach reach = Reach::OwnStage;
  std::vector<Entry> held;
  Transcript transcript;
  /// The steps that were voted on have the same places on every stage.
  KnownSteps ownSteps, votedSteps;
};

} // namespace partita::runtime::cuda

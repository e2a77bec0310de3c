// Decides between running, capturing and replaying, and marks each for profilers with NVTX.
#include "Recorder.h"

#include "Queue.h"
#include "Settings.h"
#include "core/comm/TransferKinds.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <bit>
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

/// Whether some stages of an entry pass messages while another has no part in that, as the head
/// has none in a prefill. It would miss their vote.
bool leavesStageOut(const Program &program, const Entry &entry) {
  const auto passesMessages = [&](const Schedule &schedule) {
    bool passes = false;
    schedule.forEachRun(
        [&](int function) { passes |= program.functions[function].task == Task::Message; });
    return passes;
  };
  return std::ranges::any_of(entry.schedules, passesMessages) &&
         !std::ranges::all_of(entry.schedules, passesMessages);
}

/// A pull from parameter servers interrupts a step, at other calls on each stage, and a stage that
/// waits for a server cannot vote.
bool mayCapture(const Program &program) {
  const bool pullsWithinSteps = !program.sync.pulls.empty() && !program.sync.trainsLocally();
  return settings().usesGraphs && !(program.mesh[0].size > 1 && pullsWithinSteps) &&
         std::ranges::none_of(program.entries, std::bind_front(leavesStageOut, program));
}

} // namespace

Recorder::Recorder(Queue &queue, World &world, const Program &program)
    : queue(queue), groups(program.groups), replays(mayCapture(program)), isHolding(replays) {
  if (replays && program.mesh[0].size > 1)
    stages.emplace(world);
}

void Recorder::release() {
  isHolding = false;
  veto();
  runHeld();
}

void Recorder::endStep() {
  if (holdsCalls())
    startStep();
  held.clear();
  transcript.clear();
  isHolding = replays;
  hasVoted = false;
  reach = Reach::OwnStage;
}

void Recorder::widenReach(const std::vector<Transfer> &transfers) {
  if (!stages)
    return;
  for (const Transfer &transfer : transfers)
    if (isMessage(transfer))
      reach = Reach::AllStages;
    else if (!isCopy(transfer) && std::ranges::count(groups[transfer.peers].axes, 0) > 0)
      reach = std::max(reach, Reach::SomeStages);
}

Recorder::Matches Recorder::vote(Matches own) {
  hasVoted = true;
  return stages->commonBits("the other stages to begin a step", own);
}

/// The other stages hold their calls back until they have heard from this one, so it must speak
/// before it starts a transfer that waits for them.
void Recorder::veto() {
  if (reach != Reach::OwnStage && !hasVoted)
    vote(0);
}

Recorder::Matches Recorder::matchesIn(const KnownSteps &known) const {
  Matches matches = 0;
  for (std::size_t place = 0; place < known.size(); ++place)
    if (known[place].transcript == transcript.text())
      matches |= Matches{1} << place;
  return matches;
}

void Recorder::startStep() {
  const ProfiledRange range("step");
  switch (reach) {
  case Reach::OwnStage:
    return runOrReplay(ownSteps, matchesIn(ownSteps));
  case Reach::SomeStages:
    // The stages that have no part in it would miss a vote.
    return runHeld();
  case Reach::AllStages:
    // Steps that differ only on another stage look alike here, and still need a graph each.
    const Matches common = vote(isWhole | matchesIn(votedSteps));
    return (common & isWhole) != 0 ? runOrReplay(votedSteps, common & ~isWhole) : runHeld();
  }
}

void Recorder::runOrReplay(KnownSteps &known, Matches matches) {
  if (matches == 0) {
    if (known.size() == mostKnownSteps)
      known.erase(known.begin());
    known.push_back({transcript.text(), nullptr});
    return runHeld();
  }
  const auto step = known.begin() + std::countr_zero(matches);
  if (!step->graph)
    step->graph = queue.capture([&] { runHeld(); });
  queue.replay(step->graph);
  std::rotate(step, step + 1, known.end());
}

void Recorder::runHeld() {
  transcript.clear();
  for (const Entry &entry : std::exchange(held, {}))
    run(entry);
}

void Recorder::run(const Entry &entry) {
  const ProfiledRange range(entry.name);
  entry.call();
}

} // namespace partita::runtime::cuda

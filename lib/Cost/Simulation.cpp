// A rank has a clock for its kernels and, on a GPU, a queue for each way out of it. Collectives
// take turns on the node's links or on its network, and messages on the pipeline's one stream. A
// transfer between stages begins once all its parties are ready.
#include "Simulation.h"

using namespace mlir;

namespace partita {

namespace {
class Clocks {
public:
  explicit Clocks(bool overlaps) : overlaps(overlaps) {}

  [[nodiscard]] double now() const { return kernels; }
  /// When the transfer could begin, if it were started now.
  double readyFor(const Event &event) { return std::max(kernels, queueOf(event).freeAt); }

  void work(double seconds, bool isOptimizer = false) {
    kernels += seconds;
    (isOptimizer ? spent.optimizer : spent.compute) += seconds;
  }

  void start(const Event &event, double begin) {
    Queue &queue = queueOf(event);
    if (begin > readyFor(event))
      queue.heldUntil = begin;
    queue.freeAt = begin + event.cost.seconds;
    Transfer transfer{queue.heldUntil, queue.freeAt};
    if (overlaps) {
      transfer.cost = event.cost;
    } else if (event.kind == Event::Kind::Collective) {
      finish(transfer);
    } else if (event.kind == Event::Kind::Receive) {
      // The receiver's own core copies the message.
      transfer.cost = {event.cost.seconds, 1};
    }
    channelOf(event).started.push_back(transfer);
  }

  void wait(const Event &event) {
    auto &started = channelOf(event).started;
    if (started.empty())
      return;
    finish(started.front());
    started.erase(started.begin());
  }

  TimeBreakdown spent;

private:
  struct Transfer {
    /// Until then it waited for another stage, or was queued behind a transfer that did.
    double heldUntil, end;
    TransferCost cost;
  };
  struct Queue {
    double freeAt = 0, heldUntil = 0;
  };
  struct Channel {
    /// On a CPU, a message waits only for those of its own channel.
    Queue messages;
    SmallVector<Transfer, 1> started;
  };

  Channel &channelOf(const Event &event) {
    if (event.channel >= channels.size())
      channels.resize(event.channel + 1);
    return channels[event.channel];
  }

  Queue &queueOf(const Event &event) {
    if (event.kind != Event::Kind::Collective)
      return overlaps ? messages : channelOf(event).messages;
    return event.cost.usesHost ? host : event.cost.leavesNode ? network : links;
  }

  void finish(const Transfer &transfer) {
    const double stall = std::max(transfer.end - kernels, 0.0);
    const double idle = std::clamp(transfer.heldUntil - kernels, 0.0, stall);
    const double hidden = std::max(transfer.cost.seconds - stall, 0.0);
    const double lost = stall + hidden * transfer.cost.interference;
    kernels += lost;
    spent.idle += idle;
    spent.communication += lost - idle;
  }

  bool overlaps;
  double kernels = 0;
  Queue links, network, messages, host;
  std::vector<Channel> channels;
};

/// One pipeline rank's way through its schedule table.
class Player {
public:
  /// It leaves out the micro-batches past its `share`.
  Player(dist::ScheduleOp schedule, const SymbolTable &symbols, Tracer &tracer, bool overlaps,
         int64_t share)
      : clocks(overlaps) {
    DenseMap<Attribute, uint32_t> known;
    for (const dist::RowAttr row : schedule.getRows().getAsRange<dist::RowAttr>()) {
      SmallVector<uint32_t> period;
      for (const FlatSymbolRefAttr name : row.getFunctions()) {
        const auto [entry, isNew] = known.try_emplace(name, functions.size());
        if (isNew) {
          const auto function = symbols.lookup<func::FuncOp>(name.getAttr());
          functions.push_back(
              {name.getValue(),
               &tracer.traceOf(function, static_cast<int64_t>(schedule.getPipelineRank())),
               dist::taskOf(function) == runtime::Task::Epilogue});
        }
        period.push_back(entry->second);
      }
      for (int64_t repetition = 0; repetition < row.getRepeat(); ++repetition)
        for (const uint32_t index : period)
          if (functions[index].runs < share) {
            ++functions[index].runs;
            runs.push_back(index);
          }
    }
  }

  /// Plays on to the next transfer that involves another stage, or to the end.
  void advance() {
    for (; run < runs.size(); ++run, next = 0) {
      Function &function = functions[runs[run]];
      for (const std::vector<Event> &events = function.trace->events; next < events.size();) {
        const Event &event = events[next++];
        work(event.work, function);
        if (event.kind == Event::Kind::Wait) {
          clocks.wait(event);
        } else if (event.lastMicroBatch && function.done + 1 < function.runs) {
          continue;
        } else if (event.parties.empty()) {
          clocks.start(event, clocks.readyFor(event));
        } else {
          blockedAt = &event;
          return;
        }
      }
      work(function.trace->tail, function);
      if (began)
        timeline.push_back({function.name, function.done, *began, clocks.now()});
      began.reset();
      ++function.done;
    }
  }

  Clocks clocks;
  const Event *blockedAt = nullptr;
  std::vector<TimedRun> timeline;

private:
  struct Function {
    StringRef name;
    const Trace *trace;
    bool isEpilogue;
    int64_t runs = 0, done = 0;
  };

  void work(double seconds, const Function &function) {
    if (seconds > 0 && !began)
      began = clocks.now();
    clocks.work(seconds, function.isEpilogue);
  }

  std::vector<Function> functions;
  /// Indices into `functions`.
  std::vector<uint32_t> runs;
  size_t run = 0, next = 0;
  std::optional<double> began;
};

/// Starts the transfer that a rank is blocked at, if all its parties have reached it. They start
/// their transfers in one global order, so the same parties mean the same transfer.
void meet(size_t rank, MutableArrayRef<Player> players, SmallVectorImpl<size_t> &runnable) {
  const ArrayRef<int64_t> parties = players[rank].blockedAt->parties;
  double begin = 0;
  for (const int64_t party : parties) {
    if (!players[party].blockedAt || ArrayRef(players[party].blockedAt->parties) != parties)
      return;
    begin = std::max(begin, players[party].clocks.readyFor(*players[party].blockedAt));
  }
  for (const int64_t party : parties) {
    players[party].clocks.start(*std::exchange(players[party].blockedAt, nullptr), begin);
    runnable.push_back(party);
  }
}

/// Plays the schedules of one entry to their ends.
void play(MutableArrayRef<Player> players) {
  SmallVector<size_t> runnable = llvm::to_vector(llvm::seq(players.size()));
  while (!runnable.empty()) {
    const size_t rank = runnable.pop_back_val();
    players[rank].advance();
    if (players[rank].blockedAt)
      meet(rank, players, runnable);
  }
}

/// An entry starts when every rank has finished the one before.
void append(Prediction &prediction, ArrayRef<Player> players) {
  const double start = prediction.stepSeconds;
  double seconds = 0;
  for (const Player &player : players) {
    assert(!player.blockedAt && "the schedule deadlocks");
    seconds = std::max(seconds, player.clocks.now());
  }
  prediction.stepSeconds += seconds;
  prediction.ranks.resize(players.size());
  prediction.timeline.resize(players.size());
  for (auto [player, spent, timeline] : llvm::zip(players, prediction.ranks, prediction.timeline)) {
    spent.compute += player.clocks.spent.compute;
    spent.communication += player.clocks.spent.communication;
    spent.optimizer += player.clocks.spent.optimizer;
    spent.idle += player.clocks.spent.idle + (seconds - player.clocks.now());
    for (const TimedRun &run : player.timeline)
      timeline.push_back({run.function, run.microBatch, start + run.start, start + run.end});
  }
}

Prediction simulateShare(ModuleOp scheduled, const Topology &topology, int64_t share) {
  const SymbolTable symbols(scheduled);
  Tracer tracer(topology);
  Prediction prediction;
  for (const graph::EntryOp entry : graph::stepEntriesOf(scheduled)) {
    std::vector<Player> players;
    for (const dist::ScheduleOp schedule : dist::schedulesOf(entry))
      players.emplace_back(schedule, symbols, tracer, topology.hasGpus(), share);
    play(players);
    append(prediction, players);
  }
  return prediction;
}
} // namespace

Prediction simulateStep(ModuleOp scheduled, const Topology &topology) {
  const DenseI64ArrayAttr shares = dist::attr::shares(scheduled);
  if (!shares || topology.unlikeReplicas().empty())
    return simulateShare(scheduled, topology, INT64_MAX);
  Prediction slowest;
  SmallVector<std::pair<Device, int64_t>, 0> played;
  for (const auto [device, share] : llvm::zip(topology.unlikeReplicas(), shares.asArrayRef())) {
    if (llvm::is_contained(played, std::pair(device, share)))
      continue;
    played.emplace_back(device, share);
    if (Prediction own = simulateShare(scheduled, topology.pacedBy(device), share);
        own.stepSeconds > slowest.stepSeconds)
      slowest = std::move(own);
  }
  return slowest;
}

FunctionCost simulateRun(const Trace &trace, const Topology &topology) {
  Clocks clocks(topology.hasGpus());
  for (const Event &event : trace.events) {
    clocks.work(event.work);
    if (event.kind == Event::Kind::Wait)
      clocks.wait(event);
    else if (event.parties.empty() && !event.lastMicroBatch)
      clocks.start(event, clocks.readyFor(event));
  }
  clocks.work(trace.tail);
  return {clocks.spent.compute, clocks.spent.communication};
}

} // namespace partita

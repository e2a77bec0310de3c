// Walks a function and its callees, at the exec level or before it.
#include "Trace.h"

#include "Roofline.h"
#include "dialects/Dist/Dist.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using partita::exec::TransferKind;

namespace partita {

namespace {
/// A collective that has no start and wait yet gets this channel, which no other is given.
constexpr size_t blockingChannel = 0;

SmallVector<StringRef> namesOf(ArrayAttr axes) {
  return llvm::to_vector(axes.getAsValueRange<StringAttr>());
}

void append(Trace &trace, Event event) {
  event.work += std::exchange(trace.tail, 0);
  trace.events.push_back(std::move(event));
}

void append(Trace &trace, const Trace &callee) {
  for (const Event &event : callee.events)
    append(trace, event);
  trace.tail += callee.tail;
}

/// A function that works in only some steps costs its share in each.
void scale(Trace &trace, double share) {
  trace.tail *= share;
  for (Event &event : trace.events) {
    event.work *= share;
    event.cost.seconds *= share;
  }
}

/// Nothing waits for the host's kernels but the copies that are queued behind them.
Trace traceOnHost(func::FuncOp function, Device host) {
  host.memoryBandwidth = host.hostBandwidth;
  Event event{
      .kind = Event::Kind::Collective, .channel = blockingChannel, .cost = {.usesHost = true}};
  for (Operation &op : function.getOps())
    event.cost.seconds += execSeconds(&op, host);
  return {{event}};
}
} // namespace

const Trace &Tracer::traceOf(func::FuncOp function, int64_t pipelineRank) {
  // Only entry functions talk to other pipeline ranks.
  const std::pair<Operation *, int64_t> key{
      function, function.isPublic() ? pipelineRank : topology.representativeOf(pipelineRank)};
  if (const auto known = traces.find(key); known != traces.end())
    return known->second;
  Trace trace = build(function, pipelineRank);
  if (dist::attr::guard(function))
    scale(trace, dist::shareOf(function));
  return traces[key] = std::move(trace);
}

Trace Tracer::build(func::FuncOp function, int64_t pipelineRank) {
  const Device &device = topology.deviceOf(pipelineRank);
  if (device.isGpu && dist::attr::offloaded(function))
    return traceOnHost(function, device);
  Trace trace{.tail = graphSeconds(function.front(), device)};
  for (Operation &op : function.getOps()) {
    if (const auto each = exec::Collective::of(&op)) {
      append(trace, Event{.kind = Event::Kind::Collective,
                          .channel = blockingChannel,
                          .cost = topology.collective(each->kind, each->bytes, namesOf(each->axes),
                                                      pipelineRank)});
      append(trace, Event{.kind = Event::Kind::Wait, .channel = blockingChannel});
    }
    TypeSwitch<Operation *>(&op)
        .Case<graph::CallOp, exec::CallOp>([&](auto call) {
          auto callee =
              symbols.lookupSymbolIn<func::FuncOp>(function->getParentOp(), call.getCalleeAttr());
          append(trace, traceOf(callee, pipelineRank));
          trace.tail -= exec::continuesBatch(call) ? device.launchSeconds : 0;
        })
        .Case([&](exec::StartOp start) { append(trace, eventOf(start, pipelineRank)); })
        .Case([&](dist::WaitOp wait) {
          append(trace, Event{.kind = Event::Kind::Wait, .channel = wait.getChannel() + 1});
        })
        .Default([&](Operation *) { trace.tail += execSeconds(&op, device); });
  }
  return trace;
}

Event Tracer::eventOf(exec::StartOp start, int64_t pipelineRank) const {
  const auto bytes = static_cast<double>(start.getBytes());
  Event event{.kind = Event::Kind::Collective,
              .lastMicroBatch = start.getLastMicroBatch(),
              .channel = start.getChannel() + 1};
  if (start.isCopy()) {
    event.cost = topology.copy(bytes, pipelineRank,
                               dist::attr::onDisk(start->getParentOfType<ModuleOp>()) != nullptr);
    return event;
  }
  if (start.isMessage()) {
    const auto peer = static_cast<int64_t>(*start.getPeer());
    event.kind = start.getKind() == TransferKind::Send ? Event::Kind::Send : Event::Kind::Receive;
    event.parties = {std::min(pipelineRank, peer), std::max(pipelineRank, peer)};
    event.cost = topology.message(bytes, event.parties[0], event.parties[1]);
    return event;
  }
  if (const std::optional<ArrayRef<int64_t>> ranks = start.getPipelineRanks())
    event.parties.assign(ranks->begin(), ranks->end());
  event.cost = topology.collective(start.getKind(), bytes, namesOf(start.getAxesAttr()),
                                   event.parties.empty() ? ArrayRef(pipelineRank) : event.parties);
  return event;
}

} // namespace partita

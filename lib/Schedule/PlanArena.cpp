// Lays out each function's frame, and each pipeline rank's slots.
#include "StashPools.h"
#include "partita/Schedule/Packing.h"
#include "partita/Schedule/Passes.h"

#include <map>

using namespace mlir;
using partita::graph::StateKind;

namespace partita {

#define GEN_PASS_DEF_PLANARENA
#include "partita/Schedule/Passes.h.inc"

namespace {
/// A state, and one of its members.
using Member = std::pair<graph::StateOp, int64_t>;

bool isOffloaded(graph::StateOp state) { return dist::attr::offloaded(state) != nullptr; }

struct Frame {
  int64_t bytes = 0;
  /// The most that is in use at once, and how much of that belongs to transfers.
  int64_t liveBytes = 0, transferBytes = 0;
};

class Planner {
public:
  explicit Planner(ModuleOp module) : module(module), symbols(module) {
    module.walk([&](exec::StartOp start) {
      llvm::append_range(channelBuffers[start.getChannel()], exec::buffersOf(start));
    });
    module.walk([&](exec::StateOp use) {
      int64_t &bytes = slotBytes[stateOf(use)];
      bytes = std::max(bytes, graph::bytesOf(use.getType()));
      for (Operation *user : use->getUsers())
        if (auto view = dyn_cast<exec::ViewOp>(user))
          bytes = std::max(bytes, exec::Layout::of(view).extent() *
                                      graph::bytesOf(use.getType().getElementType()));
    });
  }

  void run() {
    for (const func::FuncOp function : module.getOps<func::FuncOp>())
      frameOf(function);
    // Entries never overlap, so an arena that serves one after the other serves them all.
    const auto schedules = llvm::to_vector(module.getOps<dist::ScheduleOp>());
    std::map<uint64_t, SmallVector<func::FuncOp>> runs;
    for (dist::ScheduleOp schedule : llvm::reverse(schedules))
      runs[schedule.getPipelineRank()].append(schedule.getRuns(symbols));
    for (const auto &[rank, own] : runs)
      planRank(rank, own);
  }

private:
  graph::StateOp stateOf(exec::StateOp use) const {
    return symbols.lookup<graph::StateOp>(use.getStateAttr().getAttr());
  }

  Member memberOf(exec::StateOp use, int64_t instance) const {
    return {stateOf(use), stateOf(use).getMemberFor(instance, use.getMember())};
  }

  /// A wait uses the buffers of its transfers, which so stay live until then.
  SmallVector<Value> buffersUsedBy(Operation *op) const {
    auto wait = dyn_cast<dist::WaitOp>(op);
    return wait ? channelBuffers.lookup(wait.getChannel()) : exec::buffersOf(op);
  }

  Frame frameOf(func::FuncOp function) {
    if (const auto found = frames.find(function); found != frames.end())
      return found->second;
    // A callee's frame is one more temporary, which lives for the call.
    llvm::MapVector<Operation *, Lifetime> lifetimes;
    DenseMap<Operation *, Frame> contents;
    int64_t time = 0;
    for (Operation &op : function.getOps()) {
      if (auto call = dyn_cast<exec::CallOp>(op)) {
        const Frame callee = frameOf(symbols.lookup<func::FuncOp>(call.getCallee()));
        contents[call] = callee;
        if (callee.bytes > 0)
          lifetimes[call] = {callee.bytes, time, time};
      }
      for (const Value buffer : buffersUsedBy(&op)) {
        if (auto alloc = buffer.getDefiningOp<exec::AllocOp>()) {
          const int64_t bytes = graph::bytesOf(buffer.getType());
          lifetimes.try_emplace(alloc, Lifetime{bytes, time, time}).first->second.last = time;
          contents[alloc] = {bytes, bytes,
                             isa<exec::StartOp>(op) ? bytes : contents.lookup(alloc).transferBytes};
        }
      }
      ++time;
    }

    const Packing packing = pack(llvm::to_vector(llvm::make_second_range(lifetimes)));
    std::vector<std::pair<int64_t, int64_t>> live(time);
    for (auto [entry, offset] : llvm::zip(lifetimes, packing.offsets)) {
      if (auto call = dyn_cast<exec::CallOp>(entry.first))
        call.setFrame(offset);
      else
        cast<exec::AllocOp>(entry.first).setOffset(offset);
      const Frame &content = contents.at(entry.first);
      for (auto &[all, transfers] : MutableArrayRef(live).slice(
               entry.second.first, entry.second.last - entry.second.first + 1)) {
        all += content.liveBytes;
        transfers += content.transferBytes;
      }
    }
    const auto [liveBytes, transferBytes] = *llvm::max_element(live);
    return frames[function] = {packing.bytes, liveBytes, transferBytes};
  }

  void collectMembers(func::FuncOp function, int64_t instance,
                      llvm::SetVector<Member> &members) const {
    for (Operation &op : function.getOps()) {
      if (auto call = dyn_cast<exec::CallOp>(op))
        collectMembers(symbols.lookup<func::FuncOp>(call.getCallee()),
                       static_cast<int64_t>(call.getInstance()), members);
      else if (auto use = dyn_cast<exec::StateOp>(op))
        members.insert(memberOf(use, instance));
      else if (isa<dist::WaitOp>(op))
        for (const Value buffer : buffersUsedBy(&op))
          if (auto awaited = buffer.getDefiningOp<exec::StateOp>();
              awaited && stateOf(awaited).getKind() == StateKind::Stash)
            members.insert(memberOf(awaited, instance));
    }
  }

  /// Gradients lie in the order that they are finalized, so that a bucket is one range of bytes.
  llvm::SetVector<Member> slotOrder(ArrayRef<func::FuncOp> functions, bool isFirstRank) {
    llvm::SetVector<Member> members;
    for (func::FuncOp function : functions)
      for (exec::StartOp start : function.getOps<exec::StartOp>())
        if (start.getLastMicroBatch())
          for (const Value buffer : exec::buffersOf(start))
            members.insert(memberOf(buffer.getDefiningOp<exec::StateOp>(), 0));
    for (const func::FuncOp function : functions)
      collectMembers(function, 0, members);
    // A checkpoint holds every weight, also one that the loss does not depend on.
    if (isFirstRank && !graph::statesOf(module, StateKind::Optimizer).empty())
      for (graph::StateOp state : graph::statesOf(module, StateKind::Weight))
        if (slotBytes.try_emplace(state, graph::bytesOf(state.getType())).second)
          for (const int64_t member : llvm::seq(state.getMemberCount()))
            members.insert({state, member});
    return members;
  }

  /// The frames of all runs start at the same place. Returns their peak, with stashes counted as
  /// live.
  Frame peakOf(ArrayRef<func::FuncOp> runs, const StashPools &stashes) const {
    Frame peak;
    for (auto [run, stashed] : llvm::zip(runs, stashes.liveBytes())) {
      const Frame &frame = frames.at(run);
      peak.bytes = std::max(peak.bytes, frame.bytes);
      if (stashed + frame.liveBytes > peak.liveBytes)
        peak = {peak.bytes, stashed + frame.liveBytes, frame.transferBytes};
    }
    return peak;
  }

  void planRank(uint64_t rank, ArrayRef<func::FuncOp> runs) {
    const llvm::SetVector<func::FuncOp> functions(runs.begin(), runs.end());
    llvm::MapVector<graph::StateOp, StashPools::Stash> used;
    for (const func::FuncOp function : functions) {
      llvm::SetVector<Member> members;
      collectMembers(function, 0, members);
      for (auto [state, member] : members)
        if (state.getKind() == StateKind::Stash)
          used.try_emplace(state, StashPools::Stash{slotBytes.at(state), isOffloaded(state)})
              .first->second.users.push_back(FlatSymbolRefAttr::get(function));
    }
    StashPools stashes(runs, llvm::to_vector(llvm::make_second_range(used)));
    const Frame peak = peakOf(runs, stashes);

    auto b = OpBuilder::atBlockEnd(module.getBody());
    SmallVector<Attribute> slots;
    int64_t deviceEnd = 0, hostEnd = 0;
    int64_t liveBytes = peak.liveBytes;
    for (auto [state, member] : slotOrder(functions.getArrayRef(), rank == 0)) {
      const bool isStash = state.getKind() == StateKind::Stash;
      const int64_t bytes = slotBytes.at(state);
      const int64_t copies = isStash                      ? stashes.takeCopies(used.lookup(state))
                             : graph::holdsSamples(state) ? dist::microBatchCountOf(module)
                                                          : 1;
      int64_t &end = isOffloaded(state) ? hostEnd : deviceEnd;
      slots.push_back(b.getAttr<exec::SlotAttr>(FlatSymbolRefAttr::get(state), member, end, copies,
                                                aligned(bytes), used.lookup(state).users));
      end += copies * aligned(bytes);
      liveBytes += isStash || isOffloaded(state) ? 0 : copies * bytes;
    }
    b.create<exec::ArenaOp>(module.getLoc(), rank, deviceEnd + peak.bytes, deviceEnd, liveBytes,
                            peak.transferBytes, b.getArrayAttr(slots), hostEnd);
  }

  ModuleOp module;
  SymbolTable symbols;
  DenseMap<uint64_t, SmallVector<Value>> channelBuffers;
  DenseMap<Operation *, int64_t> slotBytes;
  DenseMap<Operation *, Frame> frames;
};

struct PlanArena : impl::PlanArenaBase<PlanArena> {
  void runOnOperation() override { Planner(getOperation()).run(); }
};
} // namespace

} // namespace partita

// Decides between running, capturing and replaying, and marks each for profilers with NVTX.
#include "Recorder.h"

#include "Queue.h"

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

void Transcript::append(std::span<const std::byte> part) {
  bytes.append(reinterpret_cast<const char *>(part.data()), part.size());
}

void Transcript::append(const Loops &loops) { add(loops.count, loops.sizes); }

void Transcript::append(const Window &window) {
  const auto &[rank, input, output, size, stride, dilation, padding] = window;
  add(rank, input, output, size, stride, dilation, padding);
}

void Transcript::append(const Gemm &call) {
  const auto &[operandType, resultType, m, n, k, batch, a, b, c] = call;
  add(operandType, resultType, m, n, k, batch, a, b, c);
}

void Transcript::append(const GroupedGemm &call) {
  const auto &[operandType, resultType, rows, groups, n, k, transposed, workspace] = call;
  add(operandType, resultType, rows, groups, n, k, transposed, workspace);
}

void Transcript::append(const Convolution &call) {
  const auto &[type, computes, batch, groups, inputs, outputs, window, channelsLast] = call;
  add(type, computes, batch, groups, inputs, outputs, window, channelsLast);
}

void Transcript::append(const Pooling &call) {
  const auto &[type, combiner, outer, inner, window] = call;
  add(type, combiner, outer, inner, window);
}

void Transcript::append(const Attention &call) {
  add(call.type, call.batch, call.rows, call.keys, call.depth, call.valueDepth, call.scale,
      call.dropout);
  append(std::as_bytes(std::span(&call, 1)).subspan(offsetof(Attention, query)));
}

void Transcript::append(const Scatter &call) {
  const auto &[type, batch, updateRows, targetRows, width] = call;
  add(type, batch, updateRows, targetRows, width);
}

void Transcript::append(const Scan &call) {
  const auto &[type, outer, length, inner, reverse] = call;
  add(type, outer, length, inner, reverse);
}

void Transcript::append(const Transfer &transfer) {
  const auto &[kind, type, count, source, target, peers, combiner] = transfer;
  add(kind, type, count, source, target, peers, combiner);
}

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

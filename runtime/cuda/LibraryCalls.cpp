// Runs the program's functions against a device that does nothing.
#include "LibraryCalls.h"

#include "cuda/streams/Transcript.h"
#include "partita/runtime/Step.h"
#include "partita/runtime/cuda/Launch.h"

#include <set>

namespace partita::runtime::cuda {
namespace {

class ListingDevice final : public KernelDevice {
public:
  explicit ListingDevice(LibraryCallListener &listener) : listener(listener) {}

  void gemm(const Gemm &call, const void *a, const void *b, void *c, bool) override {
    Gemm shape = call;
    shape.epilogue = {call.epilogue.activation};
    shape.fp8 = {call.fp8.bType};
    if (isNew("gemm", shape, call.epilogue.bias != nullptr, call.epilogue.preActivation != nullptr,
              misalignmentOf(a), misalignmentOf(b), misalignmentOf(c)))
      listener.onGemm(call, a, b, c);
  }

  void groupedGemm(const GroupedGemm &call, const void *, const Index *, const void *,
                   void *) override {
    listGrouped(call, false);
  }

  void groupedGemmGradient(const GroupedGemm &call, const void *, const Index *, const void *,
                           void *, bool) override {
    listGrouped(call, true);
  }

  void convolution(const Convolution &call, const void *first, const void *second,
                   void *result) override {
    if (isNew("convolution", withoutWorkspace(call)))
      listener.onConvolution(call, first, second, result);
  }

  void attention(const Attention &call, const AttentionOperands &operands) override {
    attentionGradient(call, operands, {});
  }

  void attentionGradient(const Attention &call, const AttentionOperands &operands,
                         const AttentionGradients &gradients) override {
    if (isNew("attention", withoutWorkspace(call), gradients.output != nullptr))
      listener.onAttention(call, operands, gradients);
  }

  std::byte *allocateArena(Index) override { return nullptr; }
  std::byte *allocateHostArena(Index) override { return nullptr; }
  [[nodiscard]] bool sharesHostMemory() const override { return false; }
  void upload(void *, const void *, Index) override {}
  void download(void *, const void *, Index) override {}
  void synchronize() override {}
  void castToFp8(const Fp8Cast &, const void *, void *, void *, float *) override {}
  void pooling(const Pooling &, const void *, void *) override {}
  void poolingGradient(const Pooling &, const void *, const void *, const void *, void *) override {
  }
  void scatter(const Scatter &, const void *, const Index *, void *, bool) override {}
  void scan(const Scan &, const void *, void *) override {}
  void start(int, std::span<const Transfer>) override {}
  void wait(int) override {}
  void startKernel(const GpuKernel &) override {}
  void startOnHost(const HostKernel &) override {}

private:
  template <class Call> static Call withoutWorkspace(Call call) {
    call.implementation.workspace = nullptr;
    return call;
  }

  void listGrouped(GroupedGemm call, bool isGradient) {
    call.workspace = nullptr;
    if (isNew("grouped gemm", call, isGradient))
      listener.onGroupedGemm(call, isGradient);
  }

  template <class... Parts> bool isNew(const char *kind, const Parts &...parts) {
    Transcript transcript;
    transcript.add(parts...);
    return heard.insert(kind + transcript.text()).second;
  }

  LibraryCallListener &listener;
  std::set<std::string> heard;
};

} // namespace

void listLibraryCalls(const World &world, const Program &program, LibraryCallListener &listener) {
  ListingDevice device(listener);
  // Addresses are worked out, and never followed.
  alignas(allocationAlignment) static std::byte nowhere[1];
  const std::array<Index, 1> offset{};
  const std::vector<std::span<const Index>> copies(program.slotCount, offset);
  const auto touched = std::make_unique<bool[]>(program.slotCount);
  Step step;
  step.device = &device;
  step.arena = step.scratch = nowhere;
  step.copies = copies;
  step.touched = {touched.get(), copies.size()};
  step.coordinates = world.coordinates();
  for (step.syncMode = 0; step.syncMode <= program.sync.lastMode; ++step.syncMode)
    for (const Entry &entry : program.entries)
      for (const Row &row : program.scheduleOf(entry, world.coordinates()[0]).rows)
        for (const int function : row.functions)
          program.functions[function].run(step);
}

} // namespace partita::runtime::cuda

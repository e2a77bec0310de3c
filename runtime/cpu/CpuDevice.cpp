// The CPU target's device. It has no queue: all but sends and receives is done when a call returns.
#include "Cores.h"
#include "Instructions.h"
#include "Pages.h"
#include "core/comm/World.h"
#include "cpu/comm/Transfers.h"
#include "cpu/common/Operations.h"
#include "partita/runtime/cpu/Threads.h"

#include <algorithm>
#include <optional>

namespace partita::runtime {
namespace {

class CpuDevice final : public Device {
public:
  CpuDevice(World &world, const Program &program) : transfers(world, program) {
    cpu::setThreadCount(cpu::chooseThreadCount(world));
  }

  std::byte *allocateArena(Index bytes) override { return arena.emplace(bytes).data(); }
  std::byte *allocateHostArena(Index bytes) override { return hostArena.emplace(bytes).data(); }
  void offloadTo(const OffloadFile &file) override { transfers.offloadTo(file); }
  [[nodiscard]] bool sharesHostMemory() const override { return true; }

  void upload(void *target, const void *source, Index bytes) override {
    std::copy_n(static_cast<const std::byte *>(source), bytes, static_cast<std::byte *>(target));
  }
  void download(void *target, const void *source, Index bytes) override {
    upload(target, source, bytes);
  }
  void synchronize() override { transfers.waitForAll(); }

  void gemm(const Gemm &call, const void *a, const void *b, void *c, bool accumulate) override {
    // Products come often enough to keep a neighbouring stage from waiting long.
    transfers.advance();
    cpu::gemm(call, a, b, c, accumulate);
  }
  void castToFp8(const Fp8Cast &call, const void *source, void *plain, void *transposed,
                 float *scale) override {
    cpu::castToFp8(call, source, plain, transposed, scale);
  }
  void groupedGemm(const GroupedGemm &call, const void *a, const Index *indices, const void *b,
                   void *c) override {
    transfers.advance();
    cpu::groupedGemm(call, a, indices, b, c);
  }
  void groupedGemmGradient(const GroupedGemm &call, const void *a, const Index *indices,
                           const void *c, void *b, bool accumulate) override {
    transfers.advance();
    cpu::groupedGemmGradient(call, a, indices, c, b, accumulate);
  }
  void convolution(const Convolution &call, const void *first, const void *second,
                   void *result) override {
    transfers.advance();
    cpu::convolution(call, first, second, result);
  }
  void pooling(const Pooling &call, const void *input, void *output) override {
    cpu::pooling(call, input, output);
  }
  void poolingGradient(const Pooling &call, const void *input, const void *output,
                       const void *outputGradient, void *inputGradient) override {
    cpu::poolingGradient(call, input, output, outputGradient, inputGradient);
  }
  void scatter(const Scatter &call, const void *updates, const Index *indices, void *target,
               bool accumulate) override {
    cpu::scatter(call, updates, indices, target, accumulate);
  }
  void scan(const Scan &call, const void *source, void *target) override {
    cpu::scan(call, source, target);
  }
  void attention(const Attention &call, const AttentionOperands &operands) override {
    cpu::attention(call, operands);
  }
  void attentionGradient(const Attention &call, const AttentionOperands &operands,
                         const AttentionGradients &gradients) override {
    cpu::attentionGradient(call, operands, gradients);
  }

  void start(int channel, std::span<const Transfer> started) override {
    transfers.start(channel, started);
  }
  void wait(int channel) override { transfers.wait(channel); }

private:
  std::optional<cpu::Pages> arena, hostArena;
  cpu::Transfers transfers;
};

} // namespace

std::unique_ptr<Device> createDevice(World &world, const Program &program) {
  return std::make_unique<CpuDevice>(world, program);
}

} // namespace partita::runtime

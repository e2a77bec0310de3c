// Walks the program's functions without running them, and tries each distinct library call that
// they make. Then it runs every kind of transfer in each group of ranks.
#include "SelfTest.h"

#include "Recorder.h"
#include "Trials.h"
#include "partita/runtime/Step.h"
#include "partita/runtime/cuda/Launch.h"

#include <algorithm>
#include <cstdio>
#include <format>
#include <set>

namespace partita::runtime::cuda {
namespace {

class Report {
public:
  explicit Report(World &world) : world(world) {}

  /// Each stage of a pipeline has other calls, and its first rank speaks for it.
  void add(const Verdict &verdict) {
    ++(verdict.passes() ? counts.passed : counts.failed);
    if (!verdict.passes() || world.pipelinePeer(0) == 0)
      std::puts(std::format("{:6} rank {}: {}: off by {:.1e}, may be by {:.1e}",
                            verdict.passes() ? "ok" : "FAILED", world.rank(), verdict.subject,
                            verdict.error, verdict.tolerance)
                    .c_str());
    std::fflush(stdout);
    world.reportProgress();
  }

  [[nodiscard]] CheckCounts totals() const { return counts; }

private:
  World &world;
  CheckCounts counts;
};

/// Takes the place of the device, and heeds only the calls that go to libraries.
class Listener final : public KernelDevice {
public:
  Listener(Trials &trials, Report &report) : trials(trials), report(report) {}

  void gemm(const Gemm &call, const void *a, const void *b, void *c, bool) override {
    const Misalignments shifts{shiftOf(a), shiftOf(b), shiftOf(c)};
    if (isNew("product", call, shifts))
      for (const bool accumulate : {false, true})
        report.add(trials.tryProduct(call, shifts, accumulate));
  }

  void convolution(const Convolution &call, const void *, const void *, void *) override {
    if (isNew("convolution", call))
      report.add(trials.tryConvolution(call));
  }

  void attention(const Attention &call, const AttentionOperands &operands) override {
    attentionGradient(call, operands, {});
  }

  void attentionGradient(const Attention &call, const AttentionOperands &operands,
                         const AttentionGradients &gradients) override {
    if (isNew("attention", call, gradients.output != nullptr))
      if (const auto verdict = trials.tryAttention(call, operands, gradients.output != nullptr))
        report.add(*verdict);
  }

  std::byte *allocateArena(Index) override { return nullptr; }
  std::byte *allocateHostArena(Index) override { return nullptr; }
  [[nodiscard]] bool sharesHostMemory() const override { return false; }
  void upload(void *, const void *, Index) override {}
  void download(void *, const void *, Index) override {}
  void synchronize() override {}
  void groupedGemm(const GroupedGemm &, const void *, const Index *, const void *,
                   void *) override {}
  void groupedGemmGradient(const GroupedGemm &, const void *, const Index *, const void *, void *,
                           bool) override {}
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
  static Index shiftOf(const void *data) {
    return static_cast<Index>(reinterpret_cast<std::uintptr_t>(data) % 256);
  }

  template <class... Parts> bool isNew(const char *kind, const Parts &...parts) {
    Transcript transcript;
    transcript.add(parts...);
    return tried.insert(kind + transcript.text()).second;
  }

  Trials &trials;
  Report &report;
  std::set<std::string> tried;
};

void tryLibraryCalls(World &world, const Program &program, Device &device, Report &report) {
  Trials trials(device);
  Listener listener(trials, report);
  // Addresses are worked out, and never followed.
  alignas(256) static std::byte nowhere[1];
  const std::array<Index, 1> offset{};
  const std::vector<std::span<const Index>> copies(program.slotCount, offset);
  const auto touched = std::make_unique<bool[]>(program.slotCount);
  Step step;
  step.device = &listener;
  step.arena = step.scratch = nowhere;
  step.copies = copies;
  step.touched = {touched.get(), copies.size()};
  step.coordinates = world.coordinates();
  for (const Row &row : program.pipelineRanks[world.coordinates()[0]].schedule)
    for (const int function : row.functions)
      program.functions[function](step);
}

/// Three times, so that it runs by itself, is captured, and is replayed. `expected(i)` is element i
/// of the target if each rank's source holds `1000 * rank + i % 1000`.
template <class Expected>
Verdict tryTransfers(Device &device, int rank, std::vector<Transfer> transfers, Index sourceCount,
                     Index targetCount, Expected expected) {
  constexpr Index width = sizeof(float);
  const DeviceMemory source = allocateOnDevice(sourceCount * width, "the self-test");
  const DeviceMemory target = allocateOnDevice(targetCount * width, "the self-test");
  std::vector<float> values(sourceCount);
  for (Index index = 0; index < sourceCount; ++index)
    values[index] = static_cast<float>(1000 * Index{rank} + index % 1000);
  device.upload(source.get(), values.data(), sourceCount * width);
  for (Transfer &transfer : transfers)
    transfer.source = source.get(), transfer.target = target.get();

  Verdict verdict{"", 0, 1e-6};
  for (int round = 0; round < 3; ++round) {
    values.assign(targetCount, -1);
    device.upload(target.get(), values.data(), targetCount * width);
    device.start(0, transfers);
    device.wait(0);
    device.synchronize();
    device.download(values.data(), target.get(), targetCount * width);
    for (Index index = 0; index < targetCount; ++index) {
      const auto wanted = static_cast<double>(expected(index));
      verdict.raiseError(std::abs(values[index] - wanted) / std::max(wanted, 1.0));
    }
  }
  return verdict;
}

/// A multiple of 1000, so that all pieces of a source hold the same.
constexpr Index piece = 64'000;

void tryCollectives(World &world, int group, Device &device, Report &report) {
  int own = 0, size = 0;
  MPI_Comm_rank(world.groupCommunicator(group), &own);
  MPI_Comm_size(world.groupCommunicator(group), &size);
  const auto sum = [&](Index index) { return size * (500 * Index{size - 1} + index % 1000); };
  const auto each = [&](Index index) { return index / piece * 1000 + index % 1000; };
  const auto attempt = [&](TransferKind kind, Index sourcePieces, Index targetPieces,
                           auto expected) {
    Verdict verdict =
        tryTransfers(device, own, {{kind, ElementType::F32, piece, {}, {}, group, Combiner::Add}},
                     sourcePieces * piece, targetPieces * piece, expected);
    verdict.subject = std::format("NCCL, {} among {} ranks", describe(kind), size);
    report.add(verdict);
  };
  attempt(TransferKind::AllReduce, 1, 1, sum);
  attempt(TransferKind::ReduceScatter, size, 1, sum);
  attempt(TransferKind::AllGather, 1, size, each);
  attempt(TransferKind::AllToAll, size, size, each);
}

void tryMessages(World &world, int stages, Device &device, Report &report) {
  const int own = world.coordinates()[0], before = (own + stages - 1) % stages;
  Verdict verdict =
      tryTransfers(device, own,
                   {{TransferKind::Send, ElementType::F32, piece, {}, {}, (own + 1) % stages, {}},
                    {TransferKind::Receive, ElementType::F32, piece, {}, {}, before, {}}},
                   piece, piece, [&](Index index) { return 1000 * Index{before} + index % 1000; });
  verdict.subject = "NCCL, a message along the pipeline";
  report.add(verdict);
}

} // namespace

CheckCounts selfTest(World &world, const Program &program, Device &device) {
  Report report(world);
  tryLibraryCalls(world, program, device, report);
  for (int group = 0; group < std::ssize(program.groups); ++group)
    if (world.groupCommunicator(group) != MPI_COMM_NULL)
      tryCollectives(world, group, device, report);
  if (program.mesh[0].size > 1)
    tryMessages(world, program.mesh[0].size, device, report);
  return report.totals();
}

} // namespace partita::runtime::cuda

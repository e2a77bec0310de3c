// The executable from start to exit status. An error that all ranks share is printed once and ends
// the job in order. After any other, the rank that met it speaks for itself and aborts the job.
#include "Run.h"

#include "Caller.h"
#include "core/checkpoint/InitialWeights.h"
#include "core/comm/Agreement.h"
#include "core/comm/Signals.h"
#include "core/execution/RunningJob.h"
#include "core/options/StoredFlags.h"

#include <csignal>
#include <cstdio>
#include <format>
#include <limits>

namespace partita::runtime {
namespace {

int ownRank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

/// Collective, for the time before there is a `World`.
std::optional<int> firstRankWhere(bool holds) {
  constexpr int none = std::numeric_limits<int>::max();
  int first = holds ? ownRank() : none;
  MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  return first == none ? std::nullopt : std::optional(first);
}

ExitStatus reportOnce(const Error &error, int speaker = 0) {
  if (ownRank() == speaker)
    say("error", error.what());
  return error.status();
}

/// Does not return if there are other ranks: they may be waiting for this one.
ExitStatus abortJob(const World &world, const Error &error) {
  say("error", error.what());
  if (world.rankCount() > 1)
    MPI_Abort(MPI_COMM_WORLD, static_cast<int>(error.status()));
  return error.status();
}

/// Collective. A parameter server has no GPU to check, and only waits for the outcome.
ExitStatus testItself(World &world, const Program &program, const GpuTarget *gpus, Device &device) {
  const CheckCounts own = gpus ? gpus->selfTest(world, program, device) : CheckCounts();
  std::array counts = {own.passed, own.failed};
  sumOverRanks(world, "the self-test to end", counts);
  const auto [passed, failed] = counts;
  if (world.rank() == 0)
    std::puts(std::format("self-test: {} checks passed, {} failed", passed, failed).c_str());
  return failed == 0 ? ExitStatus::Done : ExitStatus::Failed;
}

void answerCaller(const RunningJob &job) {
  loadInitialWeights(job);
  Caller(job).serve({});
}

ExitStatus runJob(const Program &program, const GpuTarget *gpus, const Options &options) {
  World world(program, options.timeoutSeconds);
  if (gpus)
    gpus->settings = options.gpu;
  std::unique_ptr<OffloadFile> file;
  // The device outlives the handlers below, because its destructor may wait for other ranks.
  std::unique_ptr<Device> device;
  try {
    device = createDevice(world, program);
    if (options.testsItself) {
      releaseStopSignals();
      return testItself(world, program, gpus, *device);
    }
    const int pipelineRank = world.coordinates()[0];
    together(world, "the disk to be claimed", [&] {
      if (const Index bytes = program.arenas[pipelineRank].hostBytes;
          program.offloadsToDisk && bytes > 0)
        file = std::make_unique<OffloadFile>(options.offloadFolder, bytes);
    });
    Arena arena(*device, program, pipelineRank, file.get());
    Trace trace(program, options, world);
    const RunningJob job{program, options, world, arena, trace};
    if (program.optimizer)
      train(job);
    else if (!options.caller.empty())
      answerCaller(job);
    else if (program.generates())
      generate(job);
    else
      infer(job);
    return ExitStatus::Done;
  } catch (const SharedError &error) {
    return reportOnce(error);
  } catch (const Error &error) {
    return abortJob(world, error);
  } catch (const std::exception &error) {
    return abortJob(world, failure("rank " + std::to_string(world.rank()) + ": " + error.what()));
  }
}

Side ownSide(const Program &program, const GpuTarget *gpus) {
  if (gpus)
    return Side::CudaWorker;
  return ownRank() < workerCountOf(program) ? Side::CpuWorker : Side::Server;
}

ExitStatus parseAndRun(const Program &program, const GpuTarget *gpus, int argc, char **argv) {
  std::variant<Options, Answer> parsed;
  std::optional<Error> refusal;
  const Flags stored = program.optimizer ? findStoredFlags(argc, argv) : Flags();
  try {
    parsed = parseOptions(program, ownSide(program, gpus), argc, argv, stored);
  } catch (const Error &error) {
    refusal = error;
  }
  // Workers and servers may have been given different flags, and only one side a bad one.
  if (const std::optional<int> speaker = firstRankWhere(refusal.has_value()))
    return refusal ? reportOnce(*refusal, *speaker) : ExitStatus::BadInput;

  if (const auto *answer = std::get_if<Answer>(&parsed)) {
    if (ownRank() == 0)
      std::fputs(answer->text.c_str(), stdout);
    return ExitStatus::Done;
  }
  try {
    return runJob(program, gpus, std::get<Options>(parsed));
  } catch (const Error &error) {
    // All ranks count the same ranks, so they agree without asking.
    return reportOnce(error);
  }
}

int runProcess(const Program &program, const GpuTarget *gpus, int argc, char **argv) {
  if (program.optimizer)
    catchStopSignals();
  std::signal(SIGXFSZ, SIG_IGN); // A limit on file size is then reported like a full disk.
  const MpiSession session;
  return static_cast<int>(parseAndRun(program, gpus, argc, argv));
}

} // namespace

int run(const Program &program, int argc, char **argv) {
  return runProcess(program, nullptr, argc, argv);
}

int runOnGpus(const Program &program, const GpuTarget &target, int argc, char **argv) {
  return runProcess(program, &target, argc, argv);
}

} // namespace partita::runtime

// Plans a job that does not fit again, under each change that might help. Those that keep its
// result come first. The planner makes none of the others by itself.
#include "Flags/ByteSizes.h"
#include "Planning.h"
#include "Report.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace partita::driver {

namespace {
constexpr int64_t mostDoublings = 4, mostRanksTried = 4096;

/// The plan that a quick search finds, if it fits.
std::optional<Realization> fitting(const Subject &subject, const Platform &platform,
                                   Request request) {
  request.isHasty = true;
  if (errorToBool(checkRequest(request, subject, platform)))
    return std::nullopt;
  const ScopedDiagnosticHandler quiet(subject.normalized->getContext(),
                                      [](Diagnostic &) { return success(); });
  FailureOr<Outcome> outcome = findPlan(subject, platform, request);
  return succeeded(outcome) && outcome->best.fits() ? std::optional(std::move(outcome->best))
                                                    : std::nullopt;
}

std::string costOf(const Realization &real) {
  const int64_t disk = real.tightest().disk;
  return llvm::formatv("({0} a rank{1}, {2} a step)", formatBytes(real.peakBytes()),
                       disk > 0 ? " and " + formatBytes(disk) + " on disk" : "",
                       formatSeconds(real.prediction.stepSeconds));
}

Platform enlarged(Platform platform, int64_t factor) {
  std::vector<Node> &nodes = platform.cluster.nodes;
  if (platform.cluster.hasGpus())
    for (const std::vector<Node> once = nodes; --factor > 0;)
      llvm::append_range(nodes, once);
  else
    for (Node &node : nodes)
      node.devices *= factor;
  return platform;
}

std::optional<std::string> moreRanks(const Planned &planned, const Subject &subject) {
  const Memory &tightest = planned.outcome.best.tightest();
  // Sizes at which the states alone would overflow are not worth planning.
  int64_t factor = 2;
  while (planned.request.pins.keys.empty() &&
         (tightest.weights + tightest.gradients + tightest.optimizer) / factor > tightest.limit)
    factor *= 2;
  for (int64_t doubling = 0;
       doubling < mostDoublings && factor * planned.request.ranks <= mostRanksTried;
       ++doubling, factor *= 2)
    if (const auto real = fitting(subject, enlarged(planned.platform, factor),
                                  {.ranks = planned.request.ranks * factor}))
      return llvm::formatv("{0} such ranks would do: {1} {2}", planned.request.ranks * factor,
                           real->plan.strategy.str(), costOf(*real));
  return std::nullopt;
}

/// Takes away bits, where they matter least first, until the job fits.
std::optional<std::string> fewerBits(const Planned &planned, Subject subject) {
  Job &job = subject.job;
  const bool freezes = !job.trains() || !job.freeze.empty();
  SmallVector<StringRef> flags;
  std::optional<Realization> real;
  const auto change = [&](bool applies, auto &field, auto value, StringRef flag) {
    if (real || !applies)
      return;
    field = value;
    flags.push_back(flag);
    real = fitting(subject, planned.platform, {.ranks = planned.request.ranks});
  };
  change(job.precision == Precision::Fp32, job.precision, Precision::Bf16, "--precision bf16");
  change(job.trains() && job.adaptation.lora.empty() && job.optimizerPrecision < Storage::Int8,
         job.optimizerPrecision, Storage::Int8, "--optimizer-precision int8");
  change(freezes && job.frozenPrecision < Storage::Nf4, job.frozenPrecision, Storage::Nf4,
         "--frozen-precision nf4");
  if (!real)
    return std::nullopt;
  return llvm::join(flags, " ") + " would do, with a result that differs by its rounding " +
         costOf(*real);
}
} // namespace

std::vector<std::string> remediesFor(const Planned &planned, const Subject &subject) {
  Request free{.ranks = planned.request.ranks};
  if (!planned.request.pins.keys.empty() || planned.outcome.finalists.empty())
    if (const auto real = fitting(subject, planned.platform, free))
      return {"another strategy fits: " + real->plan.strategy.str() + " " + costOf(*real)};

  std::vector<std::string> remedies;
  if (std::optional<std::string> remedy = moreRanks(planned, subject))
    remedies.push_back(std::move(*remedy));
  free.pins = llvm::cantFail(Pins::parse("offload=disk"));
  if (const auto real = fitting(subject, planned.platform, free))
    remedies.push_back("--strategy offload=disk would do " + costOf(*real));
  if (std::optional<std::string> remedy = fewerBits(planned, subject))
    remedies.push_back(std::move(*remedy));
  if (remedies.empty())
    remedies.emplace_back(
        "more ranks did not help either; it needs more memory, or smaller samples");
  return remedies;
}

} // namespace partita::driver

// From the flags to a platform, a request and a plan.
#pragma once

#include "Flags/Options.h"
#include "partita/Import/Import.h"
#include "partita/Search/Search.h"

namespace partita::driver {

constexpr int64_t mostRanks = int64_t{1} << 17;

struct Planned {
  Platform platform;
  Request request;
  Outcome outcome;
};

/// The fewest ranks that the pins allow. Any other number is a multiple of it.
int64_t pinnedRanksOf(const Pins &pins);
/// The ranks that the flags ask for.
int64_t ranksOf(const Options &options);

/// Realizes `saved`, or else searches within the flags. Failures have been reported.
mlir::FailureOr<Planned> planJob(const Options &options, const Subject &subject,
                                 llvm::ArrayRef<StoredTensor> tensors, std::optional<Plan> saved,
                                 const Observer &observer);

/// What a step of the same plan would take with `--precision bf16`, if GPUs run it in fp32.
std::optional<double> secondsInBf16(const Planned &planned, const Subject &subject);

/// The smallest changes that would each make a job fit, as lines with their memory and time.
std::vector<std::string> remediesFor(const Planned &planned, const Subject &subject);

} // namespace partita::driver

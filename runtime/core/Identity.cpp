// Flags are recorded as text, as a user would give them, and are compared only to report a change.
#include "Identity.h"

#include <format>

namespace partita::runtime {
namespace {

std::map<std::string, std::string> hyperparametersOf(const Job &job) {
  const Options &options = job.options;
  const LearningRate &rate = options.rate;
  const std::optional<Index> end = rate.end ? rate.end : options.steps;
  const auto print = [](auto value) { return std::format("{}", value); };
  std::string scales;
  for (const RateScale &scale : options.rateScales)
    scales += std::format("{}{}={}", scales.empty() ? "" : " ", scale.glob, scale.factor);
  std::string undecayed;
  for (const std::string &glob : options.undecayed)
    undecayed += (undecayed.empty() ? "" : " ") + glob;
  return {{"class-weights", job.program.classWeights ? job.program.classWeights : "unset"},
          {"lr-scale", scales.empty() ? "unset" : scales},
          {"plateau-patience", print(rate.plateauPatience)},
          {"plateau-factor", print(rate.plateauFactor)},
          {"eval-every", print(options.evalEvery)},
          {"early-stop", options.earlyStop ? print(*options.earlyStop) : "unset"},
          {"min-gain", print(options.leastGain)},
          {"batch", print(job.program.batchSize)},
          {"seed", print(options.seed)},
          {"no-shuffle", options.shuffle ? "off" : "on"},
          {"lr", print(rate.base)},
          {"lr-schedule", LearningRate::scheduleNames.at(static_cast<std::size_t>(rate.schedule))},
          {"warmup", print(rate.warmup)},
          {"lr-end", end && rate.hasEnd() ? print(*end) : "unset"},
          {"lr-gamma", print(rate.gamma)},
          {"momentum", print(options.momentum)},
          {"weight-decay", print(options.weightDecay)},
          {"clip", print(options.clip)},
          {"betas", std::format("{},{}", options.betas[0], options.betas[1])},
          {"eps", print(options.eps)},
          {"no-decay", undecayed.empty() ? "unset" : undecayed},
          {"alpha", print(options.alpha)},
          {"trust", print(options.trust)},
          {"muon-scale", options.matchesAdamW ? "match_rms_adamw" : "original"},
          {"sync", job.program.sync.method},
          {"dense-steps", print(options.denseSteps)},
          {"ramp-steps", print(options.rampSteps)}};
}

void checkOrigin(const std::string &path, const Origin &saved, const Origin &own,
                 const std::string &note) {
  // Only the names that both have count, so that no plan's way with a tensor can matter.
  for (const auto &[name, fingerprint] : own.frozen)
    if (const auto before = saved.frozen.find(name);
        before != saved.frozen.end() && before->second != fingerprint)
      throw badInput(
          std::format("{}: it was trained with other values of the frozen '{}'", path, name), note);
  // The checkpoint has the adapters, so the run can go on without the file that they came from.
  if (own.addedFingerprint != 0 && own.addedFingerprint != saved.addedFingerprint)
    throw badInput(std::format("{}: its run did not start from the adapters, masks or ranges in {}",
                               path, own.weights),
                   note);
}

/// What to do about other initial values.
std::string adviceOnWeights(const RunIdentity &saved, const RunIdentity &own) {
  if (!saved.origin || !own.origin || saved.origin->weights == own.origin->weights)
    return "";
  return saved.origin->weights.empty()
             ? "to resume, leave out --weights, as the run did at its start; or else "
             : std::format("to resume, give --weights {}, as the run did at its start; or else ",
                           saved.origin->weights);
}

} // namespace

RunIdentity identify(const Job &job, const InitialWeights &initial, Dataset &data) {
  return {.isDrawn = initial.drawsAny(),
          .modelFingerprint = initial.fingerprint(),
          .dataFingerprint = data.fingerprint(),
          .optimizer = job.program.optimizer,
          .model = job.program.model,
          .data = job.options.data,
          .strategy = job.program.strategy,
          .hyperparameters = hyperparametersOf(job),
          .origin = initial.origin()};
}

void checkIdentity(const std::string &path, const RunIdentity &saved, const RunIdentity &own) {
  const std::string note = std::format(
      "choose another --out; to start there from these weights, add --weights {}", path);
  if (saved.isDrawn != own.isDrawn)
    throw badInput(std::format("{}: its run started {} --init, and this one starts {} it", path,
                               saved.isDrawn ? "with" : "without",
                               own.isDrawn ? "with" : "without"),
                   "to resume, give the flags that started the run; or else " + note);
  if (saved.modelFingerprint != own.modelFingerprint)
    throw badInput(std::format("{}: it comes from another model ({}): the trained tensors or their "
                               "initial values differ, or what --lora, --sparse or --quantize adds",
                               path, saved.model),
                   adviceOnWeights(saved, own) + note);
  if (saved.origin && own.origin)
    checkOrigin(path, *saved.origin, *own.origin,
                adviceOnWeights(saved, own) + "choose another --out");
  if (saved.optimizer != own.optimizer)
    throw badInput(std::format("{}: it was trained with {}, and this program uses {}", path,
                               saved.optimizer, own.optimizer),
                   note);
  if (saved.dataFingerprint != own.dataFingerprint)
    throw badInput(saved.data == own.data
                       ? std::format("{}: it was trained on other data: {} has changed, or is now "
                                     "cut into samples of another length",
                                     path, own.data)
                       : std::format("{}: it was trained on other data ({}) than {}", path,
                                     saved.data, own.data),
                   note);
}

void reportChanges(const Job &job, const RunIdentity &saved, const RunIdentity &own) {
  for (const auto &[flag, value] : own.hyperparameters)
    if (const auto before = saved.hyperparameters.find(flag);
        before != saved.hyperparameters.end() && before->second != value)
      job.warn(std::format("--{} was {}, and is now {}", flag, before->second, value));
}

} // namespace partita::runtime

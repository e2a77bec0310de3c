// Flags are recorded as text, as a user would give them, and are compared only to report a change.
#include "Identity.h"

#include "Digests.h"
#include "core/comm/Agreement.h"
#include "core/options/StoredFlags.h"
#include "partita/runtime/Hash.h"

#include <format>

namespace partita::runtime {
namespace {

/// The narrowest way in which the program stores frozen weights, and moments.
std::pair<Storage, Storage> storageOf(const Program &program) {
  Storage frozen = Storage::Fp32, moments = Storage::Fp32;
  for (const Tensor &tensor : program.tensors) {
    frozen = std::max(frozen, tensor.encoding.storage);
    if (tensor.kind == TensorKind::Optimizer && std::string_view(tensor.name).ends_with("#int8"))
      moments = Storage::Int8;
    else if (tensor.kind == TensorKind::Optimizer && tensor.type == ElementType::BF16)
      moments = std::max(moments, Storage::Bf16);
  }
  return {frozen, moments};
}

std::map<std::string, std::string> hyperparametersOf(const RunningJob &job) {
  const Options &options = job.options;
  const LearningRate &lr = options.lr;
  const std::optional<Index> end = lr.end ? lr.end : options.steps;
  const auto print = [](auto value) { return std::format("{}", value); };
  std::string scales;
  for (const LrScale &scale : options.lrScales)
    scales += std::format("{}{}={}", scales.empty() ? "" : " ", scale.glob, scale.factor);
  std::string undecayed;
  for (const std::string &glob : options.undecayed)
    undecayed += (undecayed.empty() ? "" : " ") + glob;
  const auto [frozen, moments] = storageOf(job.program);
  auto all = spellHyperparameters(*job.program.optimizer, options.hyperparameters);
  all.insert(
      {{"frozen-precision", enumName(frozen)},
       {"optimizer-precision", enumName(moments)},
       {"lr-scale", scales.empty() ? "unset" : scales},
       {"plateau-patience", print(lr.plateauPatience)},
       {"plateau-factor", print(lr.plateauFactor)},
       {"eval-every", print(options.evalEvery)},
       {"early-stop", options.earlyStop ? print(*options.earlyStop) : "unset"},
       {"min-gain", print(options.leastGain)},
       {"batch", print(job.program.batchSize)},
       {"seed", print(options.seed)},
       {"no-shuffle", options.shuffle ? "off" : "on"},
       {"lr", print(lr.base)},
       {"lr-schedule", LearningRate::scheduleNames.at(static_cast<std::size_t>(lr.schedule))},
       {"warmup", print(lr.warmup)},
       {"lr-end", end && lr.hasEnd() ? print(*end) : "unset"},
       {"lr-gamma", print(lr.gamma)},
       {"weight-decay", print(options.weightDecay)},
       {"clip", print(options.clip)},
       {"no-decay", undecayed.empty() ? "unset" : undecayed},
       {"sync", job.program.sync.name()},
       {"dense-steps", print(options.denseSteps)},
       {"ramp-steps", print(options.rampSteps)}});
  for (const auto &[name, value] : job.program.lossFlags)
    all.emplace(name, value);
  return all;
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
  for (const auto &[name, digest] : own.digests)
    if (const auto before = saved.digests.find(name);
        before != saved.digests.end() && before->second != digest)
      throw badInput(std::format("{}: its run started from other values of '{}'", path, name),
                     note);
}

/// What to do about other initial values.
std::string adviceOnWeights(const RunIdentity &saved, const RunIdentity &own) {
  if (saved.origin.weights == own.origin.weights)
    return "";
  return saved.origin.weights.empty()
             ? "to resume, leave out --weights, as the run did at its start; or else "
             : std::format("to resume, give --weights {}, as the run did at its start; or else ",
                           saved.origin.weights);
}

std::string hyperparameterOf(const RunIdentity &identity, const std::string &name) {
  const auto found = identity.hyperparameters.find(name);
  return found == identity.hyperparameters.end() ? "unset" : found->second;
}

} // namespace

std::uint64_t digestOf(const RunningJob &job, const Samples &data) {
  Hash hash;
  for (const std::uint64_t digest : digestsOf(job, data.storedTensors()))
    hash.add(digest);
  return hash.value();
}

RunIdentity identify(const RunningJob &job, const InitialWeights &initial, Samples *data) {
  RunIdentity identity = makeTogether(job.world, "the input files to be read", [&] {
    return RunIdentity{.isRandom = initial.isAnyRandom(),
                       .modelFingerprint = initial.fingerprint(),
                       .dataFingerprint = data ? data->fingerprint() : 0,
                       .optimizer = job.program.optimizer->name,
                       .model = job.program.model,
                       .data = job.options.data,
                       .strategy = job.program.strategy,
                       .hyperparameters = hyperparametersOf(job),
                       .origin = initial.origin(),
                       .flags = job.options.flags,
                       .sampleCount = data ? data->count() : job.program.batchSize};
  });
  identity.origin.digests = initial.digests();
  identity.dataDigest = data ? digestOf(job, *data) : 0;
  return identity;
}

bool hasSameData(const RunIdentity &saved, const RunIdentity &own) {
  return saved.dataFingerprint == own.dataFingerprint &&
         (saved.dataDigest == 0 || saved.dataDigest == own.dataDigest);
}

void checkIdentity(const RunningJob &job, const std::string &path, const RunIdentity &saved,
                   const RunIdentity &own) {
  const std::string note = std::format(
      "choose another --out; to start there from these weights, add --weights {}", path);
  if (saved.isRandom != own.isRandom)
    throw badInput(std::format("{}: its run started {} --init, and this one starts {} it", path,
                               saved.isRandom ? "with" : "without",
                               own.isRandom ? "with" : "without"),
                   "to resume, give the flags that started the run; or else " + note);
  if (saved.modelFingerprint != own.modelFingerprint)
    throw badInput(std::format("{}: it comes from another model ({}): the trained tensors or their "
                               "initial values differ, or what --lora, --sparse or --quantize adds",
                               path, saved.model),
                   adviceOnWeights(saved, own) + note);
  checkOrigin(path, saved.origin, own.origin, adviceOnWeights(saved, own) + "choose another --out");
  if (const std::string weights = hyperparameterOf(saved, "class-weights");
      weights != "unset" && hyperparameterOf(own, "class-weights") == "unset")
    throw badInput(
        std::format("{}: it was trained with --class-weights {}, and this program has none", path,
                    weights),
        "compile with those, or with ones if all classes are now to count the same");
  if (saved.optimizer != own.optimizer)
    throw badInput(std::format("{}: it was trained with {}, and this program uses {}", path,
                               saved.optimizer, own.optimizer),
                   note);
  if (const bool hadCodes = hyperparameterOf(saved, "optimizer-precision") == "int8";
      hadCodes != (hyperparameterOf(own, "optimizer-precision") == "int8"))
    throw badInput(std::format("{}: it was trained {} --optimizer-precision int8, and this program "
                               "cannot read its moments",
                               path, hadCodes ? "with" : "without"),
                   note);
  if (!hasSameData(saved, own) && !job.options.hasNewData)
    throw badInput(saved.data == own.data
                       ? std::format("{}: it was trained on other data: {} has changed, or is now "
                                     "cut into samples of another length",
                                     path, own.data)
                       : std::format("{}: it was trained on other data ({}) than {}", path,
                                     saved.data, own.data),
                   "to go on with this data, add --new-data; or else " + note);
}

void checkLength(const RunningJob &job, const RunIdentity &saved, const RunIdentity &own) {
  const Options &options = job.options;
  const Index end = options.lr.end.value_or(saved.lastStep);
  if (!options.lr.hasEnd() || options.isGiven("lr-end") || saved.lastStep == 0 ||
      own.lastStep <= std::max(saved.lastStep, end) ||
      hyperparameterOf(saved, "lr-schedule") != hyperparameterOf(own, "lr-schedule"))
    return;
  throw badInput(
      std::format("{}: its rate falls to 0 at step {}, and the run is now to go to {}", options.out,
                  end, own.lastStep),
      std::format("--lr-end {} lifts the rate at once, onto the curve of the longer run; "
                  "to decay from a rate of your own, give --lr with it",
                  own.lastStep));
}

void reportChanges(const RunningJob &job, const RunIdentity &saved, const RunIdentity &own) {
  if (!job.options.recalled.empty())
    job.note("the run keeps " + spellRecalled(job.options) + "; --forget NAME drops one");
  for (const auto &[flag, value] : own.hyperparameters)
    if (const auto before = saved.hyperparameters.find(flag);
        before != saved.hyperparameters.end() && before->second != value)
      job.warn(std::format("--{} was {}, and is now {}", flag, before->second, value));
}

} // namespace partita::runtime

// Damage is survived by going back to an older checkpoint. One that is sound but belongs to another
// job is refused, since going on would overwrite that job's work.
#include "Resume.h"

#include "Identity.h"
#include "Regrouping.h"
#include "core/comm/Agreement.h"
#include "core/execution/TensorIO.h"
#include "formats/CheckpointFolder.h"

#include <filesystem>
#include <format>

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

constexpr const char *operation = "a checkpoint to be read";

/// Thrown by every rank together.
class Damage : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// Collective. Whatever goes wrong in `work`, on any rank, counts as damage.
void expectSound(const RunningJob &job, const std::function<void()> &work) {
  try {
    together(job.world, operation, work);
  } catch (const SharedError &error) {
    const std::string_view message = error.what();
    throw Damage(std::string(message.substr(0, message.find("\nnote: "))));
  }
}

Manifest readOwnManifest(const RunningJob &job, Index step, const RunIdentity &identity) {
  const fs::path path = checkpointPath(job.options.out, step);
  Manifest manifest;
  std::optional<Error> refusal;
  expectSound(job, [&] {
    try {
      manifest = readManifest(path / manifestFileName);
    } catch (const UnknownVersion &error) {
      refusal = error;
      return;
    }
    if (manifest.position.step != step)
      throw badInput(std::format("{}: it holds step {}", path.string(), manifest.position.step));
  });
  shareError(job.world, operation, refusal);
  together(job.world, operation, [&] { checkIdentity(job, path, manifest.identity, identity); });
  return manifest;
}

/// Collective. Loads the tensors that `checksums` lists, from one of a checkpoint's two files.
void loadVerified(const RunningJob &job, const std::string &path,
                  const Manifest::Checksums &checksums, bool isOptimizerState) {
  std::vector<const Tensor *> tensors;
  for (const Tensor &tensor : job.program.tensors)
    if ((tensor.kind == TensorKind::Optimizer) == isOptimizerState &&
        tensor.kind != TensorKind::Initial && checksums.contains(tensor.name))
      tensors.push_back(&tensor);

  std::vector<std::uint64_t> sums;
  Regrouping regrouping(job);
  expectSound(job, [&] {
    const Safetensors file = readSafetensors(path);
    file.requireFormat(checkpointFormat);
    TensorIO io(job);
    for (const Tensor *tensor : tensors) {
      if (!file.tensors.contains(tensor->name))
        throw badInput(std::format("{}: it has no tensor '{}'", path, tensor->name));
      const StoredTensor &stored = file.tensors.at(tensor->name);
      sums.push_back(regrouping.applies(*tensor, stored) ? regrouping.load(io, *tensor, stored)
                                                         : io.load(*tensor, stored));
    }
  });
  sumOverRanks(job.world, operation, sums);
  for (std::size_t index = 0; index < tensors.size(); ++index)
    if (const Tensor &tensor = *tensors[index];
        homeOf(job.program, tensor) && sums[index] != checksums.at(tensor.name))
      throw Damage(std::format("{}: '{}' does not match its checksum", path, tensor.name));
  regrouping.report();
}

/// Collective. What replicas have learned since their last averaging goes into the weights.
void averageReplicas(const RunningJob &job, const fs::path &checkpoint, const Manifest &manifest) {
  expectSound(job, [&] {
    const StoredTensors drifts = readDrifts(checkpoint, manifest);
    if (drifts.empty())
      return;
    const Safetensors weights = readSafetensors(checkpoint / weightsFileName);
    TensorIO io(job);
    for (const Tensor &tensor : job.program.tensors)
      if (tensor.kind != TensorKind::Optimizer && tensor.kind != TensorKind::Initial &&
          drifts.contains(tensor.name))
        io.generate(tensor,
                    TensorIO::valuesOf(weights.tensors.at(tensor.name), &drifts.at(tensor.name)));
  });
}

/// Collective. Loads what a checkpoint does not hold: frozen weights, and state new to the run.
void loadUnsaved(const RunningJob &job, const Manifest &manifest, const InitialWeights &initial) {
  initial.verify(manifest.weights);
  std::vector<const char *> fresh;
  together(job.world, operation, [&] {
    TensorIO io(job);
    for (const Tensor &tensor : job.program.tensors) {
      if (tensor.kind != TensorKind::Optimizer) {
        if (tensor.kind == TensorKind::Initial || !manifest.weights.contains(tensor.name))
          initial.load(io, tensor);
      } else if (!manifest.optimizerState.contains(tensor.name) && homeOf(job.program, tensor)) {
        fresh.push_back(tensor.name);
        io.fill(tensor);
      }
    }
  });
  if (!fresh.empty())
    job.warn(
        std::format("the checkpoint has no '{}', which starts afresh{}", fresh.front(),
                    fresh.size() > 1 ? std::format(", as do {} others", fresh.size() - 1) : ""));
}

void reportUnused(const RunningJob &job, const Manifest &manifest) {
  Manifest::Checksums unused = manifest.optimizerState;
  for (const Tensor &tensor : job.program.tensors)
    unused.erase(tensor.name);
  if (!unused.empty())
    job.warn(std::format("this program has no use for {} of the checkpoint's tensors, such as '{}'",
                         unused.size(), unused.begin()->first));
}

/// The leader's listing decides, in case other machines see a stale one.
std::optional<Index> newestStepBefore(const RunningJob &job, Index limit) {
  Index newest = -1;
  onLeader(job.world, operation, [&] {
    for (const Index step : savedSteps(job.options.out))
      newest = step < limit ? step : newest;
  });
  newest = leadersValue(job.world, operation, newest);
  return newest < 0 ? std::nullopt : std::optional(newest);
}

/// Frees the names of the checkpoints after `step`, and keeps their contents for rescue.
void setAsideNewer(const RunningJob &job, Index step) {
  for (const Index damaged : savedSteps(job.options.out)) {
    if (damaged <= step)
      continue;
    const std::string stem = fs::path(job.options.out) / std::format("damaged-{:08}", damaged);
    std::string path = stem;
    for (int copy = 2; fs::exists(path); ++copy)
      path = std::format("{}-{}", stem, copy);
    commitRename(checkpointPath(job.options.out, damaged), path);
    job.note("moved the damaged checkpoint to " + path);
  }
}

} // namespace

std::optional<Manifest> resume(const RunningJob &job, const RunIdentity &identity,
                               const InitialWeights &initial) {
  std::optional<Index> step = newestStepBefore(job, std::numeric_limits<Index>::max());
  if (!step)
    return std::nullopt;
  for (; step; step = newestStepBefore(job, *step)) {
    const fs::path path = checkpointPath(job.options.out, *step);
    try {
      const Manifest manifest = readOwnManifest(job, *step, identity);
      loadVerified(job, path / weightsFileName, manifest.weights, /*isOptimizerState=*/false);
      loadVerified(job, path / optimizerFileName, manifest.optimizerState, true);
      if (!job.program.sync.trainsLocally())
        averageReplicas(job, path, manifest);
      loadUnsaved(job, manifest, initial);
      onLeader(job.world, operation, [&] { setAsideNewer(job, manifest.position.step); });
      job.note("resuming from " + path.string());
      reportChanges(job, manifest.identity, identity);
      reportUnused(job, manifest);
      return manifest;
    } catch (const Damage &damage) {
      job.warn(std::format("the checkpoint of step {} is damaged: {}", *step, damage.what()));
    }
  }
  throw SharedError(badInput(job.options.out + ": none of its checkpoints can be read",
                             "restore one from a copy, or choose another --out to start again"));
}

} // namespace partita::runtime

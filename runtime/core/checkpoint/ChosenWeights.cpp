// A checkpoint holds no frozen tensor. Its manifest vouches for those that the program has instead.
#include "ChosenWeights.h"

#include "Digests.h"
#include "Encodings.h"
#include "PeftAdapters.h"
#include "RandomInit.h"
#include "core/comm/Agreement.h"
#include "core/options/WeightNames.h"
#include "formats/CheckpointFolder.h"
#include "partita/runtime/Glob.h"

#include <filesystem>
#include <format>
#include <set>

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

constexpr const char *operation = "the weights to be checked";
constexpr const char *damageAdvice =
    "give --weights an earlier checkpoint; a copy of the file outside its folder is not checked";

/// `path` is a file, a checkpoint, a run, which stands for its newest checkpoint, or a folder that
/// `save_pretrained` wrote.
std::string findWeightsFile(const fs::path &path) {
  if (!fs::is_directory(path))
    return path;
  if (const std::vector<Index> steps = savedSteps(path); !steps.empty())
    return fs::path(checkpointPath(path, steps.back())) / weightsFileName;
  for (const char *name :
       {weightsFileName, "model.safetensors", "model.safetensors.index.json", peftFileName})
    if (fs::exists(path / name))
      return path / name;
  throw badInput(std::format("{}: the folder holds no checkpoint, {} or model.safetensors",
                             path.string(), weightsFileName),
                 "give --weights a run, a checkpoint or one safetensors file");
}

std::optional<Manifest> findSoundManifest(const Safetensors &file) {
  try {
    return findManifest(file);
  } catch (const UnknownVersion &) {
    throw;
  } catch (const Error &error) {
    throw badInput(error.what(), damageAdvice);
  }
}

/// LoRA's, which is saved only so that others know what the adapters were trained at.
bool isScale(const Tensor &tensor) { return tensor.isAdded && tensor.initial != 0; }

/// The last axis of a left factor. A stack's right factor has it one axis later than a matrix's.
std::size_t rankAxisOf(const Tensor &adapter, const Program &program) {
  const std::string_view name = adapter.name;
  const std::string left = std::string(name.substr(0, name.rfind('#'))).append(leftSuffix);
  return std::ranges::find(program.tensors, left, &Tensor::name)->shape.size() -
         (name == left ? 1 : 2);
}

float readScalar(const Tensor &tensor, const StoredTensor &stored) {
  requireShape(tensor, stored);
  float value = 0;
  TensorIO::valuesOf(stored)(0, {&value, 1});
  return value;
}

} // namespace

ChosenWeights::ChosenWeights(const RunningJob &job)
    : job(job), path(findWeightsFile(job.options.weights)) {
  Safetensors file = path.ends_with(".index.json")  ? readShardedSafetensors(path)
                     : path.ends_with(peftFileName) ? readPeftAdapters(path, job.program)
                                                    : readSafetensors(path);
  provideEncoded(job.program, file.tensors);
  manifest = findSoundManifest(file);
  if (manifest)
    drifts = readDrifts(fs::path(path).parent_path(), *manifest);
  std::set<std::string_view> absent;
  for (const Tensor &tensor : job.program.tensors) {
    if (tensor.kind != TensorKind::Weight && tensor.kind != TensorKind::Frozen)
      continue;
    auto found = file.tensors.extract(tensor.name);
    if (found && isScale(tensor))
      adapterFactor = readScalar(tensor, found.mapped()) / static_cast<float>(tensor.initial);
    else if (found)
      taken.insert(std::move(found));
    else if (!taken.contains(tensor.name) && !mayLack(tensor))
      absent.insert(weightNameOf(tensor));
    if (tensor.encoding)
      taken.insert(file.tensors.extract(std::string(weightNameOf(tensor))));
  }
  checkUnused(file.tensors);
  const std::string example = absent.empty() ? "" : std::format("'{}'", *absent.begin());
  if (taken.empty())
    throw badInput(std::format("{}: it holds none of the weights of {}", path, job.program.model),
                   absent.empty() ? "" : "they have names like " + example);
  const std::string unused =
      file.tensors.empty() ? ""
                           : std::format("the program has no use for {} of the tensors in {}, such "
                                         "as '{}'",
                                         file.tensors.size(), path, file.tensors.begin()->first);
  if (!absent.empty())
    throw badInput(std::format("{}: it lacks {} of the program's tensors, such as {}", path,
                               absent.size(), example),
                   std::format("{}{}to leave some as they were compiled, give --keep-compiled GLOB",
                               unused, unused.empty() ? "" : "; "));
  if (!unused.empty())
    job.warn(unused);
}

bool ChosenWeights::mayLack(const Tensor &tensor) const {
  const std::string weight(weightNameOf(tensor));
  return path.ends_with(peftFileName) || tensor.isAdded || tensor.isConstant ||
         !homeOf(job.program, tensor) ||
         (job.options.initializesRandomly && tensor.kind == TensorKind::Weight) ||
         (manifest && manifest->identity.origin.frozen.contains(weight)) ||
         matchesAny(job.options.keptCompiled, weight.c_str());
}

void ChosenWeights::checkUnused(const StoredTensors &unused) const {
  for (const auto &[name, tensor] : unused)
    if (name.ends_with(leftSuffix) || name.ends_with("#mask"))
      throw badInput(
          std::format("{}: the program has no place for '{}'", path, name),
          std::format("adapters and masks count only once they are merged: give --weights the "
                      "result of 'partita export {} --model MODEL -o FILE.safetensors'",
                      job.options.weights));
}

std::optional<TensorIO::Generator> ChosenWeights::adaptedValuesOf(const Tensor &tensor) const {
  const std::string_view name = tensor.name;
  const auto stored = taken.find(name);
  if (stored == taken.end())
    return std::nullopt;
  if (tensor.isAdded && (name.ends_with(leftSuffix) || name.ends_with(rightSuffix)))
    return refit(tensor, stored->second);
  if (!drifts.contains(name))
    return std::nullopt;
  requireShape(tensor, stored->second);
  return TensorIO::valuesOf(stored->second, &drifts.find(name)->second);
}

/// The product of two adapters stays what it was. The one that starts at zero takes the change of
/// scale, and further ranks start as new ones do.
TensorIO::Generator ChosenWeights::refit(const Tensor &adapter, const StoredTensor &stored) const {
  const std::size_t axis = rankAxisOf(adapter, job.program);
  const Index rank = adapter.shape[axis];
  const Index storedRank = stored.shape.size() > axis ? stored.shape[axis] : rank;
  if (storedRank > rank)
    throw badInput(std::format("{}: its adapters have the rank {}, and this program's only {}",
                               path, storedRank, rank),
                   "compile with that --lora-rank, or merge them with 'partita export'");
  std::vector<Index> shape(adapter.shape.begin(), adapter.shape.end());
  shape[axis] = storedRank;
  Tensor asStored = adapter;
  asStored.shape = shape;
  requireShape(asStored, stored);

  std::vector<float> values(elementCount(shape));
  const auto drift = drifts.find(adapter.name);
  TensorIO::valuesOf(stored, drift == drifts.end() ? nullptr : &drift->second)(0, values);
  const float factor = adapter.initializer == Initializer::Constant ? adapterFactor : 1;
  const Index run = elementCount(adapter.shape.subspan(axis + 1));
  return [=, this, &adapter, values = std::move(values)](Index first, std::span<float> elements) {
    initializeElements(adapter, job.options, first, elements);
    for (Index at = first; at < first + std::ssize(elements); ++at)
      if (const Index within = at % (rank * run); within < storedRank * run)
        elements[at - first] = factor * values[at / (rank * run) * storedRank * run + within];
  };
}

void ChosenWeights::verify(const StoredTensors &sources,
                           const Manifest::Checksums &unneeded) const {
  // A rank that does not see the manifest must not leave the others waiting.
  std::array<double, 1> finders = {manifest ? 1.0 : 0.0};
  sumOverRanks(job.world, operation, finders);
  if (!manifest || finders[0] < job.world.rankCount())
    return;
  verifyChecksums(*manifest, unneeded);
  verifyFrozen(manifest->identity.origin, sources);
}

void ChosenWeights::verifyChecksums(const Manifest &saved,
                                    const Manifest::Checksums &unneeded) const {
  std::vector<const StoredTensor *> checked;
  std::vector<std::uint64_t> sums; // The leader subtracts the checksums, so that zeros remain.
  together(job.world, operation, [&] {
    const TensorIO io(job);
    for (const auto &[tensors, checksums] :
         {std::pair(&taken, &saved.weights), {&drifts, &saved.optimizerState}})
      for (const auto &[weight, tensor] : *tensors) {
        if (!checksums->contains(tensor.name) || unneeded.contains(weight))
          continue;
        checked.push_back(&tensor);
        sums.push_back(io.checksumTermOf(tensor) -
                       (job.isLeader() ? checksums->at(tensor.name) : 0));
      }
  });
  sumOverRanks(job.world, operation, sums);
  for (std::size_t index = 0; index < checked.size(); ++index)
    if (sums[index] != 0)
      throw SharedError(badInput(std::format("{}: '{}' does not match its checksum",
                                             checked[index]->file->path(), checked[index]->name),
                                 damageAdvice));
}

void ChosenWeights::verifyFrozen(const Origin &origin, const StoredTensors &sources) const {
  const auto differs = [&](const std::string &name) {
    return badInput(
        std::format("{} was trained with other values of the frozen '{}' than this "
                    "program has",
                    path, name),
        "give --weights an export of that run, or --keep-compiled GLOB if these are meant");
  };
  std::vector<const StoredTensor *> digested;
  together(job.world, operation, [&] {
    ElementReader reader;
    for (const Tensor &tensor : job.program.tensors) {
      const std::string weight(weightNameOf(tensor));
      const auto source = sources.find(weight);
      if (tensor.kind == TensorKind::Copy || source == sources.end() ||
          !origin.frozen.contains(weight) || matchesAny(job.options.keptCompiled, weight.c_str()))
        continue;
      if (origin.frozen.at(weight) != fingerprintOf(tensor, source->second, reader))
        throw differs(weight);
      if (origin.digests.contains(tensor.name))
        digested.push_back(&sources.at(tensor.name));
    }
  });
  const std::vector<std::uint64_t> digests = digestsOf(job, digested);
  for (std::size_t index = 0; index < digested.size(); ++index)
    if (digests[index] != origin.digests.at(digested[index]->name))
      throw SharedError(differs(digested[index]->name));
}

} // namespace partita::runtime

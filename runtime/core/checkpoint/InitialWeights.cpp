// The executable's own file is opened only if --weights and --init leave something out.
#include "InitialWeights.h"

#include "Digests.h"
#include "Encodings.h"
#include "Pruning.h"
#include "RandomInit.h"
#include "core/comm/Agreement.h"
#include "core/options/WeightNames.h"
#include "formats/Safetensors.h"
#include "partita/runtime/Hash.h"

#include <algorithm>
#include <filesystem>
#include <format>
#include <set>

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

/// The weight that an adapter or a mask belongs to, or else the tensor itself.
std::string_view ownerOf(const Tensor &tensor) {
  const std::string_view name = tensor.name;
  return tensor.isAdded ? name.substr(0, name.rfind('#')) : name;
}

} // namespace

InitialWeights::InitialWeights(const RunningJob &job) : job(job) {
  if (!job.options.weights.empty())
    sources = chosen.emplace(job).tensors();
  for (const Tensor &tensor : job.program.tensors) {
    if (tensor.kind != TensorKind::Weight || sources.contains(tensor.name))
      continue;
    if (tensor.groupStride > 0)
      masks[ownerOf(tensor)] = &tensor;
    if (tensor.isAdded || job.options.initializesRandomly)
      (tensor.isAdded ? added : randomlyInitialized)[tensor.name] = &tensor;
  }
  if (firstMissing())
    takeOwnWeights();
}

const Tensor *InitialWeights::firstMissing() const {
  for (const Tensor &tensor : job.program.tensors)
    if (tensor.kind != TensorKind::Optimizer &&
        !(sources.contains(tensor.name) && sources.contains(weightNameOf(tensor))) &&
        !randomlyInitialized.contains(tensor.name) && !added.contains(tensor.name))
      return &tensor;
  return nullptr;
}

void InitialWeights::verify(const Manifest::Checksums &unneeded) const {
  if (chosen)
    chosen->verify(sources, unneeded);
}

void InitialWeights::takeOwnWeights() {
  const std::string path = fs::read_symlink("/proc/self/exe").string() + ".weights";
  const bool exists = fs::exists(path);
  if (exists) {
    Safetensors own = readSafetensors(path);
    own.requireFormat("partita-weights");
    provideEncoded(job.program, own.tensors);
    std::erase_if(own.tensors,
                  [&](const auto &entry) { return randomlyInitialized.contains(entry.first); });
    sources.merge(own.tensors);
  }
  const Tensor *missing = firstMissing();
  if (!missing)
    return;
  if (job.options.initializesRandomly)
    throw badInput(std::format("--init cannot draw '{}', which is frozen, and {} {}", missing->name,
                               path, exists ? "lacks it" : "is missing"),
                   "only the model can give such a tensor: compile with the model's weights at "
                   "hand, or give --weights a file with the frozen tensors");
  const std::string remedy = job.program.optimizer ? "give --weights or --init" : "give --weights";
  if (!exists)
    throw badInput(path + ": the program's weights are missing",
                   "move and rename this file together with the executable, or " + remedy);
  throw badInput(std::format("{}: it has no tensor '{}'", path, missing->name),
                 "the model was compiled without its weights, or the file belongs to another "
                 "executable; compile again, or " +
                     remedy);
}

TensorIO::Generator InitialWeights::denseValuesOf(std::string_view name, const Tensor &like) const {
  const auto stored = sources.find(name);
  if (stored == sources.end())
    return [this, weight = (added.contains(name) ? added : randomlyInitialized).at(name)](
               Index first, std::span<float> elements) {
      initializeElements(*weight, job.options, first, elements);
    };
  requireShape(like, stored->second);
  return TensorIO::valuesOf(stored->second);
}

void InitialWeights::load(TensorIO &io, const Tensor &tensor) const {
  const bool isMask = tensor.groupStride > 0;
  const auto mask = masks.find(isMask ? ownerOf(tensor) : tensor.name);
  if (tensor.kind == TensorKind::Optimizer)
    io.fill(tensor);
  else if (mask != masks.end())
    io.generate(tensor, Pruned(denseValuesOf(mask->first, tensor), mask->second->groupStride,
                               isMask ? Pruned::Gives::Mask : Pruned::Gives::Weight));
  else if (const auto adapted = chosen ? chosen->adaptedValuesOf(tensor) : std::nullopt)
    io.generate(tensor, *adapted);
  else if (sources.contains(tensor.name))
    io.load(tensor, sources.at(tensor.name));
  else
    io.generate(tensor, denseValuesOf(tensor.name, tensor));
}

void InitialWeights::load() const {
  verify();
  together(job.world, "the weights to be read", [&] {
    TensorIO io(job);
    for (const Tensor &tensor : job.program.tensors)
      load(io, tensor);
  });
}

std::uint64_t InitialWeights::fingerprint() const {
  ElementReader reader;
  std::uint64_t sum = 0; // The order of tensors depends on the plan.
  for (const Tensor &tensor : job.program.tensors) {
    if (tensor.kind != TensorKind::Weight || !homeOf(job.program, tensor))
      continue;
    if (tensor.isAdded && tensor.shape.empty()) {
      const auto initial = static_cast<float>(tensor.initial);
      sum += Hash().addText(tensor.name).addBytes(std::as_bytes(std::span(&initial, 1))).value();
      continue;
    }
    sum += randomlyInitialized.contains(ownerOf(tensor))
               ? Hash().addText(tensor.name).addText(printShape(tensor.shape)).value()
               : fingerprintOf(tensor, sources.find(ownerOf(tensor))->second, reader);
    job.world.reportProgress();
  }
  return sum;
}

Digests InitialWeights::digests() const {
  std::vector<const StoredTensor *> tensors;
  for (const auto &[name, source] : sources)
    tensors.push_back(&source);
  // In the order of their files, so that those are read from start to end.
  std::ranges::sort(tensors, {}, [](const StoredTensor *tensor) {
    return std::tie(tensor->file->path(), tensor->offset, tensor->name);
  });
  const std::vector<std::uint64_t> found = digestsOf(job, tensors);
  Digests byName;
  for (std::size_t index = 0; index < tensors.size(); ++index)
    byName[tensors[index]->name] = found[index];
  return byName;
}

Origin InitialWeights::origin() const {
  Origin origin;
  origin.weights = job.options.weights;
  ElementReader reader;
  std::set<std::string_view> seen;
  for (const Tensor &tensor : job.program.tensors) {
    const std::string_view name = weightNameOf(tensor);
    const auto source = sources.find(name);
    const bool isFrozen = tensor.kind == TensorKind::Frozen;
    if (source == sources.end() || !(isFrozen || tensor.isAdded) || !seen.insert(name).second)
      continue;
    const std::uint64_t fingerprint = fingerprintOf(tensor, source->second, reader);
    if (isFrozen) {
      origin.frozen[std::string(name)] = fingerprint;
      origin.weightsGaveFrozen |= chosen && chosen->tensors().contains(tensor.name);
    } else {
      origin.addedFingerprint += fingerprint;
    }
    job.world.reportProgress();
  }
  return origin;
}

void loadInitialWeights(const RunningJob &job) {
  makeTogether(job.world, "the input files to be opened", [&] {
    return InitialWeights(job);
  }).load();
}

void loadUnlessLive(const RunningJob &job) {
  if (job.options.caller.empty())
    loadInitialWeights(job);
}

} // namespace partita::runtime

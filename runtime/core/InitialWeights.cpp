// The executable's own file is opened only if --weights and --init leave something out.
#include "InitialWeights.h"

#include "Agreement.h"
#include "Checkpoints.h"
#include "Draws.h"
#include "Pruning.h"
#include "partita/runtime/Hash.h"

#include <algorithm>
#include <filesystem>
#include <format>
#include <set>

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

/// `path` is a file, a checkpoint, a run, which stands for its newest checkpoint, or a folder that
/// `save_pretrained` wrote.
std::string findWeightsFile(const fs::path &path) {
  if (!fs::is_directory(path))
    return path;
  if (const std::vector<Index> steps = savedSteps(path); !steps.empty())
    return fs::path(checkpointPath(path, steps.back())) / weightsFileName;
  for (const char *name : {weightsFileName, "model.safetensors"})
    if (fs::exists(path / name))
      return path / name;
  throw badInput(std::format("{}: the folder holds no checkpoint, {} or model.safetensors",
                             path.string(), weightsFileName),
                 "give --weights a run, a checkpoint or one safetensors file");
}

constexpr const char *damageAdvice =
    "give --weights an earlier checkpoint; a copy of the file outside its folder is not checked";

/// Weights that were copied away from their manifest are still worth loading.
std::optional<Manifest> findManifest(const Safetensors &file) {
  const fs::path path = file.path, manifest = path.parent_path() / manifestFileName;
  const auto format = file.metadata.find("format");
  if (path.filename() != weightsFileName || format == file.metadata.end() ||
      format->second != checkpointFormat || !fs::exists(manifest))
    return std::nullopt;
  try {
    return readManifest(manifest);
  } catch (const UnknownVersion &) {
    throw;
  } catch (const Error &error) {
    throw badInput(error.what(), damageAdvice);
  }
}

bool holdsAdaptersOrMasks(const StoredTensors &tensors) {
  return std::ranges::any_of(tensors, [](const auto &entry) {
    return entry.first.ends_with("#lora_left") || entry.first.ends_with("#mask");
  });
}

/// A hash of the tensor's name and shape, and of the middle values of `source` as F32.
std::uint64_t fingerprintOf(const Tensor &tensor, const StoredTensor &source,
                            ElementReader &reader) {
  std::array<float, 64> values{};
  const Index elements = elementCount(source.shape);
  const Index count = std::min(elements, std::ssize(values));
  const auto bytes = std::as_writable_bytes(std::span(values).first(count));
  reader.read(source, (elements - count) / 2, count, ElementType::F32, bytes.data());
  return Hash().addText(tensor.name).addText(printShape(tensor.shape)).addBytes(bytes).value();
}

/// The weight that an adapter or a mask belongs to, or else the tensor itself.
std::string_view ownerOf(const Tensor &tensor) {
  const std::string_view name = tensor.name;
  return tensor.isAdded ? name.substr(0, name.rfind('#')) : name;
}

/// Such as LoRA's scale, which is saved only so that an export knows it.
bool isAddedConstant(const Tensor &tensor) { return tensor.isAdded && tensor.initial != 0; }

void compareScale(const Job &job, const Tensor &scale, const StoredTensor &stored) {
  requireShape(scale, stored);
  float before = 0;
  ElementReader().read(stored, 0, 1, ElementType::F32, reinterpret_cast<std::byte *>(&before));
  if (const auto own = static_cast<float>(scale.initial); before != own)
    job.warn(std::format("the adapters in {} were trained at a scale of {}, and this program "
                         "applies them at {}; the scale is --lora-alpha over --lora-rank",
                         stored.file->path(), before, own));
}

} // namespace

InitialWeights::InitialWeights(const Job &job) : job(job) {
  if (!job.options.weights.empty())
    takeChosenWeights();
  for (const Tensor &tensor : job.program.tensors) {
    if (tensor.role != TensorRole::Weight || sources.contains(tensor.name))
      continue;
    if (tensor.groupStride > 0)
      masks[ownerOf(tensor)] = &tensor;
    if (tensor.isAdded || job.options.drawsWeights)
      (tensor.isAdded ? added : drawn)[tensor.name] = &tensor;
  }
  if (firstMissing())
    takeOwnWeights();
  compareFrozen();
}

const Tensor *InitialWeights::firstMissing() const {
  for (const Tensor &tensor : job.program.tensors)
    if (tensor.role != TensorRole::Optimizer && !sources.contains(tensor.name) &&
        !drawn.contains(tensor.name) && !added.contains(tensor.name))
      return &tensor;
  return nullptr;
}

void InitialWeights::takeChosenWeights() {
  Safetensors chosen = readSafetensors(findWeightsFile(job.options.weights));
  chosenPath = chosen.path;
  chosenManifest = findManifest(chosen);
  std::set<std::string_view> absent;
  for (const Tensor &tensor : job.program.tensors) {
    if (tensor.role == TensorRole::Optimizer || sources.contains(tensor.name))
      continue;
    auto found = chosen.tensors.extract(tensor.name);
    if (isAddedConstant(tensor) && found)
      compareScale(job, tensor, found.mapped());
    if (!isAddedConstant(tensor) && !sources.insert(std::move(found)).inserted)
      absent.insert(tensor.name);
  }
  for (const Tensor &tensor : job.program.tensors)
    if (tensor.isAdded)
      absent.erase(tensor.name);
  const bool needsExport = holdsAdaptersOrMasks(chosen.tensors);
  const std::string exportAdvice =
      std::format("its adapters or masks count only once they are merged: give --weights the "
                  "result of 'partita export {} --model MODEL -o FILE.safetensors'",
                  job.options.weights);
  if (sources.empty()) {
    const std::string names =
        absent.empty() ? "" : std::format("they have names like '{}'", *absent.begin());
    throw badInput(
        std::format("{}: it holds none of the weights of {}", chosen.path, job.program.model),
        needsExport ? exportAdvice : names);
  }
  if (!absent.empty())
    job.warn(std::format("{} lacks {} of the program's tensors, such as '{}'; {} keep the values "
                         "that the program was compiled with",
                         chosen.path, absent.size(), *absent.begin(),
                         job.options.drawsWeights ? "trained ones are drawn, and others" : "they"));
  if (!chosen.tensors.empty())
    job.warn(std::format("the program has no use for {} of the tensors in {}, such as '{}'{}",
                         chosen.tensors.size(), chosen.path, chosen.tensors.begin()->first,
                         needsExport ? "; " + exportAdvice : ""));
}

bool InitialWeights::isChosen(const StoredTensor &source) const {
  return source.file->path() == chosenPath;
}

void InitialWeights::compareFrozen() const {
  if (!chosenManifest || !chosenManifest->identity.origin)
    return;
  const Origin &theirs = *chosenManifest->identity.origin;
  ElementReader reader;
  for (const Tensor &tensor : job.program.tensors) {
    const auto source = sources.find(tensor.name);
    const auto before = theirs.frozen.find(tensor.name);
    if (source != sources.end() && before != theirs.frozen.end() &&
        before->second != fingerprintOf(tensor, source->second, reader))
      return job.warn(std::format("{} was trained with other values of the frozen '{}' than this "
                                  "program has; an export of that run holds them",
                                  chosenPath, tensor.name));
  }
}

void InitialWeights::verify(const Manifest::Checksums &unneeded) const {
  if (job.options.weights.empty())
    return;
  const char *operation = "the weights to be checked";
  // A rank that does not see the manifest must not leave the others waiting.
  std::array<double, 1> finders = {chosenManifest ? 1.0 : 0.0};
  sumOverRanks(job.world, operation, finders);
  if (!chosenManifest || finders[0] < job.world.rankCount())
    return;
  std::vector<std::string> names;
  std::vector<std::uint64_t> sums; // The leader subtracts the checksums, so that zeros remain.
  together(job.world, operation, [&] {
    const TensorIO io(job);
    for (const auto &[name, source] : sources) {
      if (!isChosen(source) || !chosenManifest->weights.contains(name) || unneeded.contains(name))
        continue;
      names.push_back(name);
      sums.push_back(io.checksumTermOf(source) -
                     (job.isLeader() ? chosenManifest->weights.at(name) : 0));
    }
  });
  sumOverRanks(job.world, operation, sums);
  for (std::size_t index = 0; index < names.size(); ++index)
    if (sums[index] != 0)
      throw SharedError(
          badInput(std::format("{}: '{}' does not match its checksum", chosenPath, names[index]),
                   damageAdvice));
}

void InitialWeights::takeOwnWeights() {
  const std::string path = fs::read_symlink("/proc/self/exe").string() + ".weights";
  const bool exists = fs::exists(path);
  if (exists) {
    Safetensors own = readSafetensors(path);
    own.requireFormat("partita-weights");
    std::erase_if(own.tensors, [&](const auto &entry) { return drawn.contains(entry.first); });
    sources.merge(own.tensors);
  }
  const Tensor *missing = firstMissing();
  if (!missing)
    return;
  if (job.options.drawsWeights)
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
    return [this, weight = (added.contains(name) ? added : drawn).at(name)](
               Index first, std::span<float> elements) {
      drawElements(*weight, job.options, first, elements);
    };
  requireShape(like, stored->second);
  return [stored, reader = ElementReader()](Index first, std::span<float> elements) mutable {
    for (Index done = 0; done < std::ssize(elements); done += ElementReader::mostElements)
      reader.read(stored->second, first + done,
                  std::min(std::ssize(elements) - done, ElementReader::mostElements),
                  ElementType::F32, std::as_writable_bytes(elements.subspan(done)).data());
  };
}

void InitialWeights::load(TensorIO &io, const Tensor &tensor) const {
  const bool isMask = tensor.groupStride > 0;
  const auto mask = masks.find(isMask ? ownerOf(tensor) : tensor.name);
  if (tensor.role == TensorRole::Optimizer)
    io.fill(tensor);
  else if (mask != masks.end())
    io.generate(tensor, Pruned(denseValuesOf(mask->first, tensor), mask->second->groupStride,
                               isMask ? Pruned::Gives::Mask : Pruned::Gives::Weight));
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
    if (tensor.role != TensorRole::Weight || !homeOf(job.program, tensor))
      continue;
    if (tensor.isAdded && tensor.shape.empty()) {
      const auto initial = static_cast<float>(tensor.initial);
      sum += Hash().addText(tensor.name).addBytes(std::as_bytes(std::span(&initial, 1))).value();
      continue;
    }
    sum += drawn.contains(ownerOf(tensor))
               ? Hash().addText(tensor.name).addText(printShape(tensor.shape)).value()
               : fingerprintOf(tensor, sources.find(ownerOf(tensor))->second, reader);
    job.world.reportProgress();
  }
  return sum;
}

Origin InitialWeights::origin() const {
  Origin origin;
  origin.weights = job.options.weights;
  ElementReader reader;
  std::set<std::string_view> seen;
  for (const Tensor &tensor : job.program.tensors) {
    const auto source = sources.find(tensor.name);
    const bool isFrozen = tensor.role == TensorRole::Frozen;
    if (source == sources.end() || !(isFrozen || tensor.isAdded) ||
        !seen.insert(tensor.name).second)
      continue;
    const std::uint64_t fingerprint = fingerprintOf(tensor, source->second, reader);
    if (isFrozen) {
      origin.frozen[tensor.name] = fingerprint;
      origin.weightsGaveFrozen |= isChosen(source->second);
    } else {
      origin.addedFingerprint += fingerprint;
    }
    job.world.reportProgress();
  }
  return origin;
}

} // namespace partita::runtime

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

/// `path` is a file, a checkpoint, or a run, which stands for its newest checkpoint.
std::string findWeightsFile(const fs::path &path) {
  if (!fs::is_directory(path))
    return path;
  const std::vector<Index> steps = savedSteps(path);
  return (steps.empty() ? path : fs::path(checkpointPath(path, steps.back()))) / weightsFileName;
}

/// The weight that an adapter or a mask belongs to, or else the tensor itself.
std::string_view ownerOf(const Tensor &tensor) {
  const std::string_view name = tensor.name;
  return tensor.isAdded ? name.substr(0, name.rfind('#')) : name;
}

/// Such as LoRA's scale, which is saved only so that an export knows it.
bool isAddedConstant(const Tensor &tensor) { return tensor.isAdded && tensor.initial != 0; }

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
  std::set<std::string_view> absent;
  for (const Tensor &tensor : job.program.tensors) {
    if (tensor.role == TensorRole::Optimizer || sources.contains(tensor.name))
      continue;
    auto found = chosen.tensors.extract(tensor.name);
    if (!isAddedConstant(tensor) && !sources.insert(std::move(found)).inserted)
      absent.insert(tensor.name);
  }
  for (const Tensor &tensor : job.program.tensors)
    if (tensor.isAdded)
      absent.erase(tensor.name);
  if (sources.empty())
    throw badInput(
        std::format("{}: it holds none of the weights of {}", chosen.path, job.program.model),
        absent.empty() ? "" : std::format("they have names like '{}'", *absent.begin()));
  if (!absent.empty())
    job.warn(std::format("{} lacks {} of the program's tensors, such as '{}'; {} keep the values "
                         "that the program was compiled with",
                         chosen.path, absent.size(), *absent.begin(),
                         job.options.drawsWeights ? "trained ones are drawn, and others" : "they"));
  if (!chosen.tensors.empty())
    job.warn(std::format("the program has no use for {} of the tensors in {}, such as '{}'",
                         chosen.tensors.size(), chosen.path, chosen.tensors.begin()->first));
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
  together(job.world, "the weights to be read", [&] {
    TensorIO io(job);
    for (const Tensor &tensor : job.program.tensors)
      load(io, tensor);
  });
}

std::uint64_t InitialWeights::fingerprint() const {
  ElementReader reader;
  std::array<float, 64> values{};
  std::uint64_t sum = 0; // The order of tensors depends on the plan.
  for (const Tensor &tensor : job.program.tensors) {
    if (tensor.role != TensorRole::Weight || !homeOf(job.program, tensor))
      continue;
    if (tensor.isAdded && tensor.shape.empty()) {
      const auto initial = static_cast<float>(tensor.initial);
      sum += Hash().addText(tensor.name).addBytes(std::as_bytes(std::span(&initial, 1))).value();
      continue;
    }
    Hash hash = Hash().addText(tensor.name).addText(printShape(tensor.shape));
    if (drawn.contains(ownerOf(tensor))) {
      sum += hash.value();
      continue;
    }
    const StoredTensor &source = sources.find(ownerOf(tensor))->second;
    const Index elements = elementCount(source.shape);
    const Index count = std::min(elements, std::ssize(values));
    const auto bytes = std::as_writable_bytes(std::span(values).first(count));
    reader.read(source, (elements - count) / 2, count, ElementType::F32, bytes.data());
    sum += hash.addBytes(bytes).value();
    job.world.reportProgress();
  }
  return sum;
}

} // namespace partita::runtime

// Finds a checkpoint, and checks its header, manifest and checksums.
#include "Checkpoint.h"

#include "dialects/Graph/Additions.h"
#include "partita/runtime/Hash.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"

#include <cmath>

using namespace mlir;
using namespace partita::model;
namespace fs = llvm::sys::fs;
namespace json = llvm::json;

namespace partita::exporter {

namespace {
constexpr StringLiteral weightsFile = "/weights.safetensors";

std::optional<std::string> findFolder(StringRef run) {
  if (fs::exists(run + weightsFile))
    return run.str();
  std::optional<std::pair<uint64_t, std::string>> newest;
  std::error_code error;
  for (fs::directory_iterator entry(run, error), end; !error && entry != end;
       entry.increment(error)) {
    StringRef name = llvm::sys::path::filename(entry->path());
    uint64_t step = 0;
    if (name.consume_front("checkpoint-") && !name.getAsInteger(10, step) &&
        (!newest || step > newest->first))
      newest = {step, entry->path()};
  }
  return newest ? std::optional(newest->second) : std::nullopt;
}

llvm::Error readHeader(Checkpoint &checkpoint) {
  llvm::Expected<SafetensorsHeader> header = SafetensorsHeader::read(checkpoint.path);
  if (!header)
    return header.takeError();
  if (header->metadata["format"] != "partita-checkpoint")
    return llvm::createStringError("it is not a checkpoint of Partita");
  if (const std::string &version = header->metadata["version"]; version != "1")
    return llvm::createStringError("it has format version " + version + ", not 1");
  for (const auto &[name, tensor] : header->tensors) {
    const bool isAddition = llvm::any_of(graph::additionSuffixes, [&](StringRef suffix) {
      return StringRef(name).ends_with(suffix);
    });
    if ((!isFloating(tensor.type) && tensor.type != DataType::Bool) ||
        (isAddition && tensor.byteCount() == 0))
      return llvm::createStringError("tensor '" + name + "' is damaged");
    (isAddition ? checkpoint.additions : checkpoint.tensors)[name] = {tensor};
  }
  return llvm::Error::success();
}

std::optional<uint64_t> hexadecimalAt(const json::Value &root, ArrayRef<StringRef> keys) {
  const json::Value *value = &root;
  for (const StringRef key : keys)
    value = value && value->getAsObject() ? value->getAsObject()->get(key) : nullptr;
  uint64_t number = 0;
  if (!value || value->getAsString().value_or("").getAsInteger(16, number))
    return std::nullopt;
  return number;
}

void readOrigin(Checkpoint &checkpoint, const json::Object &origin) {
  if (const json::Object *frozen = origin.getObject("frozen"))
    for (const auto &[name, value] : *frozen)
      if (const std::optional<uint64_t> fingerprint = hexadecimalAt(value, {}))
        checkpoint.frozen[name.str()] = *fingerprint;
  const StringRef weights = origin.getString("weights").value_or("");
  if (origin.getBoolean("weights_gave_frozen").value_or(false))
    checkpoint.frozenSource = weights;
  // Trained tensors then started from values that no model needs to have.
  if (!weights.empty())
    checkpoint.fingerprint.reset();
}

/// Weights that were copied away from their manifest are still worth exporting.
llvm::Error readManifest(Checkpoint &checkpoint, const std::string &folder) {
  const auto file = llvm::MemoryBuffer::getFile(folder + "/checkpoint.json");
  if (!file)
    return llvm::Error::success();
  const auto manifest = llvm::expectedToOptional(json::parse((*file)->getBuffer()));
  if (!manifest)
    return llvm::createStringError("its checkpoint.json is damaged");
  checkpoint.fingerprint = hexadecimalAt(*manifest, {"model", "fingerprint"});
  if (const json::Object *fields = manifest->getAsObject()) {
    if (const json::Object *origin = fields->getObject("origin"))
      readOrigin(checkpoint, *origin);
    if (const json::Object *averaging = fields->getObject("averaging"))
      checkpoint.localSteps = averaging->getInteger("local_steps").value_or(0);
  }
  for (auto *group : {&checkpoint.tensors, &checkpoint.additions})
    for (auto &[name, tensor] : *group)
      tensor.checksum = hexadecimalAt(*manifest, {"checksums", "weights", name});
  return llvm::Error::success();
}

template <class Bits> uint64_t checksumOf(StringRef bytes) {
  uint64_t sum = 0;
  for (size_t i = 0; i < bytes.size() / sizeof(Bits); ++i)
    sum += llvm::support::endian::read<Bits>(bytes.data() + i * sizeof(Bits),
                                             llvm::endianness::little) *
           (2 * i + 1);
  return sum;
}

template <class Float> bool isFinite(StringRef bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(Float)) {
    Float value = 0;
    std::memcpy(&value, bytes.data() + offset, sizeof(Float));
    if (!std::isfinite(value))
      return false;
  }
  return true;
}
} // namespace

FailureOr<Checkpoint> Checkpoint::open(StringRef run, MLIRContext &context) {
  const std::optional<std::string> folder = findFolder(run);
  if (!folder)
    return refuseFile(context, run, "there is no checkpoint here",
                      "give the folder that was the training run's --out");
  Checkpoint checkpoint{*folder + weightsFile.str()};
  llvm::Error error = readHeader(checkpoint);
  if (!error)
    error = readManifest(checkpoint, *folder);
  if (error)
    return refuseFile(context, checkpoint.path, toString(std::move(error)),
                      "to export an earlier checkpoint, give its own folder");
  return checkpoint;
}

llvm::Expected<Bytes> Checkpoint::read(const std::string &name) const {
  const Tensor &tensor = (tensors.contains(name) ? tensors : additions).at(name);
  llvm::Expected<Bytes> bytes = readTensor(path, tensor);
  if (!bytes)
    return bytes.takeError();
  const size_t width = bytesOf(tensor.type);
  const auto sum = width == 1   ? checksumOf<uint8_t>
                   : width == 2 ? checksumOf<uint16_t>
                   : width == 4 ? checksumOf<uint32_t>
                                : checksumOf<uint64_t>;
  if (tensor.checksum && *tensor.checksum != sum((*bytes)->getBuffer()))
    return llvm::createStringError("tensor '" + name + "' of " + path +
                                   " does not match its checksum");
  return bytes;
}

llvm::Expected<std::vector<float>> Checkpoint::readFloats(const std::string &name) const {
  const auto found = additions.find(name);
  if (found == additions.end() || found->second.type != DataType::Float)
    return llvm::createStringError(path + " lacks the float32 tensor '" + name + "'");
  llvm::Expected<Bytes> bytes = read(name);
  if (!bytes)
    return bytes.takeError();
  std::vector<float> floats(elementCount(found->second.shape));
  std::memcpy(floats.data(), (*bytes)->getBufferStart(), found->second.byteCount());
  return floats;
}

std::optional<std::string> Checkpoint::findNotFinite() const {
  for (const auto *group : {&tensors, &additions}) {
    for (const auto &[name, tensor] : *group) {
      // Training keeps no narrower floats.
      if (tensor.type != DataType::Float && tensor.type != DataType::Double)
        continue;
      const auto check = tensor.type == DataType::Float ? isFinite<float> : isFinite<double>;
      const std::optional<Bytes> bytes = llvm::expectedToOptional(readTensor(path, tensor));
      if (bytes && !check((*bytes)->getBuffer()))
        return name;
    }
  }
  return std::nullopt;
}

uint64_t fingerprintOfScalar(StringRef name, float initial) {
  return runtime::Hash().addText(name).addBytes(std::as_bytes(std::span(&initial, 1))).value();
}

llvm::Expected<uint64_t> fingerprintOf(StringRef name, Sizes shape, const Initializer &initial) {
  llvm::Expected<Bytes> bytes = initial.read();
  if (!bytes)
    return bytes.takeError();
  const int64_t count = std::min<int64_t>(elementCount(initial.shape), 64);
  const int64_t first = (elementCount(initial.shape) - count) / 2;
  const size_t width = bytesOf(initial.type);
  const std::string middle = convertElements(
      (*bytes)->getBuffer().substr(first * width, count * width), initial.type, DataType::Float);
  return runtime::Hash().addText(name).addText(spell(shape)).addText(middle).value();
}

} // namespace partita::exporter

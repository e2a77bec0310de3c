// Writes the folder that `save_pretrained` would, from what `partita import` recorded in the model.
#include "Formats.h"
#include "partita/Files/Writing.h"

#include "llvm/Support/Base64.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"

#include <onnx/onnx_pb.h>

using namespace mlir;
using namespace partita::model;
namespace fs = llvm::sys::fs;
namespace json = llvm::json;

namespace partita::exporter {

namespace {
constexpr int recordVersion = 1;

struct Record {
  /// The initializers that make up the model's saved state.
  std::vector<std::string> tensors;
  /// The configuration, the tokenizer and so on, in Base64.
  std::map<std::string, std::string> files;
};

std::optional<StringRef> findRecord(const Model &model) {
  for (const onnx::StringStringEntryProto &entry : model.proto->metadata_props())
    if (entry.key() == "partita.pretrained")
      return entry.value();
  return std::nullopt;
}

llvm::Error damaged(const Model &model, const Twine &how) {
  return llvm::createStringError("what 'partita import' recorded in " + model.path + " " + how);
}

llvm::Expected<Record> readRecord(const Model &model) {
  const json::Value value =
      llvm::expectedToOptional(json::parse(findRecord(model).value_or(""))).value_or(nullptr);
  json::Path::Root root;
  json::ObjectMapper fields(value, root);
  int version = 0;
  if (!fields || !fields.map("version", version))
    return damaged(model, "is damaged");
  if (version != recordVersion)
    return damaged(model, "has version " + Twine(version) + ", not " + Twine(recordVersion));
  Record record;
  if (!fields.map("tensors", record.tensors) || !fields.map("files", record.files))
    return damaged(model, "is damaged");
  return record;
}

llvm::Expected<std::vector<Replacement>>
listTensors(const Model &model, const Checkpoint &checkpoint, const Record &record) {
  std::vector<Replacement> tensors;
  for (const std::string &name : record.tensors) {
    const Initializer *source = model.findInitializer(name);
    if (!source)
      return damaged(model, "names the tensor '" + name + "', which the file no longer has");
    tensors.push_back(Replacement::of(name, source, checkpoint));
  }
  for (const auto &[name, initial] : model.initializers)
    if (Replacement::of(name.str(), &initial, checkpoint).isChanged() &&
        !llvm::is_contained(record.tensors, name))
      return llvm::createStringError("'" + name + "' was trained, but is not among the tensors " +
                                     "that the model saves; export to an .onnx file");
  return tensors;
}

/// A model may come from anyone, so a name must stay within the folder.
llvm::Error writeFiles(const Model &model, const Record &record, StringRef folder) {
  for (const auto &[name, encoded] : record.files) {
    std::vector<char> bytes;
    if (name.empty() || name[0] == '.' || StringRef(name).contains('/') ||
        errorToBool(llvm::decodeBase64(encoded, bytes)))
      return damaged(model, "is damaged at the file '" + name + "'");
    if (llvm::Error error = writeFile(folder + "/" + name, StringRef(bytes.data(), bytes.size())))
      return error;
  }
  return llvm::Error::success();
}

bool isVacant(StringRef path) {
  std::error_code code;
  return !fs::exists(path) ||
         (fs::is_directory(path) && fs::directory_iterator(path, code) == fs::directory_iterator());
}
} // namespace

bool wasImported(const Model &model) { return findRecord(model).has_value(); }

llvm::Error writePretrained(const Model &model, const Checkpoint &checkpoint, StringRef path) {
  if (!isVacant(path))
    return llvm::createStringError("it exists, and is not an empty folder; remove it, or choose "
                                   "another name with -o");
  llvm::Expected<Record> record = readRecord(model);
  if (!record)
    return record.takeError();
  llvm::Expected<std::vector<Replacement>> tensors = listTensors(model, checkpoint, *record);
  if (!tensors)
    return tensors.takeError();

  const StringRef target = path.rtrim('/');
  return withStagingFolder(
      llvm::sys::path::parent_path(target), [&](StringRef staging) -> llvm::Error {
        const std::string folder = (staging + "/model").str();
        if (llvm::Error error = checkWrite(
                folder, fs::create_directory(folder, /*IgnoreExisting=*/false, fs::all_all)))
          return error;
        if (llvm::Error error = writeFiles(model, *record, folder))
          return error;
        if (auto error = writeSafetensors(checkpoint, *tensors, folder + "/model.safetensors"))
          return error;
        return checkWrite(target, fs::rename(folder, target));
      });
}

} // namespace partita::exporter

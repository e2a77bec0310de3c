// A tensor's name never becomes a path: a folder is listed, and its entries give the names.
#include "formats/data/DataFile.h"

#include "formats/Safetensors.h"
#include "formats/data/Npy.h"
#include "formats/data/TokenFile.h"
#include "partita/runtime/Error.h"

#include <filesystem>
#include <fstream>

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> tokenFilePrefix(fs::path path) {
  if (path.extension() == ".bin" || path.extension() == ".idx")
    return path.replace_extension();
  if (!fs::exists(path) && fs::exists(path.string() + ".idx"))
    return path;
  return std::nullopt;
}

StoredTensors readNpyFolder(const fs::path &folder,
                            const std::function<bool(std::string_view)> &isNeeded) {
  StoredTensors tensors;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().stem();
    try {
      if (entry.path().extension() == ".npy")
        tensors[name] = readNpy(entry.path(), name);
    } catch (const Error &) {
      if (isNeeded(name))
        throw;
    }
  }
  return tensors;
}

} // namespace

DataFile openData(const std::string &path, const std::function<bool(std::string_view)> &isNeeded) {
  DataFile data;
  if (fs::is_directory(path)) {
    data.tensors = readNpyFolder(path, isNeeded);
  } else if (const auto prefix = tokenFilePrefix(path)) {
    data.tensors["tokens"] = readTokenFile(*prefix);
    data.isTokenFile = true;
    std::ifstream(*prefix + ".tokenizer") >> data.tokenizer;
  } else {
    Safetensors file = readSafetensors(path);
    data.tensors = std::move(file.tensors);
    data.isPacked = file.metadata["packed"] == "true";
    data.tokenizer = file.metadata["tokenizer"];
  }
  return data;
}

} // namespace partita::runtime

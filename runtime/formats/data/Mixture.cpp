// A path that exists is never a glob, and a folder of .npy files is one shard.
#include "formats/data/Mixture.h"

#include "formats/File.h"
#include "formats/Json.h"
#include "partita/runtime/Glob.h"

#include <sys/resource.h>

#include <filesystem>
#include <format>

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

constexpr Index longestMixture = Index{1} << 24;

std::vector<std::string> filesIn(const fs::path &folder, const std::string &glob) {
  std::vector<std::string> files;
  std::error_code absent;
  for (const auto &entry : fs::directory_iterator(folder.empty() ? "." : folder, absent))
    if (const std::string name = entry.path().filename();
        name[0] != '.' && matches(glob, name.c_str()))
      files.push_back(folder / name);
  std::ranges::sort(files);
  return files;
}

std::vector<std::string> findShards(const fs::path &path) {
  const bool isGlob =
      !fs::exists(path) && path.filename().string().find_first_of("*?[") != std::string::npos;
  if (!isGlob && (!fs::is_directory(path) || !filesIn(path, "*.npy").empty()))
    return {path};
  std::vector<std::string> shards =
      isGlob ? filesIn(path.parent_path(), path.filename()) : filesIn(path, "*");
  std::erase_if(shards, [](const fs::path &file) {
    return file.extension() != ".bin" && file.extension() != ".safetensors";
  });
  if (shards.empty())
    throw badInput(path.string() + ": there are no .npy, .safetensors or .bin files");
  const auto isHeldOut = [](const fs::path &file) {
    return file.stem().string().ends_with("-held-out");
  };
  if (const auto aside = std::ranges::find_if(shards, isHeldOut);
      aside != shards.end() && !std::ranges::all_of(shards, isHeldOut))
    throw badInput(
        std::format("{}: the shards include {}, which was held out", path.string(), *aside),
        "move it to another folder, or give a glob that leaves it out");
  return shards;
}

std::vector<DataSource> readMixture(const fs::path &path) try {
  const File file(path, File::Mode::Read);
  const Json mixture = Json::parse(file.readText(0, std::min(file.size(), longestMixture)));
  if (mixture.value("version", Json(1)) != 1)
    throw badInput(std::format("{}: it has version {}, and this program reads version 1",
                               path.string(), print(mixture["version"])));
  std::vector<DataSource> sources;
  for (const Json &source : mixture.at("sources"))
    sources.push_back({findShards(path.parent_path() / source.at("data").get<std::string>()),
                       source.at("weight")});
  if (sources.empty() || std::ranges::min(sources, {}, &DataSource::weight).weight <= 0)
    throw badInput(path.string() + ": a mixture needs sources, each with a weight above 0");
  return sources;
} catch (const Json::exception &error) {
  throw badInput(std::format("{}: it is not a mixture: {}", path.string(), error.what()),
                 R"(one looks like {"sources": [{"data": "web/*.bin", "weight": 0.7}, ...]}; )"
                 "'partita data' turns records into data");
}

} // namespace

std::vector<DataSource> findSources(const std::string &path) {
  // Every shard stays open.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  return path.ends_with(".json") ? readMixture(path) : std::vector<DataSource>{{findShards(path)}};
}

} // namespace partita::runtime

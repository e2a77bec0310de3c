// The files that --data stands for: one, the shards of a folder or a glob, or a mixture of those.
#pragma once

#include <string>
#include <vector>

namespace partita::runtime {

struct DataSource {
  /// In the order of their names.
  std::vector<std::string> shards;
  double weight = 1;
};

/// There are several only for a mixture, which docs/formats.md describes.
std::vector<DataSource> findSources(const std::string &path);

} // namespace partita::runtime

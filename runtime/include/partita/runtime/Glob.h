// The patterns by which flags choose tensors.
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <span>
#include <string>

namespace partita::runtime {

/// As in a shell, but that `*` also spans `/`.
inline bool matches(const std::string &glob, const char *name) {
  return fnmatch(glob.c_str(), name, 0) == 0;
}

inline bool matchesAny(std::span<const std::string> globs, const char *name) {
  return std::ranges::any_of(globs, [&](const std::string &glob) { return matches(glob, name); });
}

} // namespace partita::runtime

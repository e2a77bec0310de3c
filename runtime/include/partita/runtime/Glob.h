// The patterns by which flags choose tensors, in the compiler and in an executable alike.
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <span>
#include <string>

namespace partita::runtime {

/// As in a shell, but that `*` also spans `/`. A name may hold characters that a glob treats
/// specially, and still stands for itself.
inline bool matches(const std::string &glob, const char *name) {
  return glob == name || fnmatch(glob.c_str(), name, 0) == 0;
}

inline bool matchesAny(std::span<const std::string> globs, const char *name) {
  return std::ranges::any_of(globs, [&](const std::string &glob) { return matches(glob, name); });
}

} // namespace partita::runtime

// Guesses what a mistyped flag was meant to be. The compiler's command line uses this too.
#pragma once

#include <CLI/CLI.hpp>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace partita::runtime {

/// The letters to insert, remove, replace or swap with a neighbour.
inline std::size_t editsBetween(std::string_view a, std::string_view b) {
  std::vector edits(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i)
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        edits[i][j] = i + j;
        continue;
      }
      edits[i][j] = std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1,
                              edits[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        edits[i][j] = std::min(edits[i][j], edits[i - 2][j - 2] + 1);
    }
  return edits.back().back();
}

/// The name that is nearest to `word`, or that one of them starts with. Empty if none is near.
inline std::string closestName(const std::string &word, const std::vector<std::string> &names) {
  const auto bare = [](const std::string &text) {
    return CLI::detail::to_lower(text.substr(std::min(text.find_first_not_of('-'), text.size())));
  };
  const std::string typed = bare(word);
  const std::size_t mostEdits = (typed.size() + 1) / 3;
  std::string closest;
  std::size_t fewest = mostEdits + 1;
  for (const std::string &name : names) {
    const std::string known = bare(name);
    std::size_t edits = editsBetween(typed, known);
    if (std::min(typed.size(), known.size()) >= 3 &&
        (typed.starts_with(known) || known.starts_with(typed)))
      edits = std::min(edits, mostEdits);
    if (edits < fewest) {
      fewest = edits;
      closest = name;
    }
  }
  return closest;
}

inline std::vector<std::string> flagsOf(const CLI::App &app) {
  std::vector<std::string> flags;
  for (const CLI::Option *option : app.get_options())
    for (const std::string &name : option->get_lnames())
      flags.push_back("--" + name);
  return flags;
}

/// The first flag that a parse has left over, without its value. Empty if there is none.
inline std::string unknownFlag(const CLI::App &app) {
  for (const std::string &word : app.remaining())
    if (word.starts_with('-') && word.find_first_not_of("-.0123456789") != std::string::npos)
      return word.substr(0, word.find('='));
  return "";
}

} // namespace partita::runtime

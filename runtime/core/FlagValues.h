// The kinds of value that an executable's flags take, and the words in which a wrong one is
// refused.
#pragma once

#include "partita/runtime/Glob.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>
#include <vector>

namespace partita::runtime::flags {

/// Unlike CLI11's ranges, this refuses NaN and says in words what it wants.
inline CLI::Validator number(const std::string &wanted, bool (*isValid)(double)) {
  return {[=](const std::string &text) {
            double value = 0;
            const bool isGood =
                CLI::detail::lexical_cast(text, value) && std::isfinite(value) && isValid(value);
            return isGood ? "" : "'" + text + "' is not " + wanted;
          },
          ""};
}

inline CLI::Validator notNegative() {
  return number("a number from 0 up", [](double value) { return value >= 0; });
}

inline CLI::Validator positive() {
  return number("a number above 0", [](double value) { return value > 0; });
}

/// Also rewrites the number in plain digits: CLI11 would refuse 1e6, and read 010 as octal.
inline CLI::Validator count() {
  const CLI::Validator check = number("a whole number from 0 to 10^12", [](double value) {
    return value >= 0 && value <= 1e12 && value == std::trunc(value);
  });
  return {[check](std::string &text) {
            std::string complaint = check(text);
            if (complaint.empty())
              text = std::to_string(std::llround(std::strtod(text.c_str(), nullptr)));
            return complaint;
          },
          ""};
}

inline CLI::Validator fraction() {
  return number("from 0 to below 1", [](double value) { return value >= 0 && value < 1; });
}

inline CLI::Validator path() {
  return {[](const std::string &text) { return text.empty() ? "the path is empty" : ""; }, ""};
}

/// Adds a flag whose default shows in the help.
template <class T>
CLI::Option *addNumber(CLI::App &app, const char *flag, T &value, const CLI::Validator &validator,
                       const char *help) {
  return app.add_option(flag, value, help)
      ->transform(validator)
      ->type_name("N")
      ->capture_default_str();
}

inline CLI::Option *addPath(CLI::App &app, const char *flag, std::string &value, const char *help) {
  return app.add_option(flag, value, help)->check(path())->type_name("PATH");
}

inline CLI::Option *repeatable(CLI::Option *option, const char *type) {
  return option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->allow_extra_args(false)
      ->type_name(type);
}

/// Says what is wrong if the glob matches none of the names.
inline std::string complaintAbout(const std::string &glob, const char *noun,
                                  const std::vector<const char *> &names) {
  if (std::ranges::any_of(names, [&](const char *name) { return matches(glob, name); }))
    return "";
  return "'" + glob + "' matches no " + noun +
         (names.empty() ? "" : "; they have names like '" + std::string(names.front()) + "'");
}

inline CLI::Validator globOf(const char *noun, const std::vector<const char *> &names) {
  return {[=](const std::string &glob) { return complaintAbout(glob, noun, names); }, ""};
}

template <class Range> std::vector<const char *> namesOf(Range &&items) {
  std::vector<const char *> names;
  for (const auto &item : items)
    names.push_back(item.name);
  return names;
}

} // namespace partita::runtime::flags

// The kinds of value that an executable's flags take, and the words in which a wrong one is
// refused.
#pragma once

#include "partita/runtime/Counts.h"
#include "partita/runtime/Glob.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <format>
#include <string>
#include <vector>

namespace partita::runtime::flags {

/// CLI11's own conversion skips separators, and would take 0,001 for 1.
inline CLI::Validator withoutSeparators() {
  return {[](const std::string &text) {
            return text.find_first_of(",_'") == std::string::npos
                       ? ""
                       : "'" + text + "' is not a number: write it as in 1000 or 0.001";
          },
          ""};
}

/// Unlike CLI11's ranges, this refuses NaN and says in words what it wants.
inline CLI::Validator number(const std::string &wanted, bool (*isValid)(double)) {
  return {[=](const std::string &text) {
            if (std::string complaint = withoutSeparators()(text); !complaint.empty())
              return complaint;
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

inline CLI::Validator count() { return runtime::count(0, 1'000'000'000'000); }

inline CLI::Validator fraction() {
  return number("from 0 to below 1", [](double value) { return value >= 0 && value < 1; });
}

/// Turns a time such as 20, 1.5h or 1h30m into seconds.
inline CLI::Validator duration() {
  return {[](std::string &text) -> std::string {
            constexpr std::string_view units = "smhd";
            constexpr std::array lengths = {1, 60, 3600, 86400};
            const std::string lower = CLI::detail::to_lower(CLI::detail::trim_copy(text));
            double seconds = 0;
            for (const char *rest = lower.c_str(); *rest != '\0';) {
              char *end = nullptr;
              const double amount = std::strtod(rest, &end);
              const char *letter = end + std::strspn(end, " ");
              const std::size_t unit = units.find(*letter);
              const bool isBare = rest == lower.c_str() && *letter == '\0';
              if (end == rest || amount < 0 || (unit == std::string_view::npos && !isBare))
                return "'" + text + "' is not a time: write it as in 45, 90m, 1h30m or 2d";
              seconds += amount * (isBare ? 1 : lengths.at(unit));
              rest = isBare ? letter : letter + 1;
            }
            text = std::format("{}", seconds);
            return "";
          },
          ""};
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

template <class T>
CLI::Option *addTime(CLI::App &app, const char *flag, T &seconds, const CLI::Validator &validator,
                     const char *help) {
  return addNumber(app, flag, seconds, validator, help)
      ->transform(duration())
      ->transform(withoutSeparators()) // The last transform runs first.
      ->type_name("TIME");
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
                                  const std::vector<std::string> &names) {
  if (std::ranges::any_of(names, [&](const auto &name) { return matches(glob, name.c_str()); }))
    return "";
  return "'" + glob + "' matches no " + noun +
         (names.empty() ? "" : "; they have names like '" + names.front() + "'");
}

inline CLI::Validator globOf(const char *noun, const std::vector<std::string> &names) {
  return {[=](const std::string &glob) { return complaintAbout(glob, noun, names); }, ""};
}

template <class Range> std::vector<std::string> namesOf(Range &&items) {
  std::vector<std::string> names;
  for (const auto &item : items)
    names.emplace_back(item.name);
  return names;
}

} // namespace partita::runtime::flags

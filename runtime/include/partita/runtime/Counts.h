// What a flag that counts may hold, in the compiler and in an executable alike.
#pragma once

#include <CLI/CLI.hpp>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <string>

namespace partita::runtime {

/// Also rewrites the number in plain digits: CLI11 would refuse 1e6, and read 010 as octal.
inline CLI::Validator count(std::int64_t least, std::int64_t most) {
  return {[=](std::string &text) -> std::string {
            // CLI11's own conversion skips separators, and would take 2,4 for 24.
            const std::string number = CLI::detail::trim_copy(text);
            char *end = nullptr;
            const long double value = std::strtold(number.c_str(), &end);
            if (number.empty() || *end != '\0' || value != std::trunc(value) || value < least ||
                value > most)
              return "'" + text + "' is not a whole number from " + std::to_string(least) + " to " +
                     std::to_string(most);
            text = std::to_string(static_cast<std::int64_t>(value));
            return "";
          },
          ""};
}

} // namespace partita::runtime

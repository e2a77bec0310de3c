// A line of a report, formatted in a buffer on the stack.
#pragma once

#include "partita/runtime/Types.h"

#include <array>
#include <cmath>
#include <format>
#include <string_view>
#include <utility>

namespace partita::runtime {

class Line {
public:
  template <class... Values> void add(std::format_string<Values...> format, Values &&...values) {
    size = std::format_to_n(buffer.data() + size, std::ssize(buffer) - size, format,
                            std::forward<Values>(values)...)
               .out -
           buffer.data();
  }

  /// JSON has no infinity and no NaN.
  template <class Number> void addField(std::string_view key, Number value) {
    if (std::isfinite(value))
      add(", \"{}\": {}", key, value);
    else
      add(", \"{}\": null", key);
  }

  void addDuration(double seconds) {
    const Index whole = std::llround(seconds);
    if (whole < 60)
      add("{} s", whole);
    else if (whole < 3600)
      add("{} min {} s", whole / 60, whole % 60);
    else
      add("{} h {} min", whole / 3600, whole / 60 % 60);
  }

  [[nodiscard]] std::string_view text() const { return {buffer.begin(), buffer.begin() + size}; }

private:
  std::array<char, 4096> buffer{};
  Index size = 0;
};

} // namespace partita::runtime

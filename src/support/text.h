// Formatting and error messages. Only {fmt}'s light header is included, to keep builds quick.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "support/error.h"

namespace firesteel {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

template <typename... Args>
std::string text(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_arguments(pattern, fmt::make_format_args(arguments...));
}

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<const Args&...> pattern,
                       const Args&... arguments) {
  throw Error(kind, format_arguments(pattern, fmt::make_format_args(arguments...)));
}

// "a, b, c", with `show` turning each item into text.
template <typename Range, typename Show>
std::string join(const Range& items, Show show, std::string_view separator = ", ") {
  std::string joined;
  bool first = true;
  for (const auto& item : items) {
    if (!first) joined += separator;
    joined += show(item);
    first = false;
  }
  return joined;
}

}  // namespace firesteel

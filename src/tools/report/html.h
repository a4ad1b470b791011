// Markup that escapes whatever is put into it, unless that is markup too.
//
//   html("<td title=\"{}\">{}</td>", name, html("<b>{:.1f}</b>", seconds))
#pragma once

#include <string>
#include <string_view>
#include <type_traits>

#include "support/text.h"

namespace firesteel::report {

struct Html {
  std::string markup;

  Html& operator+=(const Html& more) {
    markup += more.markup;
    return *this;
  }
};

// Safe between tags, and in an attribute within quotes.
std::string escaped(std::string_view words);
inline std::string escaped(const Html& safe) { return safe.markup; }
template <typename Number>
  requires std::is_arithmetic_v<Number>
Number escaped(Number number) {
  return number;
}

template <typename... Args>
Html html(fmt::format_string<const decltype(escaped(std::declval<const Args&>()))&...> pattern,
          const Args&... arguments) {
  return {text(pattern, escaped(arguments)...)};
}

}  // namespace firesteel::report

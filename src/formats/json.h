// JSON values. This header keeps the JSON library's own out of the rest of the project.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace firesteel::io {

// Each accessor throws if the value is of another kind.
struct Json {
  using Array = std::vector<Json>;
  struct Member;
  using Object = std::vector<Member>;  // In the order of the text.

  // An integer is unsigned only from 2^63 on.
  std::variant<std::monostate, bool, std::int64_t, double, std::string, Array, Object,
               std::uint64_t>
      value;

  template <typename Kind>
  bool is() const {
    return std::holds_alternative<Kind>(value);
  }
  bool boolean() const;
  std::int64_t integer() const;
  double real() const;  // Also of an integer.
  const std::string& string() const;
  const Array& array() const;
  const Object& object() const;

  // Null for a member that is absent or null. Takes time in proportion to the number of members.
  const Json* find(std::string_view key) const;
  const Json& operator[](std::string_view key) const;
  // The one member of an object that stands for a tagged union.
  const Member& only_member() const;
};

struct Json::Member {
  std::string key;
  Json value;
};

constexpr std::size_t kMostJsonBytes = std::size_t{256} << 20;
constexpr std::size_t kMostJsonDepth = 200;

Json parse_json(std::string_view text);
// On one line. Numbers that are not finite become null.
std::string to_string(const Json& json);

}  // namespace firesteel::io

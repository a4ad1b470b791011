#include "formats/json.h"

#include <algorithm>
#include <utility>

#include "support/message.h"

namespace firesteel::io {
namespace {

// The library has no limit on depth, and keeps only the last of the members that share a name. So
// this checks the one, and counts the members of the outermost object.
std::size_t check_nesting(std::string_view text) {
  std::size_t outer_members = 0;
  std::int64_t depth = 0;
  bool is_quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '\\') ++i;
    if (letter == '"') is_quoted = !is_quoted;
    if (is_quoted) continue;
    if (letter == ':' && depth == 1) ++outer_members;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && ++depth > kMostJsonDepth) {
      refuse("its JSON nests deeper than the limit of ", kMostJsonDepth, " levels");
    }
  }
  return outer_members;
}

const Json& expect(const Json& json, bool is_right, std::string_view wanted) {
  if (!is_right)
    refuse_json(
        concatenate("it has a value of type ", json.type_name(), " where ", wanted, " belongs"));
  return json;
}

}  // namespace

void refuse_json(std::string_view cause) {
  // The library starts with its error's number, and may end with any amount of the file.
  if (cause.starts_with("[json.exception")) cause.remove_prefix(cause.find(']') + 2);
  cause = cause.substr(0, std::min<std::size_t>(cause.find("; last read"), 200));
  refuse("its JSON is malformed: ", cause);
}

Json parse_json(std::string_view text) {
  if (text.size() > kMostJsonBytes) refuse("its JSON is longer than the limit of 256 MiB");
  const std::size_t outer_members = check_nesting(text);
  Json json = Json::parse(text.begin(), text.end());
  if (json.is_object() && json.size() != outer_members) refuse_json("a name stands twice");
  return json;
}

std::int64_t as_integer(const Json& json) {
  const bool fits = json.is_number_unsigned()
                        ? std::in_range<std::int64_t>(json.get<std::uint64_t>())
                        : json.is_number_integer();
  return expect(json, fits, "a 64-bit integer").get<std::int64_t>();
}

const std::string& as_string(const Json& json) {
  return expect(json, json.is_string(), "a string").get_ref<const std::string&>();
}

const Json::array_t& as_array(const Json& json) {
  return expect(json, json.is_array(), "an array").get_ref<const Json::array_t&>();
}

const Json::object_t& as_object(const Json& json) {
  return expect(json, json.is_object(), "an object").get_ref<const Json::object_t&>();
}

const Json* find_member(const Json& json, const std::string& key) {
  const Json::object_t& members = as_object(json);
  const auto found = members.find(key);
  return found == members.end() || found->second.is_null() ? nullptr : &found->second;
}

const Json::object_t::value_type& only_member(const Json& json) {
  const Json::object_t& members = as_object(json);
  if (members.size() != 1) refuse_json(concatenate("a union has ", members.size(), " members"));
  return *members.begin();
}

}  // namespace firesteel::io

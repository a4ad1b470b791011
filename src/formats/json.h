// nlohmann/json, set up for files that may be malformed: whatever it objects to is an Error.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "formats/json_fwd.h"

namespace firesteel::io {
[[noreturn]] void refuse_json(std::string_view cause);
}  // namespace firesteel::io

#define JSON_THROW_USER(exception) ::firesteel::io::refuse_json((exception).what())
#define JSON_ASSERT(holds) ((holds) ? void() : ::firesteel::io::refuse_json(#holds))
#include <nlohmann/json.hpp>

namespace firesteel::io {

// Within the limits of json_fwd.h.
Json parse_json(std::string_view text);

// Where the library would truncate a number, or take a scalar for a list of one, these throw.
std::int64_t as_integer(const Json& json);
const std::string& as_string(const Json& json);
const Json::array_t& as_array(const Json& json);
const Json::object_t& as_object(const Json& json);

// Null for a member that is absent or null.
const Json* find_member(const Json& json, const std::string& key);
// The tag and the value of an object that stands for a union.
const Json::object_t::value_type& only_member(const Json& json);

// On one line. Bytes that are not UTF-8 are replaced, and numbers that are not finite become null.
template <typename AnyJson>
std::string dump(const AnyJson& json) {
  return json.dump(-1, ' ', false, AnyJson::error_handler_t::replace);
}

}  // namespace firesteel::io

#include "formats/json.h"

#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "support/message.h"

namespace firesteel::io {
namespace {

template <typename Kind>
const Kind& expect_kind(const Json& json, std::string_view wanted) {
  constexpr std::array kNames = {"null",     "a boolean", "an integer", "a real number",
                                 "a string", "an array",  "an object",  "a larger integer"};
  if (const Kind* value = std::get_if<Kind>(&json.value)) return *value;
  refuse("its JSON is malformed: it has ", kNames[json.value.index()], " where ", wanted,
         " belongs");
}

// Receives the library's events. Its own tree has no limit on depth and loses the order of members.
class JsonBuilder {
 public:
  bool null() { return add({}); }
  bool boolean(bool value) { return add({value}); }
  bool number_integer(std::int64_t value) { return add({value}); }
  bool number_unsigned(std::uint64_t value) {
    if (value > std::numeric_limits<std::int64_t>::max()) return add({value});
    return add({static_cast<std::int64_t>(value)});
  }
  bool number_float(double value, const std::string& /*spelling*/) { return add({value}); }
  bool string(const std::string& value) { return add({value}); }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }

  bool start_object(std::size_t /*size*/) { return begin({Json::Object{}}); }
  bool start_array(std::size_t /*size*/) { return begin({Json::Array{}}); }
  bool key(const std::string& name) {
    std::get<Json::Object>(open_.back().value).emplace_back(name, Json{});
    return true;
  }
  bool end_object() { return end_array(); }
  bool end_array() {
    Json finished = std::move(open_.back());
    open_.pop_back();
    return add(std::move(finished));
  }

  static bool parse_error(std::size_t position, const std::string& /*token*/,
                          const std::exception& /*error*/) {
    refuse("its JSON is malformed at byte ", position);
  }

  Json finish() && { return std::move(root_); }

 private:
  bool begin(Json container) {
    if (open_.size() == kMostJsonDepth) {
      refuse("its JSON nests deeper than the limit of ", kMostJsonDepth, " levels");
    }
    open_.push_back(std::move(container));
    return true;
  }

  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (auto* items = std::get_if<Json::Array>(&open_.back().value)) {
      items->push_back(std::move(value));
    } else {
      std::get<Json::Object>(open_.back().value).back().value = std::move(value);
    }
    return true;
  }

  std::vector<Json> open_;
  Json root_;
};

std::string spell_scalar(const nlohmann::json& scalar) {
  return scalar.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

bool Json::boolean() const { return expect_kind<bool>(*this, "a boolean"); }
std::int64_t Json::integer() const { return expect_kind<std::int64_t>(*this, "a 64-bit integer"); }
double Json::real() const {
  if (is<std::uint64_t>()) return static_cast<double>(std::get<std::uint64_t>(value));
  return is<std::int64_t>() ? static_cast<double>(integer())
                            : expect_kind<double>(*this, "a number");
}
const std::string& Json::string() const { return expect_kind<std::string>(*this, "a string"); }
const Json::Array& Json::array() const { return expect_kind<Array>(*this, "an array"); }
const Json::Object& Json::object() const { return expect_kind<Object>(*this, "an object"); }

const Json* Json::find(std::string_view key) const {
  for (const auto& [name, member] : object()) {
    if (name == key) return member.is<std::monostate>() ? nullptr : &member;
  }
  return nullptr;
}

const Json& Json::operator[](std::string_view key) const {
  const Json* const member = find(key);
  if (member == nullptr) refuse("its JSON is malformed: the member '", key, "' is missing");
  return *member;
}

const Json::Member& Json::only_member() const {
  if (object().size() != 1) {
    refuse("its JSON is malformed: a union has ", object().size(), " members");
  }
  return object().front();
}

Json parse_json(std::string_view text) {
  if (text.size() > kMostJsonBytes) refuse("its JSON is longer than the limit of 256 MiB");
  JsonBuilder builder;
  nlohmann::json::sax_parse(text.begin(), text.end(), &builder);
  return std::move(builder).finish();
}

std::string to_string(const Json& json) {
  if (json.is<bool>()) return json.boolean() ? "true" : "false";
  if (json.is<std::int64_t>()) return std::to_string(json.integer());
  if (json.is<double>() || json.is<std::uint64_t>()) return spell_scalar(json.real());
  if (json.is<std::string>()) return spell_scalar(json.string());
  std::string items;
  if (json.is<Json::Array>()) {
    for (const Json& item : json.array()) items += (items.empty() ? "" : ", ") + to_string(item);
    return "[" + items + "]";
  }
  if (!json.is<Json::Object>()) return "null";
  for (const auto& [name, member] : json.object()) {
    items += (items.empty() ? "" : ", ") + spell_scalar(name) + ": " + to_string(member);
  }
  return "{" + items + "}";
}

}  // namespace firesteel::io

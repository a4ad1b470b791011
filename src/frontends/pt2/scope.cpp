#include "frontends/pt2/scope.h"

#include <array>
#include <limits>
#include <utility>

#include "formats/json.h"
#include "frontends/pt2/archive.h"
#include "support/text.h"

namespace firesteel::pt2 {
namespace {

using io::Json;

// The tag of each item, if this is the tag of a list.
std::optional<std::string_view> item_tag(std::string_view tag) {
  if (tag == "as_nested_tensors") return "as_tensors";
  if (tag == "as_int_lists") return "as_ints";
  if (tag == "as_float_lists") return "as_floats";
  if (tag.ends_with('s')) return tag.substr(0, tag.size() - 1);
  return std::nullopt;
}

// These hold another union, whose tags mean the same as an Argument's.
bool holds_union(std::string_view tag) {
  return tag.starts_with("as_sym_") || tag == "as_optional_tensor";
}

double read_real(const Json& value) {
  if (!value.is_string()) return value.get<double>();
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (io::as_string(value) == "Infinity") return kInfinity;
  if (io::as_string(value) == "-Infinity") return -kInfinity;
  return io::as_string(value) == "NaN" ? std::numeric_limits<double>::quiet_NaN()
                                       : value.get<double>();
}

std::string read_memory_format(const Json& code) {
  constexpr std::array kFormats = {"contiguous_format", "channels_last", "channels_last_3d",
                                   "preserve_format"};
  if (io::as_integer(code) < 1 || io::as_integer(code) > std::ssize(kFormats)) {
    fail(ErrorKind::Unsupported, "memory format number {} is not supported", io::as_integer(code));
  }
  return kFormats[io::as_integer(code) - 1];
}

void collect_names(std::string_view tag, const Json& value, std::vector<Name>& names) {
  if (const auto inner = item_tag(tag)) {
    for (const Json& item : io::as_array(value)) collect_names(*inner, item, names);
  } else if (tag == "as_tensor") {
    names.push_back({Name::Kind::Tensor, io::as_string(value.at("name"))});
  } else if (!holds_union(tag)) {
    names.emplace_back();
  } else if (const auto& [inner_tag, inner_value] = io::only_member(value);
             inner_tag != "as_name") {
    collect_names(inner_tag, inner_value, names);
  } else {
    const Name::Kind other = tag == "as_sym_bool" ? Name::Kind::Truth : Name::Kind::Real;
    names.push_back(
        {tag == "as_sym_int" ? Name::Kind::Integer : other, io::as_string(inner_value)});
  }
}

}  // namespace

std::vector<Name> names_in(const Json& arguments) {
  std::vector<Name> names;
  for (const Json& argument : io::as_array(arguments)) {
    collect_names(io::only_member(argument).first, io::only_member(argument).second, names);
  }
  return names;
}

Name name_in(const Json& argument) {
  std::vector<Name> names;
  collect_names(io::only_member(argument).first, io::only_member(argument).second, names);
  if (names.size() != 1) fail(ErrorKind::Invalid, "the program is corrupt: a value is a list");
  return names[0];
}

const Json* graph_in(const Json& input) {
  const Json* const region = io::find_member(input.at("arg"), "as_graph");
  return region != nullptr ? &region->at("graph") : nullptr;
}

bool is_positional(const Json& input) {
  constexpr std::int64_t kPositional = 1;
  const Json* const kind = io::find_member(input, "kind");
  return kind != nullptr && io::as_integer(*kind) == kPositional;
}

bool is_past_int64(const Json& number) {
  return number.is_number_unsigned() && !std::in_range<std::int64_t>(number.get<std::uint64_t>());
}

DType dtype_of_number(Name::Kind kind) {
  if (kind == Name::Kind::Truth) return DType::Bool;
  return kind == Name::Kind::Real ? DType::Float64 : DType::Int64;
}

Scope::Scope(const Json& graph) {
  for (const char* table : {"tensor_values", "sym_int_values", "sym_bool_values"}) {
    for (const auto& [name, description] : io::as_object(graph.at(table)))
      descriptions_[name] = &description;
  }
}

void Scope::define(const Name& name, std::optional<aten::Argument> value) {
  if (name.kind != Name::Kind::Constant) values_[name.name] = std::move(value);
}

std::optional<aten::Argument> Scope::value_of(const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) {
    fail(ErrorKind::Invalid, "the program is corrupt: it uses '{}' before defining it", name);
  }
  return found->second;
}

bool Scope::has_given_size(const Name& name) const {
  const auto found = values_.find(name.name);
  if (found == values_.end()) return false;
  const std::optional<aten::Argument>& value = found->second;
  const auto* const size = value ? std::get_if<Size>(&*value) : nullptr;
  return size != nullptr && !is_found(*size);
}

const Json* Scope::description(const Name& name) const {
  const auto found = descriptions_.find(name.name);
  return found == descriptions_.end() ? nullptr : found->second;
}

std::optional<aten::Argument> Scope::read(const Json& argument) const {
  return read_tagged(io::only_member(argument).first, io::only_member(argument).second);
}

std::optional<aten::Argument> Scope::read_tagged(std::string_view tag, const Json& value) const {
  if (const auto inner = item_tag(tag)) {
    aten::List items;
    for (const Json& item : io::as_array(value)) {
      std::optional<aten::Argument> known = read_tagged(*inner, item);
      if (!known) return std::nullopt;
      items.push_back(std::move(*known));
    }
    return items;
  }
  if (holds_union(tag)) return read(value);
  if (tag == "as_tensor") return value_of(io::as_string(value.at("name")));
  if (tag == "as_name") return value_of(io::as_string(value));
  if (tag == "as_none") return aten::Argument{};
  if (tag == "as_bool") return value.get<bool>();
  if (tag == "as_int" && is_past_int64(value)) return value.get<double>();
  if (tag == "as_int") return Size(io::as_integer(value));
  if (tag == "as_float") return read_real(value);
  if (tag == "as_complex") {
    return aten::ComplexNumber{read_real(value.at("real")), read_real(value.at("imag"))};
  }
  if (tag == "as_string") return io::as_string(value);
  if (tag == "as_scalar_type") return read_dtype(value);
  if (tag == "as_memory_format") return read_memory_format(value);
  if (tag == "as_layout") return std::string(io::as_integer(value) == 7 ? "strided" : "sparse");
  // A program that was exported on an accelerator runs here just as well.
  if (tag == "as_device") return std::string("cpu");
  fail(ErrorKind::Unsupported, "an argument of the kind {} is not supported", tag);
}

}  // namespace firesteel::pt2

#include "frontends/aten/table.h"

#include <charconv>

namespace firesteel::aten {
namespace {

std::vector<std::string_view> split(std::string_view words, std::string_view separator) {
  std::vector<std::string_view> pieces;
  while (!words.empty()) {
    const std::size_t end = words.find(separator);
    pieces.push_back(words.substr(0, end));
    words.remove_prefix(end == std::string_view::npos ? words.size() : end + separator.size());
  }
  return pieces;
}

// Lists are written without spaces: [0,1].
Argument parse_default(std::string_view word) {
  if (word == "None") return {};
  if (word == "True" || word == "False") return word == "True";
  if (word == "int64") return DType::Int64;
  if (word.starts_with('\'')) return std::string(word.substr(1, word.size() - 2));
  if (word.starts_with('[')) {
    List items;
    for (const auto item : split(word.substr(1, word.size() - 2), ",")) {
      items.push_back(parse_default(item));
    }
    return items;
  }
  double real = 0;
  const char* end = word.data() + word.size();
  if (std::from_chars(word.data(), end, real).ptr != end) {
    fail(ErrorKind::Internal, "cannot read the default value {}", word);
  }
  if (word.find_first_of(".e") != std::string_view::npos) return real;
  return Size(static_cast<std::int64_t>(real));
}

std::string replaced(std::string_view words, std::string_view old_part, std::string_view new_part) {
  std::string result(words);
  const std::size_t start = result.rfind(old_part);
  if (start != std::string::npos) result.replace(start, old_part.size(), new_part);
  return result;
}

}  // namespace

std::string full_name(std::string_view name) {
  std::string_view space = "aten.";
  for (const std::string_view other :
       {"prims.", "quantized_decomposed.", "torchvision.", "transformers."}) {
    if (name.starts_with(other)) space = other;
  }
  if (name.starts_with(space)) name.remove_prefix(space.size());
  return text("{}{}{}", space, name, name.find('.') == std::string_view::npos ? ".default" : "");
}

Results Lowering::pack(const Tensors& tensors) {
  Results results;
  for (const Tensor& tensor : tensors) results.emplace_back(Argument(tensor));
  return results;
}

Results Lowering::pack(const Values& values) {
  Results results;
  for (const Value value : values) {
    if (value.graph == nullptr) {
      results.emplace_back(Argument{});
    } else {
      results.emplace_back(value);
    }
  }
  return results;
}

void Table::add(std::string_view names, std::string_view parameters, Rule rule, Lowering lowering,
                Kind kind) {
  Entry entry{
      replaced(parameters, "OPTIONS", "dtype=None, layout=None, device=None, pin_memory=None"),
      {},
      family_,
      kind,
      rule,
      lowering};
  for (const auto parameter : split(entry.signature, ", ")) {
    const auto parts = split(parameter, "=");
    entry.parameters.push_back({std::string(parts[0]), std::nullopt});
    if (parts.size() > 1) entry.parameters.back().fallback = parse_default(parts[1]);
  }
  for (const auto name : split(names, " ")) {
    if (lowering.arity() > std::ssize(entry.parameters) ||
        !entries_.emplace(full_name(name), entry).second) {
      fail(ErrorKind::Internal, "the entry for {} is repeated or names too few parameters", name);
    }
  }
}

void Table::elementwise(std::string_view names, std::string_view parameters, Rule rule,
                        Lowering lowering) {
  add(names, parameters, rule, lowering, Kind::Elementwise);
}

void Table::view(std::string_view names, std::string_view parameters, Lowering lowering) {
  add(names, parameters, Keep, lowering, Kind::View);
}

void Table::synonym(std::string_view names, std::string_view original,
                    std::string_view parameters) {
  const Entry& entry = entries_.at(full_name(original));
  add(names, parameters.empty() ? entry.signature : parameters, entry.rule, entry.lowering,
      entry.kind);
}

void Table::for_each(std::string_view name, std::string_view parameters, std::string_view single) {
  add(name, parameters, Keep, [] {});
  entries_.at(full_name(name)).for_each = &entries_.at(full_name(single));
}

void Table::derive(std::string_view name, Form form, std::string_view functional) {
  derived_.emplace(full_name(name), Overload{&entries_.at(full_name(functional)), form});
}

const Entry* Table::find_entry(std::string_view name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

std::optional<Overload> Table::find(std::string_view name) const {
  if (const Entry* entry = find_entry(name)) {
    const bool in_place =
        name.find("_.") != std::string_view::npos && name.find("__.") == std::string_view::npos;
    return Overload{entry, in_place ? Form::InPlace : Form::Functional};
  }
  if (const auto found = derived_.find(name); found != derived_.end()) return found->second;
  for (const std::string& functional : {replaced(name, "_.", "."), replaced(name, ".__i", ".__")}) {
    if (const Entry* entry = find_entry(functional)) return Overload{entry, Form::InPlace};
  }
  if (const Entry* entry = find_entry(replaced(name, "_copy.", "."));
      entry != nullptr && entry->kind == Kind::View) {
    return Overload{entry, Form::Copy};
  }
  if (!name.ends_with("out")) return std::nullopt;
  for (const std::string& functional :
       {replaced(name, ".out", ".Tensor"), replaced(name, ".out", ".default"),
        replaced(name, "_out", "")}) {
    const Entry* entry = find_entry(functional);
    if (entry != nullptr && entry->kind == Kind::Elementwise) return Overload{entry, Form::Out};
  }
  return std::nullopt;
}

std::vector<OperatorDescription> Table::describe() const {
  std::vector<OperatorDescription> descriptions;
  for (const auto& [name, entry] : entries_) {
    descriptions.push_back({name, entry.signature, std::string(entry.family)});
  }
  return descriptions;
}

}  // namespace firesteel::aten

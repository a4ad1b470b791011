#include "ir/graph/attributes.h"

#include <array>
#include <bit>
#include <cmath>
#include <concepts>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "ir/graph/identity.h"
#include "ir/graph/print.h"
#include "support/hash.h"
#include "support/text.h"

namespace firesteel {
namespace {

template <typename T, typename... Any>
concept OneOf = (std::same_as<std::remove_cvref_t<T>, Any> || ...);

// Calls visit(name, field) for each field. With structured bindings, none can be left out.
template <typename Own, typename Visit>
void visit_fields(Own& own, Visit& visit) {
  if constexpr (OneOf<Own, InputAttributes, ResultAttributes>) {
    auto& [position] = own;
    visit("position", position);
  } else if constexpr (OneOf<Own, ConstantAttributes>) {
    auto& [number] = own;
    visit("number", number);
  } else if constexpr (OneOf<Own, LiteralAttributes>) {
    auto& [data] = own;
    visit("data", data);
  } else if constexpr (OneOf<Own, SizeValueAttributes>) {
    auto& [size] = own;
    visit("size", size);
  } else if constexpr (OneOf<Own, CheckAttributes>) {
    auto& [fault, message] = own;
    visit("fault", fault);
    visit("message", message);
  } else if constexpr (OneOf<Own, PermuteAttributes, NormalizeAttributes>) {
    auto& [axes] = own;
    visit("axes", axes);
  } else if constexpr (OneOf<Own, RegionAttributes>) {
    auto& [starts, steps] = own;
    visit("starts", starts);
    visit("steps", steps);
  } else if constexpr (OneOf<Own, WindowAttributes>) {
    auto& [axis, step, dilation] = own;
    visit("axis", axis);
    visit("step", step);
    visit("dilation", dilation);
  } else if constexpr (OneOf<Own, AxisAttributes>) {
    auto& [axis] = own;
    visit("axis", axis);
  } else if constexpr (OneOf<Own, ScatterAttributes>) {
    auto& [combiner] = own;
    if (combiner) visit("combiner", *combiner);
  } else if constexpr (OneOf<Own, ReduceAttributes>) {
    auto& [axes, combiner] = own;
    visit("axes", axes);
    visit("combiner", combiner);
  } else if constexpr (OneOf<Own, ScanAttributes>) {
    auto& [axis, combiner] = own;
    visit("axis", axis);
    visit("combiner", combiner);
  } else if constexpr (OneOf<Own, SortAttributes>) {
    auto& [axis, descending] = own;
    visit("axis", axis);
    visit("descending", descending);
  } else if constexpr (OneOf<Own, MatMulAttributes>) {
    auto& [format] = own;
    visit("format", format);
  } else if constexpr (OneOf<Own, ConvolutionAttributes>) {
    auto& [strides, padding_before, dilations, groups, format] = own;
    visit("strides", strides);
    visit("padding_before", padding_before);
    visit("dilations", dilations);
    visit("groups", groups);
    visit("format", format);
  } else if constexpr (OneOf<Own, AttentionAttributes>) {
    auto& [scale, causality, has_bias, has_mask, filler, is_safe, instruction, blocks] = own;
    visit("scale", scale);
    visit("causal", causality);
    visit("has_bias", has_bias);
    visit("has_mask", has_mask);
    if (has_mask) visit("filler", filler);
    visit("is_safe", is_safe);
    if (!instruction.empty()) visit("instruction", instruction);
    if (blocks) visit_fields(*blocks, visit);
  } else if constexpr (OneOf<Own, AttentionBlocks>) {
    auto& [queries, keys, formulas, gives_log_total] = own;
    visit("block_queries", queries);
    visit("block_keys", keys);
    visit("gives_log_total", gives_log_total);
    visit("formulas", formulas);
  } else if constexpr (OneOf<Own, RoutineAttributes>) {
    auto& [name, arguments, tasks, work, scratch_bytes, faults] = own;
    visit("name", name);
    visit("arguments", arguments);
    visit("tasks", tasks);
    visit("work", work);
    visit("scratch_bytes", scratch_bytes);
    for (auto& fault : faults) visit_fields(fault, visit);
  } else if constexpr (OneOf<Own, FindSizesAttributes>) {
    auto& [sizes] = own;
    visit("sizes", sizes);
  } else if constexpr (OneOf<Own, BranchAttributes>) {
    auto& [if_true, if_false] = own;
    visit("if_true", if_true);
    visit("if_false", if_false);
  } else if constexpr (OneOf<Own, LoopAttributes>) {
    auto& [body, round, count, is_conditional] = own;
    visit("round", round);
    visit("count", count);
    visit("is_conditional", is_conditional);
    visit("body", body);
  } else if constexpr (OneOf<Own, CallOutAttributes>) {
    auto& [name, settings, arguments, effect] = own;
    visit("name", name);
    visit("settings", settings);
    visit("arguments", arguments);
    visit("effect", effect);
  } else {
    static_assert(OneOf<Own, NoAttributes>);
  }
}

// `Any` is Attributes or const Attributes.
template <typename Any, typename Visit>
void for_each_field(Any& attributes, Visit visit) {
  std::visit([&](auto& own) { visit_fields(own, visit); }, attributes);
}

template <typename Any, typename Visit>
void visit_sizes(Any& attributes, Visit visit) {
  for_each_field(attributes, [&]<typename Field>(std::string_view, Field& field) {
    if constexpr (OneOf<Field, Size>) {
      visit(field);
    } else if constexpr (OneOf<Field, Shape>) {
      for (auto& size : field) visit(size);
    }
  });
}

std::uint64_t bits_of(Number number) {
  return std::visit([](auto value) { return std::bit_cast<std::uint64_t>(value); }, number);
}

// The shortest digits that read back as the same number.
std::string exact(Number number) {
  const auto* real = std::get_if<double>(&number);
  if (real == nullptr) return std::to_string(std::get<std::int64_t>(number));
  if (std::isnan(*real)) return text("nan:{:x}", bits_of(number));
  return text("{}", *real);
}

std::string hexadecimal(const Bytes& bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string digits;
  digits.reserve(2 * bytes.size());
  for (const std::byte byte : bytes) {
    digits += kDigits[std::to_integer<std::size_t>(byte >> 4)];
    digits += kDigits[std::to_integer<std::size_t>(byte) & 15U];
  }
  return digits;
}

std::string in_quotes(std::string_view message) {
  std::string result = "\"";
  for (const char letter : message) {
    if (letter == '"' || letter == '\\' || letter == '\n') result += '\\';
    result += letter == '\n' ? 'n' : letter;
  }
  return result + '"';
}

std::string in_braces(std::string_view lines) {
  std::string result = "{\n";
  for (const char letter : lines) {
    if (result.back() == '\n') result += "  ";
    result += letter;
  }
  return result + '}';
}

std::string name_of_fault(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Invalid: return "invalid";
    case ErrorKind::Unsupported: return "unsupported";
    case ErrorKind::Index: return "index";
    case ErrorKind::Runtime: return "runtime";
    case ErrorKind::OutOfMemory: return "out_of_memory";
    case ErrorKind::Internal: break;
  }
  return "internal";
}

template <typename Field>
std::string field_text(const Field& field) {
  if constexpr (OneOf<Field, int, std::int64_t>) {
    return std::to_string(field);
  } else if constexpr (OneOf<Field, double, Number>) {
    return exact(field);
  } else if constexpr (OneOf<Field, Axes>) {
    return to_string(Shape(field.begin(), field.end()));
  } else if constexpr (OneOf<Field, Primitive>) {
    return std::string(facts(field).name);
  } else if constexpr (OneOf<Field, Causality>) {
    constexpr std::array kNames = {"", "as_bias", "as_mask", "in_blocks"};
    return kNames.at(static_cast<std::size_t>(field));
  } else if constexpr (OneOf<Field, ErrorKind>) {
    return name_of_fault(field);
  } else if constexpr (OneOf<Field, std::string, std::string_view>) {
    return in_quotes(field);
  } else if constexpr (OneOf<Field, std::shared_ptr<const Bytes>>) {
    return hexadecimal(*field);
  } else if constexpr (OneOf<Field, Subgraph>) {
    return in_braces(to_string(*field));
  } else {
    return to_string(field);
  }
}

}  // namespace

bool ConstantAttributes::operator==(const ConstantAttributes& other) const {
  return bits_of(number) == bits_of(other.number);
}

bool LiteralAttributes::operator==(const LiteralAttributes& other) const {
  return data == other.data || (data && other.data && *data == *other.data);
}

bool AttentionAttributes::operator==(const AttentionAttributes& other) const {
  const auto fields = [](const AttentionAttributes& own) {
    const auto& [scale, causality, has_bias, has_mask, filler, is_safe, instruction, blocks] = own;
    return std::tuple(bits_of(scale), causality, has_bias, has_mask, bits_of(filler), is_safe,
                      instruction, blocks);
  };
  return fields(*this) == fields(other);
}

bool Subgraph::operator==(const Subgraph& other) const {
  return graph == other.graph || identity_of(*graph) == identity_of(*other.graph);
}

bool suits(const Attributes& attributes, Primitive primitive) {
  switch (primitive) {
    // NOLINTBEGIN(bugprone-branch-clone)
#define FIRESTEEL_CASE(enumerator, name, family, arity, domain, cost, kind) \
  case Primitive::enumerator: return std::holds_alternative<kind##Attributes>(attributes);
    FIRESTEEL_PRIMITIVES(FIRESTEEL_CASE)
#undef FIRESTEEL_CASE
    // NOLINTEND(bugprone-branch-clone)
  }
  return false;
}

Axes axes_in(const Attributes& attributes) {
  Axes axes;
  for_each_field(attributes, [&]<typename Field>(std::string_view name, const Field& field) {
    if constexpr (OneOf<Field, Axes>) {
      axes = field;
    } else if constexpr (OneOf<Field, int>) {
      if (name == "axis") axes = {field};
    }
  });
  return axes;
}

std::optional<Primitive> combiner_in(const Attributes& attributes) {
  if (const auto* reduce = std::get_if<ReduceAttributes>(&attributes)) return reduce->combiner;
  if (const auto* scan = std::get_if<ScanAttributes>(&attributes)) return scan->combiner;
  const auto* scatter = std::get_if<ScatterAttributes>(&attributes);
  return scatter != nullptr ? scatter->combiner : std::nullopt;
}

ProductFormat format_in(const Attributes& attributes) {
  if (const auto* matmul = std::get_if<MatMulAttributes>(&attributes)) return matmul->format;
  const auto* convolution = std::get_if<ConvolutionAttributes>(&attributes);
  return convolution != nullptr ? convolution->format : ProductFormat{};
}

void set_format(Attributes& product, const ProductFormat& format) {
  auto* matmul = std::get_if<MatMulAttributes>(&product);
  (matmul != nullptr ? matmul->format : std::get<ConvolutionAttributes>(product).format) = format;
}

std::vector<Subgraph> subgraphs_in(const Attributes& attributes) {
  if (const auto* loop = std::get_if<LoopAttributes>(&attributes)) return {loop->body};
  const auto* branch = std::get_if<BranchAttributes>(&attributes);
  return branch != nullptr ? std::vector{branch->if_true, branch->if_false}
                           : std::vector<Subgraph>{};
}

void change_subgraphs(Attributes& attributes, const std::function<Graph(const Graph&)>& change) {
  for_each_field(attributes, [&]<typename Field>(std::string_view, Field& field) {
    if constexpr (OneOf<Field, Subgraph>) field = {std::make_shared<const Graph>(change(*field))};
  });
}

void for_each_size(const Attributes& attributes, const std::function<void(const Size&)>& visit) {
  visit_sizes(attributes, std::cref(visit));
  for_each_field(attributes, [&]<typename Field>(std::string_view, const Field& field) {
    if constexpr (OneOf<Field, Subgraph>) for_each_size(*field, visit);
  });
}

void change_sizes(Attributes& attributes, const std::function<Size(const Size&)>& change) {
  visit_sizes(attributes, [&](Size& size) { size = change(size); });
  change_subgraphs(attributes, [&](Graph inner) {
    change_sizes(inner, change);
    return inner;
  });
}

// Messages, data and formats are left to the comparison.
std::uint64_t hash_of(const Attributes& attributes) {
  std::uint64_t hash = mix(0, attributes.index());
  for_each_field(attributes, [&]<typename Field>(std::string_view, const Field& field) {
    if constexpr (std::is_integral_v<Field> || std::is_enum_v<Field>) {
      hash = mix(hash, static_cast<std::uint64_t>(field));
    } else if constexpr (OneOf<Field, double, Number>) {
      hash = mix(hash, bits_of(field));
    } else if constexpr (OneOf<Field, Axes>) {
      for (const int axis : field) hash = mix(hash, axis);
    }
  });
  visit_sizes(attributes, [&](const Size& size) { hash = mix(hash, size.hash()); });
  return hash;
}

std::string to_string(const Attributes& attributes) {
  std::string fields;
  for_each_field(attributes, [&]<typename Field>(std::string_view name, const Field& field) {
    if constexpr (OneOf<Field, bool>) {
      if (field) fields += text(" {}", name);
    } else if (const std::string value = field_text(field); !value.empty()) {
      fields += text(" {}={}", name, value);
    }
  });
  return fields;
}

}  // namespace firesteel

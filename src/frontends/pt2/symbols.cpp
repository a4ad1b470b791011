#include "frontends/pt2/symbols.h"

#include <algorithm>
#include <utility>

#include "formats/json.h"
#include "frontends/pt2/archive.h"
#include "runtime/tensor/tensors.h"
#include "support/text.h"

namespace firesteel::pt2 {
namespace {

constexpr std::string_view kSymbol = "Symbol('";

// Empty for a constant.
std::string_view expression_of(const io::Json& size) {
  const io::Json* const expression = io::find_member(size, "as_expr");
  return expression != nullptr ? std::string_view(io::as_string(expression->at("expr_str"))) : "";
}

bool is_reasonable(std::int64_t number) {
  return number > -io::kMostTensorBytes && number < io::kMostTensorBytes;
}

}  // namespace

Symbols::Symbols(aten::Recorder& recorder, const std::vector<GivenSize>& given,
                 const io::Json& ranges, std::int64_t smallest_size)
    : ranges_(ranges) {
  for (const bool derived : {false, true}) {
    for (const GivenSize& place : given) define(recorder, place, smallest_size, derived);
  }
}

Range Symbols::declared_range(const std::string& name) const {
  Range range;
  if (const io::Json* declared = io::find_member(ranges_, name)) {
    if (const io::Json* low = io::find_member(*declared, "min_val"))
      range.low = io::as_integer(*low);
    if (const io::Json* high = io::find_member(*declared, "max_val"))
      range.high = io::as_integer(*high);
  }
  if (range.low > range.high) fail(ErrorKind::Invalid, "the range of the size {} is empty", name);
  return range;
}

Size Symbols::evaluate(const std::string& expression,
                       const std::function<Size(const std::string&)>& other) {
  const Names names{[&](const std::string& name) {
                      const auto known = by_name_.find(name);
                      return known != by_name_.end() ? known->second : other(name);
                    },
                    [&](const InputProperty&) { return other("L"); }};
  return parse_expression(expression, names).integer();
}

// Solves size = scale * symbol + offset for a symbol that is still unknown.
void Symbols::define(aten::Recorder& recorder, const GivenSize& given, std::int64_t smallest_size,
                     bool derived) {
  const io::Json* const expression = io::find_member(*given.size, "as_expr");
  if (expression == nullptr) return;
  std::set<std::string> unknown;
  Size trial = Size::parameter(static_cast<int>(list_.size()), {}, 0);
  const Size size =
      evaluate(io::as_string(expression->at("expr_str")), [&](const std::string& name) {
        unknown.insert(name);
        return trial;
      });
  if (unknown.size() != 1 || size.monomials().size() != 1) return;
  const std::int64_t scale = size.monomials()[0].coefficient;
  const std::int64_t offset = size.constant();
  const bool is_value = given.axis == runtime::Symbol::kValue;
  if (scale <= 0 || !is_reasonable(scale) || !is_reasonable(offset) ||
      size != (trial * scale) + offset || (size != trial && (!derived || is_value))) {
    return;
  }

  Range range = declared_range(*unknown.begin());
  if (!is_value) {
    // Export writes 2 where it has only assumed that a size is not special. PyTorch accepts 1
    // there.
    range.low = std::min(std::max(range.low == 2 ? 1 : range.low, smallest_size), range.high);
  }
  const io::Json* const hint = io::find_member(*expression, "hint");
  std::int64_t example = kTypicalSize;
  if (hint != nullptr && is_reasonable(io::as_integer(hint->at("as_int")))) {
    example = (io::as_integer(hint->at("as_int")) - offset) / scale;
  }
  example = std::clamp(example, range.low, range.high);
  by_name_[*unknown.begin()] = recorder.parameter(range, example);
  list_.push_back({given.input, given.axis, scale, offset, range.low, range.high, example});
}

std::optional<Size> Symbols::size(const io::Json& size) {
  const auto& [tag, value] = io::only_member(size);
  if (tag == "as_int") return io::as_integer(value);
  if (tag == "as_bool") return value.get<bool>() ? 1 : 0;
  const std::string& expression = io::as_string(value.at("expr_str"));
  if (const auto known = parsed_.find(expression); known != parsed_.end()) return known->second;
  bool is_from_data = false;
  std::optional<Size> result;
  try {
    result = evaluate(expression, [&](const std::string& name) {
      is_from_data = true;
      const std::optional<Size> found = find_bound(name);
      if (!found) fail(ErrorKind::Unsupported, "{} has no value yet", name);
      return *found;
    });
  } catch (const Error&) {
    return find_bound(expression);
  }
  if (!is_from_data) parsed_.emplace(expression, *result);
  return result;
}

std::optional<Size> Symbols::find_bound(const std::string& key) const {
  for (const auto& level : bound_) {
    if (const auto found = level.find(key); found != level.end()) return found->second;
  }
  return std::nullopt;
}

void Symbols::bind(const io::Json& size, const Size& value) {
  bound_.back().emplace(symbol_of(size).value_or(std::string(expression_of(size))), value);
}

std::optional<Shape> Symbols::shape(const io::Json& sizes) {
  if (io::as_array(sizes).size() > io::kMostAxes) {
    fail(ErrorKind::Invalid, "a tensor has {} axes, and the limit is {}",
         io::as_array(sizes).size(), io::kMostAxes);
  }
  Shape shape;
  for (const io::Json& item : io::as_array(sizes)) {
    const std::optional<Size> known = size(item);
    if (!known) return std::nullopt;
    shape.push_back(*known);
  }
  return shape;
}

std::optional<aten::Expected> Symbols::describe(const io::Json& meta) {
  constexpr std::int64_t kStrided = 7;
  if (io::as_integer(meta.at("layout")) != kStrided) {
    fail(ErrorKind::Unsupported, "sparse and opaque tensors are not supported");
  }
  const DType dtype = read_dtype(meta.at("dtype"));
  std::optional<Shape> sizes = shape(meta.at("sizes"));
  if (!sizes) return std::nullopt;
  std::vector<std::int64_t> example;
  for (const Size& item : *sizes) example.push_back(is_found(item) ? 1 : item.hint());
  io::checked_byte_count(dtype, example);

  aten::Expected expected{{dtype, std::move(*sizes)}};
  std::optional<Shape> strides = shape(meta.at("strides"));
  const std::optional<Size> offset = size(meta.at("storage_offset"));
  if (strides && offset && strides->size() == example.size()) {
    expected.layout = {std::move(*strides), *offset};
  }
  return expected;
}

void Symbols::require(const Size& holds, std::string text) {
  if (holds != 1 && required_.insert(to_string(holds)).second) {
    requirements_.push_back({holds, std::move(text)});
  }
}

std::vector<std::string> symbols_in(const io::Json& size) {
  std::vector<std::string> names;
  std::string_view rest = expression_of(size);
  for (std::size_t start = 0; (start = rest.find(kSymbol)) != std::string_view::npos;) {
    rest.remove_prefix(start + kSymbol.size());
    names.emplace_back(rest.substr(0, rest.find('\'')));
  }
  return names;
}

std::optional<std::string> symbol_of(const io::Json& size) {
  return expression_of(size).starts_with(kSymbol) ? std::optional(symbols_in(size).front())
                                                  : std::nullopt;
}

}  // namespace firesteel::pt2

#include "frontends/aten/context.h"

namespace firesteel::aten {
namespace {

template <typename T>
const T& get(const Argument& argument, std::string_view wanted) {
  if (const auto* value = std::get_if<T>(&argument)) return *value;
  support(!std::holds_alternative<ComplexNumber>(argument), "a complex number for this argument");
  const bool too_late = std::holds_alternative<RunTimeNumber>(argument);
  fail(too_late ? ErrorKind::Unsupported : ErrorKind::Invalid, "expected {}, not {}", wanted,
       too_late ? "a number that is known only at run time" : to_string(argument));
}

}  // namespace

Tensors Context::apply_all(std::string_view name, List arguments) const {
  Call inner = call;
  inner.name = name;
  inner.arguments = std::move(arguments);
  inner.keywords.clear();
  inner.expected.clear();
  Tensors results;
  for (const Argument& result : record(inner)) results.push_back(to_tensor(result));
  return results;
}

const Expected* Context::expected(std::size_t result) const {
  return result < call.expected.size() && call.expected[result] ? &*call.expected[result] : nullptr;
}

bool is_none(const Argument& argument) { return std::holds_alternative<std::monostate>(argument); }

const Tensor& to_tensor(const Argument& argument) { return get<Tensor>(argument, "a tensor"); }

Term to_term(Graph& graph, const Argument& argument) {
  if (const auto* tensor = std::get_if<Tensor>(&argument)) return {tensor->value()};
  if (const auto* number = std::get_if<RunTimeNumber>(&argument)) return {number->value, true};
  if (const auto* size = std::get_if<Size>(&argument)) return {size_value(graph, *size), true};
  if (const auto* flag = std::get_if<bool>(&argument)) {
    return {constant(graph, {DType::Bool, {}}, std::int64_t{*flag}), true};
  }
  const auto real = [&](double number) { return constant(graph, {DType::Float64, {}}, number); };
  if (const auto* number = std::get_if<ComplexNumber>(&argument)) {
    const Value first = real(number->real);
    return {make_complex(first, real(number->imaginary)), true};
  }
  return {real(get<double>(argument, "a tensor or a number")), true};
}

void unpack(Context& context, const Argument& argument, Value& value) {
  value = to_term(context.graph, argument).value;
}

void unpack(Context& context, const Argument& argument, Scalar& scalar) {
  const Value number = to_term(context.graph, argument).value;
  require(number.rank() == 0, "expected a number, not {}", to_string(argument));
  scalar = {checked_cast(number, context.operand_dtype)};
}

void unpack(Context& /*context*/, const Argument& argument, Raw& raw) {
  raw = {to_tensor(argument).value()};
}

void unpack(Context& context, const Argument& argument, Term& term) {
  term = to_term(context.graph, argument);
}

void unpack(Context& /*context*/, const Argument& argument, Size& size) {
  const auto* flag = std::get_if<bool>(&argument);
  size = flag != nullptr ? Size(*flag ? 1 : 0) : get<Size>(argument, "an integer");
}

void unpack(Context& context, const Argument& argument, std::int64_t& integer) {
  const Size size = Unpacker<Size>::get(context, argument);
  support(size.is_constant(), "a symbolic integer for this argument");
  integer = size.constant();
}

void unpack(Context& context, const Argument& argument, double& real) {
  const bool whole =
      std::holds_alternative<Size>(argument) || std::holds_alternative<bool>(argument);
  real = whole ? static_cast<double>(Unpacker<std::int64_t>::get(context, argument))
               : get<double>(argument, "a number");
}

void unpack(Context& context, const Argument& argument, bool& flag) {
  flag = Unpacker<std::int64_t>::get(context, argument) != 0;
}

void unpack(Context& /*context*/, const Argument& argument, std::string& word) {
  word = get<std::string>(argument, "a string");
}

void unpack(Context& /*context*/, const Argument& argument, DType& dtype) {
  dtype = get<DType>(argument, "a dtype");
}

}  // namespace firesteel::aten

#include "frontends/pt2/numbers.h"

#include <algorithm>
#include <array>
#include <vector>

#include "frontends/pt2/arithmetic.h"
#include "support/text.h"

namespace firesteel::pt2 {
namespace {

struct NumberOperator {
  std::string_view target;
  std::string_view on_sizes;  // As `calculate` names it.
  std::string_view on_tensors;
};

constexpr auto kNumberOperators = std::to_array<NumberOperator>({
    {"_operator.add", "add", "add.Tensor"},
    {"_operator.sub", "sub", "sub.Tensor"},
    {"_operator.mul", "mul", "mul.Tensor"},
    {"_operator.truediv", "truediv", "div.Tensor"},
    {"_operator.floordiv", "floordiv", "floor_divide.default"},
    {"_operator.mod", "mod", "remainder.Tensor"},
    {"_operator.pow", "pow", "pow.Tensor_Tensor"},
    {"_operator.neg", "neg", "neg.default"},
    {"_operator.pos", "pos", "clone.default"},
    {"_operator.abs", "abs", "abs.default"},
    {"_operator.lshift", "lshift", "bitwise_left_shift.Tensor"},
    {"_operator.rshift", "rshift", "bitwise_right_shift.Tensor"},
    {"_operator.and_", "and_", "bitwise_and.Tensor"},
    {"_operator.or_", "or_", "bitwise_or.Tensor"},
    {"_operator.eq", "eq", "eq.Tensor"},
    {"_operator.ne", "ne", "ne.Tensor"},
    {"_operator.lt", "lt", "lt.Tensor"},
    {"_operator.le", "le", "le.Tensor"},
    {"_operator.gt", "gt", "gt.Tensor"},
    {"_operator.ge", "ge", "ge.Tensor"},
    {"math.trunc", "trunc", "trunc.default"},
    {"math.floor", "floor", "floor.default"},
    {"math.ceil", "ceil", "ceil.default"},
    {"torch.sym_int", "trunc", "trunc.default"},
    {"torch.sym_float", "float", "clone.default"},
    {"torch.sym_not", "not_", "logical_not.default"},
    {"torch.sym_min", "min", "minimum.default"},
    {"torch.sym_max", "max", "maximum.default"},
    {"torch.sym_ite", "ite", "where.self"},
    {"torch.sym_sqrt", "sqrt", "sqrt.default"},
    {"torch._sym_sqrt", "sqrt", "sqrt.default"},
});

const NumberOperator* find_number_operator(std::string_view target) {
  const auto* const found = std::ranges::find(kNumberOperators, target, &NumberOperator::target);
  return found == kNumberOperators.end() ? nullptr : found;
}

bool is_real(const aten::Argument& number) {
  const auto* const computed = std::get_if<aten::RunTimeNumber>(&number);
  return computed != nullptr ? is_float(computed->value.dtype())
                             : std::holds_alternative<double>(number);
}

}  // namespace

bool is_number_operator(std::string_view target) { return find_number_operator(target) != nullptr; }

std::optional<Size> calculate_on_sizes(std::string_view target, const aten::List& operands) {
  std::vector<Fraction> fractions;
  for (const aten::Argument& operand : operands) {
    if (const auto* flag = std::get_if<bool>(&operand)) fractions.push_back({*flag ? 1 : 0});
    if (const auto* size = std::get_if<Size>(&operand)) fractions.push_back({*size});
  }
  if (fractions.size() != operands.size()) return std::nullopt;
  try {
    return calculate(find_number_operator(target)->on_sizes, fractions).integer();
  } catch (const Error&) {
    return std::nullopt;
  }
}

aten::Tensor number_to_tensor(aten::Recorder& recorder, const aten::Argument& number, DType dtype) {
  if (const auto* tensor = std::get_if<aten::Tensor>(&number)) {
    return recorder.call_one(
        "aten.reshape.default",
        {recorder.call_one("aten._to_copy.default", {*tensor, dtype}), aten::List{}});
  }
  return recorder.call_one("aten.scalar_tensor.default", {number, dtype});
}

aten::Argument calculate_when_run(aten::Recorder& recorder, std::string_view target,
                                  const aten::List& operands, DType dtype) {
  const NumberOperator& entry = *find_number_operator(target);
  const bool on_reals = is_float(dtype) || std::ranges::any_of(operands, is_real);
  aten::List tensors;
  for (const aten::Argument& operand : operands) {
    const DType wide = on_reals ? DType::Float64 : DType::Int64;
    const bool is_condition = entry.on_sizes == "ite" && tensors.empty();
    tensors.emplace_back(number_to_tensor(recorder, operand, is_condition ? DType::Bool : wide));
  }
  const aten::Tensor result = recorder.call_one(text("aten.{}", entry.on_tensors), tensors);
  return recorder.call("aten.item.default", {number_to_tensor(recorder, result, dtype)}).at(0);
}

}  // namespace firesteel::pt2

#include "backends/vector_ir/fold.h"

#include <algorithm>
#include <utility>

#include "support/text.h"

namespace firesteel::vector_ir {
namespace {

std::optional<std::int64_t> compute(Opcode opcode, std::int64_t a, std::int64_t b) {
  const auto wrapping = static_cast<std::uint64_t>(a);
  // Code that would trap may sit in a branch that is never taken, so it is left as it is.
  const bool divides = b != 0 && b != -1;
  const bool shifts = b >= 0 && b < 64;
  switch (opcode) {
    case Opcode::Add: return wrapping + b;
    case Opcode::Subtract: return wrapping - b;
    case Opcode::Multiply: return wrapping * b;
    case Opcode::Divide: return divides ? std::optional(a / b) : std::nullopt;
    case Opcode::Remainder: return divides ? std::optional(a % b) : std::nullopt;
    case Opcode::Min: return std::min(a, b);
    case Opcode::Max: return std::max(a, b);
    case Opcode::And: return a & b;
    case Opcode::Or: return a | b;
    case Opcode::Xor: return a ^ b;
    case Opcode::ShiftLeft: return shifts ? wrapping << b : 0;
    case Opcode::ShiftRight: return shifts ? a >> b : 0;
    case Opcode::Equal: return a == b;
    case Opcode::NotEqual: return a != b;
    case Opcode::Less: return a < b;
    case Opcode::LessEqual: return a <= b;
    default: return std::nullopt;
  }
}

bool commutes(Opcode opcode) {
  return opcode == Opcode::Add || opcode == Opcode::Multiply ||
         (opcode >= Opcode::Min && opcode <= Opcode::Xor) || opcode == Opcode::Equal ||
         opcode == Opcode::NotEqual;
}

Register result_constant(Opcode opcode, Register operand, std::int64_t value) {
  const DType dtype = is_comparison(opcode) ? DType::Bool : operand.dtype();
  return operand.builder->constant({dtype, operand.lanes()}, value);
}

Register fold_with_constant(Opcode opcode, Register a, Register b, std::int64_t value) {
  const bool all_ones = Number(value) == firesteel::convert(std::int64_t{-1}, a.dtype());
  switch (opcode) {
    case Opcode::Add:
    case Opcode::Subtract:
    case Opcode::Xor:
    case Opcode::ShiftLeft:
    case Opcode::ShiftRight: return value == 0 ? a : Register{};
    case Opcode::Multiply:
      if (value == 0) return b;
      [[fallthrough]];
    case Opcode::Divide: return value == 1 ? a : Register{};
    case Opcode::Remainder: return value == 1 ? result_constant(opcode, a, 0) : Register{};
    case Opcode::And: std::swap(a, b); [[fallthrough]];
    case Opcode::Or:
      if (value == 0) return a;
      return all_ones ? b : Register{};
    case Opcode::Less:
      if (a.builder->at(a.id).opcode != Opcode::LaneNumbers) return {};
      return value <= 0 || value >= a.lanes() ? result_constant(opcode, a, value > 0) : Register{};
    default: return {};
  }
}

Register fold_with_itself(Opcode opcode, Register a) {
  switch (opcode) {
    case Opcode::Min:
    case Opcode::Max:
    case Opcode::And:
    case Opcode::Or: return a;
    case Opcode::Subtract:
    case Opcode::Xor:
    case Opcode::NotEqual:
    case Opcode::Less: return result_constant(opcode, a, 0);
    case Opcode::Equal:
    case Opcode::LessEqual: return result_constant(opcode, a, 1);
    default: return {};
  }
}

// Moves the constants of index arithmetic outwards: (i + 1) * 8 + j is (i * 8 + j) + 8. Unrolled
// accesses then share one base address and differ by a displacement.
Register hoist_constants(Opcode opcode, Register a, Register b) {
  const auto [left, left_constant] = split_constant(a);
  const auto [right, right_constant] = split_constant(b);
  if (!left) return {};
  const std::int64_t both = compute(opcode, left_constant, right_constant).value_or(0);
  if (opcode == Opcode::Multiply && !right && left_constant != 0) return (left * b) + both;
  if (opcode != Opcode::Add && opcode != Opcode::Subtract) return {};
  if (!right) return opcode == Opcode::Subtract || left_constant != 0 ? left + both : Register{};
  if (left_constant == 0 && right_constant == 0) return {};
  return apply(opcode, {left, right}) + both;
}

}  // namespace

Register emit(Opcode opcode, Type type, std::initializer_list<Register> operands,
              std::int64_t immediate) {
  Instruction instruction{.opcode = opcode, .type = type, .immediate = immediate};
  std::ranges::transform(operands, instruction.operands.begin(), &Register::id);
  return operands.begin()->builder->append(instruction);
}

Register conform(Builder& builder, const Operand& operand, Type type, Opcode user) {
  if (!operand.value && !type.is_address) return builder.constant(type, operand.number);
  const Type own = operand.value ? operand.value.type() : Type{};
  if (own == type) return operand.value;
  if (own != Type{type.dtype} || type.is_address) {
    fail(ErrorKind::Internal, "{} needs {} and was given {}", name_of(user), to_string(type),
         to_string(own));
  }
  return splat(operand.value, type.lanes);
}

std::optional<std::int64_t> known_integer(Register x) {
  const Instruction& instruction = x.builder->at(x.id);
  if (instruction.opcode != Opcode::Constant || is_float(instruction.type.dtype)) return {};
  return std::get<std::int64_t>(instruction.immediate);
}

SplitSum split_constant(Register x) {
  if (const std::optional<std::int64_t> whole = known_integer(x)) return {{}, *whole};
  const Instruction& sum = x.builder->at(x.id);
  if (sum.opcode == Opcode::Add) {
    if (const std::optional<std::int64_t> term = known_integer({x.builder, sum.operands[1]})) {
      return {{x.builder, sum.operands[0]}, *term};
    }
  }
  return {x, 0};
}

std::optional<std::int64_t> known_difference(Register a, Register b) {
  const SplitSum left = split_constant(a);
  const SplitSum right = split_constant(b);
  if (left.rest.id != right.rest.id) return std::nullopt;
  return compute(Opcode::Subtract, left.constant, right.constant);
}

Register fold_integers(Opcode opcode, Register a, Register b) {
  const std::optional<std::int64_t> left = known_integer(a);
  const std::optional<std::int64_t> right = known_integer(b);
  if (left && right) {
    const std::optional<std::int64_t> value = compute(opcode, *left, *right);
    return value ? result_constant(opcode, a, *value) : Register{};
  }
  if (left && commutes(opcode)) return apply(opcode, {b, a});
  Register folded;
  if (right) folded = fold_with_constant(opcode, a, b, *right);
  if (a.id == b.id) folded = fold_with_itself(opcode, a);
  if (!folded && a.type() == Type{}) folded = hoist_constants(opcode, a, b);
  return folded;
}

}  // namespace firesteel::vector_ir

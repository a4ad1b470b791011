// The free functions of builder.h: they check types, splat, and fold what is known.
#include <algorithm>

#include "backends/vector_ir/builder.h"
#include "backends/vector_ir/fold.h"
#include "support/text.h"

namespace firesteel::vector_ir {
namespace {

bool is_defined(Opcode opcode, Type type) {
  if (opcode == Opcode::Select) return true;
  if (type.is_address || is_half(type.dtype)) return false;
  if (opcode >= Opcode::Sqrt && opcode <= Opcode::Trunc) return is_float(type.dtype);
  if (opcode >= Opcode::And && opcode <= Opcode::ShiftRight) return !is_float(type.dtype);
  return true;
}

[[noreturn]] void reject(Opcode opcode, Type type) {
  fail(ErrorKind::Internal, "{} is not defined for {}", name_of(opcode), to_string(type));
}

// What `address` points to.
DType pointee(Register address, Opcode user) {
  if (!address.type().is_address) reject(user, address.type());
  return address.dtype();
}

Register as_index(Builder& builder, const Operand& operand, Opcode user) {
  if (!operand.value) return conform(builder, operand, {}, user);
  if (is_float(operand.value.dtype())) reject(user, operand.value.type());
  return conform(builder, convert(operand.value, DType::Int64), {}, user);
}

// Which lanes of a memory access happen. `mask` is missing if that is all of them, or none.
struct Guard {
  Register mask;
  bool never = false;

  bool is_uniform() const { return mask && mask.lanes() == 1; }
};

Guard guard_of(Register mask, int lanes, Opcode user) {
  if (!mask) return {};
  if (const auto holds = known_integer(mask)) return {.never = *holds == 0};
  const Instruction& made = mask.builder->at(mask.id);
  if (made.opcode == Opcode::Splat) mask.id = made.operands[0];
  return {conform(*mask.builder, mask, {DType::Bool, mask.lanes() == 1 ? 1 : lanes}, user)};
}

int lanes_of(Register optional) { return optional ? optional.lanes() : 1; }

Register vector_of_offsets(Register offsets, int lanes, Opcode user) {
  if (is_float(offsets.dtype())) reject(user, offsets.type());
  if (byte_size(offsets.dtype()) < 4) offsets = convert(offsets, DType::Int32);
  return conform(*offsets.builder, offsets, {offsets.dtype(), lanes}, user);
}

}  // namespace

Register apply(Opcode opcode, std::initializer_list<Operand> operands) {
  const std::size_t first_datum = opcode == Opcode::Select ? 1 : 0;
  Register typed;
  int lanes = 1;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Register value = operands.begin()[i].value;
    if (!typed && i >= first_datum) typed = value;
    lanes = std::max(lanes, lanes_of(value));
  }
  if (!typed) fail(ErrorKind::Internal, "{} has no register to take a type from", name_of(opcode));
  Type type = typed.type();
  if (!is_defined(opcode, type)) reject(opcode, type);
  if (!type.is_address) type.lanes = lanes;

  std::array<Register, 3> given;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Type wanted = i < first_datum ? Type{DType::Bool, type.lanes} : type;
    given.at(i) = conform(*typed.builder, operands.begin()[i], wanted, opcode);
  }
  const auto [a, b, c] = given;
  if (opcode == Opcode::Select) {
    if (const auto holds = known_integer(a)) return *holds != 0 ? b : c;
    if (b.id == c.id) return b;
  } else if (!is_float(type.dtype)) {
    if (opcode == Opcode::MultiplyAdd) return (a * b) + c;
    if (opcode == Opcode::Negate) return 0 - a;
    if (opcode == Opcode::Abs) return is_unsigned(type.dtype) ? a : max(a, 0 - a);
    if (const Register folded = fold_integers(opcode, a, b)) return folded;
  }
  if (is_comparison(opcode)) type.dtype = DType::Bool;
  return emit(opcode, type, {a, b, c});
}

Register convert(Register x, DType dtype) {
  const Type from = x.type();
  if (from.is_address) reject(Opcode::Convert, from);
  if (from.dtype == dtype) return x;
  if (const auto number = x.known()) return x.builder->constant({dtype, from.lanes}, *number);
  if (is_half(from.dtype) || is_half(dtype)) {
    const auto [narrow, wide] = std::minmax(from.dtype, dtype);
    if (narrow != DType::Float16 || wide != DType::Float32) {
      fail(ErrorKind::Internal, "no instruction converts {} to {}", name_of(from.dtype),
           name_of(dtype));
    }
  }
  if (dtype == DType::Bool) return not_equal(x, 0);
  return emit(Opcode::Convert, {dtype, from.lanes}, {x});
}

Register bitcast(Register x, DType dtype) {
  const Type from = x.type();
  if (from.is_address || byte_size(from.dtype) != byte_size(dtype)) reject(Opcode::Bitcast, from);
  if (from.dtype == dtype) return x;
  if (from.dtype == DType::Bool || dtype == DType::Bool) return convert(x, dtype);
  const Instruction& made = x.builder->at(x.id);
  if (made.opcode == Opcode::Bitcast && x.builder->at(made.operands[0]).type.lanes == from.lanes)
    return bitcast({x.builder, made.operands[0]}, dtype);
  return emit(Opcode::Bitcast, {dtype, from.lanes}, {x});
}

Register relane(Register x, DType dtype) {
  const Type from = x.type();
  const int bytes = from.lanes * byte_size(from.dtype);
  if (from.is_address || from.dtype == DType::Bool || dtype == DType::Bool ||
      bytes % byte_size(dtype) != 0) {
    reject(Opcode::Bitcast, from);
  }
  return from.dtype == dtype ? x : emit(Opcode::Bitcast, {dtype, bytes / byte_size(dtype)}, {x});
}

Register splat(Register x, int lanes) {
  const Type from = x.type();
  if (from.lanes == lanes) return x;
  if (from.lanes != 1 || from.is_address) reject(Opcode::Splat, from);
  if (const auto number = x.known()) return x.builder->constant({from.dtype, lanes}, *number);
  return emit(Opcode::Splat, {from.dtype, lanes}, {x});
}

Register extract(Register x, Operand lane) {
  if (x.lanes() == 1) return x;
  if (const auto number = x.known()) return x.builder->constant({x.dtype()}, *number);
  const Instruction& made = x.builder->at(x.id);
  if (made.opcode == Opcode::Splat) return {x.builder, made.operands[0]};
  return emit(Opcode::Extract, {x.dtype()}, {x, as_index(*x.builder, lane, Opcode::Extract)});
}

Register insert_lane(Register x, Operand lane, Register value) {
  value = conform(*x.builder, value, {x.dtype()}, Opcode::InsertLane);
  if (x.lanes() == 1) return value;
  return emit(Opcode::InsertLane, x.type(),
              {x, as_index(*x.builder, lane, Opcode::InsertLane), value});
}

Register any(Register mask) {
  if (mask.dtype() != DType::Bool) reject(Opcode::Any, mask.type());
  if (mask.lanes() == 1 || mask.known() || mask.builder->at(mask.id).opcode == Opcode::Splat) {
    return extract(mask, 0);
  }
  return emit(Opcode::Any, {DType::Bool}, {mask});
}

Register offset(Register address, Operand elements) {
  Builder& builder = *address.builder;
  const Type type = {pointee(address, Opcode::Offset), 1, true};
  auto [rest, displacement] = split_constant(as_index(builder, elements, Opcode::Offset));
  // The constant part comes last, where it is free in an addressing mode.
  if (const Instruction& made = builder.at(address.id); made.opcode == Opcode::Offset) {
    if (const auto earlier = known_integer({&builder, made.operands[1]})) {
      address.id = made.operands[0];
      displacement = static_cast<std::int64_t>(static_cast<std::uint64_t>(displacement) + *earlier);
    }
  }
  if (rest) address = emit(Opcode::Offset, type, {address, rest});
  if (displacement == 0) return address;
  return emit(Opcode::Offset, type, {address, builder.index(displacement)});
}

Register retype(Register address, DType dtype) {
  if (pointee(address, Opcode::Retype) == dtype) return address;
  return emit(Opcode::Retype, {dtype, 1, true}, {address});
}

Register load_address(Register table, int position, DType dtype) {
  pointee(table, Opcode::LoadAddress);
  return emit(Opcode::LoadAddress, {dtype, 1, true}, {table}, position);
}

void store_address(Register entry, Register address) {
  pointee(entry, Opcode::Store);
  emit(Opcode::Store, {pointee(address, Opcode::Store), 1, true}, {entry, address});
}

Register load(Register address, int lanes, Register mask) {
  const Type type = {pointee(address, Opcode::Load), lanes};
  const Guard guard = guard_of(mask, lanes, Opcode::Load);
  if (guard.never) return address.builder->constant(type, std::int64_t{0});
  if (guard.is_uniform()) {
    return load(select(guard.mask, address, address.builder->zeros(type.dtype)), lanes);
  }
  return emit(Opcode::Load, type, {address, guard.mask});
}

void store(Register address, Register value, Register mask) {
  const Type type = {pointee(address, Opcode::Store), std::max(value.lanes(), lanes_of(mask))};
  value = conform(*address.builder, value, type, Opcode::Store);
  const Guard guard = guard_of(mask, type.lanes, Opcode::Store);
  if (guard.is_uniform()) {
    address.builder->branch(guard.mask, [&] { store(address, value); });
  } else if (!guard.never) {
    emit(Opcode::Store, type, {address, value, guard.mask});
  }
}

Register gather(Register address, Register offsets, Register mask) {
  const Type type = {pointee(address, Opcode::Gather), std::max(offsets.lanes(), lanes_of(mask))};
  if (type.lanes == 1) return load(offset(address, offsets), 1, mask);
  const Guard guard = guard_of(mask, type.lanes, Opcode::Gather);
  if (guard.never) return address.builder->constant(type, std::int64_t{0});
  return emit(Opcode::Gather, type,
              {address, vector_of_offsets(offsets, type.lanes, Opcode::Gather),
               guard.mask ? splat(guard.mask, type.lanes) : Register{}});
}

void scatter(Register address, Register offsets, Register value, Register mask) {
  const Type type = {pointee(address, Opcode::Scatter),
                     std::max({offsets.lanes(), value.lanes(), lanes_of(mask)})};
  if (type.lanes == 1) {
    store(offset(address, offsets), value, mask);
    return;
  }
  const Guard guard = guard_of(mask, type.lanes, Opcode::Scatter);
  if (guard.never) return;
  emit(Opcode::Scatter, type,
       {address, vector_of_offsets(offsets, type.lanes, Opcode::Scatter),
        conform(*address.builder, value, type, Opcode::Scatter),
        guard.mask ? splat(guard.mask, type.lanes) : Register{}});
}

void prefetch(Register address, int level) {
  pointee(address, Opcode::Prefetch);
  emit(Opcode::Prefetch, {}, {address}, level);
}

void prefetch_to_write(Register address) { prefetch(address, 0); }

}  // namespace firesteel::vector_ir

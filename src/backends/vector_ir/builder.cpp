#include "backends/vector_ir/builder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/vector_ir/fold.h"
#include "support/hash.h"
#include "support/text.h"

namespace firesteel::vector_ir {
namespace {

constexpr std::array<int, 4> kNoOperands = {-1, -1, -1, -1};

std::uint64_t bits_of(const Number& number) {
  const auto* real = std::get_if<double>(&number);
  return real != nullptr ? std::bit_cast<std::uint64_t>(*real) : std::get<0>(number);
}

std::uint64_t hash_of(const Instruction& instruction) {
  const auto& [opcode, type, operands, immediate] = instruction;
  const auto pair = [](auto high, auto low) {
    return (static_cast<std::uint64_t>(high) << 32) ^ static_cast<std::uint32_t>(low);
  };
  std::uint64_t hash = mix(pair(opcode, type.dtype), bits_of(immediate));
  hash = mix(hash, pair(operands[0], operands[1]));
  return mix(hash, pair(operands[2], type.lanes));
}

bool same(const Instruction& a, const Instruction& b) {
  return a.opcode == b.opcode && a.operands == b.operands && a.type == b.type &&
         bits_of(a.immediate) == bits_of(b.immediate);
}

template <typename Item>
std::int64_t intern(std::vector<Item>& table, Item item) {
  const std::int64_t position = std::ranges::find(table, item) - table.begin();
  if (position == std::ssize(table)) table.push_back(std::move(item));
  return position;
}

void remove_unused(std::vector<Instruction>& instructions) {
  constexpr int kUnused = -1;
  std::vector<int> new_ids(instructions.size(), kUnused);
  for (int id = static_cast<int>(instructions.size()) - 1; id >= 0; --id) {
    if (has_effects(instructions[id].opcode)) new_ids[id] = 0;
    if (new_ids[id] == kUnused) continue;
    for (const int operand : instructions[id].operands) {
      if (operand >= 0) new_ids[operand] = 0;
    }
  }
  int kept = 0;
  for (int id = 0; id < std::ssize(instructions); ++id) {
    if (new_ids[id] == kUnused) continue;
    for (int& operand : instructions[id].operands) {
      if (operand >= 0) operand = new_ids[operand];
    }
    new_ids[id] = kept;
    instructions[kept++] = instructions[id];
  }
  instructions.resize(kept);
}

}  // namespace

Type Register::type() const { return builder->at(id).type; }

std::optional<Number> Register::known() const {
  const Instruction& instruction = builder->at(id);
  if (instruction.opcode != Opcode::Constant) return std::nullopt;
  return instruction.immediate;
}

Variable::Variable(Register initial)
    : slot_(initial.builder->append({Opcode::Variable, initial.type()})) {
  set(initial);
}

Register Variable::get() const { return emit(Opcode::Read, slot_.type(), {slot_}); }

void Variable::set(Operand value) const {
  emit(Opcode::Write, {}, {slot_, conform(*slot_.builder, value, slot_.type(), Opcode::Write)});
}

Register Builder::append(const Instruction& instruction) {
  const int id = static_cast<int>(function_.instructions.size());
  if (is_pure(instruction.opcode)) {
    const int bucket = static_cast<int>(hash_of(instruction) % kBuckets);
    for (int entry = newest_in_bucket_[bucket]; entry >= 0; entry = in_scope_[entry].previous) {
      if (same(at(in_scope_[entry].id), instruction)) return {this, in_scope_[entry].id};
    }
    in_scope_.push_back({id, bucket, newest_in_bucket_[bucket]});
    newest_in_bucket_[bucket] = static_cast<int>(in_scope_.size()) - 1;
  }
  function_.instructions.push_back(instruction);
  return {this, id};
}

void Builder::scoped(const Body& body) {
  const std::size_t outer = in_scope_.size();
  body();
  for (; in_scope_.size() > outer; in_scope_.pop_back()) {
    newest_in_bucket_[in_scope_.back().bucket] = in_scope_.back().previous;
  }
}

Register Builder::argument(int position, Type type) {
  return append({Opcode::Argument, type, kNoOperands, std::int64_t{position}});
}

Register Builder::constant(Type type, Number number) {
  return append({Opcode::Constant, type, kNoOperands, firesteel::convert(number, type.dtype)});
}

Register Builder::lane_numbers(Type type) {
  return type.lanes == 1 ? constant(type, std::int64_t{0}) : append({Opcode::LaneNumbers, type});
}

Register Builder::zeros(DType dtype) { return append({Opcode::Zeros, {dtype, 1, true}}); }

Register Builder::call(std::string_view callee, Type result, std::span<const Register> arguments) {
  if (library_) return library_(callee, arguments);
  Instruction instruction{Opcode::Call, result, kNoOperands,
                          intern(function_.callees, std::string(callee))};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (i >= instruction.operands.size() || arguments[i].lanes() != 1) {
      fail(ErrorKind::Internal, "{} can be called on at most four one-lane arguments", callee);
    }
    instruction.operands[i] = arguments[i].id;
  }
  return append(instruction);
}

Register Builder::intrinsic(std::string_view name, Type result,
                            std::span<const Register> operands) {
  Instruction instruction{Opcode::Intrinsic, result, kNoOperands,
                          intern(function_.callees, std::string(name))};
  for (std::size_t i = 0; i < operands.size(); ++i) instruction.operands.at(i) = operands[i].id;
  return append(instruction);
}

Register Builder::assembly(std::string_view text, Type result, std::span<const Register> operands,
                           bool has_effects) {
  Instruction instruction{has_effects ? Opcode::Call : Opcode::Intrinsic, result, kNoOperands,
                          intern(function_.callees, std::string(kAssemblyPrefix).append(text))};
  for (std::size_t i = 0; i < operands.size(); ++i) instruction.operands.at(i) = operands[i].id;
  return append(instruction);
}

void Builder::loop(Operand begin, Operand end, Operand step,
                   const std::function<void(Register)>& body) {
  const Type type{end.value && end.value.dtype() == DType::Int32 ? DType::Int32 : DType::Int64};
  const Register first = conform(*this, begin, type, Opcode::For);
  const Register limit = conform(*this, end, type, Opcode::For);
  const Register stride = conform(*this, step, type, Opcode::For);
  if (const std::optional<std::int64_t> span = known_difference(limit, first)) {
    if (*span <= 0) return;
    if (*span <= known_integer(stride).value_or(1)) {
      body(first);
      return;
    }
  }
  const Register counter = emit(Opcode::For, type, {first, limit, stride});
  scoped([&] { body(counter); });
  append({Opcode::End});
}

void Builder::branch(Register condition, const Body& then, const Body& otherwise) {
  condition = conform(*this, condition, {DType::Bool}, Opcode::If);
  if (const std::optional<std::int64_t> holds = known_integer(condition)) {
    if (const Body& taken = *holds != 0 ? then : otherwise) taken();
    return;
  }
  emit(Opcode::If, {}, {condition});
  if (then) scoped(then);
  if (otherwise) {
    append({Opcode::Else});
    scoped(otherwise);
  }
  append({Opcode::End});
}

Register Builder::shuffle(Register a, Register b, std::vector<int> picks) {
  const Type type = {a.dtype(), std::max(a.lanes(), b.lanes())};
  a = conform(*this, a, type, Opcode::Shuffle);
  b = conform(*this, b, type, Opcode::Shuffle);
  const int count = static_cast<int>(picks.size());
  if (count == 0 || std::ranges::min(picks) < 0 || std::ranges::max(picks) >= 2 * type.lanes) {
    fail(ErrorKind::Internal, "a shuffle of two {} picks a missing lane", to_string(type));
  }
  if (count == 1) return extract(picks[0] < type.lanes ? a : b, picks[0] % type.lanes);
  return emit(Opcode::Shuffle, {type.dtype, count}, {a, b},
              intern(function_.shuffles, std::move(picks)));
}

Function Builder::finish(std::string name) && {
  function_.name = std::move(name);
  remove_unused(function_.instructions);
  return std::move(function_);
}

}  // namespace firesteel::vector_ir

#include "runtime/c_api/package.h"

#include <cstring>
#include <memory>
#include <tuple>
#include <type_traits>

namespace firesteel::runtime {
namespace {

// The members of each structure. A binding names them all, so adding one fails to compile here.

auto members(Package& whole) {
  auto& [signature, variants, single_threaded, quantization] = whole;
  return std::tie(signature, variants, single_threaded, quantization);
}
auto members(Quantization& whole) {
  auto& [scheme, rounded_count, replaced] = whole;
  return std::tie(scheme, rounded_count, replaced);
}
auto members(Variant& whole) {
  auto& [cpu, code, rounding, checks] = whole;
  return std::tie(cpu, code, rounding, checks);
}
auto members(Code& whole) {
  auto& [main, prepare, prepared] = whole;
  return std::tie(main, prepare, prepared);
}
auto members(Check& whole) {
  auto& [left, right, depth, groups, left_zero, right_bound, code] = whole;
  return std::tie(left, right, depth, groups, left_zero, right_bound, code);
}
auto members(PreparedValue& whole) {
  auto& [bytes, sources, recipe] = whole;
  return std::tie(bytes);  // A library shares no value with another.
}
auto members(Signature& whole) {
  auto& [formulas, symbols, conditions, weights, inputs, outputs, has_seed] = whole;
  return std::tie(formulas, symbols, conditions, weights, inputs, outputs, has_seed);
}
auto members(Symbol& whole) {
  auto& [input, axis, scale, offset, minimum, maximum, example] = whole;
  return std::tie(input, axis, scale, offset, minimum, maximum, example);
}
auto members(Condition& whole) {
  auto& [formula, text] = whole;
  return std::tie(formula, text);
}
auto members(Weight& whole) {
  auto& [name, dtype, shape, is_written] = whole;
  return std::tie(name, dtype, shape, is_written);
}
auto members(Port& whole) {
  auto& [name, dtype, shape, is_written, strides] = whole;
  return std::tie(name, dtype, shape, is_written, strides);
}
auto members(Dimension& whole) {
  auto& [formula, text, minimum, maximum] = whole;
  return std::tie(formula, text, minimum, maximum);
}
auto members(runtime::Formulas& whole) {
  auto& [parameter_count, list] = whole;
  return std::tie(parameter_count, list);
}
auto members(runtime::Formula& whole) {
  auto& [kind, left, right] = whole;
  return std::tie(kind, left, right);
}
auto members(runtime::Plan& whole) {
  auto& [argument_count, formulas, steps, arena_bytes, scratch_bytes, literals, code, device_steps,
         delegate] = whole;
  return std::tie(argument_count, formulas, steps, arena_bytes, scratch_bytes, literals);
}
auto members(runtime::Step& whole) {
  auto& [name, function, buffers, tasks, work, faults] = whole;
  return std::tie(name, buffers, tasks, work, faults);
}
auto members(runtime::Place& whole) {
  auto& [kind, index, shift] = whole;
  return std::tie(kind, index, shift);
}
auto members(runtime::Fault& whole) {
  auto& [kind, message] = whole;
  return std::tie(kind, message);
}

using Literal = std::vector<std::byte>;

// Writes or reads a value, as `move_bytes` does.
template <typename Value, typename MoveBytes>
void transfer(Value& value, const MoveBytes& move_bytes) {
  if constexpr (std::is_arithmetic_v<Value> || std::is_enum_v<Value>) {
    move_bytes(&value, sizeof value);
  } else if constexpr (std::is_same_v<Value, std::shared_ptr<const Literal>>) {
    Literal contents = value ? *value : Literal{};
    transfer(contents, move_bytes);
    value = std::make_shared<const Literal>(std::move(contents));
  } else if constexpr (requires { value.resize(0); }) {
    std::uint64_t count = value.size();
    transfer(count, move_bytes);
    value.resize(count);
    for (auto& item : value) transfer(item, move_bytes);
  } else {
    std::apply([&](auto&... member) { (transfer(member, move_bytes), ...); }, members(value));
  }
}

}  // namespace

std::string encode(const Package& package) {
  std::string bytes;
  Package copy = package;
  transfer(copy, [&](const void* source, std::size_t count) {
    bytes.append(static_cast<const char*>(source), count);
  });
  return bytes;
}

Package decode(std::string_view bytes) {
  Package package;
  transfer(package, [&](void* destination, std::size_t count) {
    if (count > bytes.size()) throw Error(ErrorKind::Internal, "the library is corrupt");
    std::memcpy(destination, bytes.data(), count);
    bytes.remove_prefix(count);
  });
  return package;
}

}  // namespace firesteel::runtime

// Plans, and what holds them, as bytes. Only the build that wrote them can read them.
#pragma once

#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "runtime/plan/program.h"

namespace firesteel::runtime {

// The members of each structure. A binding names them all, so adding one fails to compile here.
// For further structures, derive from this.
struct PlanMembers {
  static auto of(Formulas& whole) {
    auto& [parameter_count, list, found_count] = whole;
    return std::tie(parameter_count, list, found_count);
  }
  static auto of(Formula& whole) {
    auto& [kind, left, right] = whole;
    return std::tie(kind, left, right);
  }
  static auto of(Plan& whole) {
    auto& [argument_count, formulas, steps, controls, blocks, arena_bytes, scratch_bytes, literals,
           code, device_steps, delegate] = whole;
    return std::tie(argument_count, formulas, steps, controls, blocks, arena_bytes, scratch_bytes,
                    literals, device_steps);
  }
  static auto of(DeviceStep& whole) {
    auto& [grids, routine, routine_arguments] = whole;
    return std::tie(grids, routine, routine_arguments);
  }
  static auto of(DeviceStep::Grid& whole) {
    auto& [symbol, blocks, threads, shared_bytes] = whole;
    return std::tie(symbol, blocks, threads, shared_bytes);
  }
  static auto of(Step& whole) {
    auto& [name, function, buffers, tasks, work, faults, scratch_bytes, control, strand, link] =
        whole;
    return std::tie(name, buffers, tasks, work, faults, scratch_bytes, control, strand, link);
  }
  static auto of(Block& whole) {
    auto& [bytes, last_step, argument] = whole;
    return std::tie(bytes, last_step, argument);
  }
  static auto of(Control& whole) {
    auto& [action, source, target, count, found, callee, requirements] = whole;
    return std::tie(action, source, target, count, found, callee, requirements);
  }
  static auto of(Control::Found& whole) {
    auto& [parameter, minimum, maximum] = whole;
    return std::tie(parameter, minimum, maximum);
  }
  static auto of(Control::Requirement& whole) {
    auto& [formula, message] = whole;
    return std::tie(formula, message);
  }
  static auto of(Control::Tensor& whole) {
    auto& [dtype, shape] = whole;
    return std::tie(dtype, shape);
  }
  static auto of(Control::Callee& whole) {
    auto& [name, settings, arguments, tensors, operand_count] = whole;
    return std::tie(name, settings, arguments, tensors, operand_count);
  }
  static auto of(Place& whole) {
    auto& [kind, index, shift] = whole;
    return std::tie(kind, index, shift);
  }
  static auto of(Fault& whole) {
    auto& [kind, message] = whole;
    return std::tie(kind, message);
  }
};

// Writes or reads a value, as `move_bytes` does.
template <typename Members, typename Value, typename MoveBytes>
void transfer(Value& value, const MoveBytes& move_bytes) {
  using Literal = std::vector<std::byte>;
  if constexpr (std::is_arithmetic_v<Value> || std::is_enum_v<Value>) {
    move_bytes(&value, sizeof value);
  } else if constexpr (std::is_same_v<Value, std::shared_ptr<const Literal>>) {
    Literal contents = value ? *value : Literal{};
    transfer<Members>(contents, move_bytes);
    value = std::make_shared<const Literal>(std::move(contents));
  } else if constexpr (requires { value.resize(0); }) {
    std::uint64_t count = value.size();
    transfer<Members>(count, move_bytes);
    value.resize(count);
    if constexpr (sizeof(typename Value::value_type) == 1) {
      if (count > 0) move_bytes(value.data(), count);
    } else {
      for (auto& item : value) transfer<Members>(item, move_bytes);
    }
  } else {
    std::apply([&](auto&... member) { (transfer<Members>(member, move_bytes), ...); },
               Members::of(value));
  }
}

template <typename Members, typename Value>
std::string to_bytes(Value value) {
  std::string bytes;
  transfer<Members>(value, [&](const void* source, std::size_t count) {
    bytes.append(static_cast<const char*>(source), count);
  });
  return bytes;
}

// `what` names the bytes for an error.
template <typename Members, typename Value>
Value from_bytes(std::string_view bytes, const char* what) {
  Value value;
  transfer<Members>(value, [&](void* destination, std::size_t count) {
    if (count > bytes.size()) throw Error(ErrorKind::Internal, std::string(what) + " is corrupt");
    std::memcpy(destination, bytes.data(), count);
    bytes.remove_prefix(count);
  });
  return value;
}

}  // namespace firesteel::runtime

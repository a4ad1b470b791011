// How generated code calls a routine: a kernel that is written in C++, in src/routines.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace firesteel {

// Generated code fills it in word by word, in this order.
struct RoutineCall {
  void* const* tensors;  // The operands and then the results, each in row-major order.
  const std::int64_t* arguments;
  std::int64_t first_task;
  std::int64_t task_limit;
  std::byte* scratch;  // This thread's own, aligned for any vector.

  template <typename Element>
  Element* tensor(int position) const {
    return static_cast<Element*>(tensors[position]);
  }
  // An argument that `real_argument` made.
  double real(int position) const { return std::bit_cast<double>(arguments[position]); }
};

inline std::int64_t real_argument(double number) { return std::bit_cast<std::int64_t>(number); }

// Gives 0, or the position of one of the call's faults plus one, or kOutOfMemory.
using RoutineFunction = std::int32_t (*)(const RoutineCall* call) noexcept;
constexpr std::int32_t kOutOfMemory = -1;

// The symbol of a routine is this and its name.
constexpr const char* kRoutinePrefix = "firesteel_routine_";

}  // namespace firesteel

// Vector code: the last form before LLVM. A function is a flat list of instructions in SSA form,
// with structured loops and branches. Every choice of schedule has been made.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/dtype.h"
#include "support/number.h"

namespace firesteel::vector_ir {

struct Type {
  DType dtype = DType::Int64;  // For an address, what it points to.
  int lanes = 1;
  bool is_address = false;

  bool operator==(const Type&) const = default;
};

// backends/vector_ir/builder.h says what each one does. They are grouped by effect, and the order
// matters.
// clang-format off
#define FIRESTEEL_OPCODES(X)                                                                \
  /* Pure. */                                                                               \
  X(Argument) X(Constant) X(LaneNumbers) X(Splat) X(Shuffle) X(Extract) X(InsertLane)       \
  X(Negate) X(Abs) X(Sqrt) X(Floor) X(Ceil) X(Round) X(Trunc) X(Convert) X(Bitcast)         \
  X(Add) X(Subtract) X(Multiply) X(Divide) X(Remainder) X(Min) X(Max)                       \
  X(And) X(Or) X(Xor) X(ShiftLeft) X(ShiftRight) X(Equal) X(NotEqual) X(Less) X(LessEqual)  \
  X(MultiplyAdd) X(Select) X(Any) X(Offset) X(Retype) X(Zeros) X(LoadAddress)               \
  X(Intrinsic)                                                                              \
  /* Depend on state, but change none. */                                                   \
  X(Load) X(Gather) X(Variable) X(Read)                                                     \
  /* Have effects. */                                                                       \
  X(Store) X(Scatter) X(Prefetch) X(Write) X(Call) X(For) X(If) X(Else) X(End)
// clang-format on

enum class Opcode : std::uint8_t {
#define FIRESTEEL_ENUMERATOR(name) name,
  FIRESTEEL_OPCODES(FIRESTEEL_ENUMERATOR)
#undef FIRESTEEL_ENUMERATOR
};

constexpr bool is_pure(Opcode opcode) { return opcode < Opcode::Load; }
constexpr bool has_effects(Opcode opcode) { return opcode >= Opcode::Store; }
constexpr bool is_comparison(Opcode opcode) {
  return opcode >= Opcode::Equal && opcode <= Opcode::LessEqual;
}
std::string_view name_of(Opcode opcode);

struct Instruction {
  Opcode opcode;
  Type type;
  std::array<int, 4> operands = {-1, -1, -1, -1};  // Positions of earlier instructions.
  Number immediate;  // A constant, or an index: of an argument, a shuffle or a name.
};

// A kernel has the signature of runtime::KernelFunction. A subroutine takes four addresses, and
// kernels call it by name.
struct Function {
  std::string name;
  std::vector<Instruction> instructions;
  std::vector<std::vector<int>> shuffles;
  std::vector<std::string> callees;  // And intrinsics.
  bool is_subroutine = false;
  bool is_cold = false;  // Optimising it would take longer than it will ever run.
};

std::string to_string(Type type);
std::string to_string(const Function& function);

// Bytes that are equal exactly if two functions are, names aside. Far quicker than to_string.
std::string fingerprint(const Function& function);

}  // namespace firesteel::vector_ir

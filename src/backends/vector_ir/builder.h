// Writes vector code with ordinary C++ operators.
//
// The operands of one instruction share a dtype. A one-lane operand is splatted to the width of the
// others, and a plain number takes their type. Pure instructions that are already in scope are
// reused.
#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/vector_ir/function.h"

namespace firesteel::vector_ir {

class Builder;

// The result of an instruction.
struct Register {
  Builder* builder = nullptr;
  int id = -1;

  explicit operator bool() const { return builder != nullptr; }
  Type type() const;
  DType dtype() const { return type().dtype; }
  int lanes() const { return type().lanes; }
  // The value of every lane, if it is a constant.
  std::optional<Number> known() const;
};

// A register or a plain number.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Register value) : value(value) {}
  Operand(Number number) : number(number) {}
  Operand(double number) : number(number) {}
  template <std::integral Integer>
  Operand(Integer number) : number(static_cast<std::int64_t>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  Register value;
  Number number;
};

// A value that loops and branches can change.
class Variable {
 public:
  explicit Variable(Register initial);
  Register get() const;
  void set(Operand value) const;

 private:
  Register slot_;
};

class Builder {
 public:
  using Body = std::function<void()>;

  Register argument(int position, Type type);
  Register constant(Type type, Number number);
  Register index(std::int64_t number) { return constant({}, number); }
  // 0, 1, ..., lanes - 1
  Register lane_numbers(Type type);
  // The address of kZeroBytes read-only zeros, to load from where a real address would be invalid.
  Register zeros(DType dtype);
  static constexpr std::int64_t kZeroBytes = 16384;

  // Calls a subroutine, or a function of the C library or of runtime/plan/support.h, on up to four
  // one-lane arguments. The call is made even if its result is not used.
  Register call(std::string_view callee, Type result, std::span<const Register> arguments);
  // One of the machine's instructions, by LLVM's name for it. It must have no effects.
  Register intrinsic(std::string_view name, Type result, std::span<const Register> operands);
  // A device's instructions as text. $0, $1, ... are the lanes of the result, which may have none,
  // and then those of the operands.
  Register assembly(std::string_view text, Type result, std::span<const Register> operands,
                    bool has_effects);
  static constexpr std::string_view kAssemblyPrefix = "asm ";
  // From now on `call` has this write the callee in place, as a device has no C library.
  using Library = std::function<Register(std::string_view callee, std::span<const Register>)>;
  void inline_calls(Library library) { library_ = std::move(library); }

  // for (i = begin; i < end; i += step) body(i), with a positive step. It counts in int32 if `end`
  // is one, and else in int64.
  void loop(Operand begin, Operand end, Operand step, const std::function<void(Register)>& body);
  // `condition` is one bool.
  void branch(Register condition, const Body& then, const Body& otherwise = nullptr);

  // Lane i of the result is lane picks[i] of a and b laid end to end.
  Register shuffle(Register a, Register b, std::vector<int> picks);

  Register append(const Instruction& instruction);
  const Instruction& at(int id) const { return function_.instructions[id]; }
  // Drops the instructions that nothing needs.
  Function finish(std::string name) &&;

 private:
  void scoped(const Body& body);

  Function function_;
  Library library_;

  // The pure instructions in scope: a hash table whose chains unwind like a stack.
  struct Entry {
    int id;
    int bucket;
    int previous;  // Position in `in_scope_`, or -1.
  };
  static constexpr int kBuckets = 4096;
  std::vector<int> newest_in_bucket_ = std::vector<int>(kBuckets, -1);
  std::vector<Entry> in_scope_;
};

Register apply(Opcode opcode, std::initializer_list<Operand> operands);

inline Register operator-(Register x) { return apply(Opcode::Negate, {x}); }
inline Register abs(Register x) { return apply(Opcode::Abs, {x}); }
inline Register sqrt(Register x) { return apply(Opcode::Sqrt, {x}); }
inline Register floor(Register x) { return apply(Opcode::Floor, {x}); }
inline Register ceil(Register x) { return apply(Opcode::Ceil, {x}); }
// Ties go to the even neighbour.
inline Register round(Register x) { return apply(Opcode::Round, {x}); }
inline Register trunc(Register x) { return apply(Opcode::Trunc, {x}); }

inline Register operator+(Operand a, Operand b) { return apply(Opcode::Add, {a, b}); }
inline Register operator-(Operand a, Operand b) { return apply(Opcode::Subtract, {a, b}); }
inline Register operator*(Operand a, Operand b) { return apply(Opcode::Multiply, {a, b}); }
// As in C. An integer divisor must not be zero, nor -1 with the lowest dividend.
inline Register operator/(Operand a, Operand b) { return apply(Opcode::Divide, {a, b}); }
inline Register operator%(Operand a, Operand b) { return apply(Opcode::Remainder, {a, b}); }
// a < b ? a : b and a > b ? a : b. Both give b if either is NaN, and are one instruction on x86.
inline Register min(Operand a, Operand b) { return apply(Opcode::Min, {a, b}); }
inline Register max(Operand a, Operand b) { return apply(Opcode::Max, {a, b}); }
// On integers and bools.
inline Register operator&(Operand a, Operand b) { return apply(Opcode::And, {a, b}); }
inline Register operator|(Operand a, Operand b) { return apply(Opcode::Or, {a, b}); }
inline Register operator^(Operand a, Operand b) { return apply(Opcode::Xor, {a, b}); }
inline Register operator~(Register x) { return x ^ -1; }
// The count must be below the width. Signed values keep their sign.
inline Register operator<<(Register a, Operand b) { return apply(Opcode::ShiftLeft, {a, b}); }
inline Register operator>>(Register a, Operand b) { return apply(Opcode::ShiftRight, {a, b}); }
// With a NaN, only not_equal is true.
inline Register equal(Operand a, Operand b) { return apply(Opcode::Equal, {a, b}); }
inline Register not_equal(Operand a, Operand b) { return apply(Opcode::NotEqual, {a, b}); }
inline Register operator<(Operand a, Operand b) { return apply(Opcode::Less, {a, b}); }
inline Register operator<=(Operand a, Operand b) { return apply(Opcode::LessEqual, {a, b}); }
inline Register operator>(Operand a, Operand b) { return b < a; }
inline Register operator>=(Operand a, Operand b) { return b <= a; }
// a * b + c, rounded once if the target has FMA and twice if not.
inline Register multiply_add(Operand a, Operand b, Operand c) {
  return apply(Opcode::MultiplyAdd, {a, b, c});
}
// Also chooses between addresses. One of a and b must be a register.
inline Register select(Register condition, Operand a, Operand b) {
  return apply(Opcode::Select, {condition, a, b});
}

// C's conversion between numbers; to bool it is x != 0. A float that the integer cannot hold gives
// some value. Float16 goes only to and from Float32, on targets that can; BFloat16 not at all.
Register convert(Register x, DType dtype);
Register bitcast(Register x, DType dtype);
// The same bytes as more or fewer lanes of another dtype.
Register relane(Register x, DType dtype);
Register splat(Register x, int lanes);
Register extract(Register x, Operand lane);
Register insert_lane(Register x, Operand lane, Register value);
// Whether any lane of a bool is set.
Register any(Register mask);

// Memory. Offsets count elements. A mask is optional; lanes that it leaves out are not touched, and
// read as zero.
Register offset(Register address, Operand elements);
Register retype(Register address, DType dtype);
// The `position`th address in a table of addresses, which must not change while the function runs.
Register load_address(Register table, int position, DType dtype);
// Fills an entry of such a table for a subroutine. `entry` points to an int64.
void store_address(Register entry, Register address);
Register load(Register address, int lanes = 1, Register mask = {});
void store(Register address, Register value, Register mask = {});
Register gather(Register address, Register offsets, Register mask = {});
// Of lanes with equal offsets, the last wins.
void scatter(Register address, Register offsets, Register value, Register mask = {});
// Into the cache of this level (1 or 2). Any address is allowed.
void prefetch(Register address, int level);
// Into the first-level cache, and out of those of other cores.
void prefetch_to_write(Register address);

}  // namespace firesteel::vector_ir

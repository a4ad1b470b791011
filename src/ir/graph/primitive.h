// The primitives that every operator is lowered to. Each fact about one stands in this table.
#pragma once

#include <cstdint>
#include <string_view>

#include "support/dtype.h"
#include "support/number.h"

namespace firesteel {

// Which dtypes a primitive computes on. Only Any admits the 16-bit floats.
enum class Domain : std::uint8_t { Any, Arithmetic, Numeric, Float, Integer, Bits };

enum class Family : std::uint8_t {
  Source,       // No operands.
  Elementwise,  // Operands and result share one shape.
  View,         // One operand, read at another index.
  Other,
};

// X(enumerator, name, family, arity (-1: any), domain, rough cost in vector instructions,
//   kind of attributes). The meanings are in ir/graph/ops.h, and the kinds in attributes.h.
#define FIRESTEEL_PRIMITIVES(X)                                              \
  X(Input, "input", Source, 0, Any, 0, Input)                                \
  X(Constant, "constant", Source, 0, Any, 0, Constant)                       \
  X(Literal, "literal", Source, 0, Any, 0, Literal)                          \
  X(Iota, "iota", Source, 0, Integer, 0, No)                                 \
  X(SizeValue, "size_value", Source, 0, Integer, 0, SizeValue)               \
  X(Cast, "cast", Elementwise, 1, Any, 1, No)                                \
  X(Bitcast, "bitcast", Elementwise, 1, Any, 0, No)                          \
  X(Materialize, "materialize", Elementwise, 1, Any, 1, No)                  \
  X(Negate, "negate", Elementwise, 1, Numeric, 1, No)                        \
  X(Abs, "abs", Elementwise, 1, Numeric, 1, No)                              \
  X(Not, "not", Elementwise, 1, Bits, 1, No)                                 \
  X(Floor, "floor", Elementwise, 1, Float, 1, No)                            \
  X(Ceil, "ceil", Elementwise, 1, Float, 1, No)                              \
  X(Round, "round", Elementwise, 1, Float, 1, No)                            \
  X(Trunc, "trunc", Elementwise, 1, Float, 1, No)                            \
  X(Sqrt, "sqrt", Elementwise, 1, Float, 10, No)                             \
  X(Exp, "exp", Elementwise, 1, Float, 15, No)                               \
  X(Expm1, "expm1", Elementwise, 1, Float, 20, No)                           \
  X(Log, "log", Elementwise, 1, Float, 25, No)                               \
  X(Log1p, "log1p", Elementwise, 1, Float, 30, No)                           \
  X(Sin, "sin", Elementwise, 1, Float, 30, No)                               \
  X(Cos, "cos", Elementwise, 1, Float, 30, No)                               \
  X(Atan, "atan", Elementwise, 1, Float, 25, No)                             \
  X(Tanh, "tanh", Elementwise, 1, Float, 25, No)                             \
  X(Erf, "erf", Elementwise, 1, Float, 25, No)                               \
  X(Erfc, "erfc", Elementwise, 1, Float, 40, No)                             \
  X(RealPart, "real_part", Elementwise, 1, Any, 0, No)                       \
  X(ImaginaryPart, "imaginary_part", Elementwise, 1, Any, 0, No)             \
  X(Complex, "complex", Elementwise, 2, Float, 0, No)                        \
  X(Add, "add", Elementwise, 2, Numeric, 1, No)                              \
  X(Subtract, "subtract", Elementwise, 2, Numeric, 1, No)                    \
  X(Multiply, "multiply", Elementwise, 2, Numeric, 1, No)                    \
  X(Divide, "divide", Elementwise, 2, Numeric, 6, No)                        \
  X(Remainder, "remainder", Elementwise, 2, Numeric, 40, No)                 \
  X(Power, "power", Elementwise, 2, Float, 80, No)                           \
  X(Maximum, "maximum", Elementwise, 2, Arithmetic, 1, No)                   \
  X(Minimum, "minimum", Elementwise, 2, Arithmetic, 1, No)                   \
  X(And, "and", Elementwise, 2, Bits, 1, No)                                 \
  X(Or, "or", Elementwise, 2, Bits, 1, No)                                   \
  X(Xor, "xor", Elementwise, 2, Bits, 1, No)                                 \
  X(ShiftLeft, "shift_left", Elementwise, 2, Integer, 1, No)                 \
  X(ShiftRight, "shift_right", Elementwise, 2, Integer, 1, No)               \
  X(Equal, "equal", Elementwise, 2, Arithmetic, 1, No)                       \
  X(NotEqual, "not_equal", Elementwise, 2, Arithmetic, 1, No)                \
  X(Less, "less", Elementwise, 2, Arithmetic, 1, No)                         \
  X(LessEqual, "less_equal", Elementwise, 2, Arithmetic, 1, No)              \
  X(MultiplyAdd, "multiply_add", Elementwise, 3, Numeric, 1, No)             \
  X(Select, "select", Elementwise, 3, Any, 1, No)                            \
  X(Check, "check", Elementwise, 2, Any, 2, Check)                           \
  X(Detach, "detach", Elementwise, 1, Any, 0, No)                            \
  X(WithSlopes, "with_slopes", Elementwise, -1, Any, 0, No)                  \
  X(Reshape, "reshape", View, 1, Any, 0, No)                                 \
  X(Permute, "permute", View, 1, Any, 0, Permute)                            \
  X(Broadcast, "broadcast", View, 1, Any, 0, No)                             \
  X(Slice, "slice", View, 1, Any, 0, Region)                                 \
  X(Window, "window", View, 1, Any, 0, Window)                               \
  X(Result, "result", Other, 1, Any, 0, Result)                              \
  X(Insert, "insert", Other, 2, Any, 2, Region)                              \
  X(Concatenate, "concatenate", Other, -1, Any, 2, Axis)                     \
  X(Gather, "gather", Other, -1, Any, 8, No)                                 \
  X(Scatter, "scatter", Other, -1, Any, 0, Scatter)                          \
  X(Reduce, "reduce", Other, 1, Arithmetic, 0, Reduce)                       \
  X(EstimatedSum, "estimated_sum", Other, 2, Float, 0, No)                   \
  X(Scan, "scan", Other, 1, Arithmetic, 0, Scan)                             \
  X(ArgSort, "argsort", Other, 1, Arithmetic, 0, Sort)                       \
  X(MatMul, "matmul", Other, -1, Numeric, 0, MatMul)                         \
  X(Convolution, "convolution", Other, -1, Numeric, 0, Convolution)          \
  X(Attention, "attention", Other, -1, Float, 0, Attention)                  \
  X(AttentionGradient, "attention_gradient", Other, -1, Float, 0, Attention) \
  X(Softmax, "softmax", Other, 1, Float, 0, Axis)                            \
  X(LogSoftmax, "log_softmax", Other, 1, Float, 0, Axis)                     \
  X(Normalize, "normalize", Other, 2, Float, 0, Normalize)                   \
  X(Routine, "routine", Other, -1, Any, 0, Routine)                          \
  X(FindSizes, "find_sizes", Other, 1, Integer, 0, FindSizes)                \
  X(Branch, "branch", Other, -1, Any, 0, Branch)                             \
  X(Loop, "loop", Other, -1, Any, 0, Loop)                                   \
  X(CallOut, "call_out", Other, -1, Any, 0, CallOut)

enum class Primitive : std::uint8_t {
#define FIRESTEEL_ENUMERATOR(enumerator, ...) enumerator,
  FIRESTEEL_PRIMITIVES(FIRESTEEL_ENUMERATOR)
#undef FIRESTEEL_ENUMERATOR
};

struct PrimitiveFacts {
  std::string_view name;
  Family family;
  int arity;
  Domain domain;
  int cost;
};

const PrimitiveFacts& facts(Primitive primitive);
bool admits(Domain domain, DType dtype);

constexpr bool is_comparison(Primitive primitive) {
  return primitive >= Primitive::Equal && primitive <= Primitive::LessEqual;
}

// Whether the plan itself carries it out, between kernels.
constexpr bool is_control(Primitive primitive) { return primitive >= Primitive::FindSizes; }

// Whether the primitive is its first operand, and only says something about gradients.
constexpr bool is_gradient_mark(Primitive primitive) {
  return primitive == Primitive::Detach || primitive == Primitive::WithSlopes;
}

// The value that `combiner` (Add, Multiply, Maximum or Minimum) leaves unchanged.
Number identity_of(Primitive combiner, DType dtype);

}  // namespace firesteel

// The types of the parameters of Tensor's methods. Callers rarely name them, and
// firesteel/operators.h gives them names in namespace firesteel.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <type_traits>
#include <vector>

#include "firesteel/export.h"

namespace firesteel {

class Tensor;

namespace tensor_api {

struct Access;

// Each of these types converts from what a caller would write.
// NOLINTBEGIN(google-explicit-constructor)

// As a parameter that defaults to {}, the caller's line. Errors name it.
struct Here {
  struct Caller {};
  Here(Caller /*unused*/ = {}, const char* file_name = __builtin_FILE(),
       int line_number = __builtin_LINE())
      : file(file_name), line(line_number) {}

  const char* file;
  int line;
};

template <typename T>
constexpr bool kIsInteger = std::is_integral_v<T> && !std::is_same_v<T, bool>;

// An integer that compiled code may hold as a symbol, such as a size. It acts as an int64_t. With
// `fullgraph`, a conversion ties the code to the value, and a comparison ties it to the outcome.
class FIRESTEEL_EXPORT SymInt {
 public:
  enum class Operation : std::uint8_t { Add, Subtract, Multiply, Divide, Remainder };

  SymInt() = default;
  template <typename Integer, std::enable_if_t<kIsInteger<Integer>, int> = 0>
  SymInt(Integer value) : value_(static_cast<std::int64_t>(value)) {}
  operator std::int64_t() const { return formula_ ? fix() : value_; }

  SymInt& operator+=(const SymInt& other) { return *this = combine(Operation::Add, other); }
  SymInt& operator-=(const SymInt& other) { return *this = combine(Operation::Subtract, other); }
  SymInt& operator*=(const SymInt& other) { return *this = combine(Operation::Multiply, other); }
  SymInt& operator/=(const SymInt& other) { return *this = combine(Operation::Divide, other); }
  SymInt& operator++() { return *this += 1; }
  SymInt& operator--() { return *this -= 1; }
  SymInt operator-() const { return combine(Operation::Multiply, -1); }

  // Division and the remainder are those of C++.
  SymInt combine(Operation operation, const SymInt& other) const;
  bool equals(const SymInt& other) const;
  bool is_less(const SymInt& other) const;

 private:
  friend struct Access;
  std::int64_t fix() const;

  std::int64_t value_ = 0;
  std::shared_ptr<const void> formula_;
};

template <typename T>
constexpr bool kIsSymInt = std::is_same_v<T, SymInt>;
template <typename A, typename B, typename Result>
using WithSymInt = std::enable_if_t<
    (kIsSymInt<A> && (kIsSymInt<B> || kIsInteger<B>)) || (kIsInteger<A> && kIsSymInt<B>), Result>;

#define FIRESTEEL_OPERATOR(Result, symbol, formula)                    \
  template <typename A, typename B>                                    \
  WithSymInt<A, B, Result> operator symbol(const A & a, const B & b) { \
    return formula;                                                    \
  }
FIRESTEEL_OPERATOR(SymInt, +, SymInt(a).combine(SymInt::Operation::Add, b))
FIRESTEEL_OPERATOR(SymInt, -, SymInt(a).combine(SymInt::Operation::Subtract, b))
FIRESTEEL_OPERATOR(SymInt, *, SymInt(a).combine(SymInt::Operation::Multiply, b))
FIRESTEEL_OPERATOR(SymInt, /, SymInt(a).combine(SymInt::Operation::Divide, b))
FIRESTEEL_OPERATOR(SymInt, %, SymInt(a).combine(SymInt::Operation::Remainder, b))
FIRESTEEL_OPERATOR(bool, ==, SymInt(a).equals(b))
FIRESTEEL_OPERATOR(bool, !=, !SymInt(a).equals(b))
FIRESTEEL_OPERATOR(bool, <, SymInt(a).is_less(b))
FIRESTEEL_OPERATOR(bool, >, SymInt(b).is_less(a))
FIRESTEEL_OPERATOR(bool, <=, !SymInt(b).is_less(a))
FIRESTEEL_OPERATOR(bool, >=, !SymInt(a).is_less(b))
#undef FIRESTEEL_OPERATOR

// Sizes or dimensions: {2, -1}, a vector, or one integer.
class Sizes : public std::vector<SymInt> {
 public:
  Sizes() = default;
  Sizes(std::initializer_list<SymInt> sizes) : vector(sizes) {}
  Sizes(const SymInt& size) : vector(1, size) {}
  template <typename Integer, std::enable_if_t<kIsInteger<Integer>, int> = 0>
  Sizes(Integer size) : vector(1, SymInt(size)) {}
  template <typename Integer, std::enable_if_t<kIsInteger<Integer> || kIsSymInt<Integer>, int> = 0>
  Sizes(const std::vector<Integer>& sizes) : vector(sizes.begin(), sizes.end()) {}
};

// A number. Like one of Python's, it does not widen the dtype of a tensor of its own kind.
struct Scalar {
  enum class Kind : std::uint8_t { Bool, Integer, Real };

  template <typename Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Scalar(Number number, Here where = {}) : here(where) {
    if constexpr (std::is_floating_point_v<Number>) {
      kind = Kind::Real;
      real = static_cast<double>(number);
    } else {
      kind = std::is_same_v<Number, bool> ? Kind::Bool : Kind::Integer;
      integer = static_cast<std::int64_t>(number);
    }
  }
  Scalar(const SymInt& number, Here where = {}) : integer(number), here(where) {}

  Kind kind = Kind::Integer;
  SymInt integer;
  double real = 0;
  Here here;  // An operator such as + can take no further parameter.
};

// Only for parameters: it refers to the tensor.
struct TensorOrScalar {
  TensorOrScalar(const Tensor& given, Here where = {}) : tensor(&given), scalar(0, where) {}
  template <typename Number,
            std::enable_if_t<std::is_arithmetic_v<Number> || kIsSymInt<Number>, int> = 0>
  TensorOrScalar(const Number& number, Here where = {}) : scalar(number, where) {}

  const Tensor* tensor = nullptr;
  Scalar scalar;
};

// NOLINTEND(google-explicit-constructor)

}  // namespace tensor_api
}  // namespace firesteel

// Each of these is a method of Tensor, one that works in place, such as exp_, and a function.

// clang-format off
#define FIRESTEEL_UNARY_OPERATORS(X)                                                             \
  X(abs) X(acos) X(acosh) X(asin) X(asinh) X(atan) X(atanh) X(bitwise_not) X(ceil) X(cos)        \
  X(cosh) X(erf) X(erfc) X(erfinv) X(exp) X(exp2) X(expm1) X(floor) X(frac) X(lgamma) X(log)     \
  X(log10) X(log1p) X(log2) X(logical_not) X(neg) X(reciprocal) X(relu) X(round) X(rsqrt)        \
  X(sigmoid) X(sign) X(silu) X(sin) X(sinh) X(sqrt) X(square) X(tan) X(tanh) X(trunc)

// X(name, ATen's overload)
#define FIRESTEEL_BINARY_OPERATORS(X)                                                            \
  X(add, "Tensor") X(sub, "Tensor") X(mul, "Tensor") X(div, "Tensor") X(fmod, "Tensor")          \
  X(remainder, "Tensor") X(floor_divide, "default") X(atan2, "default") X(hypot, "default")      \
  X(maximum, "default") X(minimum, "default") X(clamp_min, "Tensor") X(clamp_max, "Tensor")      \
  X(eq, "Tensor") X(ne, "Tensor") X(lt, "Tensor") X(le, "Tensor") X(gt, "Tensor")                \
  X(ge, "Tensor") X(logical_and, "default") X(logical_or, "default") X(logical_xor, "default")   \
  X(bitwise_and, "Tensor") X(bitwise_or, "Tensor") X(bitwise_xor, "Tensor")                      \
  X(bitwise_left_shift, "Tensor") X(bitwise_right_shift, "Tensor")
// clang-format on

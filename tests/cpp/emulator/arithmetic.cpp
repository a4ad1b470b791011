// The instructions that each thread does by itself.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "emulator/kernel.h"

namespace firesteel::emulator {
namespace {

using Bits = std::uint64_t;
using Signed = std::int64_t;

template <typename Real>
Real as(Bits bits) {
  return std::bit_cast<Real>(
      static_cast<std::conditional_t<sizeof(Real) == 4, std::uint32_t, Bits>>(bits));
}
Bits bits_of(float x) { return std::bit_cast<std::uint32_t>(x); }
Bits bits_of(double x) { return std::bit_cast<Bits>(x); }
Bits bits_of(bool x) { return x ? 1 : 0; }

// `Function` takes the instruction's last type and the operands' bits.
template <typename Function>
Lanewise on_bits(Function /*function*/) {
  return [](const Instruction& instruction, const Operands& x, Lanes& result) {
    const Type type = instruction.types.back();
    for (int i = 0; i < kWarp; ++i)
      result[i] = Function{}(type, (*x[0])[i], (*x[1])[i], (*x[2])[i]);
  };
}

template <typename Real, typename Function>
Lanewise on_reals(Function /*function*/) {
  return [](const Instruction&, const Operands& x, Lanes& result) {
    for (int i = 0; i < kWarp; ++i) {
      result[i] =
          bits_of(Function{}(as<Real>((*x[0])[i]), as<Real>((*x[1])[i]), as<Real>((*x[2])[i])));
    }
  };
}

bool is_less(Type type, Bits a, Bits b) {
  const Bits sign = type.kind == 's' ? Bits{1} << 63 : 0;
  return (type.extend(a) ^ sign) < (type.extend(b) ^ sign);
}

Bits high_product(Type type, Bits a, Bits b) {
  const auto wide = [&](Bits x) {
    return type.kind == 's' ? static_cast<__uint128_t>(static_cast<Signed>(type.extend(x)))
                            : type.extend(x);
  };
  return static_cast<Bits>((wide(a) * wide(b)) >> type.bits);
}

// A division by zero gives some value.
Bits quotient(Type type, Bits a, Bits b) {
  a = type.extend(a);
  b = type.extend(b);
  if (b == 0) return ~Bits{0};
  if (type.kind != 's') return a / b;
  return b == ~Bits{0} ? -a : static_cast<Signed>(a) / static_cast<Signed>(b);
}

// Counts beyond the width are taken as the width.
Bits shifted_right(Type type, Bits a, Bits count) {
  count &= 0xffffffff;
  if (type.kind == 's') return static_cast<Signed>(type.extend(a)) >> std::min<Bits>(count, 63);
  return count > 63 ? 0 : type.extend(a) >> count;
}

Bits field(Type type, Bits a, Bits start, Bits length) {
  const int bits = static_cast<int>(std::min<Bits>(length & 0xff, 64));
  return bits == 0 ? 0 : Type{type.kind, bits}.extend(shifted_right(type, a, start & 0xff));
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define BITS(expression)                                                                \
  on_bits([]([[maybe_unused]] Type t, [[maybe_unused]] Bits a, [[maybe_unused]] Bits b, \
             [[maybe_unused]] Bits c) -> Bits { return expression; })
#define REALS(expression)                                                                        \
  on_reals<Real>([]([[maybe_unused]] Real a, [[maybe_unused]] Real b, [[maybe_unused]] Real c) { \
    return expression;                                                                           \
  })
// NOLINTEND(bugprone-macro-parentheses)

using Table = std::initializer_list<std::pair<std::string_view, Lanewise>>;

// By the instruction's name without its types.
Lanewise look_up(const Instruction& instruction, Table table) {
  std::string key = instruction.name[0];
  for (std::size_t i = 1; i + instruction.types.size() < instruction.name.size(); ++i)
    key += "." + instruction.name[i];
  const auto* const found = std::ranges::find(table, key, &Table::value_type::first);
  return found == table.end() ? nullptr : found->second;
}

Lanewise of_integers(const Instruction& instruction) {
  return look_up(instruction,
                 {
                     {"ld.param", BITS(t.extend(a >> b))},
                     {"cvta.to.global", BITS(a)},
                     {"add", BITS(a + b)},
                     {"sub", BITS(a - b)},
                     {"neg", BITS(-a)},
                     {"abs", BITS(is_less(t, a, 0) ? -a : a)},
                     {"mul.lo", BITS(a * b)},
                     {"mul.wide", BITS(t.extend(a) * t.extend(b))},
                     {"mul.hi", BITS(high_product(t, a, b))},
                     {"mad.lo", BITS((a * b) + c)},
                     {"div", BITS(quotient(t, a, b))},
                     {"rem", BITS(a - (b * quotient(t, a, b)))},
                     {"min", BITS(is_less(t, a, b) ? a : b)},
                     {"max", BITS(is_less(t, a, b) ? b : a)},
                     {"and", BITS(a & b)},
                     {"or", BITS(a | b)},
                     {"xor", BITS(a ^ b)},
                     {"not", BITS(~a)},
                     {"shl", BITS((b & 0xffffffff) > 63 ? 0 : a << (b & 63))},
                     {"shr", BITS(shifted_right(t, a, b))},
                     {"shf.l.wrap", BITS((((b << 32) | t.extend(a)) << (c & 31)) >> 32)},
                     {"shf.r.wrap", BITS(((b << 32) | t.extend(a)) >> (c & 31))},
                     {"bfe", BITS(field(t, a, b, c))},
                     {"setp.eq", BITS(t.extend(a) == t.extend(b))},
                     {"setp.ne", BITS(t.extend(a) != t.extend(b))},
                     {"setp.lt", BITS(is_less(t, a, b))},
                     {"setp.gt", BITS(is_less(t, b, a))},
                     {"setp.le", BITS(!is_less(t, b, a))},
                     {"setp.ge", BITS(!is_less(t, a, b))},
                 });
}

// A zero with a sign is the smaller one, and a NaN is passed over.
template <typename Real>
Real extreme(Real a, Real b, bool largest) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) ? b : a;
  return (a < b || (a == b && std::signbit(a))) == largest ? b : a;
}

// Only instructions that say how they round are here: the assembler may fuse the others.
template <typename Real>
Lanewise of_reals(const Instruction& instruction) {
  return look_up(instruction,
                 {
                     {"add.rn", REALS(a + b)},
                     {"sub.rn", REALS(a - b)},
                     {"mul.rn", REALS(a * b)},
                     {"div.rn", REALS(a / b)},
                     {"rcp.rn", REALS(1 / a)},
                     {"fma.rn", REALS(std::fma(a, b, c))},
                     {"sqrt.rn", REALS(std::sqrt(a))},
                     {"ex2.approx.ftz", REALS(a < -126 ? 0 : std::exp2(a))},
                     {"neg", REALS(-a)},
                     {"abs", REALS(std::abs(a))},
                     {"min", REALS(extreme(a, b, false))},
                     {"max", REALS(extreme(a, b, true))},
                     {"min.NaN", REALS(std::isunordered(a, b) ? a + b : extreme(a, b, false))},
                     {"max.NaN", REALS(std::isunordered(a, b) ? a + b : extreme(a, b, true))},
                     {"setp.eq", REALS(a == b)},
                     {"setp.ne", REALS(std::islessgreater(a, b))},
                     {"setp.lt", REALS(a < b)},
                     {"setp.le", REALS(a <= b)},
                     {"setp.gt", REALS(a > b)},
                     {"setp.ge", REALS(a >= b)},
                     {"setp.equ", REALS(!std::islessgreater(a, b))},
                     {"setp.neu", REALS(a != b)},
                     {"setp.ltu", REALS(!(a >= b))},
                     {"setp.leu", REALS(!(a > b))},
                     {"setp.gtu", REALS(!(a <= b))},
                     {"setp.geu", REALS(!(a < b))},
                     {"setp.nan", REALS(std::isunordered(a, b))},
                     {"setp.num", REALS(!std::isunordered(a, b))},
                 });
}

bool is_real(Type type) { return type.kind == 'f' || type.kind == 'g'; }

// To the nearest, with ties to even.
Bits narrow(float x, char kind) {
  if (std::isnan(x)) return 0x7fff;
  if (kind == 'f') return std::bit_cast<std::uint16_t>(static_cast<_Float16>(x));
  const Bits bits = bits_of(x);
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

// `rounding` is the second letter of rni, rzi, rmi or rpi, if the result is to be whole.
Bits converted(Type to, Type from, char rounding, Bits x) {
  if (!is_real(from)) {
    x = from.extend(x);
    if (!is_real(to)) return to.extend(x);
    const auto real = [&](auto whole) {
      return to.bits == 64 ? bits_of(static_cast<double>(whole))
                           : bits_of(static_cast<float>(whole));
    };
    return from.kind == 's' ? real(static_cast<Signed>(x)) : real(x);
  }
  double real = from.bits == 64   ? as<double>(x)
                : from.bits == 32 ? as<float>(x)
                                  : widen(x, from.kind);
  switch (rounding) {
    case 'n': real = std::nearbyint(real); break;
    case 'z': real = std::trunc(real); break;
    case 'm': real = std::floor(real); break;
    case 'p': real = std::ceil(real); break;
    default: break;
  }
  if (is_real(to)) return to.bits == 64 ? bits_of(real) : bits_of(static_cast<float>(real));
  // Integers saturate.
  const double limit = std::ldexp(1, to.bits - 1);
  if (std::isnan(real)) return 0;
  return real >= limit ? (Bits{1} << (to.bits - 1)) - 1
                       : static_cast<Signed>(std::max(real, -limit));
}

Lanewise of_conversions(const Instruction& instruction) {
  const Type to = instruction.types.at(0);
  if (instruction.name[2].ends_with("x2") && instruction.has("rn")) {
    return [](const Instruction& own, const Operands& x, Lanes& result) {
      const auto half = [&](Bits bits) { return narrow(as<float>(bits), own.types[0].kind); };
      for (int i = 0; i < kWarp; ++i) result[i] = (half((*x[0])[i]) << 16) | half((*x[1])[i]);
    };
  }
  if (is_real(to) ? to.bits == 16 : to.kind != 's' && is_real(instruction.types.at(1)))
    return nullptr;
  return [](const Instruction& own, const Operands& x, Lanes& result) {
    const char rounding = own.name[1].ends_with('i') ? own.name[1][1] : '\0';
    for (int i = 0; i < kWarp; ++i)
      result[i] = converted(own.types[0], own.types[1], rounding, (*x[0])[i]);
  };
}

}  // namespace

float widen(std::uint64_t half, char kind) {
  if (kind == 'g') return as<float>(half << 16);
  return static_cast<float>(std::bit_cast<_Float16>(static_cast<std::uint16_t>(half)));
}

Lanewise find_lanewise(const Instruction& instruction) {
  if (instruction.types.empty()) return nullptr;
  const std::string& name = instruction.name[0];
  const Type type = instruction.types.back();
  if (name == "cvt") return of_conversions(instruction);
  if (name == "selp") return BITS((c & 1) != 0 ? a : b);
  if (name == "mov" && instruction.operands.size() == 2) {
    return BITS((Type{'u', t.bits / 2}.extend(a)) | (b << (t.bits / 2)));
  }
  if (name == "mov") return BITS(a);
  if (type.kind != 'f') return of_integers(instruction);
  if (type.bits == 16) return nullptr;
  return type.bits == 32 ? of_reals<float>(instruction) : of_reals<double>(instruction);
}

}  // namespace firesteel::emulator

#include "backends/cuda/emit/arithmetic.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#include "backends/math/math.h"

namespace firesteel::cuda {
namespace {

using vector_ir::Builder;
using vector_ir::Variable;

// A word of zeros, and then the binary digits of 1 / (2 pi).
constexpr std::array<std::uint64_t, 20> kInverseTurn = {
    0x0000000000000000, 0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410,
    0x7f9458eaf7aef158, 0x6dc91b8e909374b8, 0x01924bba82746487, 0x3f877ac72c4a69cf,
    0xba208d7d4baed121, 0x3a671c09ad17df90, 0x4e64758e60d4ce7d, 0x272117e2ef7e4a0e,
    0xc7fe25fff7816603, 0xfbcbc462d6829b47, 0xdb4d9fb3c9f2c26d, 0xd3d18fd9a797fa8b,
    0x5d49eeb1faf97c5e, 0xcf41ce7de294a4ba, 0x9afed7ec47e35742, 0x1580cc11bf1edaea};

// A count of 64 gives 0.
Register shift_in_zeros(Register x, Register count) {
  return ptx::apply("shr.u64", DType::Int64, {x, convert(count, DType::Int32)});
}

// The 128 leading bits of the fraction of |x| / (2 pi), for a float64 x above 2^23. The digits of
// the constant that would only add whole turns are skipped, as by Payne and Hanek.
std::array<Register, 2> fraction_of_turns(Register x, int last_word) {
  Builder& builder = *x.builder;
  constexpr std::int64_t kLeadingOne = std::int64_t{1} << 52;
  const Register bits = bitcast(abs(x), DType::Int64);
  const Register digits = (bits & (kLeadingOne - 1)) | kLeadingOne;
  const Register skipped = (bits >> 52) - (1075 - 64);
  std::array<Register, 4> words;
  for (int i = 0; i < 4; ++i) {
    words[i] = builder.index(0);
    for (int first = 0; first <= last_word; ++first) {
      words[i] = select(equal(skipped >> 6, first), kInverseTurn[first + i], words[i]);
    }
  }
  const auto window = [&](int i) {
    return (words[i] << (skipped & 63)) | shift_in_zeros(words[i + 1], 64 - (skipped & 63));
  };
  const auto upper = [&](int i) {
    return ptx::apply("mul.hi.u64", DType::Int64, {digits, window(i)});
  };
  constexpr std::int64_t kSign = std::numeric_limits<std::int64_t>::min();
  const Register low = (digits * window(1)) + upper(2);
  const Register carry = convert((low ^ kSign) < (upper(2) ^ kSign), DType::Int64);
  return {(digits * window(0)) + upper(1) + carry, low};
}

Register circular_of_huge(Register x, bool is_cosine) {
  Builder& builder = *x.builder;
  const Register wide = convert(x, DType::Float64);
  const auto [high, low] = fraction_of_turns(wide, x.dtype() == DType::Float32 ? 2 : 16);
  const Register nearest = (high + (std::int64_t{1} << 61)) >> 62;
  const auto real = [](Register whole) { return convert(whole, DType::Float64); };
  const Register rest = real(high - (nearest << 62)) + (real((low >> 32) & 0xffffffff) * 0x1p-32) +
                        (real(low & 0xffffffff) * 0x1p-64);
  const Register angle = rest * (std::numbers::pi * 0x1p-63);
  const Register quadrant = nearest + (is_cosine ? 1 : 0);
  const Register small = select(equal(quadrant & 1, 0), angle, (std::numbers::pi / 2) - abs(angle));
  // This angle is never huge.
  builder.inline_calls([](std::string_view, std::span<const Register> own) { return own[0]; });
  Register sine = compute(Primitive::Sin, {small}, DType::Float64);
  builder.inline_calls(write_library_function);
  sine = select(equal(quadrant & 2, 0), sine, -sine);
  if (!is_cosine) sine = select(wide < 0.0, -sine, sine);
  return convert(sine + (wide - wide), x.dtype());  // NOLINT(misc-redundant-expression)
}

// Long division, in which every step is exact.
Register long_remainder(Register x, Register y) {
  Builder& builder = *x.builder;
  const int binades = x.dtype() == DType::Float32 ? 280 : 2100;
  const Variable rest(abs(x));
  const Variable multiple(abs(y));
  builder.loop(0, binades, 1, [&](Register) {
    const Register twice = multiple.get() * 2.0;
    multiple.set(select(twice <= abs(x), twice, multiple.get()));
  });
  builder.loop(0, binades, 1, [&](Register) {
    const Register part = multiple.get();
    rest.set(select(part <= rest.get(), rest.get() - part, rest.get()));
    multiple.set(select(part > abs(y), part * 0.5, part));
  });
  const Register is_defined = (abs(x) < std::numeric_limits<double>::infinity()) & (abs(y) > 0.0);
  const Register with_sign = select(x < 0.0, -rest.get(), select(equal(x, 0.0), x, rest.get()));
  return select(is_defined, with_sign, std::numeric_limits<double>::quiet_NaN());
}

// The instruction takes two at a time.
Pack round_to_halves(const Pack& values, DType half) {
  Pack halves;
  for (std::size_t i = 0; i < values.size(); i += 2) {
    const std::size_t last = std::min(i + 1, values.size() - 1);
    const auto single = [](Register x) { return compute(Primitive::Cast, {x}, DType::Float32); };
    const Register word = ptx::round_pair(half, single(values[i]), single(values[last]));
    std::ranges::copy(ptx::split_word(word, half, last > i ? 2 : 1), std::back_inserter(halves));
  }
  return halves;
}

}  // namespace

Register compute(Primitive primitive, const Pack& operands, DType result) {
  if (primitive == Primitive::Cast && is_half(result) && operands[0].dtype() != result) {
    return round_to_halves(operands, result)[0];
  }
  if (result == DType::Float32 &&
      (primitive == Primitive::Maximum || primitive == Primitive::Minimum)) {
    return ptx::apply(primitive == Primitive::Maximum ? "max.NaN.f32" : "min.NaN.f32", result,
                      operands);
  }
  static const Target abilities{.has_fma = true, .has_float16_conversions = true};
  return math::compute(primitive, operands, result, abilities);
}

Pack compute_lanes(Primitive primitive, const std::vector<Pack>& operands, DType result) {
  if (primitive == Primitive::Cast && is_half(result) && operands[0][0].dtype() != result) {
    return round_to_halves(operands[0], result);
  }
  std::size_t lanes = 1;
  for (const Pack& operand : operands) lanes = std::max(lanes, operand.size());
  Pack results;
  for (int lane = 0; results.size() < lanes; ++lane) {
    Pack own;
    for (const Pack& operand : operands) own.push_back(lane_of(operand, lane));
    results.push_back(compute(primitive, own, result));
  }
  return results;
}

Register combine(Primitive combiner, Register a, Register b) {
  if (a.dtype() != DType::Bool) return compute(combiner, {a, b}, a.dtype());
  return combiner == Primitive::Add || combiner == Primitive::Maximum ? a | b : a & b;
}

Register write_library_function(std::string_view name, std::span<const Register> arguments) {
  if (name.starts_with("fmod")) return long_remainder(arguments[0], arguments[1]);
  return circular_of_huge(arguments[0], name.starts_with("cos"));
}

}  // namespace firesteel::cuda

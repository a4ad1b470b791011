#include "backends/math/math.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <functional>
#include <limits>
#include <numbers>

#include "backends/llvm/codegen.h"
#include "harness/loaded_kernel.h"
#include "harness/machines.h"
#include "harness/random.h"
#include "ir/reference/evaluate.h"
#include "support/text.h"

namespace firesteel::math {
namespace {

using harness::Machine;
using harness::machines;
using harness::Random;
using vector_ir::Register;
using Numbers = std::vector<Number>;
using Body = std::function<Register(std::vector<Register>, const Target&)>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::array kDTypes = {DType::Bool,    DType::UInt8,  DType::Int8,    DType::Int16,
                                DType::Int32,   DType::Int64,  DType::Float16, DType::BFloat16,
                                DType::Float32, DType::Float64};

Body body_of(Primitive primitive, DType result) {
  return [=](const std::vector<Register>& operands, const Target& target) {
    return compute(primitive, operands, result, target);
  };
}

vector_ir::Function loop_over(const Body& body, const std::vector<Array>& operands,
                              const Target& target, int lanes) {
  vector_ir::Builder builder;
  const Register table = builder.argument(0, {DType::Int64, 1, true});
  builder.loop(0, builder.argument(3, {}), lanes, [&](Register i) {
    std::vector<Register> loaded;
    for (const Array& operand : operands) {
      const Register address = load_address(table, static_cast<int>(loaded.size()), operand.dtype);
      loaded.push_back(load(offset(address, i), lanes));
    }
    const Register y = body(loaded, target);
    const Register address = load_address(table, static_cast<int>(loaded.size()), y.dtype());
    store(offset(address, i), y.lanes() == lanes ? y : splat(y, lanes));
  });
  return std::move(builder).finish("kernel");
}

Array run(const Body& body, std::vector<Array> operands, DType result, const Target& target,
          int lanes) {
  const harness::LoadedKernel code(loop_over(body, operands, target, lanes), target);
  operands.push_back(Array::zeros(result, operands[0].shape));
  std::vector<void*> buffers;
  for (Array& array : operands) {
    array.bytes.resize(array.bytes.size() + (sizeof(double) * lanes));
    buffers.push_back(array.bytes.data());
  }
  code.call(buffers.data(), nullptr, 0, operands[0].count(), nullptr, nullptr);
  return operands.back();
}

Array row(DType dtype, const Numbers& numbers) {
  return Array::of(dtype, {std::ssize(numbers)}, numbers);
}

Numbers edges(DType dtype) {
  Numbers all;
  if (!is_float(dtype)) {
    for (const int bits : {0, 1, 2, 3, 4, 5, 6, 7, 8, 11, 15, 16, 24, 31, 32, 53, 62}) {
      const std::int64_t power = std::int64_t{1} << bits;
      all.insert(all.end(), {power - 1, power, power + 1, -power, -power - 1});
    }
    all.insert(all.end(), {lowest(dtype), highest(dtype)});
  } else {
    for (const double x :
         {0.0,     0x1p-1074,  1e-310,  0x1p-149, 1e-40,   0x1p-25,    1e-7,
          0.1,     0.5,        1.0,     1.5,      2.0,     2.5,        3.0,
          127.9,   300.0,      65519.0, 65520.0,  0x1p23,  0x1p24 - 1, 0x1p31,
          3e9 + 1, 0x1p53 - 1, 0x1p63,  3.4e38,   1.7e308, kInfinity,  std::nan("")}) {
      all.insert(all.end(), {x, -x});
    }
  }
  return row(dtype, all).numbers();
}

// Every combination of edge values.
std::vector<Array> crossed(const std::vector<DType>& dtypes) {
  std::vector<Numbers> choices;
  Integers counts;
  for (const DType dtype : dtypes) {
    choices.push_back(edges(dtype));
    counts.push_back(dtypes.size() == 3 ? 24 : std::ssize(choices.back()));
  }
  std::vector<Array> operands;
  for (const DType dtype : dtypes) operands.push_back(Array::zeros(dtype, {element_count(counts)}));
  for_each_index(counts, [&](const Integers& index, std::int64_t position) {
    for (std::size_t k = 0; k < index.size(); ++k) operands[k].set(position, choices[k][index[k]]);
  });
  return operands;
}

bool identical(Number a, Number b) {
  if (std::isnan(as_double(a))) return std::isnan(as_double(b));
  return a == b && std::signbit(as_double(a)) == std::signbit(as_double(b));
}

std::string show(Number number) {
  return std::visit([](auto value) { return text("{}", value); }, number);
}

void expect_exact(Primitive primitive, const std::vector<Array>& operands, const Array& got,
                  const std::string& where) {
  const DType dtype = operands.back().dtype;
  for (std::int64_t i = 0; i < got.count(); ++i) {
    Numbers x;
    for (const Array& operand : operands) x.push_back(operand.get(i));
    const bool divides = primitive == Primitive::Divide || primitive == Primitive::Remainder;
    if (divides && !is_float(dtype) && as_double(x[1]) == 0) continue;
    if (primitive == Primitive::Bitcast && std::isnan(as_double(x[0]))) continue;
    const Number expected = evaluate_elementwise(primitive, x, dtype, got.dtype);
    // Which of two equal zeros is the larger is open.
    const bool picks = primitive == Primitive::Maximum || primitive == Primitive::Minimum;
    if (identical(got.get(i), expected) || (picks && got.get(i) == expected)) continue;
    FAIL() << text("{}({}) from {} to {} is {}, not {}, on {}", facts(primitive).name,
                   join(x, show), name_of(dtype), name_of(got.dtype), show(got.get(i)),
                   show(expected), where);
  }
}

void expect_exact_everywhere(Primitive primitive, const std::vector<Array>& operands,
                             DType result) {
  const auto on = [&](const Machine& machine, int lanes) {
    const Array got = run(body_of(primitive, result), operands, result, machine.target, lanes);
    expect_exact(primitive, operands, got, text("{} at {} lanes", machine.name, lanes));
  };
  for (const Machine& machine : machines()) on(machine, machine.target.lanes(DType::Float32));
  on(machines()[0], 1);
  on(machines()[1], 3);
}

bool is_approximate(Primitive primitive) {
  return (primitive >= Primitive::Exp && primitive <= Primitive::Erfc) ||
         primitive == Primitive::Power;
}

// Calls visit(primitive, operands, result) for all but the casts.
void for_each_computation(
    const std::function<void(Primitive, const std::vector<Array>&, DType)>& visit) {
  for (auto i = static_cast<int>(Primitive::Negate); i <= static_cast<int>(Primitive::Select);
       ++i) {
    const auto primitive = static_cast<Primitive>(i);
    // These are handles on real values, and reach no back end.
    if (primitive >= Primitive::RealPart && primitive <= Primitive::Complex) continue;
    for (const DType dtype : kDTypes) {
      if (!admits(facts(primitive).domain, dtype)) continue;
      std::vector dtypes(facts(primitive).arity, dtype);
      if (primitive == Primitive::Select) dtypes[0] = DType::Bool;
      visit(primitive, crossed(dtypes), is_comparison(primitive) ? DType::Bool : dtype);
    }
  }
}

TEST(Math, ExactPrimitivesAgreeWithTheEvaluatorAtTheEdges) {
  for_each_computation([](Primitive primitive, const std::vector<Array>& operands, DType result) {
    const bool may_fuse = primitive == Primitive::MultiplyAdd && is_float(result);
    if (!is_approximate(primitive) && !may_fuse)
      expect_exact_everywhere(primitive, operands, result);
  });
}

TEST(Math, CastsAgreeWithTheEvaluatorAtTheEdges) {
  for (const DType from : kDTypes) {
    for (const DType to : kDTypes) {
      expect_exact_everywhere(Primitive::Cast, crossed({from}), to);
      if (from != to && byte_size(from) == byte_size(to) && std::min(from, to) != DType::Bool) {
        expect_exact_everywhere(Primitive::Bitcast, crossed({from}), to);
      }
    }
  }
}

TEST(Math, EveryHalfWidensExactlyAndEveryTieRoundsToEven) {
  for (const DType half : {DType::Float16, DType::BFloat16}) {
    Numbers halves;
    Numbers near_ties;
    for (int bits = 0; bits < 1 << 16; ++bits) {
      const float x = widen_from_half(bits, half);
      const float tie = x + ((widen_from_half(bits + 1, half) - x) / 2);
      halves.emplace_back(x);
      near_ties.insert(near_ties.end(),
                       {x, std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 2 * tie)});
    }
    expect_exact_everywhere(Primitive::Cast, {row(half, halves)}, DType::Float32);
    expect_exact_everywhere(Primitive::Cast, {row(DType::Float32, near_ties)}, half);
  }
}

TEST(Math, ConstantOperandsGiveTheSameResults) {
  const Target& target = machines()[1].target;
  for (const Primitive primitive :
       {Primitive::Maximum, Primitive::Minimum, Primitive::Divide, Primitive::Remainder,
        Primitive::ShiftLeft, Primitive::ShiftRight}) {
    for (const DType dtype : {DType::UInt8, DType::Int32, DType::Float32}) {
      if (!admits(facts(primitive).domain, dtype)) continue;
      for (const double number : {0.0, -1.0, 7.0, 32.0, std::nan("")}) {
        for (const int side : {0, 1}) {
          std::vector operands(2, row(dtype, edges(dtype)));
          operands[side] = row(dtype, Numbers(operands[0].count(), number));
          const auto body = [&](std::vector<Register> x, const Target&) {
            x[side] = x[side].builder->constant({dtype}, operands[side].get(0));
            return compute(primitive, x, dtype, target);
          };
          expect_exact(primitive, operands, run(body, operands, dtype, target, 8), "a constant");
        }
      }
    }
  }
}

// Sample points, of every magnitude and dense where functions change.
Numbers samples(DType dtype, std::uint64_t seed) {
  constexpr int kCount = 40000;
  Random random(seed);
  Numbers all;
  const double range = dtype == DType::Float32 ? 110 : 760;
  for (int i = 0; i < kCount; ++i) {
    const std::uint64_t bits = random.bits();
    const double any = dtype == DType::Float32
                           ? std::bit_cast<float>(static_cast<std::uint32_t>(bits))
                           : std::bit_cast<double>(bits);
    const auto turns = static_cast<double>(random.between(1, 1 << random.below(25)));
    all.emplace_back(
        random.pick({any, random.real(-1, 1), random.real(-4.5, 4.5), random.real(-30, 30),
                     random.real(-range, range), turns * std::numbers::pi / 2,
                     1 + std::ldexp(random.real(-1, 1), -random.below(30)),
                     std::ldexp(random.real(-1, 1), random.below(60) - 30)}));
  }
  return all;
}

TEST(Math, RemaindersAreExact) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    expect_exact_everywhere(Primitive::Remainder,
                            {row(dtype, samples(dtype, 1)), row(dtype, samples(dtype, 2))}, dtype);
  }
}

// Infinite if a NaN, an infinity or the sign of a zero is wrong.
double ulps_off(double got, long double exact, DType dtype) {
  const bool single = dtype == DType::Float32;
  const double rounded = single ? static_cast<float>(exact) : static_cast<double>(exact);
  if (!std::isfinite(rounded) || !std::isfinite(got) || exact == 0) {
    return identical(got, rounded) ? 0 : kInfinity;
  }
  const int exponent = std::max(std::ilogb(exact), single ? -126 : -1022);
  return static_cast<double>(std::ldexp(std::abs(got - exact), (single ? 23 : 52) - exponent));
}

struct Bound {
  const char* name;
  Primitive primitive;
  long double (*exact)(long double, long double);
  double float32_ulps;
  double float64_ulps;
};

void PrintTo(const Bound& bound, std::ostream* stream) { *stream << bound.name; }

constexpr const char* kQuickExp = "exp_of_nonpositive";
using Long = long double;

// glibc's powl makes (-infinity)^(-2^63) infinite.
Long exact_power(Long x, Long y) {
  return std::isinf(x) ? std::pow(static_cast<double>(x), static_cast<double>(y)) : std::pow(x, y);
}

// These are the bounds in docs/numerics.md.
constexpr std::array<Bound, 12> kBounds = {{
    {"exp", Primitive::Exp, [](Long x, Long) { return std::exp(x); }, 3, 1.5},
    {kQuickExp, Primitive::Exp, [](Long x, Long) { return std::exp(x); }, 3, 1.5},
    {"expm1", Primitive::Expm1, [](Long x, Long) { return std::expm1(x); }, 2.5, 2.5},
    {"log", Primitive::Log, [](Long x, Long) { return std::log(x); }, 1.5, 1.5},
    {"log1p", Primitive::Log1p, [](Long x, Long) { return std::log1p(x); }, 1.5, 1.5},
    {"sin", Primitive::Sin, [](Long x, Long) { return std::sin(x); }, 2.5, 3},
    {"cos", Primitive::Cos, [](Long x, Long) { return std::cos(x); }, 2.5, 3},
    {"atan", Primitive::Atan, [](Long x, Long) { return std::atan(x); }, 2.5, 2.5},
    {"tanh", Primitive::Tanh, [](Long x, Long) { return std::tanh(x); }, 7, 3},
    {"erf", Primitive::Erf, [](Long x, Long) { return std::erf(x); }, 7, 2.5},
    {"erfc", Primitive::Erfc, [](Long x, Long) { return std::erfc(x); }, 7, 7},
    {"pow", Primitive::Power, exact_power, 0.51, 1},
}};

std::vector<Array> arguments_for(const Bound& bound, DType dtype, std::uint64_t seed) {
  const int arity = facts(bound.primitive).arity;
  std::vector<Numbers> columns = {samples(dtype, seed), samples(dtype, ~seed)};
  if (arity == 2) {
    // Half of the powers are spread over the whole range of results.
    for (std::size_t i = 0; i < columns[0].size(); i += 2) {
      columns[0][i] = std::abs(as_double(columns[0][i]));
      columns[1][i] = as_double(columns[1][i]) / std::log(as_double(columns[0][i]));
    }
  }
  std::vector<Array> operands = crossed(std::vector(arity, dtype));
  for (int k = 0; k < arity; ++k) {
    for (const Number edge : operands[k].numbers()) columns[k].push_back(edge);
    if (bound.name == kQuickExp) {
      const double least = dtype == DType::Float32 ? -87.3 : -708.3;
      std::erase_if(columns[k], [&](Number x) { return as_double(x) > 0 || as_double(x) < least; });
      columns[k].insert(columns[k].end(), {-kInfinity, -1e30});
    }
    operands[k] = row(dtype, columns[k]);
  }
  return operands;
}

class Accuracy : public ::testing::TestWithParam<Bound> {};

TEST_P(Accuracy, StaysWithinItsBoundAndKeepsSpecialValues) {
  const Bound& bound = GetParam();
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const double allowed = dtype == DType::Float32 ? bound.float32_ulps : bound.float64_ulps;
    Body body = body_of(bound.primitive, dtype);
    if (bound.name == kQuickExp) body = [](auto x, auto&) { return exp_of_nonpositive(x[0]); };
    double worst = 0;
    for (const std::uint64_t seed : harness::seeds(1)) {
      const std::vector<Array> operands = arguments_for(bound, dtype, seed);
      const Numbers x = operands.front().numbers();
      const Numbers y = operands.back().numbers();
      std::vector<Long> exact(x.size());
      for (std::size_t i = 0; i < x.size(); ++i)
        exact[i] = bound.exact(as_double(x[i]), as_double(y[i]));
      for (const Machine& machine : machines()) {
        const int lanes = &machine == &machines().back() ? 1 : machine.target.lanes(dtype);
        const Numbers got = run(body, operands, dtype, machine.target, lanes).numbers();
        for (std::size_t i = 0; i < x.size(); ++i) {
          const double error = ulps_off(as_double(got[i]), exact[i], dtype);
          worst = std::max(worst, error);
          ASSERT_LE(error, allowed) << text("{} of {} (and {}) is {} on {}", name_of(dtype),
                                            show(x[i]), show(y[i]), show(got[i]), machine.name);
        }
      }
    }
    std::puts(text("{} in {}: {:.2f} ulp", bound.name, name_of(dtype), worst).c_str());
  }
}

INSTANTIATE_TEST_SUITE_P(Math, Accuracy, ::testing::ValuesIn(kBounds),
                         [](const auto& test) { return test.param.name; });

// Programs compare, truncate and subtract these, so being close is not enough.
TEST(Math, WellKnownValuesAreExact) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const auto expect_at = [&](Primitive primitive, const Numbers& x) {
      expect_exact_everywhere(primitive, {row(dtype, x)}, dtype);
    };
    for (const Primitive primitive : {Primitive::Exp, Primitive::Cos, Primitive::Erfc}) {
      expect_at(primitive, {0.0, -0.0});
    }
    expect_at(Primitive::Exp, {-1000.0, -1e30, 1000.0});
    expect_at(Primitive::Expm1, {-50.0, -kInfinity, 1e-30});
    expect_at(Primitive::Tanh, {20.0, -20.0, 1e30, -kInfinity, 1e-30});
    expect_at(Primitive::Erf, {6.0, -6.0, 1e30, -kInfinity});
    expect_at(Primitive::Erfc, {-6.0, -kInfinity, 30.0});
    Numbers bases;
    Numbers exponents;
    for (int base = -300; base <= 300; ++base) {
      const double limit = dtype == DType::Float32 ? 0x1p24 : 0x1p53;
      for (int n = 0; n < 60 && std::pow(std::abs(base), n) < limit; ++n) {
        bases.insert(bases.end(), {base, base * base});
        exponents.insert(exponents.end(), {n, n / 2.0});
      }
    }
    expect_exact_everywhere(Primitive::Power, {row(dtype, bases), row(dtype, exponents)}, dtype);
  }
}

TEST(Math, EverythingCompilesForNeonAndAvx512) {
  for (const Target& target : {named_target("neon"), named_target("avx512")}) {
    std::vector<vector_ir::Function> functions;
    const auto add = [&](Primitive primitive, const std::vector<Array>& operands, DType result) {
      functions.push_back(
          loop_over(body_of(primitive, result), operands, target, target.lanes(result)));
      functions.back().name += std::to_string(functions.size());
    };
    for_each_computation(add);
    for (const DType from : kDTypes) {
      for (const DType to : kDTypes) add(Primitive::Cast, {Array{from}}, to);
    }
    const std::string object = codegen::compile_objects(functions, target, 1).at(0);
    EXPECT_TRUE(object.starts_with("\177ELF"));
  }
}

}  // namespace
}  // namespace firesteel::math

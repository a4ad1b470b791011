#include "frontends/pt2/expression.h"

#include <gtest/gtest.h>

#include <array>

#include "support/error.h"

namespace firesteel::pt2 {
namespace {

// With a = 7 and b = -3 known only at run time; each size of an input is a times its axis.
std::int64_t value_of(std::string_view expression) {
  const Size a = Size::parameter(0, {1, 100}, 2);
  const Size b = Size::parameter(1, {-100, 100}, 2);
  const Names names{[&](const std::string& name) { return name == "a" ? a : b; },
                    [&](const InputProperty& input) {
                      EXPECT_EQ(input.path, (std::vector<std::string>{"x", "0", "y"}));
                      EXPECT_EQ(input.property, "size");
                      return a * input.axis;
                    }};
  return evaluate(parse_expression(expression, names).integer(),
                  std::array<std::int64_t, 2>{7, -3});
}

TEST(Expression, ReadsSymPy) {
  EXPECT_EQ(value_of("Add(Mul(Integer(-2), Symbol('a', positive=True)), Integer(1), Integer(4))"),
            -9);
  EXPECT_EQ(value_of("FloorDiv(Symbol('b'), Integer(2))"), -2);
  EXPECT_EQ(value_of("PythonMod(Symbol('b'), Symbol('a'))"), 4);
  EXPECT_EQ(value_of("Max(Integer(1), Pow(Symbol('b'), Integer(2)), Symbol('a'))"), 9);
  EXPECT_EQ(value_of("TruncToInt(Mul(Float('1.5', precision=53), ToFloat(Symbol('b'))))"), -4);
  EXPECT_EQ(value_of("CeilToInt(IntTrueDiv(Symbol('a'), Integer(3)))"), 3);
  EXPECT_EQ(value_of("And(StrictLessThan(Symbol('b'), Integer(0)), true)"), 1);
}

TEST(Expression, FollowsPython) {
  EXPECT_EQ(value_of("-a ** 2 + 2 ** 3 ** 2 // 5 % 4"), -47);
  EXPECT_EQ(value_of("a - b - 1 << 1"), 18);
  EXPECT_EQ(value_of("8 > a > 1"), 1);
  EXPECT_EQ(value_of("b < a < 2"), 0);
  EXPECT_EQ(value_of("not a == 7 or b != -3 and True"), 0);
  EXPECT_EQ(value_of("a if b >= 0 else math.floor(b / 2)"), -2);
  EXPECT_EQ(value_of("(L['x'][0].y.size()[2] % 4) == 2"), 1);
}

TEST(Expression, RoundsFloatsAsPythonDoes) {
  EXPECT_EQ(value_of("int(0.7 * (a + 23))"), 21);
  EXPECT_EQ(value_of("math.trunc(0.7 * torch.sym_float(a + 83))"), 62);
  EXPECT_EQ(value_of("int(b * 0.7)"), -2);
  EXPECT_EQ(value_of("math.ceil(a / 0.3 - 0.1)"), 24);
  EXPECT_EQ(value_of("int(1 / (a * a) * 49)"), 0);
  EXPECT_EQ(value_of("int((a + 9) ** 0.5) + (a / b < -2.3) + (a * 0.1 == 0.7)"), 5);
}

TEST(Expression, ComparesWithTheLargestInt64) {
  EXPECT_EQ(value_of("(a - 1) // 2 <= 9223372036854775807 + (-1) * ((a - 1) // 2)"), 1);
  EXPECT_EQ(value_of("9223372036854775807 - b < a"), 0);
  EXPECT_EQ(value_of("9223372036854775807 - a < 9223372036854775807"), 1);
  EXPECT_EQ(value_of("min(9223372036854775807, a)"), 7);
}

TEST(Expression, RefusesWhatItCannotComputeExactly) {
  for (const char* expression :
       {"", "a +", "a b", "open('f')", "a * 0.3", "a / 2", "int(a / (b + 3.0) * 0.1)", "2 ** a",
        "a & 3", "9223372036854775807 * 2", "(a + b + 1) ** 60"}) {
    EXPECT_THROW(value_of(expression), Error) << expression;
  }
}

}  // namespace
}  // namespace firesteel::pt2

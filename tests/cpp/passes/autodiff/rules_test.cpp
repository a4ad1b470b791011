// First and second derivatives of every primitive, and what is done where there is none.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <set>

#include "harness/compare.h"
#include "ir/graph/complex.h"
#include "ir/graph/fourier.h"
#include "ir/graph/shaping.h"
#include "ir/reference/evaluate.h"
#include "passes/autodiff/differences.h"

namespace firesteel::autodiff {
namespace {

using enum Primitive;
using harness::Example;
using harness::Fill;
using testing::DoubleNear;
using testing::ElementsAre;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Two calls, in which n is 3 and 5.
struct Inputs {
  Example example{2};
  Size n = example.parameter({3, 5}, 1);

  Value operator()(Shape shape, Fill fill = {}) {
    return example.input({DType::Float64, std::move(shape)}, {.fill = std::move(fill)});
  }
  Value positive(Shape shape) { return (*this)(std::move(shape), {0.5, 2}); }
  Value with_zeros(Shape shape) { return (*this)(std::move(shape), {-0.6, 0.6, true}); }
  Value indices(Shape shape, int count) { return example.indices(std::move(shape), count); }
};

struct Case {
  std::string name;
  std::function<Value(Inputs&)> build;
};

void PrintTo(const Case& own, std::ostream* stream) { *stream << own.name; }

void add_elementwise(std::vector<Case>& cases) {
  for (const Primitive primitive :
       {Negate, Abs, Floor, Ceil, Round, Trunc, Exp, Expm1, Sin, Cos, Atan, Tanh, Erf, Erfc}) {
    cases.push_back({std::string(facts(primitive).name),
                     [=](Inputs& x) { return elementwise(primitive, {x({x.n, 4})}); }});
  }
  for (const Primitive primitive : {Sqrt, Log, Log1p}) {
    cases.push_back({std::string(facts(primitive).name),
                     [=](Inputs& x) { return elementwise(primitive, {x.positive({x.n})}); }});
  }
  for (const Primitive primitive :
       {Add, Subtract, Multiply, Divide, Remainder, Power, Maximum, Minimum}) {
    cases.push_back({std::string(facts(primitive).name), [=](Inputs& x) {
                       return elementwise(primitive, {x.positive({x.n, 4}), x.positive({4})});
                     }});
  }
  cases.insert(cases.end(),
               {
                   {"multiply_add",
                    [](Inputs& x) { return elementwise(MultiplyAdd, {x({4}), x({4}), x({4})}); }},
                   {"select",
                    [](Inputs& x) {
                      const Value a = x({9});
                      return where(a > 0, a, x({9}));
                    }},
                   {"check",
                    [](Inputs& x) {
                      const Value a = x({4});
                      return check(a, a < 9, ErrorKind::Runtime, "large");
                    }},
                   {"cast", [](Inputs& x) { return materialize(x({4})); }},
                   {"with_slopes",
                    [](Inputs& x) {
                      const Value a = x({4});
                      return with_slopes(detach(exp(a)), {{a, exp(a)}});
                    }},
               });
}

void add_moves(std::vector<Case>& cases) {
  cases.insert(
      cases.end(),
      {
          {"reshape", [](Inputs& x) { return reshape(x({x.n, 4}), {2, 2 * x.n}); }},
          {"permute", [](Inputs& x) { return permute(x({x.n, 2, 4}), {2, 0, 1}); }},
          {"broadcast", [](Inputs& x) { return broadcast(x({2, 1}), {x.n, 2, 3}); }},
          {"slice", [](Inputs& x) { return slice(x({x.n + 2, 7}), {1, 6}, {1, -2}, {x.n, 3}); }},
          {"split",
           [](Inputs& x) {
             const Value a = x({2, 2 * x.n});
             return narrow(a, 1, x.n, x.n) * sin(narrow(a, 1, 0, x.n));
           }},
          {"overlapping_slices",
           [](Inputs& x) {
             const Value a = x({9});
             return narrow(a, 0, 0, 4) * narrow(a, 0, 2, 4) * narrow(a, 0, 1, 4, 2) + sum(a, {0});
           }},
          {"insert",
           [](Inputs& x) {
             const Value a = x({x.n + 1, 7});
             return insert(a, x({x.n, 3}), {1, 1}, {1, 2});
           }},
          {"concatenate",
           [](Inputs& x) { return concatenate(std::array{x({2, x.n}), x({2, 1}), x({2, 3})}, 1); }},
          {"gather",
           [](Inputs& x) {
             return gather(x({3, 4}), {x.indices({x.n, 2}, 3), x.indices({2}, 4)});
           }},
          {"gather_one_of_each_row",
           [](Inputs& x) {
             const Value a = x({x.n, 4});
             return gather(a, {shaping::positions(a, 0), x.indices({x.n, 1}, 4)});
           }},
          {"scatter",
           [](Inputs& x) {
             const Value a = x({11});
             return scatter(a, x({x.n}), {9 - 2 * iota(*a.graph, x.n)});
           }},
      });
  // Length, step and dilation.
  for (const auto& [length, step, dilation] : std::vector<std::array<int, 3>>{
           {2, 2, 1}, {3, 2, 1}, {3, 1, 1}, {2, 3, 1}, {5, 2, 1}, {3, 2, 2}, {9, 1, 1}}) {
    cases.push_back({"window_" + std::to_string((100 * length) + (10 * step) + dilation),
                     [length = length, step = step, dilation = dilation](Inputs& x) {
                       return window(x({(x.n * step) + (length * dilation), 2}), 0, x.n, length,
                                     step, dilation);
                     }});
  }
}

void add_reductions(std::vector<Case>& cases) {
  for (const Primitive combiner : {Add, Multiply, Maximum, Minimum}) {
    const std::string name(facts(combiner).name);
    const auto values = [=](Inputs& x, const Shape& shape) {
      return combiner == Multiply ? x.with_zeros(shape) : x(shape);
    };
    cases.insert(
        cases.end(),
        {
            {"reduce_" + name,
             [=](Inputs& x) { return reduce(values(x, {2, 12, x.n}), combiner, {0, 2}); }},
            {"scan_" + name, [=](Inputs& x) { return scan(values(x, {x.n, 8}), combiner, 0); }},
            {"scatter_" + name,
             [=](Inputs& x) {
               const Value base = values(x, {9});
               const Value updates = values(x, {6, x.n});
               return scatter(base, updates, {x.indices({6, x.n}, 9)}, combiner);
             }},
        });
  }
  cases.insert(cases.end(),
               {
                   {"sort",
                    [](Inputs& x) {
                      const Value a = x({7});
                      return gather(a, {argsort(a, 0, true, x.n)});
                    }},
                   {"softmax", [](Inputs& x) { return softmax(x({x.n, 4}), 0); }},
                   {"log_softmax", [](Inputs& x) { return log_softmax(x({x.n, 4}), 1); }},
                   {"layer_norm",
                    [](Inputs& x) {
                      const Value y = normalize(x({2, x.n}), {1}, 1e-5);
                      return y * x({x.n});
                    }},
                   {"batch_norm",
                    [](Inputs& x) {
                      const Value y = normalize(x({2, 3, x.n}), {0, 2}, 1e-5);
                      return y * x({3, 1});
                    }},
                   {"group_norm",
                    [](Inputs& x) {
                      const Value a = x({2, 3, x.n});
                      return normalize(a, {1, 2}, x.positive({}));
                    }},
               });
}

struct Geometry {
  int channels;
  int filters;
  int groups;
  int taps;
  int stride;
  int dilation;
  int padding;
};

Value convolve(Inputs& x, const Geometry& g) {
  const Value image = x({2, g.channels, x.n + 4, 7});
  return convolution(
      image, x({g.filters, g.channels / g.groups, g.taps, g.taps}),
      {{g.stride, g.stride}, {g.padding, 0}, {0, g.padding}, {g.dilation, 1}, g.groups});
}

Value attend(Inputs& x, std::optional<Value> bias, bool causal) {
  const Value query = x({2, 4, 3});
  const Value key = x({1, x.n, 3});
  return attention(query, key, x({2, x.n, 2}), bias, 0.7, causal);
}

void add_products(std::vector<Case>& cases) {
  const auto of_shapes = [](const Shape& left, const Shape& right) {
    return [=](Inputs& x) {
      const Value a = x(left);
      return matmul(a, x(right));
    };
  };
  cases.insert(
      cases.end(),
      {
          {"matmul", of_shapes({2, 3, 4}, {2, 4, 5})},
          {"matmul_with_repeats", of_shapes({2, 1, 3, 4}, {3, 4, 5})},
          {"matmul_of_transposes",
           [](Inputs& x) {
             const Value a = x({4, x.n});
             return matmul(transpose(a, 0, 1), transpose(x({5, 4}), 0, 1));
           }},
          {"convolution_by_symbolic_stride",
           [](Inputs& x) {
             const Value image = x({2, 2, 11});
             return convolution(image, x({3, 2, 3}), {{x.n}, {1}, {1}, {1}});
           }},
          {"attention", [](Inputs& x) { return attend(x, {}, false); }},
          {"causal_attention", [](Inputs& x) { return attend(x, {}, true); }},
          {"attention_with_bias", [](Inputs& x) { return attend(x, x({4, x.n}), true); }},
          {"attention_with_hidden_rows",
           [](Inputs& x) {
             const Value zeros = constant(x.example.graph, {DType::Float64, {4, x.n}}, 0.0);
             return attend(x,
                           where(shaping::positions(zeros, 1) < shaping::positions(zeros, 0), zeros,
                                 -kInfinity),
                           false);
           }},
      });
  const std::vector<std::pair<std::string, Geometry>> geometries = {
      {"plain", {2, 3, 1, 3, 1, 1, 1}},
      {"strided", {2, 3, 1, 3, 2, 1, 1}},
      {"pointwise_strided", {2, 3, 1, 1, 2, 1, 0}},
      {"patches", {2, 3, 1, 3, 3, 1, 0}},
      {"overlapping_patches", {4, 2, 2, 4, 2, 1, 3}},
      {"dilated", {2, 2, 1, 3, 2, 2, 1}},
      {"coprime", {1, 2, 1, 3, 3, 2, 2}},
      {"grouped", {4, 6, 2, 3, 2, 1, 1}},
      {"depthwise", {3, 3, 3, 3, 2, 1, 1}},
      {"depthwise_widening", {2, 4, 2, 2, 1, 2, 1}},
      {"overpadded", {2, 2, 1, 2, 1, 1, 3}}};
  for (const auto& named : geometries) {
    cases.push_back(
        {"convolution_" + named.first, [=](Inputs& x) { return convolve(x, named.second); }});
  }
}

void add_routines(std::vector<Case>& cases) {
  for (const auto& [name, kind] : {std::pair{"forward", Fourier::Forward},
                                   {"inverse", Fourier::Inverse},
                                   {"from_real", Fourier::FromReal},
                                   {"to_real", Fourier::ToReal}}) {
    cases.push_back({std::string("fourier_") + name, [kind = kind](Inputs& x) {
                       const Size length = kind == Fourier::ToReal ? (x.n / 2) + 1 : x.n;
                       Value signal = x({2, length});
                       if (kind != Fourier::FromReal) signal = make_complex(signal, sin(signal));
                       return as_pairs(fourier(signal, 1, kind, x.n));
                     }});
  }
}

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const auto add : {add_elementwise, add_moves, add_reductions, add_products, add_routines}) {
    add(cases);
  }
  return cases;
}

Example example_of(const Case& own) {
  Inputs inputs;
  output(own.build(inputs));
  return std::move(inputs.example);
}

class Rule : public testing::TestWithParam<Case> {};

TEST_P(Rule, MatchesDifferencesToSecondOrder) {
  const Example example = example_of(GetParam());
  EXPECT_TRUE(check_against_differences(example));
  EXPECT_TRUE(check_against_differences(derivative_of(example).example));
}

TEST_P(Rule, SurvivesThePartition) { expect_passes_agree(example_of(GetParam())); }

TEST_P(Rule, Compiles) {
  const Example example = derivative_of(example_of(GetParam())).example;
  if (std::ranges::count(example.graph.nodes, Routine, &Node::primitive) > 0) {
    GTEST_SKIP() << "the harness has no bound for a routine's error";
  }
  harness::Tally tally;
  const auto failure =
      find_failure(example, {harness::compiled_for(harness::machines().back())}, tally);
  EXPECT_EQ(failure.value_or(""), "");
}

INSTANTIATE_TEST_SUITE_P(Primitives, Rule, testing::ValuesIn(all_cases()),
                         [](const auto& info) { return info.param.name; });

TEST(Rules, EveryPrimitiveOnFloatsHasACase) {
  // Those without a float operand, or whose result is no float or is made of bits.
  std::set<Primitive> seen = {Literal,   SizeValue,  Bitcast, Not,      And,  Or,        Xor,
                              ShiftLeft, ShiftRight, Equal,   NotEqual, Less, LessEqual, FindSizes};
  // Only rewrites make it, after differentiation.
  seen.insert(EstimatedSum);
  // Builders take the parts of a complex value at once.
  seen.insert({RealPart, ImaginaryPart});
  // The evaluator cannot make a call out, and control_rules_test.cpp has the others.
  seen.insert({CallOut, Branch, Loop});
  for (const Case& own : all_cases()) {
    const Example example = example_of(own);
    for (const Graph& graph : {example.graph, derivative_of(example).example.graph}) {
      for (const Node& node : graph.nodes) seen.insert(node.primitive);
    }
  }
#define FIRESTEEL_EXPECT_SEEN(enumerator, name, ...) \
  EXPECT_TRUE(seen.contains(enumerator)) << (name);
  FIRESTEEL_PRIMITIVES(FIRESTEEL_EXPECT_SEEN)
#undef FIRESTEEL_EXPECT_SEEN
}

// The gradient of the sum of f(x).
std::vector<double> gradient_at(const std::vector<double>& point,
                                const std::function<Value(Value)>& f,
                                DType dtype = DType::Float64) {
  Graph graph;
  const Value y = cast(f(input(graph, {dtype, {std::ssize(point)}})), DType::Float64);
  output(sum(y, shaping::all_axes(y)));
  const Array x = Array::of(dtype, {std::ssize(point)}, {point.begin(), point.end()});
  std::vector<double> gradient;
  for (const Number number :
       evaluate(value_and_gradients(graph, {{0}, {0}}), {&x, 1}).outputs[1].numbers()) {
    gradient.push_back(as_double(number));
  }
  return gradient;
}

TEST(Kinks, AbsIsFlatAtZero) {
  EXPECT_THAT(gradient_at({-2, 0, 2}, [](Value x) { return abs(x); }), ElementsAre(-1, 0, 1));
}

TEST(Kinks, EqualOperandsOfAMaximumGetHalf) {
  EXPECT_THAT(gradient_at({0, 1, 2}, [](Value x) { return maximum(x, 1); }),
              ElementsAre(0, 0.5, 1));
}

TEST(Kinks, EqualExtremesShareEvenly) {
  EXPECT_THAT(gradient_at({3, 1, 3}, [](Value x) { return reduce(x, Maximum, {0}); }),
              ElementsAre(0.5, 0, 0.5));
}

TEST(Kinks, TheLastOfEqualRunningExtremesWins) {
  EXPECT_THAT(gradient_at({3, 1, 3}, [](Value x) { return scan(x, Maximum, 0); }),
              ElementsAre(2, 0, 1));
}

TEST(Kinks, PowersOfZeroAreFinite) {
  EXPECT_THAT(gradient_at({0}, [](Value x) { return pow(x, 0); }), ElementsAre(0));
  EXPECT_THAT(gradient_at({0, 2}, [](Value x) { return pow(0, x); }), ElementsAre(0, 0));
}

TEST(Marks, DetachStopsTheGradient) {
  EXPECT_THAT(gradient_at({3}, [](Value x) { return x * detach(x); }), ElementsAre(3));
}

TEST(Marks, ATwinTakesTheGradient) {
  EXPECT_THAT(gradient_at({0.3}, [](Value x) { return with_gradient_of(exp(x), x * 2); }),
              ElementsAre(2));
}

TEST(Stability, SoftmaxOfHugeAndHiddenScores) {
  const auto first_of = [](Value (*function)(Value, int)) {
    return [=](Value x) { return narrow(function(x, 0), 0, 0, 1); };
  };
  const std::vector<double> scores = {1e30, 1e30, -kInfinity};
  EXPECT_THAT(gradient_at(scores, first_of(softmax), DType::Float32), ElementsAre(0.25, -0.25, 0));
  EXPECT_THAT(gradient_at(scores, first_of(log_softmax), DType::Float32),
              ElementsAre(DoubleNear(0.5, 1e-6), DoubleNear(-0.5, 1e-6), 0));
}

TEST(Stability, NormOfALargeMean) {
  const auto first = [](Value x) { return narrow(normalize(x, {0}, 0), 0, 0, 1); };
  const std::vector<double> near = gradient_at({0, 1, 2}, first);
  EXPECT_THAT(gradient_at({1e6, 1e6 + 1, 1e6 + 2}, first, DType::Float32),
              testing::Pointwise(DoubleNear(1e-6), near));
}

TEST(Stability, NarrowGradientsAreSummedWide) {
  // In bfloat16, 256 + 1 is 256.
  const auto many_uses = [](Value x) {
    Value total = cast(x, DType::Float32);
    for (int i = 1; i < 512; ++i) total = total + cast(x, DType::Float32);
    return total;
  };
  EXPECT_THAT(gradient_at({1}, many_uses, DType::BFloat16), ElementsAre(512));
}

}  // namespace
}  // namespace firesteel::autodiff

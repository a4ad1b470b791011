// Gradients of branches and loops, against central differences in float64.
#include <gtest/gtest.h>

#include "harness/example.h"
#include "ir/graph/control.h"
#include "ir/graph/shaping.h"
#include "ir/reference/evaluate.h"
#include "passes/autodiff/differentiate.h"
#include "passes/rewrite/flatten_control.h"

namespace firesteel::autodiff {
namespace {

using harness::Example;
using namespace shaping;
using Values = std::vector<Value>;

Value total(Value x) { return reshape(sum(flatten(x), {0}), {}); }
Value doubles(Example& example, Shape shape) {
  return example.input({DType::Float64, std::move(shape)}, {.fill = {{-1, 1}}});
}

Wanted all_floats(const Graph& graph) {
  Wanted wanted{.outputs = {0}};
  for (int i = 0; i < std::ssize(graph.inputs); ++i) {
    if (is_float(graph.nodes[graph.inputs[i].node].type.dtype)) wanted.inputs.push_back(i);
  }
  return wanted;
}

void expect_slopes(const Graph& graph, const std::vector<harness::Call>& calls) {
  constexpr double kStep = 1e-6;
  const Wanted wanted = all_floats(graph);
  const Graph both = value_and_gradients(graph, wanted);
  for (harness::Call call : calls) {
    const std::vector<Array> results = evaluate(both, call.inputs, call.parameters).outputs;
    const Array flat =
        evaluate(rewrite::flatten_control(both, true), call.inputs, call.parameters).outputs.back();
    EXPECT_EQ(flat, results.back());
    for (std::size_t i = 0; i < wanted.inputs.size(); ++i) {
      Array& x = call.inputs[wanted.inputs[i]];
      for (std::int64_t k = 0; k < x.count(); ++k) {
        const double centre = as_double(x.get(k));
        const auto at = [&](double step) {
          x.set(k, centre + step);
          return as_double(evaluate(graph, call.inputs, call.parameters).outputs[0].get(0));
        };
        EXPECT_NEAR(as_double(results[1 + i].get(k)), (at(kStep) - at(-kStep)) / (2 * kStep), 1e-6)
            << "input " << i << ", element " << k;
        x.set(k, centre);
      }
    }
  }
}

// The second derivatives too.
void expect_right(Example& example, Value result) {
  output(total(sin(result)));
  expect_slopes(example.graph, example.calls);
  Graph again = value_and_gradients(example.graph, all_floats(example.graph));
  const Value gradient{&again, again.outputs.at(1).node};
  again.outputs.clear();
  output(total(gradient * gradient));
  expect_slopes(again, {example.calls[0]});
}

TEST(ControlRules, TheIdleArmGivesNoNan) {
  Example example(4);
  const Value x = doubles(example, {1});
  const Value y = doubles(example, {3});
  expect_right(example, branch(
                            total(x) > 0, [&] { return Values{sqrt(x) * y * y}; },
                            [&] { return Values{exp(y) * x}; })[0]);
}

TEST(ControlRules, ALoopReadsRowsAndTables) {
  Example example(2);
  const Size length = example.parameter({3, 0});
  const Value weights = doubles(example, {2, 2});
  const Value x = doubles(example, {2, length});
  const Value table = doubles(example, {3, 2});
  const Value tokens = example.indices({length}, 3);
  const Values results = repeat(
      example.graph, length, Values{doubles(example, {1, 2})},
      [&](const Size& i, std::span<const Value> carried) {
        const Value row = select(transpose(x, 0, 1), 0, length - 1 - i);
        const Value looked_up = gather(table, {select(tokens, 0, i), iota(example.graph, 2)});
        const Value next = tanh(matmul(carried[0], weights) + row * looked_up + total(x));
        return Values{next, next * row};
      });
  expect_right(example, total(results[0]) + total(results[1]));
}

TEST(ControlRules, ALoopOfConstantLengthHoldsABranch) {
  Example example(2);
  const Value x = doubles(example, {3, 2});
  expect_right(example, repeat(example.graph, 3, Values{doubles(example, {2})},
                               [&](const Size& i, std::span<const Value> carried) {
                                 const Value row = select(x, 0, i);
                                 return branch(
                                     total(row) > 0, [&] { return Values{carried[0] * row}; },
                                     [&] { return Values{cos(carried[0] + row)}; });
                               })[0]);
}

TEST(ControlRules, ALoopEndsByItsData) {
  Example example(3);
  const Value gain = doubles(example, {2});
  const Value x = doubles(example, {2});
  expect_right(example, repeat_while(Values{total(x) < 0.5, x},
                                     [&](const Size&, std::span<const Value> carried) {
                                       const Value next = carried[1] + 0.2 + gain * gain * 0.1;
                                       return Values{total(next) < 0.5, next};
                                     })[1]);
}

}  // namespace
}  // namespace firesteel::autodiff

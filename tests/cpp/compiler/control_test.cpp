// Branches, loops, found sizes and calls out, compiled and held against the evaluator.
#include "ir/graph/control.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "compiler/compile.h"
#include "harness/example.h"
#include "harness/machines.h"
#include "ir/graph/print.h"
#include "ir/reference/evaluate.h"

namespace firesteel {
namespace {

using harness::Example;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Values = std::vector<Value>;

CompiledGraph compiled_for_host(const Graph& graph) {
  return compile(graph, {.backend = backend_for(harness::machines().back().target)});
}

std::vector<Array> run(const Graph& graph, const CompiledGraph& compiled, harness::Call call,
                       runtime::Exchange exchange = {}, int threads = 2) {
  std::vector<void*> arguments;
  for (Array& input : call.inputs) arguments.push_back(input.bytes.data());
  std::vector<runtime::Allocation> prepared;
  for (const PreparedValue& value : compiled.prepared)
    arguments.push_back(prepared.emplace_back(value.bytes).data());
  if (compiled.prepare) compiled.prepare->run(arguments, {}, 1);
  const auto first_output = static_cast<int>(arguments.size());
  std::vector<Array> outputs;
  for (const Output& output : graph.outputs) {
    const Type& type = graph.nodes[output.node].type;
    outputs.push_back(is_sized_by_run(graph, output)
                          ? Array{}
                          : Array::zeros(type.dtype, evaluate(type.shape, call.parameters)));
    arguments.push_back(outputs.back().bytes.data());
  }
  compiled.main.run(arguments, call.parameters, threads, {}, &exchange);
  const Graph numbered = number_found_sizes(graph);
  for (const auto& [argument, memory] : exchange.outputs) {
    const Type& type = numbered.nodes[numbered.outputs[argument - first_output].node].type;
    Array& output = outputs[argument - first_output] =
        Array::zeros(type.dtype, evaluate(type.shape, exchange.parameters));
    std::copy_n(memory.data(), output.bytes.size(), output.bytes.data());
  }
  return outputs;
}

CompiledGraph expect_right(const Example& example) {
  CompiledGraph compiled = compiled_for_host(example.graph);
  for (const harness::Call& call : example.calls) {
    const std::vector<Array> expected =
        evaluate(example.graph, call.inputs, call.parameters).outputs;
    const std::vector<Array> got = run(example.graph, compiled, call);
    EXPECT_EQ(run(example.graph, compiled, call, {}, 1), got);
    EXPECT_EQ(run(example.graph, compiled, call, {}, 7), got);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      bool agrees = got[i].shape == expected[i].shape;
      for (std::int64_t k = 0; agrees && k < got[i].count(); ++k) {
        const double wanted = as_double(expected[i].get(k));
        agrees = std::abs(as_double(got[i].get(k)) - wanted) <= 1e-4 * (1 + std::abs(wanted));
      }
      EXPECT_TRUE(agrees) << "output " << i << " of\n" << to_string(example.graph);
    }
  }
  return compiled;
}

Value total(Value x) { return reshape(sum(reshape(x, {product(x.shape())}), {0}), {}); }
Value row_of(Value x, const Size& i) { return reshape(narrow(x, 0, i, 1), {x.size(1)}); }
Value integer(Graph& graph, std::int64_t number) {
  return constant(graph, {DType::Int64, {}}, number);
}

// As many first rows as there are positive numbers in the first column.
Value some_rows(Value x) {
  const Value count = total(cast(narrow(x, 1, 0, 1) > 0, DType::Int64));
  return narrow(x, 0, 0, find_size(count, {0, 1000}, 4));
}

TEST(Control, AFoundSizeShapesWhatFollows) {
  Example example(4);
  const Value x = example.floats({example.parameter({9, 0, 40, 1}), 24});
  const Value weights = example.floats({24, 32}, {.frozen = true});
  const Value rows = softmax(matmul(some_rows(x), weights), 1);
  output(rows);
  output(total(some_rows(rows - 0.03)));
  output(x + 1);
  expect_right(example);
}

TEST(Control, OnlyTheChosenArmRuns) {
  Example example(6);
  const Value x = example.floats({5});
  const Value table = example.floats({3}, {.frozen = true});
  const Value outside = example.input({DType::Int64, {2}}, {.frozen = true, .fill = {{7, 9}}});
  output(branch(total(x) > 0, [&] { return Values{exp(x)}; }, [&] { return Values{x}; })[0]);
  output(branch(
      total(x) > 99, [&] { return Values{gather(table, {outside})}; },
      [&] { return Values{narrow(x, 0, 1, 2)}; })[0]);
  expect_right(example);
}

TEST(Control, ArmsMayGiveDifferentSizes) {
  Example example(8);
  const Value x = example.floats({7, 3});
  output(branch(
      total(x) > 0, [&] { return Values{narrow(x, 0, 2, 3)}; }, [&] { return Values{x * 2}; })[0]);
  output(
      branch(total(x) > 1, [&] { return Values{some_rows(x) + 1}; }, [&] { return Values{x}; })[0]);
  expect_right(example);
}

TEST(Control, ALoopPacksItsWeightsOnce) {
  for (const bool frozen : {false, true}) {
    Example example(3);
    const Size length = example.parameter({5, 0, 1});
    const Value x = example.floats({length, 64});
    const Value weights = example.floats({64, 64}, {.frozen = frozen, .fill = {{-0.1, 0.1}}});
    const Values results = repeat(
        example.graph, length, Values{example.floats({12, 64})},
        [&](const Size& i, std::span<const Value> carried) {
          const Value next = tanh(matmul(carried[0], transpose(weights, 0, 1)) + row_of(x, i));
          return Values{next, next};
        });
    for (const Value result : results) output(result);
    const CompiledGraph compiled = expect_right(example);
    EXPECT_EQ(compiled.prepared.size(), frozen ? 1 : 0);
  }
}

TEST(Control, StrandsRunSideBySide) {
  Example example(2);
  const Size length = example.parameter({300, 3});
  const Value x = example.floats({length, 48});
  const Value weights = example.floats({48, 48}, {.fill = {{-0.1, 0.1}}});
  const Values initial = {example.floats({3, 48}), example.floats({3, 48}),
                          example.floats({3, 48})};
  for (const Value result :
       repeat(example.graph, length, initial, [&](const Size& i, std::span<const Value> carried) {
         Values next;
         for (const Value own : carried)
           next.push_back(softmax(matmul(own, weights) + row_of(x, i), 0));
         return next;
       }))
    output(result);
  const CompiledGraph compiled = expect_right(example);
  EXPECT_EQ(std::ranges::max(compiled.main.plan().steps, {}, &runtime::Step::strand).strand, 2);
}

TEST(Control, CarriedValuesMayChangePlaces) {
  Example example;
  const Values initial = {example.floats({4, 4}), example.floats({4, 4})};
  for (const Value result :
       repeat(example.graph, 3, initial, [](const Size&, std::span<const Value> carried) {
         return Values{transpose(carried[1], 0, 1), carried[0] + carried[1], carried[0]};
       }))
    output(result);
  expect_right(example);
}

TEST(Control, ALoopThatNeverEndsCanBeStopped) {
  Example example;
  const Value x = example.floats({});
  const auto body = [](const Size&, std::span<const Value> carried) {
    return Values{carried[1] < 9, carried[1] * 0.5};
  };
  output(repeat_while(Values{x < 9, x}, body)[1]);
  int rounds = 0;
  const auto poll = [&] {
    if (++rounds == 100) throw std::logic_error("enough");
  };
  const CompiledGraph compiled = compiled_for_host(example.graph);
  EXPECT_THROW(run(example.graph, compiled, example.calls[0], {.poll = poll}), std::logic_error);
  EXPECT_EQ(rounds, 100);
}

TEST(Control, ABadSizeIsAnErrorAndTheNextCallWorks) {
  Graph graph;
  const Size size = find_size(input(graph, {DType::Int64, {}}), {.low = 0}, 4);
  graph.conditions.push_back({is_unequal(size, 7), "not seven"});
  output(cast(iota(graph, size), DType::Float64));
  const CompiledGraph compiled = compiled_for_host(graph);
  const auto with = [&](std::int64_t number) {
    return run(graph, compiled, {{}, {Array::of(DType::Int64, {}, {number})}})[0];
  };
  EXPECT_THAT([&] { with(-1); }, ThrowsMessage<Error>(HasSubstr("is -1, but must be at least 0")));
  EXPECT_THAT([&] { with(7); }, ThrowsMessage<Error>(HasSubstr("not seven")));
  EXPECT_THAT([&] { with(std::int64_t{1} << 44); },
              ThrowsMessage<Error>(HasSubstr("cannot allocate")));
  EXPECT_THAT([&] { with(std::int64_t{1} << 62); }, ThrowsMessage<Error>(HasSubstr("too large")));
  EXPECT_EQ(with(2), Array::of(DType::Float64, {2}, {0.0, 1.0}));
}

TEST(Control, ACallOutGetsWholeTensors) {
  Graph graph;
  const Value x = transpose(input(graph, {DType::Float32, {2, 2}}), 0, 1);
  output(call_out(graph, {"second_row", "", {1}}, {&x, 1}, {{DType::Float32, {2}}}, false)[0] + 1);
  const auto answer = [](const runtime::CallOut& call) {
    std::memcpy(call.results[0].data,
                static_cast<float*>(call.operands[0].data) + (2 * call.arguments[0]),
                2 * sizeof(float));
  };
  const Array given = Array::of(DType::Float32, {2, 2}, {1.0, 2.0, 3.0, 4.0});
  EXPECT_EQ(run(graph, compiled_for_host(graph), {{}, {given}}, {.call_out = answer})[0],
            Array::of(DType::Float32, {2}, {3.0, 5.0}));
}

// Each step takes matrices of one shape to another, perhaps through steps of its own.
class RandomProgram {
 public:
  explicit RandomProgram(std::uint64_t seed) : random_(seed) {}

  Value grow(Values pool, int depth) {
    for (int steps = 1 + pick(3); steps > 0; --steps) pool.push_back(step(pool, depth));
    return pool.back();
  }

 private:
  int pick(std::size_t count) { return static_cast<int>(random_() % count); }

  Value step(const Values& pool, int depth) {
    const Value a = pool.back();
    const Value b = pool[pick(pool.size())];
    Graph& graph = *a.graph;
    const auto inner = [&](Values more) {
      more.insert(more.begin(), pool.begin(), pool.end());
      return grow(more, depth - 1);
    };
    switch (pick(depth > 0 ? 7 : 4)) {
      case 0: return sin(a + b);
      case 1: return tanh(matmul(a, matmul(transpose(b, 0, 1), b)) * 0.01);
      case 2: return insert(b, cos(some_rows(a)), {0, 0}, {1, 1});
      case 3: return (a - sum(some_rows(b), {0})) * 0.2;
      case 4:
        return branch(
            total(b) > 0.3, [&] { return Values{inner({a})}; },
            [&] { return Values{pick(3) == 0 ? b : inner({b})}; })[0];
      case 5: {
        const Values results =
            repeat(graph, a.size(0), Values{b}, [&](const Size& i, std::span<const Value> carried) {
              const Value next = inner({(carried[0] + row_of(a, i)) * 0.3});
              return Values{next, row_of(next, i)};
            });
        return (results[0] + results[1]) * 0.5;
      }
      default:
        return repeat_while(Values{total(a) < 2, integer(graph, 0), a},
                            [&](const Size&, std::span<const Value> carried) {
                              return Values{carried[1] < 2, carried[1] + 1,
                                            inner({carried[2] * 0.5})};
                            })[2];
    }
  }

  std::mt19937_64 random_;
};

TEST(Control, RandomNestsAgreeWithTheEvaluator) {
  const char* const asked = std::getenv("FIRESTEEL_TEST_CASES");
  for (int seed = 0; seed < (asked != nullptr ? std::stoi(asked) : 16); ++seed) {
    SCOPED_TRACE(seed);
    Example example(2, seed);
    const Size rows = seed % 2 == 0 ? Size(4) : example.parameter({3, 1});
    const Values inputs = {example.floats({rows, 20}, {.frozen = seed % 4 == 0}),
                           example.floats({rows, 20})};
    output(RandomProgram(seed).grow(inputs, 2));
    expect_right(example);
  }
}

}  // namespace
}  // namespace firesteel

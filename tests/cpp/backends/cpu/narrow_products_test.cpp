// Products of narrow numbers, from the rewrites down to machine code.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "backends/backend.h"
#include "backends/cpu/product/dot_instructions.h"
#include "compiler/backends.h"
#include "compiler/compile.h"
#include "compiler/optimize.h"
#include "harness/compare.h"
#include "harness/random.h"
#include "ir/graph/print.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/quantize.h"
#include "passes/rewrite/use_bfloat16.h"
#include "support/text.h"

namespace firesteel::harness {
namespace {

const InputOptions kWeights = {.frozen = true};

// A machine that takes this instruction: the real one, or its meaning in plain arithmetic.
Machine machine_for(const cpu::DotInstruction& dot, bool is_real) {
  Machine machine = *std::ranges::find_if(machines(), [&](const Machine& candidate) {
    return candidate.target.vector_bytes >= dot.vector_bytes;
  });
  machine.name = text("{} {} of {}", is_real ? "real" : "emulated", dot.name, dot.feature);
  machine.target.features = is_real ? text("+{}", dot.feature) : "";
  if (!is_real) machine.target.emulated_features = text("+{}", dot.feature);
  return machine;
}

bool can_run(const cpu::DotInstruction& dot) { return host_target().has_feature(dot.feature); }

// One for each feature that has an instruction with such a right operand.
std::vector<Machine> machines_for(DType right) {
  std::vector<Machine> all;
  std::set<std::string_view> features;
  for (const cpu::DotInstruction& dot : cpu::dot_instructions()) {
    if (dot.right == right && features.insert(dot.feature).second) {
      all.push_back(machine_for(dot, can_run(dot)));
    }
  }
  all.push_back(with_tiny_caches(all[all.size() / 2]));
  return all;
}

std::vector<std::string_view> instructions_in(const Graph& graph) {
  std::vector<std::string_view> names;
  for (const Node& node : graph.nodes) {
    const ProductFormat format = format_in(node.attributes);
    if (format.is_narrow()) names.push_back(format.instruction);
  }
  return names;
}

// The outputs of `reference`, within this share of the largest.
std::vector<Outcome> outcomes_of(const Example& example, const Graph& reference, double share) {
  std::vector<Outcome> outcomes;
  for (const Call& call : example.calls) {
    const Array result = evaluate(reference, call.inputs, call.parameters).outputs.at(0);
    double largest = 0;
    for (const Number x : result.numbers()) {
      if (std::isfinite(as_double(x))) largest = std::max(largest, std::abs(as_double(x)));
    }
    Outcome& outcome = outcomes.emplace_back();
    outcome.nodes.resize(example.graph.nodes.size());
    outcome.nodes[example.graph.outputs[0].node] = {
        result, Array::of(DType::Float64, result.shape,
                          std::vector<Number>(result.count(), largest * share))};
  }
  return outcomes;
}

void expect_narrow_product(const Example& example, const Graph& reference, double share,
                           const Machine& machine) {
  SCOPED_TRACE(machine.name);
  EXPECT_EQ(
      instructions_in(optimize(example.graph, backend_for(machine.target)->cost_model())).size(),
      1);
  Tally tally;
  const std::vector<Outcome> outcomes = outcomes_of(example, reference, share);
  compiled_for(machine)(example, outcomes, tally);
  // Other schedules differ most where the operands cross the caches' blocks.
  if (machine.target.level2_bytes < Target{}.level2_bytes) {
    for (const std::uint64_t seed : seeds(1)) {
      compiled_for(machine, random_walk(seed + example.graph.nodes.size()))(example, outcomes,
                                                                            tally);
    }
  }
  EXPECT_GT(tally.compared, 0);
  EXPECT_EQ(tally.open, 0);
}

void expect_exact(const Example& example, DType right) {
  for (const Machine& machine : machines_for(right)) {
    expect_narrow_product(example, example.graph, 1e-6, machine);
  }
}

// The bytes are near the floats, and the code gives just what the bytes do.
void expect_quantized(Example example, const Machine& machine, double of_floats, double of_bytes,
                      int bits = 8) {
  example.graph = rewrite::mark_for_quantization(example.graph, bits).graph;
  const Graph bytes = rewrite::quantize_marked(
      example.graph, cpu::choose_dot(Factors::ChosenBytes, machine.target).value(),
      cpu::choose_dot(Factors::Nibbles, machine.target).value());
  const std::vector<Outcome> floats = outcomes_of(example, example.graph, of_floats);
  for (std::size_t i = 0; i < floats.size(); ++i) {
    const Call& call = example.calls[i];
    Tally tally;
    judge(
        example.graph, floats[i], [&] { return evaluate(bytes, call.inputs, call.parameters); },
        tally);
  }
  expect_narrow_product(example, bytes, of_bytes, machine);
}

void expect_quantized(const Example& example, double of_floats = 0.02, double of_bytes = 1e-5) {
  for (const Machine& machine : machines_for(DType::Int8)) {
    expect_quantized(example, machine, of_floats, of_bytes);
  }
}

TEST(Quantized, ServesAnyRowsAndRaggedGroups) {
  Example example(3);
  const Size rows = example.parameter({1, 5, 11}, 1, 11);
  output(tanh(matmul(example.floats({rows, 150}), example.floats({150, 150}, kWeights)) * 0.01));
  expect_quantized(example);
}

TEST(Quantized, SplitsALongSumBetweenGroups) {
  Example example;
  output(matmul(example.floats({3, 1100}), example.floats({1100, 16}, kWeights)));
  expect_quantized(example);
}

TEST(Quantized, StreamsTheWeightsForFewRows) {
  Example example;
  output(matmul(example.floats({2, 130}), example.floats({130, 520}, kWeights)));
  expect_quantized(example, with_tiny_caches(machines().back()), 0.02, 1e-5);
}

TEST(Quantized, NeverSaturates) {
  for (const double weight : {3.0, -3.0}) {
    Example example;
    output(matmul(example.floats({2, 64}, {.fill = Fill{5, 5}}),
                  example.floats({64, 16}, {.frozen = true, .fill = Fill{weight, weight}})));
    expect_quantized(example);
  }
}

TEST(Quantized, TakesWeightsOnTheLeftOfABatch) {
  Example example;
  output(matmul(example.floats({24, 64}, kWeights), example.floats({2, 64, 5})));
  expect_quantized(example);
}

TEST(Quantized, ServesPaddedConvolutions) {
  Example example;
  output(convolution(example.floats({2, 60, 4, 5}), example.floats({17, 60, 3, 3}, kWeights),
                     {{1, 2}, {1, 1}, {1, 1}, {1, 1}}));
  expect_quantized(example);
}

TEST(Quantized, AHeadShrugsOffAHugeInputThatAllColumnsWeighAlike) {
  Example example;
  const Value is_first = equal(iota(example.graph, 32), 0);
  const Value weights =
      where(shaping::unsqueeze(is_first, 1), 1.0 / 1024, example.floats({32, 260}, kWeights));
  output(matmul(where(is_first, 4096, example.floats({2, 32})), weights));
  expect_quantized(example, 0.02, 0.01);
}

TEST(Nibbles, ServeAnyRowsAndRaggedGroups) {
  Example example(3);
  const Size rows = example.parameter({1, 5, 11}, 1, 11);
  output(matmul(example.floats({rows, 100}), example.floats({100, 70}, kWeights)));
  for (const Machine& machine : machines_for(DType::Int8))
    expect_quantized(example, machine, 0.1, 1e-5, 4);
}

TEST(Nibbles, AreStreamedForFewRows) {
  Example example;
  output(matmul(example.floats({2, 150}), example.floats({150, 530}, kWeights)));
  expect_quantized(example, with_tiny_caches(machines().back()), 0.1, 1e-5, 4);
}

TEST(Nibbles, HoldSixteenLevelsExactly) {
  Example example;
  const Value levels = cast(coordinates(example.graph, {64, 16}, 0) & 15, DType::Float32) - 8;
  const Value scales = example.floats({1, 16}, {.frozen = true, .fill = Fill{-2, 2, true}});
  output(matmul(example.floats({2, 64}, {.fill = Fill{3, 3}}), levels * scales));
  expect_quantized(example, machines().back(), 1e-5, 1e-5, 4);
}

TEST(Nibbles, SpareSmallLayersAndHeads) {
  Example example;
  const Value x = example.floats({1, 64});
  for (const int columns : {16, 128, 128, 512})
    output(matmul(x, example.floats({64, columns}, kWeights)));
  std::vector<int> bits;
  for (const Node& node : rewrite::mark_for_quantization(example.graph, 4).graph.nodes) {
    if (node.primitive == Primitive::MatMul) bits.push_back(format_in(node.attributes).wanted_bits);
  }
  EXPECT_EQ(bits, (std::vector{8, 4, 4, 8}));
}

Value dequantized(Example& example, DType dtype, const Shape& shape, const Shape& varying,
                  const InputOptions& options = {}) {
  const auto bytes = [&](const Shape& own) {
    InputOptions whole_range = options;
    const double low = as_double(lowest(dtype));
    whole_range.fill = Fill{low, low + 255, false, {low, low + 255}};
    return cast(example.input({dtype, own}, whole_range), DType::Int32);
  };
  const Value integers = bytes(shape);
  const Value centred = cast(integers - bytes(varying), DType::Float32);
  return centred * example.floats(varying, options);
}

TEST(Dequantized, MatricesAreMultipliedExactly) {
  Example example(2);
  const Value x =
      dequantized(example, DType::UInt8, {example.parameter({1, 9}, 1, 9), 131}, {1, 1});
  const Value weights = dequantized(example, DType::Int8, {21, 131}, {21, 1}, kWeights);
  output(matmul(x, transpose(weights, 0, 1)));
  expect_exact(example, DType::Int8);
}

TEST(Dequantized, ConvolutionsPadWithTheZeroPoint) {
  for (const auto& [channels, groups] : {std::pair{3, 1}, {18, 1}, {9, 3}}) {
    Example example;
    const Value image = dequantized(example, DType::Int8, {2, channels, 4, 5}, {1, 1, 1, 1});
    const Value weights =
        dequantized(example, DType::UInt8, {12, channels / groups, 3, 2}, {12, 1, 1, 1});
    output(convolution(image, weights, {{1, 2}, {1, 1}, {1, 0}, {1, 1}, groups}));
    expect_exact(example, DType::Int8);
  }
}

TEST(Dequantized, AScaleThatVariesAlongTheSumStaysInFloats) {
  Example example;
  const Value x = dequantized(example, DType::Int8, {4, 12}, {1, 1});
  output(matmul(x, dequantized(example, DType::Int8, {12, 8}, {12, 1})));
  EXPECT_TRUE(instructions_in(optimize(example.graph, host_backend()->cost_model())).empty());
  expect_right(example);
}

Value halves(Example& example, const Shape& shape, const InputOptions& options = {}) {
  return cast(example.input({DType::BFloat16, shape}, options), DType::Float32);
}

TEST(BFloat16, FrozenWeightsServeAnyRowsAndAnOddDepth) {
  Example example(3);
  const Size rows = example.parameter({1, 5, 19}, 1, 19);
  output(matmul(halves(example, {rows, 37}), halves(example, {37, 530}, kWeights)));
  expect_exact(example, DType::BFloat16);
}

TEST(BFloat16, LiveOperandsMayLieEitherWay) {
  for (const int layout : {0, 1, 2, 3}) {
    Example example(2);
    const Size depth = layout < 2 ? Size(100) : example.parameter({17, 40}, 1, 40);
    const auto matrix = [&](const Size& rows, const Size& columns, bool is_turned) {
      return is_turned ? transpose(halves(example, {2, columns, rows}), 1, 2)
                       : halves(example, {2, rows, columns});
    };
    const Value left = matrix(29, depth, layout == 1 || layout == 2);
    output(matmul(left, matrix(depth, 70, layout % 2 == 0)));
    expect_exact(example, DType::BFloat16);
  }
}

TEST(BFloat16, ServesConvolutions) {
  for (const bool frozen : {false, true}) {
    for (const auto& [channels, groups] : {std::pair{3, 1}, {18, 1}, {15, 3}}) {
      Example example;
      const Value image = halves(example, {2, channels, 5, 6});
      const Value weights = halves(example, {18, channels / groups, 3, 2}, {.frozen = frozen});
      output(convolution(image, weights, {{1, 2}, {1, 1}, {1, 0}, {1, 1}, groups}));
      expect_exact(example, DType::BFloat16);
    }
  }
}

TEST(BFloat16, SumsTheGradientOfWeightsOverTheBatchAndThePixels) {
  Example example;
  const Value image = transpose(halves(example, {3, 10, 6, 7}), 0, 1);
  const Value upstream = transpose(halves(example, {3, 20, 6, 7}), 0, 1);
  output(convolution(image, upstream, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}));
  expect_exact(example, DType::BFloat16);
}

TEST(BFloat16, AttentionRoundsWhatItMultiplies) {
  for (const bool causal : {false, true}) {
    Example example(3);
    const Size keys = example.parameter({1, 37, 150}, 1, 150);
    const Value query = example.floats({2, 71, 48});
    const Value key = example.floats({2, keys, 48});
    output(attention(query, key, example.floats({2, keys, 21}), {}, 0.125, causal));
    const Graph exact = example.graph;
    for (const Machine& machine : machines_for(DType::BFloat16)) {
      example.graph = rewrite::use_bfloat16(
          exact, cpu::choose_dot(Factors::BFloat16, machine.target), Rounding::All);
      EXPECT_NE(to_string(example.graph), to_string(exact));
      Tally tally;
      compiled_for(machine)(example, outcomes_of(example, exact, 0.008), tally);
      EXPECT_GT(tally.compared, 0);
    }
  }
}

TEST(BFloat16, ThreeTermsKeepSixteenDigitsAndInfinities) {
  Example example;
  const Value is_first = equal(reshape(iota(example.graph, 64 * 21), {64, 21}), 0);
  const Value x =
      where(is_first, std::numeric_limits<double>::infinity(), example.floats({64, 21}));
  output(matmul(x, example.floats({21, 20}, kWeights)));
  const Machine machine = machines_for(DType::BFloat16)[0];
  Dot dot = cpu::choose_dot(Factors::BFloat16, machine.target).value();
  const Graph exact = example.graph;
  dot.cost = 0.5;
  EXPECT_TRUE(
      instructions_in(rewrite::use_bfloat16(exact, dot, Rounding::MatricesInThreeTerms)).empty());
  dot.cost = 0.1;
  example.graph = rewrite::use_bfloat16(exact, dot, Rounding::MatricesInThreeTerms);
  expect_narrow_product(example, exact, 3e-5, machine);
}

TEST(BFloat16, IsLeftToFloat32WhereThatIsQuicker) {
  Target target = named_target("avx512bf16");
  EXPECT_TRUE(cpu::choose_dot(Factors::BFloat16, target));
  target.is_intel = true;
  EXPECT_FALSE(cpu::choose_dot(Factors::BFloat16, target));
}

// A product that a target with this instruction gives to it.
Example example_for(const cpu::DotInstruction& dot) {
  Example example;
  const Shape left = {9, 64};
  const Shape right = {64, 32};
  if (dot.right == DType::BFloat16) {
    const Value x = halves(example, left);
    output(matmul(x, halves(example, right, kWeights)));
  } else if (dot.right == DType::Int8) {
    const Value x = example.floats(left);
    output(matmul(x, example.floats(right, kWeights)));
  } else {
    const Value x = dequantized(example, DType::UInt8, {1, 8, 3, 3}, {1, 1, 1, 1});
    const Value weights = dequantized(example, DType::Int8, {32, 4, 1, 1}, {32, 1, 1, 1}, kWeights);
    output(convolution(x, weights, {{1, 1}, {0, 0}, {0, 0}, {1, 1}, 2}));
  }
  return example;
}

// These two cover a new row of the table by themselves.
class EachInstruction : public testing::TestWithParam<std::size_t> {
 protected:
  static const cpu::DotInstruction& dot() { return cpu::dot_instructions()[GetParam()]; }
};

TEST_P(EachInstruction, GivesWhatItsMeaningDoes) {
  const Example example = example_for(dot());
  for (const bool is_real : {false, true}) {
    if (is_real && !can_run(dot())) continue;
    const Machine machine = machine_for(dot(), is_real);
    const Graph marked = rewrite::mark_for_quantization(example.graph).graph;
    const bool quantizes = dot().right == DType::Int8;
    EXPECT_EQ(instructions_in(optimize(quantizes ? marked : example.graph,
                                       backend_for(machine.target)->cost_model())),
              std::vector{dot().name});
    if (quantizes) {
      expect_quantized(example, machine, 0.02, 1e-5);
    } else {
      expect_narrow_product(example, example.graph, 1e-6, machine);
    }
  }
}

TEST_P(EachInstruction, IsInTheCodeOfATargetThatHasIt) {
  Graph graph = example_for(dot()).graph;
  if (dot().right == DType::Int8) graph = rewrite::mark_for_quantization(graph).graph;
  int targets = 0;
  for (const std::string_view name : target_names()) {
    const Target target = named_target(name);
    if (instructions_in(optimize(graph, backend_for(target)->cost_model())) !=
        std::vector{dot().name})
      continue;
    ++targets;
    const GeneratedGraph generated = generate_graph(graph, {.backend = backend_for(target)});
    std::vector<std::string> tiles;
    for (const std::string& kernel : generated.main.symbols) {
      std::ranges::move(generated.code->disassemble(kernel).callees, std::back_inserter(tiles));
    }
    EXPECT_FALSE(tiles.empty());
    for (const std::string& tile : tiles) {
      const std::string listing = generated.code->disassemble(tile).assembly;
      const bool has_it = listing.find(text("\t{}\t", dot().name)) != std::string::npos;
      EXPECT_TRUE(has_it || dot().feature.empty()) << name;
    }
  }
  EXPECT_TRUE(targets > 0 || dot().feature.empty());
}

// The first is the multiply-add, which every other test of products runs.
INSTANTIATE_TEST_SUITE_P(Dots, EachInstruction,
                         testing::Range<std::size_t>(1, cpu::dot_instructions().size()));

}  // namespace
}  // namespace firesteel::harness

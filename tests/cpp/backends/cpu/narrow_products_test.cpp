// Products of narrow numbers, from the rewrites down to machine code.
#include <gtest/gtest.h>

#include <limits>

#include "backends/backend.h"
#include "backends/cpu/product/dot_instructions.h"
#include "compiler/backends.h"
#include "compiler/optimize.h"
#include "harness/compare.h"
#include "harness/narrow.h"
#include "ir/graph/print.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/quantize.h"
#include "passes/rewrite/use_bfloat16.h"

namespace firesteel::harness {
namespace {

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

}  // namespace
}  // namespace firesteel::harness

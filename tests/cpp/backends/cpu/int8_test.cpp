// Products of bytes, from the rewrites down to machine code.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backends/llvm/codegen.h"
#include "compiler/compile.h"
#include "harness/compare.h"
#include "ir/graph/shaping.h"
#include "passes/rewrite/quantize.h"

namespace firesteel::harness {
namespace {

const InputOptions kWeights = {.frozen = true};

// Each width of vector, and each form that other CPUs' instructions take, which LLVM spells out.
std::vector<Machine> integer_machines() {
  std::vector<Machine> all = machines();
  all.push_back(with_tiny_caches(all[1]));
  for (const auto& [dots, is_unsigned] : {std::pair{true, true}, {true, false}, {false, false}}) {
    Machine other = all[1];
    other.name += std::string(dots ? ", dots" : "") + (is_unsigned ? ", unsigned" : ", signed");
    other.target.has_byte_dots = dots;
    other.target.has_unsigned_bytes = is_unsigned;
    all.push_back(other);
  }
  return all;
}

int count_packed(const Graph& graph) {
  return static_cast<int>(std::ranges::count_if(graph.nodes, [](const Node& node) {
    return format_in(node.attributes).packing != Packing::None;
  }));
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

void expect_integer_product(const Example& example, const Graph& reference, double share) {
  const std::vector<Outcome> outcomes = outcomes_of(example, reference, share);
  for (const Machine& machine : integer_machines()) {
    EXPECT_EQ(count_packed(optimize(example.graph, machine.target)), 1) << machine.name;
    Tally tally;
    compiled_for(machine)(example, outcomes, tally);
    EXPECT_GT(tally.compared, 0);
    EXPECT_EQ(tally.open, 0);
  }
}

// The blocks are near the floats, and the code gives just what the blocks do.
void expect_quantized(Example example, double of_floats = 0.02, double of_blocks = 1e-5) {
  example.graph = rewrite::mark_for_quantization(example.graph).graph;
  const Graph blocks = rewrite::quantize_marked(example.graph, true);
  const std::vector<Outcome> floats = outcomes_of(example, example.graph, of_floats);
  for (std::size_t i = 0; i < floats.size(); ++i) {
    const Call& call = example.calls[i];
    Tally tally;
    judge(
        example.graph, floats[i], [&] { return evaluate(blocks, call.inputs, call.parameters); },
        tally);
  }
  expect_integer_product(example, blocks, of_blocks);
}

TEST(Quantized, ServesAnyRowsAndRaggedBlocks) {
  Example example(3);
  const Size rows = example.parameter({1, 5, 11}, 1, 11);
  output(tanh(matmul(example.floats({rows, 150}), example.floats({150, 150}, kWeights)) * 0.01));
  expect_quantized(example);
}

TEST(Quantized, SplitsALongSumBetweenBlocks) {
  Example example;
  output(matmul(example.floats({3, 1100}), example.floats({1100, 16}, kWeights)));
  expect_quantized(example);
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
  expect_integer_product(example, example.graph, 1e-6);
}

TEST(Dequantized, ConvolutionsPadWithTheZeroPoint) {
  for (const auto& [channels, groups] : {std::pair{3, 1}, {18, 1}, {12, 2}}) {
    Example example;
    const Value image = dequantized(example, DType::Int8, {2, channels, 4, 5}, {1, 1, 1, 1});
    const Value weights =
        dequantized(example, DType::UInt8, {10, channels / groups, 3, 2}, {10, 1, 1, 1});
    output(convolution(image, weights, {{1, 2}, {1, 1}, {1, 0}, {1, 1}, groups}));
    expect_integer_product(example, example.graph, 1e-6);
  }
}

TEST(Dequantized, AScaleThatVariesAlongTheSumStaysInFloats) {
  Example example;
  const Value x = dequantized(example, DType::Int8, {4, 12}, {1, 1});
  output(matmul(x, dequantized(example, DType::Int8, {12, 8}, {12, 1})));
  EXPECT_EQ(count_packed(optimize(example.graph, host_target())), 0);
  expect_right(example);
}

TEST(ByteDots, EachTargetTakesThemInItsOwnInstructions) {
  Example example;
  output(matmul(example.floats({9, 64}), example.floats({64, 32}, kWeights)));
  const Value x = dequantized(example, DType::UInt8, {9, 64}, {1, 1});
  output(matmul(x, dequantized(example, DType::Int8, {64, 32}, {1, 32}, kWeights)));
  const Graph graph = rewrite::mark_for_quantization(example.graph).graph;
  for (const auto& [name, instruction] : {std::pair{"sse2", "pmaddwd"},
                                          {"avx2", "vpmaddubsw"},
                                          {"avxvnni", "vpdpbusd"},
                                          {"avx512", "vpmaddubsw"},
                                          {"avx512vnni", "vpdpbusd"},
                                          {"neon", "sadalp"},
                                          {"neondot", "sdot"}}) {
    const Target target = named_target(name);
    std::vector<vector_ir::Function> tiles = generate_graph(graph, {.target = target}).functions;
    std::erase_if(tiles,
                  [](const vector_ir::Function& function) { return !function.is_subroutine; });
    const std::vector<std::string> listings = codegen::compile_assembly(tiles, target);
    const auto uses_it = [&](const std::string& listing) {
      return listing.find(instruction) != std::string::npos;
    };
    // Without dot products, whole bytes are multiplied as 16-bit numbers.
    EXPECT_GE(std::ranges::count_if(listings, uses_it),
              target.has_byte_dots ? std::ssize(tiles) : 1)
        << name;
  }
}

}  // namespace
}  // namespace firesteel::harness

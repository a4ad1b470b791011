// The gradients of random graphs.
#include <gtest/gtest.h>

#include <algorithm>

#include "harness/compare.h"
#include "harness/random.h"
#include "harness/random_graph.h"
#include "ir/reference/evaluate.h"
#include "passes/autodiff/differences.h"
#include "support/text.h"

namespace firesteel::autodiff {
namespace {

using harness::Example;

// Bits have no float64 form, and eager's gradient for an overwritten update is not the derivative.
bool has_no_derivative(const Node& node) {
  return node.primitive == Primitive::Bitcast ||
         (node.primitive == Primitive::Scatter && !combiner_in(node.attributes) &&
          is_float(node.type.dtype));
}

// A random graph in float64, with its inputs moved off ties, if it runs without a fault.
std::optional<Example> smooth_example(std::uint64_t seed) {
  Example example = harness::random_example(seed);
  if (std::ranges::any_of(example.graph.nodes, has_no_derivative)) return std::nullopt;
  for (Node& node : example.graph.nodes) {
    if (!is_float(node.type.dtype)) continue;
    if (node.primitive == Primitive::Literal) {
      const Array narrow = evaluate(node, {});
      node.get<LiteralAttributes>().data = std::make_shared<const Bytes>(
          Array::of(DType::Float64, narrow.shape, narrow.numbers()).bytes);
    }
    node.type.dtype = DType::Float64;
  }
  harness::Random random(seed);
  for (harness::Call& call : example.calls) {
    for (Array& input : call.inputs) {
      if (!is_float(input.dtype)) continue;
      std::vector<Number> numbers = input.numbers();
      for (Number& number : numbers) number = as_double(number) + random.real(0, 0.1);
      input = Array::of(DType::Float64, input.shape, numbers);
    }
    try {
      evaluate(example.graph, call.inputs, call.parameters);
    } catch (const Error&) {
      return std::nullopt;
    }
  }
  return example;
}

// `check` says whether it could decide, as most graphs must let it.
template <typename Check>
void for_smooth_examples(int quick, Check check) {
  const std::vector<std::uint64_t> seeds = harness::seeds(quick);
  std::size_t decided = 0;
  for (const std::uint64_t seed : seeds) {
    SCOPED_TRACE(text("FIRESTEEL_TEST_SEED={}", seed));
    const std::optional<Example> example = smooth_example(seed);
    if (example && check(*example)) ++decided;
  }
  EXPECT_GE(decided, seeds.size() / 2);
}

TEST(RandomGraphs, GradientsMatchDifferences) {
  for_smooth_examples(100, check_against_differences);
}

TEST(RandomGraphs, SecondDerivativesMatchDifferences) {
  for_smooth_examples(40, [](const Example& example) {
    return check_against_differences(derivative_of(example).example);
  });
}

TEST(RandomGraphs, ThePartitionChangesNoResult) {
  for_smooth_examples(100, [](const Example& example) {
    expect_passes_agree(example);
    return true;
  });
}

TEST(RandomGraphs, GradientsCompile) {
  for_smooth_examples(30, [](const Example& example) {
    harness::Tally tally;
    Example derivative = derivative_of(example).example;
    // The moved inputs no longer repeat where their strides overlap.
    for (Input& input : derivative.graph.inputs)
      input.strides = contiguous_strides(derivative.graph.nodes[input.node].type.shape);
    EXPECT_EQ(find_failure(derivative, {harness::compiled_for(harness::machines().back())}, tally)
                  .value_or(""),
              "");
    return true;
  });
}

}  // namespace
}  // namespace firesteel::autodiff

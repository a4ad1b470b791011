// Each rewrite of a random graph computes what the graph did.
#include <gtest/gtest.h>

#include <algorithm>

#include "harness/judge.h"
#include "harness/random_graph.h"
#include "harness/random_positions.h"
#include "ir/graph/verify.h"
#include "passes/rewrite/expand.h"
#include "passes/rewrite/simplify.h"
#include "passes/rewrite/split_frozen.h"

namespace firesteel::rewrite {
namespace {

using harness::Call;
using harness::Example;
using harness::Outcome;
using harness::Tally;
using harness::Trial;

enum class Rounding : std::uint8_t { Same, MayDiffer };

Outcome without_tolerance(Outcome outcome) {
  for (harness::Expected& node : outcome.nodes) std::ranges::fill(node.error.bytes, std::byte{});
  return outcome;
}

auto after(const std::function<Graph(const Graph&)>& pass, Rounding rounding) {
  const Trial trial = [=](const Example& example, const std::vector<Outcome>& outcomes,
                          Tally& tally) {
    const Graph rewritten = pass(example.graph);
    verify(rewritten);
    for (std::size_t i = 0; i < outcomes.size(); ++i) {
      const Call& call = example.calls[i];
      judge(
          example.graph, rounding == Rounding::Same ? without_tolerance(outcomes[i]) : outcomes[i],
          [&] { return evaluate(rewritten, call.inputs, call.parameters); }, tally);
    }
  };
  return [=](std::uint64_t) { return std::vector{trial}; };
}

TEST(RandomGraphs, SimplifyChangesNoResult) {
  harness::expect_right_for_seeds(150, harness::random_example, after(simplify, Rounding::Same));
}

TEST(RandomGraphs, SimplifyChangesNoResultOfPositions) {
  harness::expect_right_for_seeds(1000, harness::random_position_example,
                                  after(simplify, Rounding::Same));
}

TEST(RandomGraphs, ExpansionsOnlyRoundDifferently) {
  harness::expect_right_for_seeds(100, harness::random_example,
                                  after(expand_composites, Rounding::MayDiffer));
}

void try_in_two_parts(const Example& example, const std::vector<Outcome>& outcomes, Tally& tally) {
  const Split split = split_frozen(example.graph);
  verify(split.prepare);
  verify(split.main);
  // Only the first call's frozen inputs are shown to `prepare`.
  std::vector<Array> weights = example.calls[0].inputs;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!split.prepare.inputs[i].frozen) weights[i] = Array::zeros(weights[i].dtype, {});
  }
  const std::vector<Array> prepared = evaluate(split.prepare, weights).outputs;
  for (std::size_t i = 0; i < outcomes.size(); ++i) {
    std::vector<Array> inputs = example.calls[i].inputs;
    inputs.insert(inputs.end(), prepared.begin(), prepared.end());
    judge(
        example.graph, without_tolerance(outcomes[i]),
        [&] { return evaluate(split.main, inputs, example.calls[i].parameters); }, tally);
  }
}

TEST(RandomGraphs, PreparingFrozenValuesChangesNoResult) {
  harness::expect_right_for_seeds(100, harness::random_example, [](std::uint64_t) {
    return std::vector<Trial>{try_in_two_parts};
  });
}

}  // namespace
}  // namespace firesteel::rewrite

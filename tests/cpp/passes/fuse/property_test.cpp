// The kernels of a random graph compute what the graph does, and their iterations are independent.
#include <gtest/gtest.h>

#include "harness/judge.h"
#include "harness/random_graph.h"
#include "harness/random_positions.h"
#include "ir/loop/print.h"
#include "passes/fuse/interpreter.h"
#include "passes/lower/lower.h"
#include "passes/rewrite/expand.h"
#include "passes/rewrite/simplify.h"

namespace firesteel::loop {
namespace {

void try_lowered(const harness::Example& example, const std::vector<harness::Outcome>& outcomes,
                 harness::Tally& tally) {
  const Graph graph = rewrite::simplify(rewrite::expand_composites(example.graph));
  const Program program = lower(graph);
  try {
    for (std::size_t i = 0; i < outcomes.size(); ++i) {
      judge(
          example.graph, outcomes[i], [&] { return interpret(program, graph, example.calls[i]); },
          tally);
    }
  } catch (const std::exception& error) {
    throw harness::Mismatch(error.what() + ("\n" + to_string(program)));
  }
}

std::vector<harness::Trial> lowered(std::uint64_t /*seed*/) { return {try_lowered}; }

TEST(RandomGraphs, LoweringKeepsResults) {
  harness::expect_right_for_seeds(200, harness::random_example, lowered);
}

TEST(RandomGraphs, LoweringKeepsResultsOfPositions) {
  harness::expect_right_for_seeds(1000, harness::random_position_example, lowered);
}

}  // namespace
}  // namespace firesteel::loop

// Random graphs through the whole pipeline, against the evaluator.
#include <gtest/gtest.h>

#include "harness/compare.h"
#include "harness/random_graph.h"
#include "harness/random_positions.h"

namespace firesteel::harness {
namespace {

// The vector widths take turns, now and then with caches so small that the tensors cross blocks.
std::vector<Trial> on_next_machine(std::uint64_t seed) {
  const Machine& machine = machines()[seed % machines().size()];
  const bool is_cramped = seed / machines().size() % 3 == 0;
  return {compiled_for(is_cramped ? with_tiny_caches(machine) : machine)};
}

TEST(RandomGraphs, CompiledCodeAgreesWithTheEvaluator) {
  expect_right_for_seeds(150, random_example, on_next_machine);
}

TEST(RandomGraphs, CompiledCodeAgreesWithTheEvaluatorOnPositions) {
  expect_right_for_seeds(150, random_position_example, on_next_machine);
}

}  // namespace
}  // namespace firesteel::harness

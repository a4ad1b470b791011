// Random graphs through the whole pipeline, against the evaluator.
#include <gtest/gtest.h>

#include "harness/compare.h"
#include "harness/random_graph.h"
#include "harness/random_positions.h"

namespace firesteel::harness {
namespace {

// Every vector width; one of them, in turn, with caches so small that the tensors cross blocks.
std::vector<Trial> on_every_machine(std::uint64_t seed) {
  std::vector<Trial> trials;
  for (const Machine& machine : machines()) {
    const bool is_cramped = trials.size() == seed % machines().size();
    trials.push_back(compiled_for(is_cramped ? with_tiny_caches(machine) : machine));
  }
  return trials;
}

TEST(RandomGraphs, CompiledCodeAgreesWithTheEvaluator) {
  expect_right_for_seeds(150, random_example, on_every_machine);
}

TEST(RandomGraphs, CompiledCodeAgreesWithTheEvaluatorOnPositions) {
  expect_right_for_seeds(150, random_position_example, on_every_machine);
}

}  // namespace
}  // namespace firesteel::harness

// The kernels of a random graph compute what the graph does, and their iterations are independent:
// before fusion and after it, and whatever the cost model answers.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "backends/cpu/cost_model.h"
#include "compiler/backends.h"
#include "compiler/make_kernels.h"
#include "harness/interpreter.h"
#include "harness/judge.h"
#include "harness/random_graph.h"
#include "harness/random_positions.h"
#include "ir/loop/print.h"
#include "passes/layout/choose_layouts.h"
#include "passes/lower/lower.h"
#include "passes/rewrite/expand.h"
#include "passes/rewrite/simplify.h"

namespace firesteel::loop {
namespace {

// Answers at random, as some device might.
class Whims : public cpu::CostModel {
 public:
  explicit Whims(std::uint64_t seed) : cpu::CostModel(host_target()), engine_(seed) {}

  // NOLINTBEGIN(readability-named-parameter)
  bool is_worth_recomputing(const Recomputation&) const override { return toss(); }
  bool is_worth_selecting_halves(const Size&) const override { return toss(); }
  Axes order_of_results(Primitive, int rank) const override {
    Axes order = row_major(rank);
    std::ranges::shuffle(order, engine_);
    return order;
  }
  bool wants_contiguous_rows(const Size&) const override { return toss(); }
  bool wants_contiguous_channels(const Size&, bool) const override { return toss(); }
  bool wants_contiguous_table(const Size&, const Size&) const override { return toss(); }
  bool wants_contiguous_bias(double, double) const override { return toss(); }
  bool wants_strided_heads(const Size&) const override { return toss(); }
  bool reduces_along_rows(double, double, double) const override { return toss(); }
  std::int64_t pieces_of_reduction(const Kernel&) const override { return toss() ? 1 : 3; }
  Objection object_to_merge(const Kernel&, const Loops&, const Store&) const override {
    return toss() && toss() ? Objection("a whim") : std::nullopt;
  }
  bool is_worth_cutting_into_rows(const Kernel&) const override { return toss(); }
  // NOLINTEND(readability-named-parameter)

 private:
  bool toss() const { return engine_() % 2 == 0; }

  mutable std::mt19937_64 engine_;
};

using MakeProgram = std::function<Program(const Graph&)>;

void try_program(const MakeProgram& make, const harness::Example& example,
                 const std::vector<harness::Outcome>& outcomes, harness::Tally& tally) {
  const Graph graph = rewrite::simplify(rewrite::expand_composites(example.graph));
  const Program program = make(graph);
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

Program unfused(const Graph& graph) {
  const cpu::CostModel costs(host_target());
  return lower(graph, choose_layouts(graph, costs), costs);
}

Program fused(const Graph& graph) { return make_kernels(graph, cpu::CostModel(host_target())); }

std::vector<harness::Trial> lowered(std::uint64_t seed) {
  const auto on_a_whim = [seed](const Graph& graph) { return make_kernels(graph, Whims(seed)); };
  return {std::bind_front(try_program, unfused), std::bind_front(try_program, fused),
          std::bind_front(try_program, on_a_whim)};
}

TEST(RandomGraphs, LoweringKeepsResults) {
  harness::expect_right_for_seeds(200, harness::random_example, lowered);
}

TEST(RandomGraphs, LoweringKeepsResultsOfPositions) {
  harness::expect_right_for_seeds(1000, harness::random_position_example, lowered);
}

}  // namespace
}  // namespace firesteel::loop

#include "ir/graph/block_attention.h"

#include <gtest/gtest.h>

#include <memory>
#include <utility>

#include "harness/narrow.h"
#include "ir/graph/print.h"
#include "passes/rewrite/use_bfloat16.h"

namespace firesteel::harness {
namespace {

// Random kinds of blocks, a bias that is looked up, and a mask with ragged ends and gaps.
void attend(Example& example, const Size& queries, const Size& keys, int depth,
            AttentionBlocks blocks) {
  const Value bias = example.floats({queries, keys});
  Graph formulas;
  const Value score = input(formulas, {DType::Float32, {}});
  const Value head = input(formulas, {DType::Int64, {}});
  const Value query = input(formulas, {DType::Int64, {}});
  const Value key = input(formulas, {DType::Int64, {}});
  output(score + gather(input(formulas, bias.node().type), {query, key}));
  output(fmod(key + query / 8 + head, 29) < 11);
  blocks.formulas = {std::make_shared<const Graph>(std::move(formulas))};
  const Value kinds = example.indices(shape_of_kinds({2, queries, keys}, blocks), 3);
  const Value query_rows = example.floats({2, queries, depth});
  const Value key_rows = example.floats({2, keys, depth});
  output(block_attention(query_rows, key_rows, example.floats({2, keys, 5}),
                         cast(kinds, kDtypeOfBlockKinds), {&bias, 1}, 0.125, blocks));
}

void expect_near(const Example& example, const std::vector<Outcome>& outcomes,
                 const Machine& machine) {
  SCOPED_TRACE(machine.name);
  Tally tally;
  compiled_for(machine)(example, outcomes, tally);
  EXPECT_GT(tally.compared, 0);
}

void expect_near_everywhere(const Example& example) {
  const std::vector<Outcome> outcomes = outcomes_of(example, example.graph, 1e-5);
  for (const Machine& machine : machines()) expect_near(example, outcomes, machine);
}

TEST(BlockAttention, ServesAnyLengthsWithBlocksThatCrossVectors) {
  Example example(4);
  const Size queries = example.parameter({1, 37, 64, 5}, 1, 64);
  const Size keys = example.parameter({9, 1, 61, 0}, 0, 61);
  attend(example, queries, keys, 7, {.queries = 21, .keys = 11, .gives_log_total = true});
  expect_near_everywhere(example);
}

TEST(BlockAttention, ServesFewQueries) {
  for (const int block : {3, 32}) {
    Example example(2);
    const Size keys = example.parameter({64, 101}, 1, 101);
    attend(example, 3, keys, 19, {.queries = 2, .keys = block, .gives_log_total = true});
    expect_near_everywhere(example);
  }
}

TEST(BlockAttention, RoundsWhatItMultiplies) {
  Example example;
  attend(example, 35, 203, 48, {.queries = 16, .keys = 64});
  const Graph exact = example.graph;
  const std::vector<Outcome> outcomes = outcomes_of(example, exact, 0.008);
  for (const Machine& machine : machines_for(DType::BFloat16)) {
    example.graph = rewrite::use_bfloat16(exact, cpu::choose_dot(Factors::BFloat16, machine.target),
                                          Rounding::All);
    EXPECT_NE(to_string(example.graph), to_string(exact));
    expect_near(example, outcomes, machine);
  }
}

}  // namespace
}  // namespace firesteel::harness

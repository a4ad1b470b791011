// Schedules as values: what is chosen, and that all which lie within a search's reach are right.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "backends/cpu/strategies.h"
#include "compiler/compile.h"
#include "compiler/details.h"
#include "harness/compare.h"
#include "harness/random_graph.h"
#include "ir/graph/control.h"
#include "ir/graph/shaping.h"
#include "support/text.h"

namespace firesteel::harness {
namespace {

using testing::Contains;
using testing::Each;
using testing::Field;
using testing::Ne;

// The schedule of the graph's first kernel with this strategy, and then its neighbours.
std::vector<Schedule> schedules_of(const Graph& graph, std::string_view strategy,
                                   const Target& target) {
  Details details;
  generate_graph(graph, {.backend = backend_for(target)}, "", &details);
  for (const auto& [kernel, chosen] : details.schedules.distinct) {
    if (chosen.strategy != strategy) continue;
    std::vector<Schedule> all =
        details.backend->neighbours(details.loops.kernels[kernel], details.loops, chosen);
    all.insert(all.begin(), chosen);
    return all;
  }
  throw Mismatch(text("no kernel has the strategy {}", strategy));
}

std::vector<cpu::ProductSchedule> schedules_of_product(std::int64_t rows, std::int64_t depth,
                                                       std::int64_t columns, bool frozen) {
  Graph graph;
  const Value x = input(graph, {DType::Float32, {rows, depth}});
  output(matmul(x, input(graph, {DType::Float32, {depth, columns}})));
  graph.inputs[1].frozen = frozen;
  std::vector<cpu::ProductSchedule> all;
  for (const Schedule& schedule : schedules_of(graph, "product", named_target("avx2"))) {
    all.push_back(std::get<cpu::ProductSchedule>(cpu::interpret(schedule)));
  }
  return all;
}

TEST(Schedules, PrintOnlyTheSettingsThatAreInUse) {
  const Schedule schedule = cpu::describe(cpu::ProductSchedule{.tile_rows = 6,
                                                               .tile_vectors = 2,
                                                               .depth_block = 64,
                                                               .prefetches = true,
                                                               .streams = cpu::Streams::Panels});
  EXPECT_EQ(to_string(schedule),
            "product tile_rows=6 tile_vectors=2 depth_block=64 prefetches=yes streams=panels");
  EXPECT_EQ(cpu::describe(cpu::interpret(schedule)), schedule);
  EXPECT_EQ(to_string(cpu::describe(cpu::RowsSchedule{{4, 1}, {2, 30}})),
            "rows vectors=4x1 task=2x30");
}

TEST(Schedules, OfAProductFollowItsSizes) {
  const cpu::ProductSchedule small = schedules_of_product(4096, 64, 64, true)[0];
  EXPECT_FALSE(small.panels_in_task || small.prefetches || small.packs_right);
  const cpu::ProductSchedule deep = schedules_of_product(512, 8192, 512, true)[0];
  EXPECT_TRUE(deep.depth_block && deep.prefetches && !deep.packs_right);
  EXPECT_TRUE(schedules_of_product(512, 512, 512, false)[0].packs_right);
  EXPECT_EQ(schedules_of_product(1, 512, 512, true)[0].streams, cpu::Streams::Panels);
}

TEST(Schedules, StreamALoopsWeightsOnlyIfTheyOutgrowTheCaches) {
  const auto streams_at = [](std::int64_t width) {
    Graph graph;
    const Value state = input(graph, {DType::Float32, {1, width}});
    const Value weights = input(graph, {DType::Float32, {width, width}});
    graph.inputs[1].frozen = true;
    output(repeat(graph, 100, std::vector{state}, [&](const Size&, std::span<const Value> carried) {
      return std::vector{tanh(matmul(carried[0], weights))};
    })[0]);
    const Schedule chosen = schedules_of(graph, "product", named_target("avx2"))[0];
    return std::get<cpu::ProductSchedule>(cpu::interpret(chosen)).streams;
  };
  EXPECT_EQ(streams_at(512), cpu::Streams::None);
  EXPECT_EQ(streams_at(4096), cpu::Streams::Panels);
}

TEST(Schedules, KeepTheWidthOfPackedWeights) {
  const auto width = &cpu::ProductSchedule::tile_vectors;
  const std::vector<cpu::ProductSchedule> packed = schedules_of_product(99, 512, 512, true);
  EXPECT_THAT(packed, Each(Field(width, packed[0].*width)));
  const std::vector<cpu::ProductSchedule> live = schedules_of_product(99, 512, 512, false);
  EXPECT_THAT(live, Contains(Field(width, Ne(live[0].*width))));
}

// A kernel of the example has this strategy, and is right with each of its neighbours.
void expect_right_neighbours(const Example& example, const std::string& strategy) {
  const Machine machine = with_tiny_caches(machines()[1]);
  const std::vector<Schedule> all = schedules_of(example.graph, strategy, machine.target);
  EXPECT_GT(all.size(), 1U) << strategy;
  std::vector<Trial> trials;
  for (std::uint64_t n = 0; n + 1 < all.size(); ++n) {
    EXPECT_EQ(cpu::describe(cpu::interpret(all[n + 1])), all[n + 1]);
    trials.push_back(compiled_for(machine, {n}));
  }
  Tally tally;
  const std::optional<std::string> failure = find_failure(example, trials, tally);
  EXPECT_FALSE(failure) << *failure;
}

TEST(Neighbours, OfProductsAreRight) {
  for (const bool frozen : {false, true}) {
    Example example(2);
    const Value x = example.floats({example.parameter({29, 3}, 1, 40), 70});
    output(matmul(x, example.floats({70, 144}, {.frozen = frozen})) + example.floats({144}));
    expect_right_neighbours(example, "product");
  }
  Example example;
  const Value image = permute(example.floats({1, 9, 11, 12}), {0, 3, 1, 2});
  const Value sums =
      convolution(image, example.floats({38, 6, 3, 3}), {{1, 1}, {1, 1}, {1, 1}, {1, 1}, 2});
  output(shaping::move_axis(sums, 1, 3));
  expect_right_neighbours(example, "product");
}

TEST(Neighbours, OfNestsAreRight) {
  using Make = Value (*)(Example&);
  const std::vector<std::pair<std::string, Make>> cases = {
      {"rows", [](Example& in) { return normalize(in.floats({37, 75}), {1}, 1e-5); }},
      {"columns", [](Example& in) { return sum(in.floats({3, 9, 150}), {1}); }},
      {"transposed", [](Example& in) { return transpose(in.floats({70, 45}), 0, 1); }},
      {"transposed", [](Example& in) { return transpose(in.floats({530, 35}), 0, 1); }},
      {"interleaved", [](Example& in) { return transpose(in.floats({3, 2100}), 0, 1); }},
      {"sort", [](Example& in) { return argsort(in.floats({5, 3, 9}), 2, false, 9); }},
      {"depthwise", [](Example& in) {
         const Value image = permute(in.floats({1, 3, 75, 37}), {0, 3, 1, 2});
         return shaping::move_axis(convolution(image, in.floats({37, 1, 3, 3}, {.frozen = true}),
                                               {{1, 1}, {1, 1}, {1, 1}, {1, 1}, 37}),
                                   1, 3);
       }}};
  for (const auto& [strategy, make] : cases) {
    Example example;
    output(make(example));
    expect_right_neighbours(example, strategy);
  }
}

TEST(Neighbours, OfAttentionAreRight) {
  for (const auto& [strategy, queries] :
       {std::pair{"attention", 37}, {"single_query", 2}, {"attention_gradient", 37}}) {
    Example example;
    const auto heads = [&](std::int64_t rows) {
      return transpose(example.floats({rows, 3, 35}), 0, 1);
    };
    const Value result = attention(heads(queries), heads(61), heads(61), std::nullopt, 0.3, true);
    if (strategy == cpu::AttentionGradientSchedule::kStrategy) {
      for (const Value gradient : attention_gradients(result, heads(queries))) output(gradient);
    } else {
      output(result);
    }
    expect_right_neighbours(example, strategy);
  }
}

TEST(Neighbours, OfNeighboursAreRightInRandomGraphs) {
  expect_right_for_seeds(30, random_example, [](std::uint64_t seed) {
    const Machine& machine = machines()[seed % machines().size()];
    return std::vector{
        compiled_for(seed % 2 == 0 ? with_tiny_caches(machine) : machine, random_walk(seed))};
  });
}

}  // namespace
}  // namespace firesteel::harness

#include "compiler/autotune.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "compiler/trial_arguments.h"
#include "harness/temporary_folder.h"
#include "ir/graph/ops.h"
#include "passes/lower/lower.h"

namespace firesteel {
namespace {

TEST(Autotune, GivesTheSameAnswerAndRemembersItsChoices) {
  constexpr std::int64_t kRows = 70;
  constexpr std::int64_t kSide = 96;
  Graph graph;
  graph.parameter_count = 1;
  const Value x = input(graph, {DType::Float32, {Size::parameter(0, {.low = 1}, 50), kSide}});
  output(sum(matmul(x, input(graph, {DType::Float32, {kSide, kSide}})), {1}));
  const harness::TemporaryFolder folder;
  const Options options{.cache_directory = folder.path(), .compile_threads = 2, .autotune = true};

  std::vector<float> ones(kSide * kSide, 1);
  std::vector<float> sums(kRows);
  compile(graph, options)
      .main.run(std::array<void*, 3>{ones.data(), ones.data(), sums.data()}, std::array{kRows}, 2);
  EXPECT_EQ(std::ranges::count(sums, kSide * kSide), kRows);
  // One entry for the choices, and one for the machine code.
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 2);
  EXPECT_TRUE(compile(graph, options).from_cache);
}

TEST(Autotune, LeavesAGraphThatFaultsOnZerosToTheCostModel) {
  Graph graph;
  output(7 / input(graph, {DType::Int64, {}}));
  EXPECT_TRUE(tune_schedules(graph, loop::lower(graph), host_target(), {}).empty());
  std::int64_t divisor = 2;
  std::int64_t quotient = 0;
  compile(graph, {.autotune = true}).main.run(std::array<void*, 2>{&divisor, &quotient}, {}, 1);
  EXPECT_EQ(quotient, 3);
}

TEST(TrialArguments, LeaveRoomForNegativeStridesAndKeepWritesApart) {
  Graph graph;
  const Value reversed = input(graph, {DType::Int32, {100}}, Shape{-1});
  graph.updates.push_back({1, (input(graph, {DType::Int32, {100}}) + reversed + 1).id});
  const TrialArguments arguments(graph);
  compile(graph).main.run(arguments.addresses(), arguments.parameters(), 1);
  EXPECT_EQ(static_cast<const std::int32_t*>(arguments.addresses()[0])[-99], 0);
  EXPECT_EQ(static_cast<const std::int32_t*>(arguments.addresses()[1])[99], 1);
}

}  // namespace
}  // namespace firesteel

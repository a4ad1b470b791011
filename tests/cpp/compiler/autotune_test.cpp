#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "backends/cpu/cpu_backend.h"
#include "compiler/compile.h"
#include "compiler/details.h"
#include "compiler/trial_arguments.h"
#include "harness/temporary_folder.h"
#include "ir/graph/ops.h"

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
  // An entry each for the choices, the plan and the machine code.
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 3);
  EXPECT_TRUE(compile(graph, options).from_cache);
}

// It chooses to map one element at a time, each in a task of its own, and offers the proper
// schedule as a neighbour, unless it has forgotten that.
class Dawdler final : public cpu::CpuBackend {
 public:
  explicit Dawdler(bool knows_better) : CpuBackend(host_target()), knows_better_(knows_better) {}

  Schedule choose_schedule(const loop::Kernel& /*kernel*/,
                           const loop::Program& /*program*/) const override {
    return {"columns", {{"lanes", "1"}, {"vectors", "1"}, {"task", "1"}}};
  }
  std::vector<Schedule> neighbours(const loop::Kernel& kernel, const loop::Program& program,
                                   const Schedule& /*schedule*/) const override {
    if (!knows_better_) return {};
    return {CpuBackend::choose_schedule(kernel, program)};
  }

 private:
  bool knows_better_;
};

TEST(Autotune, LeavesAHopelessScheduleAndRecallsOnlyThoseThatAreListed) {
  Graph graph;
  output(tanh(input(graph, {DType::Float32, {1 << 13}})));
  const harness::TemporaryFolder folder;
  const auto schedule_with = [&](std::shared_ptr<const Backend> backend, bool autotune) {
    const Options options{.backend = std::move(backend),
                          .cache_directory = folder.path(),
                          .keep_details = true,
                          .autotune = autotune};
    return to_string(compile(graph, options).details->schedules.distinct.at(0).schedule);
  };
  const std::string proper = schedule_with(host_backend(), false);
  EXPECT_EQ(schedule_with(std::make_shared<Dawdler>(true), true), proper);
  EXPECT_EQ(schedule_with(std::make_shared<Dawdler>(true), true), proper);
  EXPECT_EQ(schedule_with(std::make_shared<Dawdler>(false), true),
            "columns lanes=1 vectors=1 task=1");
}

TEST(Autotune, LeavesAGraphThatFaultsOnZerosToTheCostModel) {
  Graph graph;
  output(7 / input(graph, {DType::Int64, {}}));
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

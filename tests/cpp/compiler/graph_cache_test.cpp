#include "compiler/graph_cache.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <set>

#include "harness/random.h"
#include "harness/random_graph.h"
#include "harness/temporary_folder.h"
#include "ir/graph/identity.h"
#include "ir/graph/ops.h"
#include "runtime/c_api/transfer.h"

namespace firesteel {
namespace {

Graph layer(const Size& rows = Size::parameter(0, {.low = 2}, 8), double shift = 0.0) {
  Graph graph{.parameter_count = 1};
  graph.set_source("aten.mm.default at model.py:1");
  const Value x = input(graph, {DType::Float32, {rows, 64}});
  output(matmul(x, input(graph, {DType::Float32, {64, 64}}, {}, /*frozen=*/true)) + shift);
  return graph;
}

bool runs_no_pass(const Graph& graph, const Options& options) {
  return compile(graph, options).times.back().stage == "cache";
}

TEST(GraphCache, TellsGraphsApartByWhatTheirPrintedFormsOmit) {
  const Size rows = Size::parameter(0, {.low = 2}, 8);
  std::vector<Graph> graphs = {layer(),
                               layer(Size::parameter(0, {.low = 1}, 8)),
                               layer(Size::parameter(0, {.low = 2, .high = 99}, 8)),
                               layer(Size::parameter(0, {.low = 2}, 9)),
                               layer(rows / 2),
                               layer(Size::parameter(0, {.low = 2}, 9) / 2),
                               layer(rows, -0.0)};
  graphs.emplace_back(layer()).sources.back() += "0";
  graphs.emplace_back(layer()).inputs.back().frozen = false;
  graphs.emplace_back(layer()).outputs[0].strides = {1, rows};
  graphs.emplace_back(layer()).checks = {0};
  std::set<std::string> identities;
  for (const Graph& graph : graphs) identities.insert(identity_of(graph));
  EXPECT_EQ(identities.size(), graphs.size());
  EXPECT_EQ(identity_of(layer()), identity_of(layer()));
}

TEST(GraphCache, MissesForEachOptionAndMachineThatMayChangeThePlan) {
  const harness::TemporaryFolder folder;
  const Options plain{.cache_directory = folder.path()};
  Target other_cache = host_target();
  other_cache.level2_bytes *= 2;
  std::vector<Options> all(5, plain);
  all[1].quantize = all[2].quantize = true;
  all[2].weight_bits = 4;
  all[3].rounding = Rounding::All;
  all[4].backend = backend_for(other_cache);
  for (const Options& options : all) EXPECT_FALSE(runs_no_pass(layer(), options));
  for (const Options& options : all) EXPECT_TRUE(runs_no_pass(layer(), options));
  EXPECT_TRUE(runs_no_pass(layer(), {.cache_directory = folder.path(), .compile_threads = 2}));
  EXPECT_NE(compile(layer(), {.cache_directory = folder.path(), .keep_details = true}).details,
            nullptr);
}

TEST(GraphCache, GivesBackWhatWasCompiled) {
  const harness::TemporaryFolder folder;
  const Options options{.cache_directory = folder.path()};
  const auto contents = [](const CompiledGraph& compiled) {
    std::string all = runtime::to_bytes<runtime::PlanMembers>(compiled.main.plan());
    if (compiled.prepare) all += runtime::to_bytes<runtime::PlanMembers>(compiled.prepare->plan());
    for (const auto& [bytes, sources, recipe] : compiled.prepared) {
      all += std::to_string(bytes) + testing::PrintToString(sources) + recipe;
    }
    return all;
  };
  std::vector<Graph> graphs = {layer()};
  for (const std::uint64_t seed : harness::seeds(10))
    graphs.push_back(harness::random_example(seed).graph);
  for (const Graph& graph : graphs) {
    const CompiledGraph cold = compile(graph, options);
    const CompiledGraph warm = compile(graph, options);
    EXPECT_EQ(warm.times.back().stage, "cache");
    EXPECT_EQ(contents(warm), contents(cold));
  }
}

TEST(GraphCache, NeedsBothThePlanAndItsCode) {
  const harness::TemporaryFolder folder;
  const Options options{.cache_directory = folder.path()};
  compile(layer(), options);
  const std::vector<std::filesystem::path> entries(
      std::filesystem::directory_iterator(folder.path()), {});
  ASSERT_EQ(entries.size(), 2);
  for (const int lost : {0, 1}) {
    std::filesystem::copy(entries[1 - lost], entries[lost],
                          std::filesystem::copy_options::overwrite_existing);
    EXPECT_FALSE(runs_no_pass(layer(), options));
    EXPECT_TRUE(runs_no_pass(layer(), options));
  }
}

}  // namespace
}  // namespace firesteel

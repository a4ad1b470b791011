#include "compiler/compile.h"

#include <elf.h>
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <future>
#include <set>

#include "backends/backend.h"
#include "harness/random.h"
#include "harness/random_graph.h"
#include "harness/temporary_folder.h"
#include "ir/graph/ops.h"

namespace firesteel {
namespace {

Graph scaling_by(double factor) {
  Graph graph;
  output(input(graph, {DType::Float32, {}}) * factor);
  return graph;
}

float result_for_one(const CompiledGraph& compiled) {
  float one = 1;
  float result = 0;
  compiled.main.run(std::array<void*, 2>{&one, &result}, {}, 1);
  return result;
}

TEST(Compile, TakesOnlyTheSameCodeForTheSameMachineFromTheCache) {
  const harness::TemporaryFolder folder;
  Options options{.cache_directory = folder.path()};
  EXPECT_FALSE(compile(scaling_by(3), options).from_cache);
  const CompiledGraph again = compile(scaling_by(3), options);
  EXPECT_TRUE(again.from_cache);
  EXPECT_EQ(result_for_one(again), 3);
  EXPECT_EQ(result_for_one(compile(scaling_by(5), options)), 5);
  Target generic = host_target();
  generic.cpu = "generic";
  options.backend = backend_for(generic);
  EXPECT_FALSE(compile(scaling_by(3), options).from_cache);
}

TEST(Compile, ReplacesACorruptEntry) {
  const harness::TemporaryFolder folder;
  const Options options{.cache_directory = folder.path()};
  compile(scaling_by(3), options);
  for (const auto& entry : std::filesystem::directory_iterator(folder.path())) {
    std::filesystem::resize_file(entry, entry.file_size() / 2);
  }
  const CompiledGraph fresh = compile(scaling_by(3), options);
  EXPECT_FALSE(fresh.from_cache);
  EXPECT_EQ(result_for_one(fresh), 3);
  EXPECT_TRUE(compile(scaling_by(3), options).from_cache);
}

TEST(Compile, MayBeCalledFromManyThreads) {
  std::array<std::future<float>, 4> results;
  for (int i = 0; i < 4; ++i) {
    results[i] = std::async(std::launch::async, [i] {
      return result_for_one(compile(scaling_by(i), {.compile_threads = 2}));
    });
  }
  for (int i = 0; i < 4; ++i) EXPECT_EQ(results[i].get(), i);
}

std::size_t count_distinct_kernels(const Graph& graph) {
  const std::vector<std::string> symbols = generate_graph(graph, {}).main.symbols;
  return std::set(symbols.begin(), symbols.end()).size();
}

TEST(Compile, ALongerModelOfTheSameLayersNeedsNoMoreCode) {
  const auto functions = [](int layers) {
    Graph graph;
    Value x = input(graph, {DType::Float32, {16, 32}});
    for (int layer = 0; layer < layers; ++layer) {
      x = x + matmul(normalize(x, {1}, 1e-5), input(graph, {DType::Float32, {32, 32}}));
    }
    output(x);
    return count_distinct_kernels(graph);
  };
  EXPECT_EQ(functions(100), functions(3));
}

TEST(Compile, AnUnrolledLoopOfMoreStepsNeedsNoMoreCode) {
  const auto functions = [](int steps) {
    Graph graph{.parameter_count = 1};
    const Size batch = Size::parameter(0, {.low = 2}, 8);
    const Value sequence = input(graph, {DType::Float32, {steps * batch, 32}});
    const Value weights = input(graph, {DType::Float32, {32, 32}});
    std::vector<Value> states = {input(graph, {DType::Float32, {batch, 32}})};
    for (int step = 0; step < steps; ++step) {
      states.push_back(
          tanh(matmul(states.back(), weights) + narrow(sequence, 0, step * batch, batch)));
    }
    output(concatenate(states, 0));
    return count_distinct_kernels(graph);
  };
  EXPECT_EQ(functions(100), functions(4));
}

// The code cannot run here, but LLVM must take it, whatever the host.
void expect_object_files(const char* target_name, int machine) {
  const Options options{.backend = backend_for(named_target(target_name))};
  int objects = 0;
  for (const std::uint64_t seed : harness::seeds(40)) {
    const GeneratedGraph generated = generate_graph(harness::random_example(seed).graph, options);
    for (const std::string& object : generated.code->compile(1)) {
      Elf64_Ehdr header{};
      ASSERT_GT(object.size(), sizeof header);
      std::memcpy(&header, object.data(), sizeof header);
      EXPECT_EQ(header.e_machine, machine) << "seed " << seed;
      ++objects;
    }
  }
  EXPECT_GT(objects, 0);
}

TEST(OtherMachines, RandomGraphsCompileForNeon) { expect_object_files("neon", EM_AARCH64); }
TEST(OtherMachines, RandomGraphsCompileForAvx512) { expect_object_files("avx512", EM_X86_64); }

}  // namespace
}  // namespace firesteel

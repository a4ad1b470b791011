// Each row of the table of dot instructions.
#include <gtest/gtest.h>

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "compiler/backends.h"
#include "compiler/check_instructions.h"
#include "compiler/compile.h"
#include "compiler/details.h"
#include "compiler/graph_cache.h"
#include "compiler/machine_code.h"
#include "compiler/optimize.h"
#include "harness/narrow.h"
#include "harness/temporary_folder.h"
#include "passes/rewrite/quantize.h"
#include "support/text.h"

namespace firesteel::harness {
namespace {

// A product that a target with this instruction gives to it.
Example example_for(const cpu::DotInstruction& dot) {
  Example example;
  const Shape left = {9, 64};
  const Shape right = {64, 32};
  if (dot.right == DType::BFloat16) {
    const Value x = halves(example, left);
    output(matmul(x, halves(example, right, kWeights)));
  } else if (dot.right == DType::Int8) {
    const Value x = example.floats(left);
    output(matmul(x, example.floats(right, kWeights)));
  } else {
    const Value x = dequantized(example, DType::UInt8, {1, 8, 3, 3}, {1, 1, 1, 1});
    const Value weights = dequantized(example, DType::Int8, {32, 4, 1, 1}, {32, 1, 1, 1}, kWeights);
    output(convolution(x, weights, {{1, 1}, {0, 0}, {0, 0}, {1, 1}, 2}));
  }
  return example;
}

// These cover a new row of the table by themselves.
class EachInstruction : public testing::TestWithParam<std::size_t> {
 protected:
  static const cpu::DotInstruction& dot() { return cpu::dot_instructions()[GetParam()]; }
};

// It may serve only another instruction's odd rows.
bool is_taken(const cpu::DotInstruction& dot, const Graph& graph, const Target& target) {
  const std::vector names = instructions_in(optimize(graph, backend_for(target)->cost_model()));
  if (names.size() != 1) return false;
  const cpu::DotInstruction& chosen = cpu::find_dot(names[0], target);
  return chosen.name == dot.name ||
         (chosen.for_few_rows == dot.name && chosen.feature == dot.feature);
}

TEST_P(EachInstruction, GivesWhatItsMeaningDoes) {
  const Example example = example_for(dot());
  for (const bool is_real : {false, true}) {
    if (is_real && !can_run(dot())) continue;
    const Machine machine = machine_for(dot(), is_real);
    const Graph marked = rewrite::mark_for_quantization(example.graph).graph;
    const bool quantizes = dot().right == DType::Int8;
    EXPECT_TRUE(is_taken(dot(), quantizes ? marked : example.graph, machine.target));
    if (quantizes) {
      expect_quantized(example, machine, 0.02, 1e-5);
    } else {
      expect_narrow_product(example, example.graph, 1e-6, machine);
    }
  }
}

TEST_P(EachInstruction, IsInTheCodeOfATargetThatHasIt) {
  Graph graph = example_for(dot()).graph;
  if (dot().right == DType::Int8) graph = rewrite::mark_for_quantization(graph).graph;
  int targets = 0;
  for (const std::string_view name : target_names()) {
    const Target target = named_target(name);
    if (!is_taken(dot(), graph, target)) continue;
    ++targets;
    const GeneratedGraph generated = generate_graph(graph, {.backend = backend_for(target)});
    std::vector<std::string> tiles;
    for (const std::string& kernel : generated.main.symbols) {
      std::ranges::move(generated.code->disassemble(kernel).callees, std::back_inserter(tiles));
    }
    EXPECT_FALSE(tiles.empty());
    const auto has_it = [&](const std::string& tile) {
      const std::string listing = generated.code->disassemble(tile).assembly;
      return listing.find(text("\t{}\t", dot().name)) != std::string::npos;
    };
    EXPECT_TRUE(std::ranges::any_of(tiles, has_it) || dot().feature.empty()) << name;
  }
  EXPECT_TRUE(targets > 0 || dot().feature.empty());
}

TEST_P(EachInstruction, PassesItsCheck) {
  Graph graph = example_for(dot()).graph;
  if (dot().right == DType::Int8) graph = rewrite::mark_for_quantization(graph).graph;
  Options options;
  options.backend = backend_for(machine_for(dot(), can_run(dot())).target);
  graph = optimize(graph, options.backend->cost_model());
  EXPECT_EQ(dots_in(graph, *options.backend).empty(), dot().feature.empty());
  EXPECT_EQ(backend_after_checks(dots_in(graph, *options.backend), options), nullptr);
}

// A machine on which AMX's product of bytes does nothing.
class FaultyBackend final : public cpu::CpuBackend {
 public:
  using CpuBackend::CpuBackend;

  std::string identity() const override { return "faulty " + CpuBackend::identity(); }
  LoadedCode load(std::span<const std::string> objects, std::span<const std::string> symbols,
                  const FindCallee& find_callee) const override {
    return CpuBackend::load(objects, symbols, [&](std::string_view name) {
      void (*const nothing)() = [] {};
      return name.ends_with("amx_tdpbusd") ? reinterpret_cast<void*>(nothing) : find_callee(name);
    });
  }
};

TEST(Check, AnInstructionThatIsWrongGivesWayToTheNext) {
  const cpu::DotInstruction& dot = cpu::find_dot("tdpbusd", named_target("amx"));
  Options options;
  options.backend = std::make_shared<FaultyBackend>(machine_for(dot, false).target);
  options.quantize = options.keep_details = true;
  const Graph graph = example_for(dot).graph;
  for (const bool is_first : {true, false}) {
    testing::internal::CaptureStderr();
    const CompiledGraph compiled = compile(graph, options);
    EXPECT_EQ(testing::internal::GetCapturedStderr(),
              is_first ? "firesteel: not using tdpbusd, because it gave a wrong result in a test "
                         "on this machine. Slower instructions take its place.\n"
                       : "");
    const std::string code = compiled.details->code->print();
    EXPECT_NE(code.find("vpdpbusd"), std::string::npos);
    EXPECT_EQ(code.find("tdpbusd"), std::string::npos);
  }
}

TEST(Check, IsAlsoMadeForAPlanFromTheCache) {
  const cpu::DotInstruction& dot = cpu::find_dot("tdpbusd", named_target("amx"));
  Target target = machine_for(dot, false).target;
  ++target.cores;  // No other test has checked this machine.
  const TemporaryFolder folder;
  const Options options{.backend = std::make_shared<FaultyBackend>(target),
                        .cache_directory = folder.path(),
                        .quantize = true};
  const Graph graph = example_for(dot).graph;
  Details details;
  const GeneratedGraph unchecked = generate_graph(graph, options, "", &details);
  GraphCache(graph, options)
      .write(
          unchecked, details.dots,
          machine_code(*unchecked.code, unchecked.main.symbols, *options.backend, folder.path(), 1)
              .key);
  ASSERT_TRUE(GraphCache(graph, options).read());
  testing::internal::CaptureStderr();
  EXPECT_FALSE(compile(graph, options).from_cache);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("not using tdpbusd"), std::string::npos);
  EXPECT_EQ(compile(graph, options).times.back().stage, "cache");
}

TEST(Check, IsNotMadeForFloat32) {
  Example example;
  output(matmul(example.floats({40, 64}), example.floats({64, 32}, kWeights)));
  const auto backend = backend_for(named_target("amx"));
  EXPECT_TRUE(dots_in(optimize(example.graph, backend->cost_model()), *backend).empty());
}

// The first is the multiply-add, which every other test of products runs.
INSTANTIATE_TEST_SUITE_P(Dots, EachInstruction,
                         testing::Range<std::size_t>(1, cpu::dot_instructions().size()));

}  // namespace
}  // namespace firesteel::harness

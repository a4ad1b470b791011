// Kernels in chains and side by side: that they are found, and are right however they are cut.
#include <gtest/gtest.h>

#include <algorithm>

#include "backends/chain_facts.h"
#include "backends/cpu/cpu_backend.h"
#include "compiler/compile.h"
#include "compiler/details.h"
#include "harness/compare.h"
#include "harness/random.h"
#include "harness/random_graph.h"
#include "ir/graph/shaping.h"
#include "support/hash.h"

namespace firesteel::harness {
namespace {

// Takes the longest chains, in a number of bands that the seed decides.
class Gregarious final : public cpu::CpuBackend {
 public:
  explicit Gregarious(std::uint64_t seed)
      : CpuBackend(machines()[seed % machines().size()].target), costs_(target(), seed) {}
  const cpu::CostModel& cost_model() const override { return costs_; }

 private:
  struct Costs final : cpu::CostModel {
    Costs(const Target& target, std::uint64_t seed) : cpu::CostModel(target), seed(seed) {}
    double gain_of_chain(const ChainFacts& chain) const override {
      return static_cast<double>((100 * chain.stages.size() * chain.stages.size()) +
                                 (mix(seed, chain.bands) % 97));
    }
    std::uint64_t seed;
  };
  Costs costs_;
};

loop::Program kernels_of(const Graph& graph, std::shared_ptr<const Backend> backend) {
  Details details;
  generate_graph(graph, {.backend = std::move(backend)}, "", &details);
  return details.loops;
}

std::int64_t count_of(const loop::Program& program, loop::Link link) {
  return std::ranges::count(program.kernels, link, &loop::Kernel::link);
}

Value convolve(Example& example, Value image, std::int64_t filters, std::int64_t taps,
               std::int64_t stride = 1, std::int64_t groups = 1) {
  const Value weights =
      example.floats({filters, image.size(1) / groups, taps, taps}, {.frozen = true});
  const Shape padding(2, taps / 2);
  return maximum(convolution(image, weights, {{stride, stride}, padding, padding, {1, 1}, groups}),
                 -1);
}

Example inverted_residual(std::int64_t batch, std::int64_t side, std::int64_t in,
                          std::int64_t wide) {
  Example example;
  const Value image = shaping::move_axis(example.floats({batch, side, side, in}), 3, 1);
  const Value spread = convolve(example, convolve(example, image, wide, 1), wide, 3, 1, wide);
  output(shaping::move_axis(convolve(example, spread, in, 1) + image, 1, 3));
  return example;
}

TEST(Chains, KeepALargeIntermediateInTheCache) {
  const loop::Program program =
      kernels_of(inverted_residual(32, 56, 16, 48).graph, backend_for(named_target("avx2")));
  ASSERT_EQ(program.kernels.size(), 3U);
  EXPECT_EQ(count_of(program, loop::Link::Chained), 2);
  for (const loop::Buffer& buffer : program.buffers) {
    if (buffer.kind != loop::Buffer::Kind::Band) continue;
    EXPECT_LE(buffer.elements.constant() * 4, named_target("avx2").level2_bytes / 2);
  }
  EXPECT_EQ(std::ranges::count(program.buffers, loop::Buffer::Kind::Band, &loop::Buffer::kind), 2);
}

TEST(Chains, LeaveNoCoreIdleAtASmallerBatch) {
  Example example;
  const Value image = example.floats({example.parameter({1}, 1, 64), 8, 56, 16});
  const Value wide = convolve(example, shaping::move_axis(image, 3, 1), 96, 1);
  output(shaping::move_axis(convolve(example, convolve(example, wide, 96, 3, 1, 96), 16, 1), 1, 3));
  Target target = named_target("avx2");
  target.cores = 2;
  const loop::Program program = kernels_of(example.graph, backend_for(target));
  ASSERT_GT(count_of(program, loop::Link::Chained), 0);
  for (const loop::Kernel& kernel : program.kernels) {
    EXPECT_TRUE(!kernel.band || kernel.band->loop.extent.range().low >= target.cores);
  }
}

TEST(Chains, AreNotMadeOfFewRowsWithLargeWeights) {
  Graph graph;
  const auto weights = [&](const Shape& shape) {
    return input(graph, {DType::Float32, shape}, {}, true);
  };
  const Value hidden =
      tanh(matmul(input(graph, {DType::Float32, {32, 1024}}), weights({1024, 4096})));
  output(matmul(hidden, weights({4096, 1024})));
  EXPECT_EQ(count_of(kernels_of(graph, backend_for(named_target("avx2"))), loop::Link::Chained), 0);
}

// Windows of all kinds on top of each other, with crops, shortcuts and results taken on the way.
Example random_stack(std::uint64_t seed) {
  Random random(seed);
  Example example(2, seed);
  const Size batch = seed % 3 == 0 ? example.parameter({1, 3}, 1, 2) : Size(random.between(1, 2));
  Value x = shaping::move_axis(example.floats({batch, 4 * random.between(3, 6), 6, 8}), 3, 1);
  for (std::int64_t layers = random.between(2, 4); layers > 0; --layers) {
    const Value before = x;
    const std::int64_t channels = x.size(1).constant();
    const std::int64_t rows = x.size(2).constant();
    switch (random.between(0, 5)) {
      case 0: x = convolve(example, x, 8 * random.between(1, 2), 1, random.between(1, 2)); break;
      case 1: x = convolve(example, x, 8, 3, random.between(1, 2)); break;
      case 2: x = convolve(example, x, channels, 5, 1, channels); break;
      case 3: x = convolve(example, x, channels, 3, random.between(1, 2), channels / 4); break;
      case 4: x = x - mean(x, {1}); break;
      default:
        x = convolve(example, narrow(x, 2, random.between(0, rows / 3), rows - (rows / 3)), 8, 3);
    }
    if (x.shape() == before.shape() && random.between(0, 2) == 0) x = x + before;
    if (random.between(0, 5) == 0) output(shaping::move_axis(x, 1, 3));
  }
  output(shaping::move_axis(x, 1, 3));
  return example;
}

std::vector<Trial> in_company(std::uint64_t seed) {
  return {compiled_by(std::make_shared<Gregarious>(seed))};
}

TEST(Chains, AreRightWithAnyHalo) {
  std::int64_t links = 0;
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    links += count_of(kernels_of(random_stack(seed).graph, std::make_shared<Gregarious>(seed)),
                      loop::Link::Chained);
  }
  EXPECT_GE(links, 10);
  expect_right_for_seeds(20, random_stack, in_company);
}

// The bands then never reach the padding, so the guards go.
TEST(Chains, AreRightWhereOnlyTheInsideOfAWindowIsWanted) {
  Example example;
  const Value image = shaping::move_axis(example.floats({1, 16, 1, 8}), 3, 1);
  const Value sums =
      convolution(convolve(example, image, 8, 1), example.floats({8, 8, 3, 1}, {.frozen = true}),
                  {{1, 1}, {1, 0}, {1, 0}, {1, 1}});
  output(shaping::move_axis(convolve(example, narrow(sums, 2, 4, 8), 8, 1), 1, 3));
  Tally tally;
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    const auto failure = find_failure(example, in_company(seed), tally);
    EXPECT_FALSE(failure) << *failure;
  }
}

TEST(Chains, TakeATwoLayerPerceptronWithItsNorm) {
  Target target = machines().back().target;
  target.cores = 2;
  target.level2_bytes = 256 << 10;
  for (const bool pairs : {false, true}) {
    Example example;
    const Value x = example.floats({384, 96});
    const auto layer = [&](Value rows, std::int64_t width) {
      return matmul(rows, example.floats({rows.size(1), width}, {.frozen = true}));
    };
    output(x + layer(tanh(layer(normalize(x, {1}, 1e-5), 128) * 0.1), 96));
    target.has_separate_adders = pairs;
    const loop::Program program = kernels_of(example.graph, backend_for(target));
    EXPECT_EQ(count_of(program, loop::Link::Chained), pairs ? 3 : 2);
    Tally tally;
    const auto failure = find_failure(example, {compiled_by(backend_for(target))}, tally);
    EXPECT_FALSE(failure) << *failure;
  }
}

TEST(Chains, AreRightInRandomGraphs) { expect_right_for_seeds(30, random_example, in_company); }

TEST(SideBySide, RunTheProductsThatShareAnInput) {
  Example example;
  const Value x = example.floats({5, 40});
  std::vector<Value> parts;
  for (const std::int64_t width : {70, 24, 24}) {
    parts.push_back(matmul(x, example.floats({40, width}, {.frozen = true})) +
                    example.floats({width}));
  }
  output(parts[0]);
  output(matmul(parts[1], transpose(parts[2], 0, 1)));
  const loop::Program program = kernels_of(example.graph, backend_for(named_target("avx2")));
  EXPECT_EQ(count_of(program, loop::Link::Beside), 2);
  expect_right(example);
}

}  // namespace
}  // namespace firesteel::harness

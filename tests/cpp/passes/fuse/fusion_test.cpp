// What is fused, what is stored and how it is laid out.
#include <gtest/gtest.h>

#include <algorithm>

#include "backends/backend.h"
#include "compiler/backends.h"
#include "compiler/make_kernels.h"
#include "ir/graph/ops.h"
#include "ir/loop/identity.h"
#include "ir/loop/print.h"
#include "passes/rewrite/expand.h"
#include "passes/rewrite/simplify.h"
#include "support/text.h"

namespace firesteel::loop {
namespace {

class Fusion : public testing::Test {
 protected:
  Value floats(Shape shape, std::optional<Shape> strides = {}) {
    return input(graph, {DType::Float32, std::move(shape)}, std::move(strides));
  }
  // The image is laid out to match the weights, which the pipeline makes channels-last.
  Value convolved(Value x, std::int64_t filters, std::int64_t groups = 1) {
    const Value weights = permute(floats({filters, 3, 3, x.size(1) / groups}), {0, 3, 1, 2});
    return convolution(x, weights, {{1, 1}, {1, 1}, {1, 1}, {1, 1}, groups});
  }

  Program lowered() const {
    return make_kernels(rewrite::simplify(rewrite::expand_composites(graph)),
                        host_backend()->cost_model());
  }
  std::string kernels() const {
    return join(lowered().kernels, [](const Kernel& kernel) { return name_of(kernel); });
  }
  std::int64_t temporaries() const {
    const Program program = lowered();
    std::vector<bool> used(program.buffers.size());
    for (const Kernel& kernel : program.kernels) {
      for (const int id : signature_of(kernel).buffers) {
        used[id] = program.buffers[id].kind == Buffer::Kind::Temporary;
      }
    }
    return std::ranges::count(used, true);
  }
  std::int64_t occurrences(Primitive primitive) const {
    std::int64_t count = 0;
    for (const Kernel& kernel : lowered().kernels) {
      TermWalk walk([&](const TermRef& term) { count += term->is(primitive) ? 1 : 0; });
      for_each_root(kernel, [&](const TermRef& root, bool) { walk(root); });
    }
    return count;
  }

  Graph graph{.parameter_count = 1};
  Size n = Size::parameter(0, {.low = 2}, 64);
  Shape channels_last = {1024, 1, 128, 16};  // Of [1, 16, 8, 8].
};

TEST_F(Fusion, ElementwiseWorkAndViewsMakeOneFlatLoop) {
  output(reshape(tanh(floats({4, 6, 8})), {24, 8}) * floats({24, 8}) + 1);
  EXPECT_EQ(kernels(), "map_192");
  EXPECT_EQ(temporaries(), 0);
}

TEST_F(Fusion, OutputsThatShareCostlyWorkShareAKernel) {
  const Value shared = exp(floats({100}));
  output(shared + 1);
  output(shared * 2);
  EXPECT_EQ(kernels(), "map_100");
  EXPECT_EQ(occurrences(Primitive::Exp), 1);
  EXPECT_EQ(temporaries(), 0);
}

TEST_F(Fusion, CostlyWorkIsNotRepeatedUnderABroadcast) {
  output(floats({50, 32}) * exp(floats({32})));
  EXPECT_EQ(kernels(), "map_32, map_50x32");
}

TEST_F(Fusion, SoftmaxIsOneKernelThatComputesItsInputOnce) {
  output(softmax(multiply_add(floats({n, 100}), 0.5, floats({n, 100})), 1));
  EXPECT_EQ(kernels(), "rows_nx100");
  EXPECT_EQ(occurrences(Primitive::MultiplyAdd), 1);
  EXPECT_EQ(occurrences(Primitive::Exp), 1);
  EXPECT_EQ(temporaries(), 0);
}

TEST_F(Fusion, LayerNormIsOneKernelWithItsScaleAndShift) {
  output(normalize(floats({n, 96}), {1}, 1e-5) * floats({96}) + floats({96}));
  EXPECT_EQ(kernels(), "rows_nx96");
  EXPECT_EQ(temporaries(), 0);
}

TEST_F(Fusion, AProductTakesItsBiasActivationAndResidual) {
  const Value y = matmul(floats({n, 24}), floats({24, 32})) + floats({32});
  output(y * erf(y) + floats({n, 32}));
  EXPECT_EQ(kernels(), "product_nx32x24");
  EXPECT_EQ(temporaries(), 0);
}

TEST_F(Fusion, AProductWaitsForWhatItsEpilogueNeeds) {
  const Value large = matmul(floats({50, 24}), floats({24, 32}));
  output(large + matmul(floats({1, 8}), floats({8, 32})));
  EXPECT_EQ(kernels(), "product_32x8, product_50x32x24");
}

TEST_F(Fusion, ChannelsLastGroupNormCombinesItsChannelsInOneSmallKernel) {
  const Value groups = reshape(floats({1, 16, 8, 8}, channels_last), {1, 4, 4, 64});
  output(reshape(normalize(groups, {2, 3}, 1e-5), {1, 16, 8, 8}), channels_last);
  EXPECT_EQ(kernels(), "columns_16x64, columns_16x64, rows_4x4, map_64x16");
}

TEST_F(Fusion, SwappedHalvesAreReadWhereTheyLie) {
  const Value x = floats({n, 64});
  const std::vector<Value> halves = {-narrow(x, 1, 32, 32), narrow(x, 1, 0, 32)};
  output(x * floats({64}) + concatenate(halves, 1) * floats({64}));
  EXPECT_EQ(kernels(), "map_nx2x32");
}

TEST_F(Fusion, ASmallTableIsTransposedRatherThanALargeResult) {
  const Shape shape = {16, 100, 8};
  const Value rows = input(graph, {DType::Int64, {100, 1}});
  const Value table = floats({16, 8, 8}, Shape{1, 128, 16});
  output(gather(table, {coordinates(graph, shape, 0), rows, coordinates(graph, shape, 2)}));
  EXPECT_EQ(kernels(), "map_16x64, map_16x100x8");
}

TEST_F(Fusion, ConvolutionsFollowEachOtherWithoutCopies) {
  const Value x = floats({1, 16, 8, 8}, channels_last);
  const Value hidden = maximum(convolved(x, 16) + floats({1, 16, 1, 1}), 0);
  output(convolved(tanh(convolved(hidden, 16, 16)), 16) + x, channels_last);
  EXPECT_EQ(lowered().kernels.size(), 3) << kernels();
  EXPECT_EQ(temporaries(), 2);
}

TEST_F(Fusion, AttentionReadsAndWritesItsHeadsWhereTheyLie) {
  const Value heads = transpose(reshape(floats({1, n, 64}), {1, n, 4, 16}), 1, 2);
  const Value attended = attention(heads, heads, heads, {}, 0.25, true);
  output(reshape(transpose(attended, 1, 2), {1, n, 64}));
  EXPECT_EQ(kernels(), "attention_4xnxnx16");
}

TEST_F(Fusion, AScatteredBiasIsLaidOutOnceForAllLayers) {
  const Value bias = permute(floats({20, 20, 4}), {2, 0, 1});
  Value x = floats({4, 20, 16});
  for (int layer = 0; layer < 2; ++layer) x = attention(x, x, x, bias, 1, false);
  output(x);
  EXPECT_EQ(kernels(), "map_4x20x20, attention_4x20x20x16, attention_4x20x20x16");
}

TEST_F(Fusion, ProductsWriteStraightIntoAConcatenation) {
  const Value x = floats({10, 24});
  const std::vector<Value> pieces = {matmul(x, floats({24, 32})), matmul(x, floats({24, 16}))};
  output(concatenate(pieces, 1));
  EXPECT_EQ(kernels(), "product_10x32x24, product_10x16x24");
  EXPECT_EQ(temporaries(), 0);
}

TEST_F(Fusion, MergedHeadsAreConcatenatedWithoutATransposition) {
  const auto merged = [&] { return reshape(transpose(floats({6, 128, 64}), 0, 1), {128, 384}); };
  output(matmul(concatenate(std::vector{merged(), merged()}, 1), floats({768, 64})));
  EXPECT_EQ(temporaries(), 1);
}

TEST_F(Fusion, AnUpdateOfAnInputTouchesOnlyWhatChanges) {
  const Value cache = floats({1000, 16});
  graph.updates = {{0, insert(cache, exp(floats({1, 16})), {n, 0}, {1, 1}).id}};
  EXPECT_EQ(kernels(), "map_16");
}

TEST_F(Fusion, AnOptimisersUpdateIsTheEpilogueOfTheGradient) {
  const Value weights = floats({32, 48});
  const Value velocity = floats({32, 48});
  const Value next = velocity * 0.9 + matmul(floats({32, 8}), floats({8, 48}));
  graph.updates = {{0, (weights - next * 0.1).id}, {1, next.id}};
  EXPECT_EQ(kernels(), "product_32x48x8");
  EXPECT_EQ(temporaries(), 0);
}

TEST_F(Fusion, AnUpdateWaitsForAProductThatReadsItsInput) {
  const Value weights = floats({32, 32});
  graph.updates = {{0, (weights - matmul(floats({32, 32}), weights)).id}};
  EXPECT_EQ(kernels(), "product_32x32x32, map_1024");
}

TEST_F(Fusion, ALargeSumIsCutIntoPiecesForThreads) {
  output(sum(floats({1 << 20}), {0}));
  const Program program = lowered();
  ASSERT_EQ(program.kernels.size(), 2);
  EXPECT_GT(typical_iterations(program.kernels[0].loops), 1);
}

TEST_F(Fusion, RepeatedLayersGiveEqualKernels) {
  Value x = floats({8, 32});
  for (int layer = 0; layer < 3; ++layer) x = tanh(matmul(x, floats({32, 32})));
  output(x);
  const Program program = lowered();
  ASSERT_EQ(program.kernels.size(), 3);
  EXPECT_TRUE(identity_of(program.kernels[0], program) == identity_of(program.kernels[1], program));
}

TEST_F(Fusion, AVeryLongChainIsCutIntoKernelsOfBoundedSize) {
  Value x = floats({64});
  for (int step = 0; step < 20000; ++step) x = x * 0.5 + 1;
  output(x);
  for (const Kernel& kernel : lowered().kernels) {
    int cost = 0;
    for_each_root(kernel, [&](const TermRef& root, bool) { cost += cost_of(root); });
    EXPECT_LT(cost, 3000);
  }
}

}  // namespace
}  // namespace firesteel::loop

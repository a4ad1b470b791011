// What the forward pass saves, and what the backward pass computes again.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "backends/backend.h"
#include "compiler/backends.h"
#include "harness/random.h"
#include "ir/reference/evaluate.h"
#include "passes/autodiff/differences.h"
#include "passes/autodiff/min_cut.h"
#include "passes/autodiff/pull_back.h"

namespace firesteel::autodiff {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

class Partition : public testing::Test {
 protected:
  Value floats(Shape shape) { return input(graph, {DType::Float32, std::move(shape)}); }
  Value layer(Value x) { return matmul(x, floats({x.size(1), 32})); }
  Value convolved(Value x) {
    return convolution(x, floats({16, x.size(1), 3, 3}), {{1, 1}, {1, 1}, {1, 1}, {1, 1}});
  }

  Passes passes_for(Value result) {
    output(result);
    return differentiate(graph, all_floats(graph), host_backend()->cost_model());
  }

  Graph graph;
};

auto count_of(const Graph& graph, Primitive primitive) {
  return std::ranges::count(graph.nodes, primitive, &Node::primitive);
}

std::span<const Output> saved_by(const Passes& passes) {
  return std::span(passes.forward.outputs).last(passes.saved_count);
}

std::int64_t saved_bytes(const Passes& passes) {
  std::int64_t total = 0;
  for (const Output& saved : saved_by(passes)) {
    const Type& type = passes.forward.nodes[saved.node].type;
    total += product(type.shape).constant() * byte_size(type.dtype);
  }
  return total;
}

TEST_F(Partition, ElementwiseWorkOnInputsSavesNothing) {
  const Passes passes = passes_for(sin(exp(cos(floats({100})))));
  EXPECT_EQ(passes.saved_count, 0);
  EXPECT_THAT(passes.backward.reads, ElementsAre(0));
  EXPECT_THAT(passes.kept_outputs, IsEmpty());
}

TEST_F(Partition, AChainAfterAProductSavesOneValue) {
  const Passes passes = passes_for(layer(sin(tanh(cos(layer(floats({8, 32})))))));
  EXPECT_EQ(saved_bytes(passes), 8 * 32 * 4);
  EXPECT_EQ(count_of(passes.forward, Primitive::MatMul), 2);
  EXPECT_EQ(count_of(passes.backward.graph, Primitive::MatMul), 4);
}

TEST_F(Partition, AMaskIsSavedInPlaceOfWhatItTests) {
  const Value y = layer(floats({8, 32}));
  EXPECT_EQ(saved_bytes(passes_for(where(y > 0, y, 0) + 1)), 8 * 32);
}

TEST_F(Partition, OnlyTheSliceThatIsReadIsSaved) {
  EXPECT_EQ(saved_bytes(passes_for(sin(narrow(layer(floats({8, 32})), 0, 3, 1)))), 32 * 4);
}

TEST_F(Partition, ARandomMaskIsMadeAgainFromItsSeed) {
  const Value seed = input(graph, {DType::Int64, {}});
  const Value kept = equal(((reshape(iota(graph, 256), {8, 32}) * 77 + seed) >> 3) & 1, 0);
  const Passes passes = passes_for(layer(floats({8, 32})) * cast(kept, DType::Float32));
  EXPECT_EQ(passes.saved_count, 0);
  EXPECT_THAT(passes.backward.reads, ElementsAre(0, 1, 2));
}

TEST_F(Partition, AnOutputServesAsASavedValue) {
  const Value logits = layer(floats({8, 32}));
  output(transpose(reshape(logits, {2, 4, 32}), 0, 1));
  const Passes passes = passes_for(sum(log_softmax(logits, 1), {0, 1}));
  EXPECT_THAT(passes.kept_outputs, ElementsAre(0));
  EXPECT_LE(saved_bytes(passes), 2 * 8 * 4);
}

TEST_F(Partition, AnInputThatIsUpdatedIsSavedFirst) {
  const Value state = floats({5});
  graph.updates.push_back({0, (state + 1).id});
  const Passes passes = passes_for(state * floats({5}));
  EXPECT_EQ(saved_bytes(passes), 5 * 4);
  EXPECT_THAT(passes.backward.reads, ElementsAre(1));
}

TEST_F(Partition, AttentionSavesNoScores) {
  const Value x = floats({256, 32});
  const Passes passes = passes_for(layer(attention(layer(x), layer(x), layer(x), {}, 1, true)));
  EXPECT_EQ(saved_bytes(passes), 4 * 256 * 32 * 4);
  EXPECT_EQ(count_of(passes.backward.graph, Primitive::Attention), 0);
}

TEST_F(Partition, AConvolutionIsSavedAsItIsProduced) {
  const Value normal = normalize(convolved(floats({2, 16, 8, 8})), {0, 2, 3}, 1e-5);
  const Passes passes = passes_for(convolved(maximum(normal * floats({16, 1, 1}), 0)));
  const Output& first = saved_by(passes).front();
  EXPECT_EQ(passes.forward.nodes[first.node].primitive, Primitive::Convolution);
  EXPECT_EQ(first.strides, (Shape{1024, 1, 128, 16}));
  EXPECT_LE(saved_bytes(passes), (2048 + (2 * 16)) * 4);
  EXPECT_EQ(count_of(passes.backward.graph, Primitive::Convolution), 4);
}

TEST_F(Partition, WhatIsComputedAgainComesJustBeforeItsUse) {
  Value x = floats({8, 32});
  for (int i = 0; i < 3; ++i) x = sin(layer(x));
  std::vector<Primitive> order;
  for (const Node& node : passes_for(x).backward.graph.nodes) {
    if (node.primitive == Primitive::Cos || node.primitive == Primitive::MatMul)
      order.push_back(node.primitive);
  }
  for (std::size_t i = 0; i < order.size(); ++i) EXPECT_EQ(order[i] == Primitive::Cos, i % 3 == 0);
}

TEST_F(Partition, ADeepGraphNeedsNoDeepStack) {
  constexpr int kLayers = 4000;
  Value x = floats({8, 32});
  for (int i = 0; i < kLayers; ++i) x = x + layer(sin(x)) * 0.5;
  EXPECT_EQ(saved_bytes(passes_for(x)), (kLayers - 1) * 8 * 32 * 4);
}

TEST_F(Partition, GradientsHaveTheStridesOfDenseInputs) {
  const Type type{DType::Float32, {2, 3}};
  const Value dense = input(graph, type, Shape{1, 2});
  const Graph backward = passes_for(dense * input(graph, type, Shape{0, 2})).backward.graph;
  EXPECT_EQ(backward.outputs[0].strides, (Shape{1, 2}));
  EXPECT_EQ(backward.outputs[1].strides, (Shape{3, 1}));
}

TEST_F(Partition, AnUnusedOrDetachedInputHasNoGradient) {
  floats({3});
  const Value frozen = detach(floats({3}));
  EXPECT_THAT(passes_for(frozen * floats({3})).backward.inputs, ElementsAre(2));
}

TEST_F(Partition, AnAbsentUpstreamTakesItsWorkAlong) {
  const Value x = floats({1});
  output(log(x) * floats({1}));
  const Passes passes = passes_for(x * 3);
  const Gradients gradients =
      for_request(graph, all_floats(graph), passes.backward, {{false, true}});
  EXPECT_THAT(gradients.inputs, ElementsAre(0));
  // Zeros in place of the upstream would give 0 / 0.
  const Array zero = Array::of(DType::Float32, {1}, {0.0});
  const Array one = Array::of(DType::Float32, {1}, {1.0});
  EXPECT_EQ(evaluate(gradients.graph, std::vector{zero, one, one}).outputs[0].get(0), Number(3.0));
}

TEST_F(Partition, ADivertedGradientGoesNoFurther) {
  const Value x = floats({1});
  const Value tap = as_variable(x * 2);
  output(tap * 3 + x);
  const Wanted wanted{{0}, {0}, {tap.id}};
  const Passes passes = differentiate(graph, wanted, host_backend()->cost_model());
  const auto gradient = [&](const Request& request) {
    const Graph backward = for_request(graph, wanted, passes.backward, request).graph;
    return evaluate(backward, std::vector{Array::of(DType::Float32, {1}, {1.0})})
        .outputs.at(0)
        .get(0);
  };
  EXPECT_EQ(gradient({{true}, {false}}), Number(7.0));
  EXPECT_EQ(gradient({{true}, {true}}), Number(1.0));
  EXPECT_EQ(gradient({{true}, {true}, {0}}), Number(3.0));
}

TEST_F(Partition, ErrorsNameWhatCannotBeDifferentiated) {
  output(cast(input(graph, {DType::Int64, {3}}), DType::Float32) * floats({3}));
  const auto refuses = [&](const Wanted& wanted, const char* reason) {
    EXPECT_THAT([&] { value_and_gradients(graph, wanted); },
                ThrowsMessage<Error>(HasSubstr(reason)));
  };
  refuses({{0}, {0}}, "input 0 is int64[3]");
  refuses({{2}, {0}}, "no input 2");
  refuses({{1, 1}, {0}}, "input 1 is wanted twice");
  refuses({{1}, {0}}, "one element, not of float32[3]");
}

TEST(MinimumCut, IsAsCheapAsTheBestOfAllCuts) {
  constexpr int kVertices = 9;
  for (const std::uint64_t seed : harness::seeds(200)) {
    harness::Random random(seed);
    FlowNetwork network(kVertices);
    std::vector<std::array<int, 3>> edges(25);
    for (auto& edge : edges) {
      edge = {random.below(kVertices), random.below(kVertices), random.below(6)};
      network.connect(edge[0], edge[1], edge[2]);
    }
    const auto price = [&](unsigned with_sink) {
      int total = 0;
      for (const auto& [from, to, capacity] : edges) {
        if ((with_sink >> from & 1U) == 0 && (with_sink >> to & 1U) != 0) total += capacity;
      }
      return total;
    };
    const std::vector<bool> sides = std::move(network).cut(0, 1);
    unsigned found = 0;
    for (int vertex = 0; vertex < kVertices; ++vertex) found |= (sides[vertex] ? 1U : 0U) << vertex;
    ASSERT_EQ(found & 3U, 2U);
    for (unsigned other = 2; other < 1U << kVertices; other += 4) {
      ASSERT_LE(price(found), price(other)) << "seed " << seed;
      if (price(found) == price(other)) ASSERT_EQ(found & other, found) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace firesteel::autodiff

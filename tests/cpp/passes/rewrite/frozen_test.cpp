#include <gtest/gtest.h>

#include <algorithm>

#include "ir/graph/ops.h"
#include "passes/rewrite/split_frozen.h"

namespace firesteel::rewrite {
namespace {

std::int64_t count(const Graph& graph, Primitive primitive) {
  return std::ranges::count(graph.nodes, primitive, &Node::primitive);
}

class Frozen : public testing::Test {
 protected:
  Value live(Shape shape) { return input(graph, {DType::Float32, std::move(shape)}); }
  Value weight(Shape shape, DType dtype = DType::Float32) {
    return input(graph, {dtype, std::move(shape)}, {}, true);
  }

  Graph graph;
};

TEST_F(Frozen, AValueIsPreparedBeforeItIsBroadcast) {
  const Value x = live({8, 4});
  output(x + exp(weight({4})));
  const Split split = split_frozen(graph);
  EXPECT_EQ(split.sources, (std::vector<std::vector<int>>{{1}}));
  EXPECT_EQ(split.prepare.nodes[split.prepare.outputs.at(0).node].type.shape, Shape{4});
  EXPECT_EQ(count(split.main, Primitive::Exp), 0);
}

TEST_F(Frozen, ViewsWideningsAndHugeValuesAreNotPrepared) {
  output(transpose(weight({4, 4}), 0, 1));
  output(cast(weight({4}, DType::BFloat16), DType::Float32));
  output(weight({4096, 1}) * weight({1, 4096}));
  EXPECT_TRUE(split_frozen(graph).prepare.outputs.empty());
}

TEST_F(Frozen, RecipesAreEqualExactlyIfTheComputationsAre) {
  output(exp(weight({4})) * 2);
  output(exp(weight({4})) * 2);
  output(exp(weight({4})) * 3);
  const Split split = split_frozen(graph);
  ASSERT_EQ(split.recipes.size(), 3);
  EXPECT_EQ(split.recipes[0], split.recipes[1]);
  EXPECT_NE(split.recipes[0], split.recipes[2]);
}

}  // namespace
}  // namespace firesteel::rewrite

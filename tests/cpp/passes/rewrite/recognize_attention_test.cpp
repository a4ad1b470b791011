#include "passes/rewrite/recognize_attention.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "ir/graph/ops.h"
#include "passes/rewrite/simplify.h"

namespace firesteel::rewrite {
namespace {

class RecognizeAttention : public testing::Test {
 protected:
  Value floats(Shape shape) { return input(graph, {DType::Float32, std::move(shape)}); }
  Value mask() { return input(graph, {DType::Bool, {64, 64}}); }
  Value scores() { return matmul(floats({6, 64, 8}), floats({6, 8, 64})); }

  bool finds_one_with(Value weights) {
    Shape values = weights.shape();
    values.back() = 8;
    output(matmul(weights, floats(values)));
    const Graph result = recognize_attention(simplify(graph));
    graph = {};
    return std::ranges::count(result.nodes, Primitive::Attention, &Node::primitive) == 1 &&
           std::ranges::count(result.nodes, Primitive::MatMul, &Node::primitive) == 0;
  }

  Graph graph;
};

TEST_F(RecognizeAttention, SeesThroughScalesBiasesMasksAndRegrouping) {
  EXPECT_TRUE(finds_one_with(softmax(scores(), 2)));
  EXPECT_TRUE(finds_one_with(softmax(floats({64, 64}) + 0.3 * scores() / 3, 2)));
  EXPECT_TRUE(finds_one_with(softmax(where(mask(), -1e38, scores() + floats({64})), 2)));
  EXPECT_TRUE(finds_one_with(softmax(where(mask(), -1e9, scores()), 2)));
  EXPECT_TRUE(finds_one_with(softmax(where(mask(), reshape(scores(), {2, 3, 64, 64}), -1e30), 3)));
}

TEST_F(RecognizeAttention, LeavesWhatOnlyLooksLikeIt) {
  EXPECT_FALSE(finds_one_with(softmax(scores(), 1)));
  EXPECT_FALSE(finds_one_with(softmax(where(mask(), floats({64}), scores()), 2)));
  EXPECT_FALSE(finds_one_with(softmax((scores() + floats({64})) * 2, 2)));
  EXPECT_FALSE(finds_one_with(softmax(3 / scores(), 2)));
  const Value returned = softmax(scores(), 2);
  output(returned);
  EXPECT_FALSE(finds_one_with(returned));
}

}  // namespace
}  // namespace firesteel::rewrite

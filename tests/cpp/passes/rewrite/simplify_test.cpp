#include "passes/rewrite/simplify.h"

#include <gtest/gtest.h>

#include <limits>

#include "ir/graph/ops.h"
#include "support/text.h"

namespace firesteel::rewrite {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::string formula(const Graph& graph, NodeId id) {
  const Node& node = graph.nodes[id];
  if (node.primitive == Primitive::Input) return text("x{}", node.get<InputAttributes>().position);
  if (node.primitive == Primitive::Constant)
    return text("{}", as_double(node.get<ConstantAttributes>().number));
  const auto* attention = std::get_if<AttentionAttributes>(&node.attributes);
  return text("{}{}({})",
              attention != nullptr && attention->causality != Causality::None ? "causal " : "",
              facts(node.primitive).name,
              join(node.operands, [&](NodeId operand) { return formula(graph, operand); }));
}

class Simplify : public testing::Test {
 protected:
  Value floats(Shape shape) { return input(graph, {DType::Float32, std::move(shape)}); }
  Value integers(Shape shape) { return input(graph, {DType::Int64, std::move(shape)}); }

  std::string simplified(Value value) {
    graph.outputs.clear();
    output(value);
    const Graph result = simplify(graph);
    return formula(result, result.outputs[0].node);
  }

  Graph graph{.parameter_count = 1};
  Size n = Size::parameter(0, {.low = 2}, 8);
};

TEST_F(Simplify, ComputesEqualNodesOnceAndDropsDeadOnes) {
  const Value x = floats({4});
  tanh(x);
  output(exp(x) + exp(x));
  EXPECT_EQ(simplify(graph).nodes.size(), 3);
}

TEST_F(Simplify, KeepsInputsThatNothingReads) {
  floats({4});
  EXPECT_EQ(simplified(floats({4})), "x1");
}

TEST_F(Simplify, FoldsConstants) {
  EXPECT_EQ(simplified(sqrt(constant(graph, {DType::Float32, {n}}, 9.0)) + 1), "4");
}

TEST_F(Simplify, RemovesOnlyTheIdentitiesThatIeeeArithmeticHas) {
  const Value x = floats({4});
  EXPECT_EQ(simplified(1 * x - 0.0), "x0");
  EXPECT_EQ(simplified(x + 0.0), "add(x0, 0)");
  EXPECT_EQ(simplified(x * 0.0), "multiply(x0, 0)");
  EXPECT_EQ(simplified(x / 4), "multiply(x0, 0.25)");
  EXPECT_EQ(simplified(x / 3), "divide(x0, 3)");
}

TEST_F(Simplify, RemovesCastsThereAndBackOnlyIfTheyLoseNothing) {
  const Value x = floats({4});
  EXPECT_EQ(simplified(cast(cast(x, DType::Float64), DType::Float32)), "x0");
  EXPECT_EQ(simplified(cast(cast(x, DType::BFloat16), DType::Float32)), "cast(cast(x0))");
}

TEST_F(Simplify, LeavesADivisionByZeroToTheRun) {
  EXPECT_EQ(simplified(constant(graph, {DType::Int64, {}}, 1.0) / 0), "divide(1, 0)");
}

TEST_F(Simplify, DropsOnlyTheChecksThatCannotFail) {
  const Value x = integers({n});
  graph.checks = {check(x, iota(graph, n) >= 0, ErrorKind::Runtime, "never").id,
                  check(x, x >= 0, ErrorKind::Runtime, "maybe").id};
  const Graph result = simplify(graph);
  ASSERT_EQ(result.checks.size(), 1);
  EXPECT_EQ(result.nodes[result.checks[0]].get<CheckAttributes>().message, "maybe");
}

TEST_F(Simplify, MergesViews) {
  const Value x = floats({n, 6});
  EXPECT_EQ(simplified(transpose(transpose(x, 0, 1), 0, 1)), "x0");
  EXPECT_EQ(simplified(reshape(reshape(x, {n, 2, 3}), {n * 6})), "reshape(x0)");
  EXPECT_EQ(simplified(narrow(narrow(x, 1, 1, 4), 1, 1, 2)), "slice(x0)");
}

TEST_F(Simplify, ComputesBeforeBroadcasting) {
  EXPECT_EQ(simplified(exp(broadcast(floats({1, 4}), {n, 4}))), "broadcast(exp(x0))");
}

TEST_F(Simplify, ReadsAPieceRatherThanTheConcatenation) {
  const std::vector<Value> pieces = {floats({n}), floats({3})};
  const Value whole = concatenate(pieces, 0);
  EXPECT_EQ(simplified(narrow(whole, 0, n, 3)), "x1");
  EXPECT_EQ(simplified(narrow(whole, 0, n - 1, 3)), "slice(concatenate(x0, x1))");
}

TEST_F(Simplify, DecidesComparisonsOfPositions) {
  EXPECT_EQ(simplified(iota(graph, n) < size_value(graph, n)), "1");
  EXPECT_EQ(simplified(equal(iota(graph, n), -1)), "0");
  EXPECT_EQ(simplified(iota(graph, n) < 2), "less(iota(), 2)");
}

TEST_F(Simplify, SeesThatConsecutivePositionsMakeOneSequence) {
  const Value positions = iota(graph, n);
  const auto breaks_after = [&](Value first) {
    const Value before = narrow(concatenate(std::vector{first, positions}, 0), 0, 0, n);
    return simplified(
        scan(cast(not_equal(positions - before, 1), DType::Int64), Primitive::Add, 0));
  };
  EXPECT_EQ(breaks_after(narrow(positions, 0, 0, 1) - 1), "0");
  EXPECT_TRUE(breaks_after(narrow(positions, 0, 0, 1) - 2).starts_with("scan"));
}

TEST_F(Simplify, TurnsAGatherIntoAViewOnlyIfItCannotFault) {
  const Value x = floats({10});
  EXPECT_EQ(simplified(gather(x, {iota(graph, 4) * 2 + 3})), "slice(x0)");
  EXPECT_TRUE(simplified(gather(x, {iota(graph, 4) * 2 + 4})).starts_with("gather"));
}

TEST_F(Simplify, RecognisesACausalBias) {
  const Value x = floats({n, 4});
  const Value row = coordinates(graph, {n, n}, 0);
  const Value column = coordinates(graph, {n, n}, 1);
  const Value zero = constant(graph, {DType::Float32, {}}, 0.0);
  const auto seeing = [&](Value seen) {
    return simplified(attention(x, x, x, where(seen, zero, -kInfinity), 1, false));
  };
  EXPECT_EQ(seeing(column <= row), "causal attention(x0, x0, x0)");
  EXPECT_EQ(seeing(column >= 0), "attention(x0, x0, x0)");
  EXPECT_TRUE(seeing(column < row).starts_with("attention(x0, x0, x0, select"));

  const auto filling = [&](Value hidden, double filler) {
    return simplified(written_attention(x, x, x, {}, ScoreMask{hidden, filler}, 1));
  };
  EXPECT_EQ(filling(column > row, -kInfinity), "causal attention(x0, x0, x0)");
  EXPECT_EQ(filling(~(column <= row), -kInfinity), "causal attention(x0, x0, x0)");
  EXPECT_TRUE(filling(column > row, -1e9).starts_with("attention(x0, x0, x0, "));
  EXPECT_TRUE(filling(column <= row, -kInfinity).starts_with("attention(x0, x0, x0, "));
}

}  // namespace
}  // namespace firesteel::rewrite

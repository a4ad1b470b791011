// The evaluator judges the back end, so its own expected values are worked out from the
// definitions.
#include "ir/reference/evaluate.h"

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <limits>

#include "ir/graph/ops.h"

namespace firesteel {
namespace {

using Numbers = std::vector<double>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

auto about(const Numbers& numbers) {
  return ::testing::Pointwise(::testing::NanSensitiveDoubleNear(1e-12), numbers);
}

class Evaluate : public ::testing::Test {
 protected:
  Value given(const Integers& shape, const Numbers& numbers, DType dtype = DType::Float64) {
    inputs.push_back(Array::of(dtype, shape, {numbers.begin(), numbers.end()}));
    return input(graph, {dtype, {shape.begin(), shape.end()}});
  }
  Value row(const Numbers& numbers, DType dtype = DType::Float64) {
    return given({std::ssize(numbers)}, numbers, dtype);
  }
  Value indices(const Numbers& numbers) { return row(numbers, DType::Int64); }

  Numbers of(Value value, const Integers& parameters = {}) {
    graph.outputs.clear();
    output(value);
    Numbers numbers;
    for (const Number n : evaluate(graph, inputs, parameters).outputs[0].numbers()) {
      numbers.push_back(as_double(n));
    }
    return numbers;
  }

  std::optional<ErrorKind> fault_of(Value value) {
    try {
      of(value);
    } catch (const Error& error) {
      return error.kind();
    }
    return std::nullopt;
  }

  Graph graph;
  std::vector<Array> inputs;
  Value x = given({2, 3}, {1, 2, 3, 4, 5, 6});
};

TEST_F(Evaluate, IntegersWrapAndDivideTowardsZero) {
  const Value a = row({-128, -7, 127}, DType::Int8);
  const Value b = row({-1, 2, 2}, DType::Int8);
  EXPECT_EQ(of(a * b), (Numbers{-128, -14, -2}));
  EXPECT_EQ(of(a / b), (Numbers{-128, -3, 63}));
  EXPECT_EQ(of(fmod(a, b)), (Numbers{0, -1, 1}));
  EXPECT_EQ(of(a >> b), (Numbers{-1, -2, 31}));
  EXPECT_EQ(of(a << 8), (Numbers{0, 0, 0}));
}

TEST_F(Evaluate, FloatsRoundToTheirDtype) {
  EXPECT_EQ(of(row({0x1p24}, DType::Float32) + 1), Numbers{0x1p24});
  EXPECT_EQ(of(cast(row({257, 259}), DType::BFloat16)), (Numbers{256, 260}));
  EXPECT_EQ(of(cast(row({2049, 65520, 0x1p-25}), DType::Float16)), (Numbers{2048, kInfinity, 0}));
  EXPECT_EQ(of(round(row({0.5, 1.5, -2.5}))), (Numbers{0, 2, -2}));
}

TEST_F(Evaluate, ExtremesPassOnNan) {
  const Value a = row({kNan, 1, 3});
  EXPECT_THAT(of(maximum(a, row({0, kNan, 2}))), about({kNan, kNan, 3}));
  EXPECT_THAT(of(reduce(a, Primitive::Minimum, {0})), about({kNan}));
}

TEST_F(Evaluate, ViewsReadTheRightElements) {
  EXPECT_EQ(of(transpose(x, 0, 1)), (Numbers{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(of(narrow(x, 1, 2, 2, -2)), (Numbers{3, 1, 6, 4}));
  EXPECT_EQ(of(broadcast(narrow(x, 1, 1, 1), {2, 2})), (Numbers{2, 2, 5, 5}));
  EXPECT_EQ(of(window(reshape(x, {6}), 0, 2, 2, 2, 3)), (Numbers{1, 4, 3, 6}));
}

TEST_F(Evaluate, PiecesLandInTheirPlaces) {
  EXPECT_EQ(of(pad(row({1, 2}), {1}, {2}, 9.0)), (Numbers{9, 1, 2, 9, 9}));
  EXPECT_EQ(of(insert(x, given({1, 2}, {8, 9}), {1, 0}, {1, 2})), (Numbers{1, 2, 3, 8, 5, 9}));
  EXPECT_EQ(of(concatenate(std::array{x, given({2, 1}, {8, 9})}, 1)),
            (Numbers{1, 2, 3, 8, 4, 5, 6, 9}));
}

TEST_F(Evaluate, GatherAndScatterFollowTheirIndices) {
  EXPECT_EQ(of(gather(x, {indices({1, 0}), indices({0, 2})})), (Numbers{4, 3}));
  const Value base = row({1, 1, 1});
  const Value updates = row({5, 6, 7});
  EXPECT_EQ(of(scatter(base, updates, {indices({2, 0, 2})})), (Numbers{6, 1, 7}));
  EXPECT_EQ(of(scatter(base, updates, {indices({2, 0, 2})}, Primitive::Add)), (Numbers{7, 1, 13}));
}

TEST_F(Evaluate, ReductionsAndScansRunAlongTheirAxes) {
  EXPECT_EQ(of(sum(x, {0})), (Numbers{5, 7, 9}));
  EXPECT_EQ(of(reduce(x, Primitive::Multiply, {0, 1})), Numbers{720});
  EXPECT_EQ(of(reduce(row({}), Primitive::Maximum, {0})), Numbers{-kInfinity});
  EXPECT_EQ(of(scan(x, Primitive::Add, 1)), (Numbers{1, 3, 6, 4, 9, 15}));
}

TEST_F(Evaluate, SortingIsStableWithNanLargest) {
  const Value keys = row({2, kNan, 1, 2, kInfinity});
  EXPECT_EQ(of(argsort(keys, 0, false, 5)), (Numbers{2, 0, 3, 4, 1}));
  EXPECT_EQ(of(argsort(keys, 0, true, 4)), (Numbers{1, 4, 0, 3}));
}

TEST_F(Evaluate, MatmulBroadcastsItsBatch) {
  EXPECT_EQ(of(matmul(x, given({2, 3, 1}, {1, 0, 1, 0, 2, 0}))), (Numbers{4, 10, 4, 10}));
}

TEST_F(Evaluate, ConvolutionPadsStridesDilatesAndGroups) {
  const Value weights = given({2, 1, 2}, {1, 10, 100, 1000});
  EXPECT_EQ(of(convolution(reshape(x, {1, 2, 3}), weights, {{2}, {1}, {1}, {2}, 2})),
            (Numbers{20, 2, 5000, 500}));
  EXPECT_EQ(
      of(convolution(reshape(x, {1, 2, 3}), reshape(weights, {1, 2, 2}), {{1}, {0}, {0}, {1}})),
      (Numbers{5421, 6532}));
}

TEST_F(Evaluate, AttentionScalesMasksAndZeroesHiddenRows) {
  const Value query = given({2, 1}, {1, 1});
  const Value key = given({2, 1}, {0, std::log(9.0)});
  const Value value = given({2, 1}, {4, 8});
  EXPECT_THAT(of(attention(query, key, value, {}, 0.5, false)), about({7, 7}));
  EXPECT_THAT(of(attention(query, key, value, {}, 0.5, true)), about({4, 7}));
  const Value bias = given({2, 2}, {-kInfinity, -kInfinity, std::log(3.0), 0});
  EXPECT_THAT(of(attention(query, key, value, bias, 0.5, false)), about({0, 6}));
}

TEST_F(Evaluate, SoftmaxAndNormalizeAreStable) {
  const Value scores = row({1000, 1000 + std::log(3.0), -kInfinity});
  EXPECT_THAT(of(softmax(scores, 0)), about({0.25, 0.75, 0}));
  EXPECT_THAT(of(log_softmax(scores, 0)), about({std::log(0.25), std::log(0.75), -kInfinity}));
  EXPECT_THAT(of(normalize(row({1e9 - 3, 1e9 + 3}), {0}, 16.0)), about({-0.6, 0.6}));
}

TEST_F(Evaluate, SizesTakeTheirParameters) {
  const Size length = Size::parameter(0, {.low = 0}, 8);
  graph.parameter_count = 1;
  EXPECT_EQ(of(iota(graph, length) + size_value(graph, length * 2), {3}), (Numbers{6, 7, 8}));
  EXPECT_EQ(fault_of(x), ErrorKind::Invalid);
}

TEST_F(Evaluate, FaultsHaveTheirKinds) {
  EXPECT_EQ(fault_of(gather(row({1, 2}), {indices({-1})})), ErrorKind::Index);
  EXPECT_EQ(fault_of(indices({1}) / indices({0})), ErrorKind::Runtime);
  const Value checked = check(x, x < 6, ErrorKind::Index, "too large");
  EXPECT_EQ(fault_of(x), std::nullopt);
  graph.checks.push_back(checked.id);
  EXPECT_EQ(fault_of(x), ErrorKind::Index);
}

TEST_F(Evaluate, RefusesAnInputOfAnotherType) {
  inputs[0] = Array::zeros(DType::Float64, {3, 2});
  EXPECT_EQ(fault_of(x), ErrorKind::Invalid);
}

}  // namespace
}  // namespace firesteel

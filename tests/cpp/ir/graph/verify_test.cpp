#include "ir/graph/verify.h"

#include <gmock/gmock.h>

#include <functional>

#include "ir/graph/ops.h"

namespace firesteel {
namespace {

using ::testing::HasSubstr;

class Verify : public ::testing::Test {
 protected:
  Value floats(Shape shape) { return input(graph, {DType::Float32, std::move(shape)}); }

  static std::string complaint(const std::function<void()>& build) {
    try {
      build();
    } catch (const Error& error) {
      return error.kind() == ErrorKind::Invalid ? error.what() : "another kind of error";
    }
    return "no complaint";
  }

  Graph graph;
  Value x = floats({2, 3});
  Value whole = input(graph, {DType::Int32, {2, 3}});
};

TEST_F(Verify, NamesThePrimitiveItsTypesAndItsSource) {
  graph.set_source("model.py:12");
  EXPECT_EQ(
      complaint([&] { x + whole; }),
      "add(float32[2, 3], int32[2, 3]) -> float32[2, 3]: the dtypes differ (from model.py:12)");
}

TEST_F(Verify, RefusesDtypesOutsideTheDomain) {
  EXPECT_THAT(complaint([&] { exp(whole); }), HasSubstr("not defined for this dtype"));
  EXPECT_THAT(complaint([&] { -cast(x, DType::Float16); }), HasSubstr("not defined"));
  EXPECT_THAT(complaint([&] { sum(x > 0, {0}); }), HasSubstr("its combiner"));
  EXPECT_THAT(complaint([&] { bitcast(x, DType::Int64); }), HasSubstr("the widths differ"));
  EXPECT_THAT(complaint([&] { gather(x, {whole, whole}); }), HasSubstr("must be int64"));
}

TEST_F(Verify, RefusesViewsThatDoNotFit) {
  EXPECT_THAT(complaint([&] { reshape(x, {7}); }), HasSubstr("the sizes differ"));
  EXPECT_THAT(complaint([&] { permute(x, {1, 1}); }), HasSubstr("repeated"));
  EXPECT_THAT(complaint([&] { broadcast(x, {4, 3}); }), HasSubstr("wrong shape"));
  EXPECT_THAT(complaint([&] { narrow(x, 1, 1, 2, 2); }), HasSubstr("out of bounds"));
  EXPECT_THAT(complaint([&] { narrow(x, 1, 1, 3, -1); }), HasSubstr("out of bounds"));
  EXPECT_THAT(complaint([&] { window(x, 1, 2, 3, 1, 1); }), HasSubstr("out of bounds"));
}

TEST_F(Verify, RefusesProductsThatDoNotFit) {
  EXPECT_THAT(complaint([&] { matmul(x, x); }), HasSubstr("do not fit"));
  EXPECT_THAT(complaint([&] { attention(x, x, floats({5, 3}), {}, 1, false); }),
              HasSubstr("do not fit"));
  EXPECT_THAT(
      complaint([&] { convolution(floats({1, 4, 8}), floats({2, 3, 1}), {{1}, {0}, {0}, {1}}); }),
      HasSubstr("the channels do not fit"));
}

TEST_F(Verify, AcceptsSizesThatMayBeEqual) {
  const Size rows = Size::parameter(0, {.low = 2}, 2);
  EXPECT_EQ((floats({rows, 3}) + x).shape(), x.shape());
  EXPECT_THAT(complaint([&] { floats({rows}) + floats({rows + 1}); }), HasSubstr("wrong shape"));
}

TEST_F(Verify, LeavesTheGraphAsItWasAfterARefusal) {
  const std::size_t count = graph.nodes.size();
  EXPECT_THROW(exp(whole), Error);
  EXPECT_EQ(graph.nodes.size(), count);
}

TEST_F(Verify, RefusesMalformedGraphs) {
  const Value negated = -x;
  output(negated);
  const auto after = [&](const std::function<void(Graph&)>& change) {
    Graph copy = graph;
    change(copy);
    return complaint([&] { verify(copy); });
  };
  EXPECT_EQ(after([](Graph&) {}), "no complaint");
  EXPECT_THAT(after([&](Graph& g) { g.nodes[negated.id].operands = {negated.id}; }),
              HasSubstr("before it is defined"));
  EXPECT_THAT(after([](Graph& g) { g.outputs[0].strides = {1}; }), HasSubstr("one stride"));
  EXPECT_THAT(after([&](Graph& g) { g.updates = {{1, negated.id}}; }),
              HasSubstr("changes the type"));
  graph.inputs[0].frozen = true;
  EXPECT_THAT(after([&](Graph& g) { g.updates = {{0, negated.id}}; }), HasSubstr("frozen"));
}

}  // namespace
}  // namespace firesteel

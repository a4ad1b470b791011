// Typed attributes, and nodes with several results.
#include <gmock/gmock.h>

#include "ir/graph/ops.h"
#include "ir/graph/print.h"
#include "ir/graph/verify.h"

namespace firesteel {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class Nodes : public testing::Test {
 protected:
  Value floats(Shape shape) { return input(graph, {DType::Float32, std::move(shape)}); }
  std::vector<Value> gradients() {
    const Value query = floats({n, 4});
    const Value key = floats({5, 4});
    const Value result = attention(query, key, floats({5, 6}), {}, 0.5, false);
    return attention_gradients(result, floats({n, 6}));
  }

  Graph graph{.parameter_count = 1};
  Size n = Size::parameter(0, {.low = 2}, 8);
};

TEST_F(Nodes, RefuseTheAttributesOfAnotherPrimitive) {
  const Value x = floats({3});
  EXPECT_THAT([&] { add_node(graph, Primitive::Exp, {&x, 1}, x.node().type, AxisAttributes{0}); },
              ThrowsMessage<Error>(HasSubstr("another primitive's")));
  EXPECT_THAT([&] { add_node(graph, Primitive::Softmax, {&x, 1}, x.node().type); },
              ThrowsMessage<Error>(HasSubstr("another primitive's")));
}

TEST_F(Nodes, RefuseABiasThatTheAttributesDoNotAnnounce) {
  const Value x = floats({4, 4});
  Node node = attention(x, x, x, x, 1, false).node();
  node.get<AttentionAttributes>().has_bias = false;
  EXPECT_THAT([&] { graph.add(node); }, ThrowsMessage<Error>(HasSubstr("number of operands")));
}

TEST_F(Nodes, ChangeTheSizesInTheirAttributesAndResults) {
  const Value slice = narrow(floats({100}), 0, n, 3);
  for (const NodeId id : {slice.id, gradients()[0].node().operands[0]}) {
    Node node = graph.nodes[id];
    change_sizes(node, [](const Size& size) { return Size(size.hint()); });
    EXPECT_FALSE(same_computation(node, graph.nodes[id]));
    for_each_size(node, [](const Size& size) { EXPECT_TRUE(size.is_constant()); });
  }
}

TEST_F(Nodes, PrintEachOfSeveralResults) {
  output(gradients()[2]);
  EXPECT_THAT(to_string(graph), HasSubstr("(float32[s0, 4], float32[5, 4], float32[5, 6])"));
  EXPECT_THAT(to_string(graph), HasSubstr("= result(%5) float32[5, 6] position=2\n"));
}

TEST_F(Nodes, WithSeveralResultsAreReadOnlyThroughThem) {
  const Value first = gradients()[0];
  const Value whole{&graph, first.node().operands[0]};
  EXPECT_THAT([&] { exp(whole); }, ThrowsMessage<Error>(HasSubstr("through Result nodes")));
  for (const int position : {2, 3}) {
    EXPECT_THROW(add_node(graph, Primitive::Result, {&whole, 1}, first.node().type,
                          ResultAttributes{position}),
                 Error);
  }
  output(whole);
  EXPECT_THAT([&] { verify(graph); }, ThrowsMessage<Error>(HasSubstr("is a root")));
}

}  // namespace
}  // namespace firesteel

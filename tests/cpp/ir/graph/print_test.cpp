#include "ir/graph/print.h"

#include <gmock/gmock.h>

#include <cmath>

#include "ir/graph/ops.h"

namespace firesteel {
namespace {

TEST(Print, ShowsParametersNodesAndRoots) {
  Graph graph;
  graph.parameter_count = 1;
  const Value x = input(graph, {DType::Float32, {Size::parameter(0, {.low = 2}, 8), 4}});
  output(sum(x, {1}));
  graph.updates.push_back({0, (-x).id});
  EXPECT_EQ(to_string(graph),
            "s0 in [2, inf] hint 8\n"
            "%0 = input() float32[s0, 4] position=0 strides=[4, 1]\n"
            "%1 = reduce(%0) float32[s0, 1] axes=[1] combiner=add\n"
            "%2 = negate(%0) float32[s0, 4]\n"
            "output %1 strides=[1, 1]\n"
            "update input 0 with %2\n");
}

TEST(Print, ShowsSourcesOnlyWhenAsked) {
  Graph graph;
  graph.set_source("model.py:3");
  output(iota(graph, 2));
  EXPECT_THAT(to_string(graph, true), ::testing::HasSubstr("  # model.py:3\n"));
  EXPECT_EQ(to_string(graph).find("model.py"), std::string::npos);
}

TEST(Print, TellsApartWhatComputesDifferently) {
  const auto with_constant = [](double number) {
    Graph graph;
    output(constant(graph, {DType::Float64, {}}, number));
    return to_string(graph);
  };
  EXPECT_NE(with_constant(0.0), with_constant(-0.0));
  EXPECT_NE(with_constant(0.1), with_constant(std::nextafter(0.1, 1.0)));
  const auto with_literal = [](std::byte last) {
    Graph graph;
    Bytes data(1000);
    data.back() = last;
    output(literal(graph, {DType::UInt8, {1000}}, data));
    return to_string(graph);
  };
  EXPECT_NE(with_literal(std::byte{1}), with_literal(std::byte{16}));
}

}  // namespace
}  // namespace firesteel

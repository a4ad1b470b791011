// Each special schedule, on shapes that reach its edges.
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>

#include "backends/backend.h"
#include "compiler/backends.h"
#include "compiler/compile.h"
#include "compiler/details.h"
#include "compiler/optimize.h"
#include "harness/compare.h"
#include "ir/graph/shaping.h"

namespace firesteel::harness {
namespace {

TEST(Stencil, ServesStridesDilationsAndRaggedRows) {
  struct Case {
    std::int64_t channels, width, taps, stride, dilation, padding;
  };
  for (const auto& [channels, width, taps, stride, dilation, padding] :
       {Case{16, 19, 3, 1, 1, 1}, Case{21, 23, 5, 2, 1, 2}, Case{8, 13, 3, 1, 2, 0},
        Case{290, 3, 7, 1, 1, 3}, Case{96, 70, 3, 2, 1, 1}, Case{5, 9, 3, 1, 4, 21}}) {
    Example example;
    const Value sums =
        convolution(example.floats({2, channels, 3, width}), example.floats({channels, 1, 2, taps}),
                    {{1, stride}, {1, padding}, {0, padding}, {1, dilation}, channels});
    output(shaping::move_axis(maximum(sums, 0), 1, 3));
    expect_right(example);
  }
}

TEST(Stencil, ServesRowsShorterThanItsWindow) {
  Example example(3);
  const Size width = example.parameter({1, 9, 70}, 1, 32);
  output(convolution(example.floats({1, 12, width}), example.floats({12, 1, 3}),
                     {{1}, {1}, {1}, {1}, 12}));
  expect_right(example);
}

TEST(Product, SumsAlongTheTapsForAGradientOfWeights) {
  for (const std::int64_t dilation : {1, 2}) {
    Example example;
    const auto exchanged = [&](const Shape& shape) {
      return permute(example.floats(shape), {3, 0, 1, 2});
    };
    const Value sums =
        convolution(exchanged({3, 6 * dilation, 7 * dilation, 9}), exchanged({3, 6, 7, 21}),
                    {{1, 1}, {1, 1}, {1, 1}, {dilation, dilation}});
    output(transpose(sums, 0, 1));
    expect_right(example);
  }
}

TEST(Packing, TransposesRaggedBlocksOfEachWidthThroughOneSubroutine) {
  Example example;
  for (const DType dtype :
       {DType::Bool, DType::Int8, DType::BFloat16, DType::Float32, DType::Float64}) {
    const Value weight = example.input({dtype, {81, 70}}, {.frozen = true});
    output(materialize(transpose(weight, 0, 1)));
  }
  for (const Type& type : {Type{DType::Float32, {17, 33}}, Type{DType::Int32, {530, 37}}}) {
    output(materialize(transpose(example.input(type, {.frozen = true}), 0, 1)));
  }
  const std::string code = generate_graph(example.graph, {}).code->print();
  const std::size_t definition = code.find("\ntranspose_float32");
  EXPECT_NE(definition, std::string::npos);
  EXPECT_EQ(code.rfind("\ntranspose_float32"), definition);
  expect_right(example);
}

TEST(Layers, WithSymbolsOfTheirOwnShareTheirCode) {
  const auto layers = [](int count) {
    Example example(2);
    const Size rows = example.parameter({5, 18}, 1, 16);
    for (int layer = 0; layer < count; ++layer) {
      // The last may be empty, which the others' code need not allow for.
      const bool is_last = layer == count - 1;
      const Size length =
          example.parameter({is_last ? 0 : 3 + layer, 70 - layer}, is_last ? 0 : 1, 32);
      output(tanh(matmul(example.floats({rows, length}), example.floats({length, 20}))));
      output(sum(exp(example.floats({rows, length})), {1}));
    }
    return example;
  };
  const auto loops_in = [](const Example& example) {
    const std::string code = generate_graph(example.graph, {}).code->print();
    int count = 0;
    for (std::size_t at = 0; (at = code.find("= For ", at + 1)) != std::string::npos;) ++count;
    return count;
  };
  EXPECT_GT(loops_in(layers(2)), loops_in(layers(1)));
  EXPECT_EQ(loops_in(layers(20)), loops_in(layers(2)));
  expect_right(layers(4));
}

TEST(Product, IsTurnedRoundForATransposedOutput) {
  Example example;
  output(transpose(matmul(example.floats({2, 9, 30}), example.floats({30, 70})), 1, 2));
  const Value sums = convolution(example.floats({11, 3, 9, 6}), example.floats({20, 3, 5, 3}),
                                 {{1, 1}, {0, 0}, {0, -1}, {2, 2}});
  output(transpose(sums, 0, 1));
  expect_right(example);
}

TEST(Product, SweepsTheGroupsOfAConvolutionForEachBlockOfRows) {
  for (const std::int64_t padding : {0, 1}) {
    Example example;
    const Value image = permute(example.floats({1, 47, 49, 12}), {0, 3, 1, 2});
    output(convolution(image, example.floats({15, 4, 2, 2}),
                       {{1, 1}, {padding, 0}, {0, padding}, {1, 1}, 3}));
    expect_right(example);
  }
}

TEST(Product, PadsRunsThatAreLongerThanTheSharedZeros) {
  Example example;
  output(convolution(example.floats({1, 4200, 3}), example.floats({5, 4200, 2}, {.frozen = true}),
                     {{1}, {1}, {1}, {1}}));
  expect_right(example);
}

TEST(Product, PacksSeveralPanelsOfALiveMatrixAtOnce) {
  Example example;
  output(matmul(example.floats({25, 70}), example.floats({70, 1100})));
  expect_right(example);
}

TEST(Product, KeepsTheEpilogueOfASingleResult) {
  Example example;
  output(convolution(example.floats({1, 1, 5}), example.floats({1, 1, 3}), {{1}, {0}, {0}, {2}}) +
         example.floats({1}));
  expect_right(example);
}

TEST(FewRows, ServesEachLayoutOfWeights) {
  struct Case {
    std::int64_t depth, columns;
    DType dtype;
    bool is_transposed, frozen;
  };
  for (const auto& [depth, columns, dtype, is_transposed, frozen] :
       {Case{21, 600, DType::Float32, false, true}, Case{40, 530, DType::BFloat16, true, true},
        Case{48, 181, DType::Float32, true, false}, Case{45, 192, DType::Float32, false, false}}) {
    Example example(4);
    const Value x = example.floats({example.parameter({1, 5, 7, 9}, 1, 40), depth});
    const Shape shape = is_transposed ? Shape{columns, depth} : Shape{depth, columns};
    const Value weights = cast(example.input({dtype, shape}, {.frozen = frozen}), DType::Float32);
    output(matmul(x, is_transposed ? transpose(weights, 0, 1) : weights) +
           example.floats({columns}));
    expect_right(example);
  }
}

TEST(Stencil, ServesNarrowGroupsAndKeepsThemApart) {
  for (const auto& [group, stride] : {std::pair{2, 1}, {4, 2}, {8, 1}, {16, 1}}) {
    Example example;
    const Fill fill{.rarely = group == 2 ? std::vector{std::numeric_limits<double>::infinity()}
                                         : std::vector<double>{}};
    const Value sums =
        convolution(example.floats({1, 5 * group, 3, 11}, {.fill = fill}),
                    example.floats({5 * group, group, 2, 3}, {.frozen = stride == 1}),
                    {{1, stride}, {1, 1}, {0, 1}, {1, 1}, 5});
    output(shaping::move_axis(sums, 1, 3));
    Details details;
    generate_graph(example.graph, {.backend = backend_for(named_target("avx512"))}, "", &details);
    EXPECT_EQ(details.schedules.distinct.back().schedule.strategy, "depthwise");
    expect_right(example);
  }
}

TEST(Winograd, ServesOddSizesAndEveryPadding) {
  for (const std::int64_t padding : {0, 1, 2}) {
    Example example(2);
    const Size width = padding == 1 ? example.parameter({7, 2}, 2, 12) : Size(9);
    const Value image = example.floats({2, 64, 6, width});
    output(convolution(image, example.floats({70, 64, 3, 3}, {.frozen = true}),
                       {{1, 1}, {padding, padding}, {padding, padding}, {1, 1}}));
    const Graph optimized = optimize(example.graph, host_backend()->cost_model());
    EXPECT_EQ(std::ranges::count(optimized.nodes, Primitive::Convolution, &Node::primitive), 0);
    expect_right(example);
  }
}

TEST(WrittenAttention, FillsHiddenScoresForFewQueriesAndForMany) {
  for (const std::int64_t queries : {2, 21}) {
    Example example(2);
    const Size keys = example.parameter({37, 1}, 1, 64);
    const ScoreMask mask{example.floats({queries, keys}) < 0, -2};
    output(written_attention(example.floats({2, queries, 5}), example.floats({2, keys, 5}),
                             example.floats({2, keys, 7}), example.floats({keys}), mask, 0.3));
    expect_right(example);
  }
}

TEST(SingleQueries, ServeRaggedHeadsAndCachesOfAnyLength) {
  struct Case {
    std::int64_t queries, depth, width;
    bool causal;
  };
  for (const auto& [queries, depth, width, causal] :
       {Case{1, 64, 64, false}, Case{1, 17, 41, false}, Case{3, 5, 1, true}}) {
    Example example(4);
    const Size keys = example.parameter({37, 1, 16, 0}, 0, 32);
    const Value cache = example.input({DType::BFloat16, {2, keys, width}});
    output(attention(example.floats({2, queries, depth}),
                     transpose(example.floats({2, depth, keys}), 1, 2), cast(cache, DType::Float32),
                     std::nullopt, 0.3, causal));
    expect_right(example);
  }
}

TEST(SingleQueries, SeeExactlyTheKeysThatTheBiasLeaves) {
  Example example(5);
  const Size first = example.parameter({0, 0, 19, 44, 7});
  const Size limit = example.parameter({45, 17, 33, 45, 7});
  const Value bias = example.floats({1, 45});
  const Value key = coordinates(example.graph, bias.shape(), 1);
  const Value visible =
      (key >= size_value(example.graph, first)) & (key < size_value(example.graph, limit));
  output(attention(example.floats({3, 1, 24}), example.floats({3, 45, 24}),
                   example.floats({3, 45, 24}),
                   where(visible, bias, -std::numeric_limits<double>::infinity()), 0.3, false));
  expect_right(example);
}

TEST(Winograd, TakesBlocksOfFourForLargerImages) {
  Example example(2);
  const Size width = example.parameter({14, 3}, 2, 32);
  output(convolution(example.floats({1, 64, 7, width}),
                     example.floats({65, 64, 3, 3}, {.frozen = true}),
                     {{1, 1}, {1, 1}, {1, 1}, {1, 1}}));
  const Graph optimized = optimize(example.graph, host_backend()->cost_model());
  EXPECT_TRUE(std::ranges::any_of(optimized.nodes, [](const Node& node) {
    return node.primitive == Primitive::MatMul && std::ranges::count(node.type.shape, 36) != 0;
  }));
  expect_right(example);
}

TEST(Winograd, TakesFewFiltersButNotFewChannels) {
  const auto stays_direct = [](std::int64_t channels, std::int64_t filters) {
    Example example;
    output(convolution(example.floats({1, channels, 32, 32}),
                       example.floats({filters, channels, 3, 3}, {.frozen = true}),
                       {{1, 1}, {1, 1}, {1, 1}, {1, 1}}));
    const Graph optimized = optimize(example.graph, host_backend()->cost_model());
    return std::ranges::count(optimized.nodes, Primitive::Convolution, &Node::primitive) == 1;
  };
  EXPECT_FALSE(stays_direct(64, 32));
  EXPECT_TRUE(stays_direct(32, 64));
}

TEST(Winograd, ServesSignalsWithAndWithoutAStride) {
  struct Case {
    std::int64_t taps, stride, padding;
  };
  for (const auto& [taps, stride, padding] :
       {Case{3, 1, 1}, Case{2, 1, 0}, Case{3, 2, 0}, Case{6, 2, 2}, Case{4, 3, 3}}) {
    Example example(2);
    const Size length = stride == 2 ? example.parameter({21, 6}, 6, 400) : Size(64 * stride + 1);
    output(convolution(example.floats({1, 128, length}),
                       example.floats({129, 128, taps}, {.frozen = true}),
                       {{stride}, {padding}, {padding}, {1}}));
    const Graph optimized = optimize(example.graph, host_backend()->cost_model());
    // Phases with a single tap may become a product too, but that has no axis of points.
    const auto multiplies_points = [](const Node& node) {
      return node.primitive == Primitive::MatMul && node.type.rank() == 4;
    };
    EXPECT_EQ(std::ranges::count_if(optimized.nodes, multiplies_points), 1);
    expect_right(example);
  }
}

TEST(ShortReduction, OfAnOuterProductIsWrittenOut) {
  Example example(2);
  const Size points = example.parameter({21, 1}, 1, 64);
  const Value apart = example.floats({points, 1, 3}) - example.floats({1, 19, 3});
  output(reduce(sum(apart * apart * 0.5, {2}), Primitive::Minimum, {1}));
  const Graph optimized = optimize(example.graph, host_backend()->cost_model());
  EXPECT_EQ(std::ranges::count(optimized.nodes, Primitive::Reduce, &Node::primitive), 1);
  expect_right(example);
}

TEST(Interleave, ServesEveryCountAndRaggedRows) {
  for (const std::int64_t channels : {2, 3, 4}) {
    Example example(3);
    const Size width = channels == 2 ? example.parameter({37, 1, 16}, 1, 32) : Size(13 + channels);
    const Value padded = pad(example.floats({channels, 2, width}), {0, 1, 1}, {0, 0, 0}, 7.0);
    output(shaping::move_axis(padded, 0, 2));
    output(transpose(example.floats({channels, width}) > 0, 0, 1));
    expect_right(example);
  }
}

TEST(Attention, CopiesInterleavedHeadsThatManyQueriesRead) {
  for (const bool causal : {false, true}) {
    Example example(2);
    const Size queries = example.parameter({70, 5}, 1, 2048);
    const Size keys = causal ? example.parameter({50, 9}, 0, 64) : Size(53);
    const auto heads = [&](const Size& rows, std::int64_t depth) {
      return transpose(example.floats({rows, 3, depth}), 0, 1);
    };
    const std::int64_t depth = causal ? 43 : 8;
    output(attention(heads(queries, depth), heads(keys, depth), heads(keys, 19), {}, 0.3, causal));
    expect_right(example);
  }
}

TEST(AttentionGradient, AgreesWithTheEvaluator) {
  for (const bool causal : {false, true}) {
    for (const bool biased : {false, true}) {
      Example example(3);
      const Size queries = biased ? example.parameter({37, 1, 16}, 1, 32) : Size(35);
      const Size keys = biased ? example.parameter({20, 5, 0}, 0, 32) : Size(43);
      const Value result = attention(
          example.floats({2, queries, 19}), example.floats({2, keys, 19}),
          example.floats({2, keys, 8}),
          biased ? std::optional(example.floats({queries, keys})) : std::nullopt, 0.3, causal);
      for (const Value gradient : attention_gradients(result, example.floats(result.shape()))) {
        output(gradient);
      }
      expect_right(example);
    }
  }
}

// The tiles of shallow keys are taller than those of the queries, and reach further past the last
// key that a panel sees.
TEST(AttentionGradient, IsZeroForKeysThatNoCausalQuerySees) {
  Example example;
  const Value result = attention(example.floats({49, 4}), example.floats({70, 4}),
                                 example.floats({70, 4}), std::nullopt, 0.3, true);
  for (const Value gradient : attention_gradients(result, example.floats(result.shape()))) {
    output(gradient);
  }
  expect_right(example);
}

}  // namespace
}  // namespace firesteel::harness

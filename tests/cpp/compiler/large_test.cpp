// Schedules that only tensors larger than those of random graphs get.
#include <gtest/gtest.h>

#include "harness/compare.h"

namespace firesteel::harness {
namespace {

TEST(Large, ReductionsThatAreCutIntoPieces) {
  Example example;
  const Fill positive{0, 1};
  output(sum(example.floats({70001}, {.fill = positive}), {0}));
  output(reduce(example.floats({2, 33, 2003}), Primitive::Maximum, {1, 2}));
  output(mean(example.floats({2501, 37}, {.fill = positive}), {0}));
  output(sum(example.input({DType::Int32, {5, 3, 5003}}), {0, 1, 2}));
  expect_right(example);
}

TEST(Large, AReductionPlannedForALargeSizeServesSmallOnes) {
  Example example(5);
  const Size n = example.parameter({0, 1, 31, 33, 5000}, 0, 1 << 20);
  const Value row = example.floats({n});
  const Value columns = example.floats({n, 5});
  output(row - reduce(row, Primitive::Minimum, {0}));
  output(sum(columns * columns, {0}));
  expect_right(example);
}

TEST(Large, SoftmaxOfAFewLongRows) {
  Example example;
  output(softmax(example.floats({2, 66001}) * 3, 1));
  expect_right(example);
}

TEST(Large, ProductsWithManyRowsOrAGreatDepth) {
  for (const bool frozen : {false, true}) {
    Example example;
    output(matmul(example.floats({1403, 9}), example.floats({9, 35}, {.frozen = frozen})));
    output(matmul(example.floats({7, 4501}), example.floats({4501, 19}, {.frozen = frozen})));
    expect_right(example);
  }
}

TEST(Large, AProductPlannedForOneShapeServesTheOthers) {
  for (const std::int64_t hint : {2, 4000}) {
    Example example(4);
    const Size rows = example.parameter({1, 300, 13, 40}, 1, hint);
    const Size depth = example.parameter({700, 3, 0, 65}, 0, hint);
    const Size columns = example.parameter({70, 17, 5, 1}, 1, hint);
    const Value left = example.floats({rows, depth});
    output(maximum(matmul(left, example.floats({depth, columns})), 0));
    output(matmul(left, transpose(example.floats({columns, depth}), 0, 1)));
    expect_right(example);
  }
}

TEST(Large, AConvolutionWhoseWeightsOutgrowTheCache) {
  for (const bool frozen : {false, true}) {
    Example example;
    output(convolution(example.floats({1, 520, 4, 5}),
                       example.floats({18, 520, 3, 3}, {.frozen = frozen}),
                       {{1, 1}, {1, 1}, {1, 1}, {1, 1}}));
    expect_right(example);
  }
}

TEST(Large, AttentionOverManyBlocksOfKeys) {
  for (const bool causal : {false, true}) {
    Example example;
    const Value bias = permute(example.floats({101, 403, 2}), {2, 0, 1});
    output(attention(example.floats({2, 101, 5}), example.floats({2, 403, 5}),
                     example.floats({2, 403, 3}), bias, 0.4, causal));
    expect_right(example);
  }
}

TEST(Large, LongChainsOfShuffles) {
  Example example;
  Value data = example.floats({6, 20});
  Value positions = reshape(iota(example.graph, 120), {6, 20});
  for (int step = 0; step < 40; ++step) {
    for (Value* value : {&data, &positions}) *value = reshape(transpose(*value, 0, 1), {6, 20});
  }
  output(where(positions < 50, data, 0.0));
  expect_right(example);
}

TEST(Large, GroupNormOfValuesFarFromZero) {
  Example example;
  const Shape shape = {2, 3, 4, 300};
  const Value x =
      example.floats(shape, {strides_in_order(shape, {0, 3, 1, 2}), false, Fill{99, 101}});
  output(normalize(x, {2, 3}, 1e-5));
  expect_right(example);
}

}  // namespace
}  // namespace firesteel::harness

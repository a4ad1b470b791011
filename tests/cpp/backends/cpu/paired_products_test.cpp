// Products that trade multiplications for additions, on a target that is said to have the adders.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/backend.h"
#include "compiler/optimize.h"
#include "harness/compare.h"
#include "ir/graph/shaping.h"

namespace firesteel::harness {
namespace {

constexpr std::int64_t kDepth = 101;
constexpr std::int64_t kColumns = 200;

Machine with_adders(Machine machine) {
  machine.target.has_separate_adders = true;
  return machine;
}

// The judge holds each result to a bound that is relative to the sum of its own terms' magnitudes.
void expect_paired_and_right(const Example& example) {
  const Machine widest = with_adders(machines().back());
  const Graph optimized = optimize(example.graph, backend_for(widest.target)->cost_model());
  EXPECT_TRUE(std::ranges::any_of(optimized.nodes, [](const Node& node) {
    return node.primitive == Primitive::MatMul && format_in(node.attributes).is_paired;
  }));
  Tally tally;
  const std::optional<std::string> failure = find_failure(
      example,
      {compiled_for(widest), compiled_for(with_tiny_caches(widest), random_walk(example.seed))},
      tally);
  EXPECT_FALSE(failure) << *failure;
  EXPECT_LE(tally.open * 4, tally.compared);
}

TEST(PairedProducts, ServeAnyNumberOfRows) {
  Example example(3);
  const Value x = example.floats({example.parameter({37, 1, 9}, 1, 64), kDepth});
  output(tanh(matmul(x, example.floats({kDepth, kColumns}, {.frozen = true})) * 0.01));
  expect_paired_and_right(example);
}

TEST(PairedProducts, ServeStridedPointwiseConvolutions) {
  Example example;
  output(convolution(example.floats({2, 96, 7, 9}),
                     example.floats({193, 96, 1, 1}, {.frozen = true}),
                     {{2, 2}, {0, 0}, {0, 0}, {1, 1}}));
  expect_paired_and_right(example);
}

TEST(PairedProducts, ServeStridedWindowsOverPadding) {
  Example example;
  output(convolution(example.floats({1, 12, 11, 13}),
                     example.floats({256, 12, 3, 3}, {.frozen = true}),
                     {{2, 2}, {1, 2}, {1, 2}, {1, 2}}));
  expect_paired_and_right(example);
}

TEST(PairedProducts, ServeAMatrixOfItsOwnSizeForEachHead) {
  Example example;
  const Value weights = example.floats({3, kDepth, 128}, {.frozen = true});
  output(matmul(example.floats({2, 3, 17, kDepth}),
                weights * exp(example.floats({3, 1, 1}, {.frozen = true}) * 5)));
  expect_paired_and_right(example);
}

// Each call spoils some rows or columns in a way that pairs would turn into a wrong result.
TEST(PairedProducts, LeaveToThePlainSumWhatTheyWouldRoundBadly) {
  constexpr std::int64_t kRows = 40;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  using Spoil = double (*)(double number, std::int64_t line, std::int64_t k);
  const Spoil keep = [](double number, std::int64_t, std::int64_t) { return number; };
  // For the rows, and for the columns.
  const std::vector<std::pair<Spoil, Spoil>> cases = {
      {[](double x, auto row, auto) { return std::ldexp(x, static_cast<int>((row * 5) - 100)); },
       keep},
      {keep, [](double w, auto column, auto) { return column % 70 == 0 ? w * 1e-9 : w; }},
      {keep, [](double w, auto column, auto) { return column % 70 == 0 ? w * 1e6 : w; }},
      {[](double x, auto row, auto) { return row % 19 == 0 ? 0 : x; },
       [](double w, auto column, auto) { return column == 3 ? 0 : w; }},
      {[](double x, auto, auto k) { return k == 0 ? 1e8 : x * 1e-30; },
       [](double, auto column, auto k) { return column % kDepth == k ? 1.0 : 0.0; }},
      {[](double x, auto, auto k) { return k % 2 == 0 ? x * 1e6 : x; },
       [](double w, auto, auto k) { return k % 2 == 0 ? w * 1e-6 : w; }},
      {[](double x, auto row, auto k) { return row == 9 && k == 3 ? kInfinity : x; },
       [](double w, auto column, auto k) { return column == 9 && k == 4 ? std::nan("") : w; }},
      {[](double x, auto row, auto k) { return row == 9 && k == 3 ? kInfinity : x; }, keep},
      {[](double x, auto, auto) { return x + 50; },
       [](double w, auto, auto) { return std::abs(w); }}};
  Example example(static_cast<int>(cases.size()));
  const Value x = example.floats({kRows, kDepth});
  output(matmul(x, transpose(example.floats({kColumns, kDepth}, {.frozen = true}), 0, 1)));
  for (std::size_t call = 0; call < cases.size(); ++call) {
    for (const int side : {0, 1}) {
      Array& numbers = example.calls[call].inputs[side];
      const Spoil spoil = side == 0 ? cases[call].first : cases[call].second;
      for (std::int64_t i = 0; i < numbers.count(); ++i) {
        numbers.set(i, spoil(as_double(numbers.get(i)), i / kDepth, i % kDepth));
      }
    }
  }
  expect_paired_and_right(example);
}

}  // namespace
}  // namespace firesteel::harness

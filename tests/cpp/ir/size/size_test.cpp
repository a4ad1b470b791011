#include "ir/size/size.h"

#include <gtest/gtest.h>

#include <array>

#include "support/error.h"

namespace firesteel {
namespace {

class SizeTest : public ::testing::Test {
 protected:
  Size rows = Size::parameter(0, {.low = 2}, 8);
  Size columns = Size::parameter(1, {.low = 2}, 5);
  Size i = Size::counter(0, rows);
  Size j = Size::counter(1, columns);
};

TEST_F(SizeTest, EqualPolynomialsHaveOneForm) {
  const Size product = (rows + columns) * (rows - columns);
  EXPECT_EQ(product, rows * rows - columns * columns);
  EXPECT_EQ(product.hash(), (rows * rows - columns * columns).hash());
  EXPECT_EQ(min(rows, columns), min(columns, rows));
  EXPECT_TRUE((rows - rows).is_constant());
}

TEST_F(SizeTest, DivisionRoundsDownAndGivesZeroForZero) {
  EXPECT_EQ(Size(-7) / 2, -4);
  EXPECT_EQ(Size(-7) % 2, 1);
  EXPECT_EQ(Size(7) % -2, -1);
  EXPECT_EQ(rows / 0, 0);
  EXPECT_EQ(ceil_divide(7, 2), 4);
}

TEST_F(SizeTest, AJoinedIndexSplitsIntoItsCounters) {
  EXPECT_EQ((i * columns + j) / columns, i);
  EXPECT_EQ((i * columns + j) % columns, j);
}

TEST_F(SizeTest, ASplitIndexJoinsAgain) {
  const Size flat = Size::counter(2, rows * 12);
  EXPECT_EQ(flat / 12 * 12 + flat / 4 % 3 * 4 + flat % 4, flat);
}

TEST_F(SizeTest, ProvesWhatHoldsForAllValuesAndNotWhatHoldsForTheHints) {
  EXPECT_TRUE(provably_less(i * columns + j, rows * columns));
  EXPECT_TRUE(provably_at_most(rows / 2 * 2, rows));
  EXPECT_TRUE(provably_at_most(rows + columns, rows * columns));
  EXPECT_FALSE(provably_at_most(columns, rows));
  EXPECT_EQ(min(i, rows), i);
}

TEST_F(SizeTest, OnlyALinearUseOfACounterHasAStride) {
  EXPECT_EQ(stride_along(i * columns + j / 2, i), columns);
  EXPECT_EQ(stride_along(i * columns + j / 2, j), std::nullopt);
  EXPECT_EQ(stride_along(i * i, i), std::nullopt);
}

TEST_F(SizeTest, SubstitutionSimplifiesAgain) {
  EXPECT_EQ(substitute(i / 4, i, Size::counter(2, 3) + 8), 2);
}

TEST_F(SizeTest, OverflowAndMissingValuesAreErrors) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 40;
  EXPECT_THROW(Size(kHuge) * kHuge, Error);
  EXPECT_THROW(evaluate(rows * columns, std::array{kHuge, kHuge}), Error);
  EXPECT_THROW(evaluate(columns, std::array{kHuge}), Error);
  EXPECT_THROW(evaluate(i, std::array{kHuge, kHuge}), Error);
}

TEST_F(SizeTest, PrintsAsAFormula) {
  EXPECT_EQ(to_string(Shape{rows * columns - 2 * i + 1, (rows + 1) / 2}),
            "[s0*s1 - 2*i0 + 1, ((s0 + 1)/2)]");
}

}  // namespace
}  // namespace firesteel

// Convolutions whose windows miss the image.
#include <gtest/gtest.h>

#include "harness/compare.h"
#include "ir/graph/ops.h"

namespace firesteel::harness {
namespace {

TEST(Padding, GivesZerosWhereEveryTapIsOutsideTheImage) {
  for (const std::int64_t groups : {1, 16}) {
    Example example(1);
    const Value image = example.floats({1, 16, 2, 9});
    const Value weights = example.floats({16, 16 / groups, 3, 3});
    output(convolution(image, weights, {{20, 1}, {5, 1}, {5, 1}, {1, 1}, groups}));
    expect_right(example);
  }
}

}  // namespace
}  // namespace firesteel::harness

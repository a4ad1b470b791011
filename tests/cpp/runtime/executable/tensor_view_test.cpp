#include "runtime/executable/tensor_view.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

namespace firesteel::runtime {
namespace {

TEST(FindOverlaps, AgreesWithTryingEveryPair) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<Use> uses(random() % 12);
    for (Use& use : uses) {
      const std::uintptr_t begin = 1 + (random() % 30);
      const std::uintptr_t bytes = random() % 12;
      use = {bytes == 0 ? Extent{} : Extent{begin, begin + bytes}, random() % 2 == 0};
    }
    std::vector<std::pair<int, int>> expected;
    for (int i = 0; i < std::ssize(uses); ++i) {
      for (int j = 0; j < std::ssize(uses); ++j) {
        if (i != j && uses[i].is_written && uses[i].extent.overlaps(uses[j].extent)) {
          expected.emplace_back(i, j);
        }
      }
    }
    EXPECT_THAT(find_overlaps(uses), testing::UnorderedElementsAreArray(expected));
  }
}

}  // namespace
}  // namespace firesteel::runtime

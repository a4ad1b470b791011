#include "runtime/executable/weight_samples.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

namespace firesteel::runtime {
namespace {

// So many that each weight has only the lines that it pays for.
constexpr std::size_t kManyWeights = 1000;
constexpr std::array<std::int64_t, 2> kShape = {200, 100};

std::vector<float> shuffled_integers(std::size_t count, float lowest) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), lowest);
  std::ranges::shuffle(values, std::mt19937(1));
  return values;
}

TensorView view_at(float* first, std::span<const std::int64_t> strides = {}) {
  return {reinterpret_cast<std::byte*>(first), DType::Float32, kShape, strides};
}

TEST(WeightSamples, AWriteToOneExtremeElementIsSeenAndChangesTheHash) {
  for (const float extreme : {-0.25F, -9999.25F, 9999.75F}) {
    std::vector<float> weight = shuffled_integers(20000, -9999.25F);
    WeightSamples samples(kManyWeights);
    const std::size_t hash = samples.add(view_at(weight.data()));
    EXPECT_TRUE(samples.are_unchanged());
    EXPECT_EQ(WeightSamples(1).add(view_at(weight.data())), hash);
    *std::ranges::find(weight, extreme) = 0;
    EXPECT_FALSE(samples.are_unchanged()) << extreme;
    EXPECT_NE(WeightSamples(1).add(view_at(weight.data())), hash);
  }
}

TEST(WeightSamples, OnlyTheElementsOfAViewAreRead) {
  using Strides = std::array<std::int64_t, 2>;
  for (const Strides strides : {Strides{107, 1}, {1, 203}, {200, 2}, {0, 1}, {-107, 1}}) {
    std::vector<float> memory = shuffled_integers(80000, 1);
    float* const first = &memory[memory.size() / 2];
    WeightSamples samples(1);
    samples.add(view_at(first, strides));

    const std::vector<float> before = memory;
    std::ranges::fill(memory, 0);
    EXPECT_FALSE(samples.are_unchanged());
    for (std::int64_t i = 0; i < kShape[0] * kShape[1]; ++i) {
      const std::int64_t offset = (i / kShape[1] * strides[0]) + (i % kShape[1] * strides[1]);
      first[offset] = before[(memory.size() / 2) + offset];
    }
    EXPECT_TRUE(samples.are_unchanged()) << strides[0];
  }
}

}  // namespace
}  // namespace firesteel::runtime
